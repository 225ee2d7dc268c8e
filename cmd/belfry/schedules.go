package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// scheduleCommands is the subcommands of "schedules", with the flags that they share.
type scheduleCommands struct {
	*app
	types scheduleTypes
}

func (a *app) schedulesCommand() *cobra.Command {
	parent := &cobra.Command{
		Use:     "schedules",
		Aliases: []string{"schedule"},
		Short:   "List, pause, resume, run and backfill schedules",
		Long: `List, pause, resume, run and backfill exclusive and stored schedules. A schedule
that runs on every instance is not in the store, and does not show here.`,
		Example: `  belfry schedules
  belfry schedules runs nightly-report`,
	}
	c := &scheduleCommands{app: a}
	parent.PersistentFlags().BoolVar(&c.types.onlyExclusive, "exclusive", false, "only exclusive schedules")
	parent.PersistentFlags().BoolVar(&c.types.onlyStored, "stored", false, "only stored schedules")
	parent.MarkFlagsMutuallyExclusive("exclusive", "stored")

	return withList(parent, c.listCommand(), c.showCommand(), c.runsCommand(), c.backfillCommand(),
		c.changeCommand(&cobra.Command{
			Use:     "pause NAME...",
			Short:   "Keep a schedule's runs from starting, in the whole fleet",
			Example: "  belfry schedules pause nightly-report",
		}, scheduleControl.Pause, "Paused %q."),
		c.changeCommand(&cobra.Command{
			Use:     "resume NAME...",
			Short:   "End a schedule's pause",
			Example: "  belfry schedules resume nightly-report",
		}, scheduleControl.Resume, "Resumed %q."),
		c.changeCommand(&cobra.Command{
			Use:     "run NAME...",
			Aliases: []string{"run-now"},
			Short:   "Ask the fleet for one extra run, now",
			Example: "  belfry schedules run nightly-report",
		}, scheduleControl.RunNow, "Asked for a run of %q. It starts when a running instance sees the request."),
		c.changeCommand(&cobra.Command{
			Use:     "cancel-backfill NAME...",
			Short:   "Drop what is left of a schedule's backfill",
			Example: "  belfry schedules cancel-backfill nightly-report",
		}, scheduleControl.CancelBackfill, "No backfill of %q is pending now."),
	)
}

// onSchedules makes cmd call fn with the schedules that its arguments name, if all of those exist.
func (c *scheduleCommands) onSchedules(cmd *cobra.Command, mode access, fn func(context.Context, *store, []schedule) error) *cobra.Command {
	cmd.Args = checkArguments
	cmd.ValidArgsFunction = c.completeFrom(func(ctx context.Context, s *store, typed string) ([]string, error) {
		return s.scheduleNames(ctx, c.types, typed)
	})
	cmd.RunE = c.onStore(mode, func(ctx context.Context, s *store, names []string) (err error) {
		named := make([]schedule, len(names))
		for i, name := range names {
			named[i], err = s.findSchedule(ctx, c.types, name)
			if err != nil {
				return err
			}
		}
		return fn(ctx, s, named)
	})
	return cmd
}

type schedulePage struct {
	Schedules []schedule `json:"schedules"`
	Next      string     `json:"next,omitzero"` // the --after of the next page
}

func (c *scheduleCommands) changeCommand(cmd *cobra.Command, change func(scheduleControl, context.Context, string) error, doneFormat string) *cobra.Command {
	return c.onSchedules(cmd, readWrite, func(ctx context.Context, s *store, named []schedule) (err error) {
		for i, one := range named {
			if err := change(one.control, ctx, one.Name); err != nil {
				return err
			}
			if !c.asJSON {
				c.line(doneFormat, one.Name)
				continue
			}
			named[i], err = s.reread(ctx, &one)
			if err != nil {
				return err
			}
		}
		return c.result(schedulePage{Schedules: named}, func() {})
	})
}

func (c *scheduleCommands) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [PREFIX]",
		Aliases: []string{"ls"},
		Short:   "List schedules by name, or those whose names begin with PREFIX",
		Example: `  belfry schedules list
  belfry schedules list report- --stored --group acme`,
		Args:              checkArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var filter workload.ScheduleFilter
	cmd.Flags().StringVar(&filter.Group, "group", "", "only schedules of this `group`")
	cmd.Flags().StringVar(&filter.After, "after", "", "only schedules after this `name`, for the next page")
	limitFlag := addLimitFlag(cmd, 100)
	cmd.RunE = c.onStore(readOnly, func(ctx context.Context, s *store, args []string) error {
		limit := limitOf(*limitFlag)
		filter.Prefix, filter.Limit = strings.Join(args, ""), limit+1 // one more, to learn whether more follow
		found, err := s.listSchedules(ctx, c.types, filter)
		if err != nil {
			return err
		}
		if len(found) > limit && found[limit].Name == found[limit-1].Name {
			limit++ // the next page begins after this name, so both schedules that have it go on this one
		}
		page := schedulePage{Schedules: found}
		if len(found) > limitOf(*limitFlag) {
			page = schedulePage{found[:limit], found[limit-1].Name}
		}
		return c.result(page, func() { c.printSchedules(page, filter.Prefix+filter.Group != "") })
	})
	return cmd
}

