package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// task is the JSON form of a task's status.
type task struct{ operate.Task[time.Time] }

func taskOf(s workload.Status) task { return task{operate.NewTask(&s, time.Now(), time.Time.UTC)} }

// stateText gives a task's state, with why it waits.
func (t *task) stateText() string {
	var detail string
	switch t.State {
	case workload.Queued:
		detail = t.Reason.String()
	case workload.Running:
		detail = list(when(t.CancelRequested, "asked to stop"), when(t.OwnerSilent, "owner silent"))
	}
	return t.State.String() + when(detail != "", " ("+detail+")")
}

func (t *task) attemptText() string {
	return strconv.Itoa(t.Attempt) + when(t.MaxAttempts > 0, fmt.Sprintf(" of %d", t.MaxAttempts))
}

// taskCommands is the subcommands of "tasks".
type taskCommands struct{ *app }

func (c taskCommands) command() *cobra.Command {
	parent := &cobra.Command{
		Use:     "tasks",
		Aliases: []string{"task"},
		Short:   "List, search, show, retry, cancel and signal tasks",
		Example: `  belfry tasks --state failed --since 2h
  belfry tasks list order-1042
  belfry tasks retry --state failed --kind send-mail`,
	}
	changes := taskChangeCommands{c}
	return withList(parent, c.listTasksCommand(), c.countTasksCommand(), c.showTaskCommand(), c.logCommand(), c.signalCommand(),
		changes.retryCommand(), changes.cancelCommand(), changes.deleteCommand(), changes.runTaskCommand())
}

type taskPage struct {
	Tasks []task          `json:"tasks"`
	Next  workload.TaskID `json:"next,omitzero"` // the --before of the next page
}

func (c taskCommands) listTasksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [TEXT]",
		Aliases: []string{"ls", "search"},
		Short:   "List tasks, newest first, or search for some",
		Long: `List tasks, newest first. TEXT finds those that have it as their ID or its
beginning, their whole key, their partition, or a name=value of their metadata.`,
		Example: `  belfry tasks list --state failed,expired --queue mail
  belfry tasks list order-1042
  belfry tasks list customer=acme --json`,
		Args:              checkArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := c.addFilterFlags(cmd)
	limitFlag := addLimitFlag(cmd, 50)
	before := cmd.Flags().String("before", "", "only tasks older than the one with this `ID`, for the next page")
	cmd.RunE = c.onTasks(readOnly, func(ctx context.Context, w *workload.Scheduler, args []string) error {
		filter, err := c.parseFilter(ctx, w, flags)
		if err != nil {
			return err
		}
		id, ok := operate.ParseWholeID(*before)
		if *before != "" && !ok {
			return fmt.Errorf("--before %q is not a task's whole ID", *before)
		}
		filter.Before, filter.Limit = id, limitOf(*limitFlag)

		var found workload.Page
		if len(args) == 0 {
			found, err = operate.List(ctx, w, filter, "")
		} else {
			found, _, err = operate.Search(ctx, w, filter, args[0])
		}
		if err != nil {
			return err
		}
		page := taskPage{Tasks: []task{}, Next: found.Next}
		for _, status := range found.Tasks {
			page.Tasks = append(page.Tasks, taskOf(status))
		}
		return c.result(page, func() {
			c.printTaskPage(page, len(args) > 0 || flags.key+flags.partition != "" || len(flags.metadata) > 0)
		})
	})
	return cmd
}

func (c taskCommands) printTaskPage(page taskPage, byText bool) {
	if len(page.Tasks) == 0 {
		c.note("No task matches.%s", when(byText, " A key, a partition or a name=value must match whole, with its capitals and spaces."))
		return
	}
	c.printTasks(page.Tasks)
	if page.Next != "" {
		c.note("There are more: add --before %s, or raise --limit.", page.Next)
	}
}

func (c taskCommands) printTasks(tasks []task) {
	rows := [][]string{{"ID", "KIND", "QUEUE", "KEY", "STATE", "ATTEMPT", "SUBMITTED", "LAST ERROR"}}
	for _, t := range tasks {
		lastError := ""
		if len(t.Errors) > 0 && t.State != workload.Completed {
			lastError = brief(t.Errors[0].Message)
		}
		rows = append(rows, []string{string(t.ID), t.Kind, t.Queue, brief(t.Key), t.stateText(), t.attemptText(), c.timeText(t.CreatedAt), lastError})
	}
	c.table(rows)
}

func (c taskCommands) countTasksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "count",
		Short:   "Count the tasks that match",
		Example: "  belfry tasks count --state failed --since 1h",
		Args:    checkArguments,
	}
	flags := c.addFilterFlags(cmd)
	cmd.RunE = c.onTasks(readOnly, func(ctx context.Context, w *workload.Scheduler, _ []string) error {
		filter, err := c.parseFilter(ctx, w, flags)
		if err != nil {
			return err
		}
		n, err := w.Count(ctx, filter)
		if err != nil {
			return err
		}
		return c.result(map[string]int{"count": n}, func() { c.line("%d", n) })
	})
	return cmd
}