func (c *scheduleCommands) printSchedules(page schedulePage, byText bool) {
	if len(page.Schedules) == 0 {
		c.note("No schedule matches. Only exclusive and stored schedules are in the store.%s", when(byText, " Capitals and spaces count."))
		return
	}
	rows := [][]string{{"NAME", "TYPE", "GROUP", "TRIGGER", "STATE", "NEXT", "LAST RUN"}}
	for _, s := range page.Schedules {
		rows = append(rows, []string{s.Name, s.Type, s.Group, brief(s.Trigger), s.stateText(), c.timeText(s.NextStart), c.runText(s.Last)})
	}
	c.table(rows)
	if page.Next != "" {
		c.note("There are more: add --after %q, or raise --limit.", page.Next)
	}
}

// runText says how and when a run ended, or "" if there is none.
func (c *scheduleCommands) runText(r belfry.RunRecord) string {
	return when(r.Outcome != 0, list(outcomeText(r.Outcome), c.timeText(cmp.Or(r.CompletedAt, r.DueAt))))
}

func outcomeText(o belfry.Outcome) string { return strings.ReplaceAll(o.String(), "_", " ") }

func (c *scheduleCommands) showCommand() *cobra.Command {
	return c.onSchedules(&cobra.Command{
		Use:     "show NAME",
		Short:   "Show one schedule, with its problems and its backfill",
		Example: "  belfry schedules show nightly-report",
	}, readOnly, func(_ context.Context, _ *store, named []schedule) error {
		return c.result(named[0], func() { c.printSchedule(&named[0]) })
	})
}

func (c *scheduleCommands) printSchedule(s *schedule) {
	english := ""
	if trigger, err := belfry.ParseTrigger(s.Trigger); err == nil { // only its hosts can read a trigger of their own
		english = belfry.Explain(trigger)
	}
	fields := [][]string{
		{"Name", s.Name},
		{"Type", s.Type},
		{"Group", s.Group},
		{"Trigger", s.Trigger},
		{"Runs", list(english, when(s.CatchUp, "and catches up"))},
		{"Calendar", s.Calendar},
		{"Kind", s.Kind},
		{"Queue", s.Queue},
		{"State", s.stateText()},
		{"Running since", c.timeText(s.Current.StartedAt)},
		{"Running on", s.Current.Instance},
		{"Next", c.timeText(s.NextStart)},
		{"Last run", c.runText(s.Last)},
		{"Last success", c.timeText(s.LastSuccess.CompletedAt)},
		{"Last failure", c.runText(s.LastFailure)},
		{"Backfill", c.backfillText(s.Backfill)},
	}
	for _, id := range s.Tasks {
		fields = append(fields, []string{"Unfinished task", string(id)})
	}
	for _, p := range s.Problems {
		fields = append(fields, []string{"Problem", p.Detail})
	}
	c.fields(fields)
	if s.LastFailure.Err != nil {
		c.section("The last failure", s.LastFailure.Err.Error())
	}
}

func (c *scheduleCommands) runsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "runs NAME",
		Aliases: []string{"history"},
		Short:   "Show the fleet's latest runs of a schedule, of the 100 that are kept",
		Example: "  belfry schedules runs nightly-report --limit 5",
	}
	limit := addLimitFlag(cmd, 20)
	return c.onSchedules(cmd, readOnly, func(ctx context.Context, _ *store, named []schedule) error {
		runs, err := named[0].control.Runs(ctx, named[0].Name, limitOf(*limit))
		if err != nil {
			return err
		}
		return c.result(map[string]any{"runs": append([]belfry.RunRecord{}, runs...)}, func() { c.printRuns(runs) })
	})
}

func (c *scheduleCommands) printRuns(runs []belfry.RunRecord) {
	if len(runs) == 0 {
		c.note("No run has ended yet.")
		return
	}
	rows := [][]string{{"DUE", "STARTED", "TOOK", "OUTCOME", "ATTEMPT", "INSTANCE", "NOTE", "ERROR"}}
	for _, r := range runs {
		note := list(
			when(r.Backfill != "", "backfill"), when(r.Manual && r.Backfill == "", "manual"),
			when(r.PassedOver > 0, fmt.Sprintf("passed over %d", r.PassedOver)), when(r.Task != "", "task "+r.Task),
		)
		message := ""
		if r.Err != nil {
			message = brief(r.Err.Error())
		}
		rows = append(rows, []string{
			c.timeText(r.DueAt), c.timeText(r.StartedAt), spanText(r.StartedAt, r.CompletedAt), outcomeText(r.Outcome),
			when(r.Attempt > 0, strconv.Itoa(r.Attempt)), r.Instance, note, message,
		})
	}
	c.table(rows)
}
