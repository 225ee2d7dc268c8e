package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// taskChange is something that is done to tasks: to those named, or to all that match a filter.
type taskChange struct {
	verb, done string           // such as "retry" and "Retried"
	states     []workload.State // of the tasks that it can change
	passedOver string           // why a bulk change may leave such a task alone

	skipsChildren bool // a bulk change does, unless the filter names their parent

	one func(*workload.Scheduler, context.Context, workload.TaskID) error
	all func(*workload.Scheduler, context.Context, workload.Filter) (int, error)
}

// taskChangeCommands is the subcommands of "tasks" that change some.
type taskChangeCommands struct{ taskCommands }

func (c taskChangeCommands) retryCommand() *cobra.Command {
	return c.taskChangeCommand(&cobra.Command{
		Use:   "retry [ID...]",
		Short: "Queue failed, canceled or expired tasks again",
		Example: `  belfry tasks retry 1a2b3c4d5e6f7a8b
  belfry tasks retry --state failed --kind send-mail --since 2h`,
	}, taskChange{
		verb: "retry", done: "Retried", states: operate.Retryable,
		passedOver: "whose key another task now holds", skipsChildren: true,
		one: (*workload.Scheduler).Retry, all: (*workload.Scheduler).RetryAll,
	})
}

func (c taskChangeCommands) cancelCommand() *cobra.Command {
	return c.taskChangeCommand(&cobra.Command{
		Use:   "cancel [ID...]",
		Short: "Cancel queued tasks, and ask running ones to stop",
		Example: `  belfry tasks cancel 1a2b3c4d5e6f7a8b
  belfry tasks cancel --partition acme --yes`,
	}, taskChange{
		verb: "cancel", done: "Canceled or asked to stop", states: operate.Cancelable,
		passedOver: "had been asked to stop already",
		one:        (*workload.Scheduler).Cancel, all: (*workload.Scheduler).CancelAll,
	})
}

func (c taskChangeCommands) deleteCommand() *cobra.Command {
	return c.taskChangeCommand(&cobra.Command{
		Use:     "delete",
		Short:   "Delete the finished tasks that match, for good",
		Example: "  belfry tasks delete --state failed --until 7d",
	}, taskChange{
		verb: "delete", done: "Deleted", states: operate.Deletable,
		passedOver: "can only be deleted with a parent",
		all:        (*workload.Scheduler).DeleteAll,
	})
}

func (c taskChangeCommands) runTaskCommand() *cobra.Command {
	runNow := taskChange{
		verb: "run", states: []workload.State{workload.Queued},
		one: func(w *workload.Scheduler, ctx context.Context, id workload.TaskID) error {
			return w.Reschedule(ctx, id, time.Time{})
		},
	}
	return &cobra.Command{
		Use:               "run ID...",
		Aliases:           []string{"run-now"},
		Short:             "Make a task that is scheduled or backing off due now",
		Example:           "  belfry tasks run 1a2b3c4d5e6f7a8b",
		Args:              checkArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: c.onTasks(readWrite, func(ctx context.Context, w *workload.Scheduler, ids []string) error {
			return c.changeNamedTasks(ctx, w, runNow, ids)
		}),
	}
}

func (c taskChangeCommands) taskChangeCommand(cmd *cobra.Command, change taskChange) *cobra.Command {
	flags := c.addFilterFlags(cmd)
	yes := addYesFlag(cmd)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = func(cmd *cobra.Command, ids []string) error {
		switch {
		case len(ids) == 0 && flags.isEmpty():
			return usageError(cmd, fmt.Errorf("say which tasks to %s, by %sa filter such as --state", change.verb, when(change.one != nil, "their IDs or by ")))
		case len(ids) > 0 && change.one == nil:
			return usageError(cmd, fmt.Errorf("unexpected argument %q: select the tasks by a filter such as --key", ids[0]))
		case len(ids) > 0 && !flags.isEmpty():
			return usageError(cmd, fmt.Errorf("give IDs or a filter, not both: %q was taken for an ID", ids[0]))
		}
		return checkArguments(cmd, ids)
	}
	cmd.RunE = c.onTasks(readWrite, func(ctx context.Context, w *workload.Scheduler, ids []string) error {
		if len(ids) > 0 {
			return c.changeNamedTasks(ctx, w, change, ids)
		}
		filter, err := c.parseFilter(ctx, w, flags)
		if err != nil {
			return err
		}
		return c.changeMatchingTasks(ctx, w, change, filter, *yes)
	})
	return cmd
}

// changeNamedTasks changes nothing if an ID is wrong. Otherwise it changes the tasks that it can, and shows
// them as they then are.
func (c taskChangeCommands) changeNamedTasks(ctx context.Context, w *workload.Scheduler, change taskChange, typed []string) error {
	var named []workload.Status
	seen := map[workload.TaskID]bool{}
	for _, text := range typed {
		status, err := findTask(ctx, w, text)
		if err != nil {
			return err
		}
		if !seen[status.ID] {
			named = append(named, status)
		}
		seen[status.ID] = true
	}

	page := taskPage{Tasks: []task{}}
	var failures []error
	for _, status := range named {
		changed, err := change.apply(ctx, w, status)
		if err != nil {
			failures = append(failures, fmt.Errorf("cannot %s task %s: %w", change.verb, status.ID, err))
		} else {
			page.Tasks = append(page.Tasks, taskOf(changed))
		}
		if isLostReply(err) {
			break
		}
	}
	if len(page.Tasks) > 0 {
		failures = append(failures, c.result(page, func() { c.printTasks(page.Tasks) }))
	}
	return errors.Join(failures...)
}

func (c *taskChange) apply(ctx context.Context, w *workload.Scheduler, before workload.Status) (workload.Status, error) {
	if !slices.Contains(c.states, before.State) { // Cancel would report success
		return before, fmt.Errorf("it is already %s", before.State)
	}
	if err := c.one(w, ctx, before.ID); err != nil {
		return before, err
	}
	return w.Status(ctx, before.ID)
}

func addYesFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("yes", "y", false, "do not ask before a bulk change")
}

type bulkResult struct {
	Matched int `json:"matched"`
	Changed int `json:"changed"`
}

func (c taskChangeCommands) changeMatchingTasks(ctx context.Context, w *workload.Scheduler, change taskChange, f workload.Filter, yes bool) error {
	// The count must leave out the tasks that the change would pass over.
	if len(f.States) == 0 {
		f.States = change.states
	}
	f.States = slices.DeleteFunc(slices.Clone(f.States), func(s workload.State) bool { return !slices.Contains(change.states, s) })
	if len(f.States) == 0 {
		return fmt.Errorf("only tasks in the states %v are there to %s, and --state names none of those", change.states, change.verb)
	}
	matched, err := w.Count(ctx, f)
	if err != nil {
		return err
	}
	if matched == 0 {
		return c.result(bulkResult{}, func() { c.line("There is no matching task to %s.", change.verb) })
	}
	if !yes {
		f.Until, err = operate.EndOfMatches(ctx, w, f, time.Now())
		if err != nil {
			return err
		}
	}
	skipsChildren := change.skipsChildren && f.Parent == "" // which the count cannot leave out
	c.note("This will %s %s%s.", change.verb, when(skipsChildren, "up to "), plural(matched, "task"))
	if skipsChildren {
		c.note("Children of workflows are passed over: retry their parent, or select them with --parent.")
	}
	if !yes {
		if err := c.confirm(ctx); err != nil {
			return err
		}
		if err := checkNoMoreMatch(ctx, w, f, matched); err != nil {
			return err
		}
	}

	stopProgress := c.showProgress(ctx, w, f, matched)
	changed, err := change.all(w, ctx, f)
	stopProgress()
	if err != nil {
		return fmt.Errorf("stopped after %d of %s: %w", changed, plural(matched, "task"), err)
	}
	if changed < matched {
		c.note("Passed over %s that no longer matched, %sor %s.", plural(matched-changed, "task"), when(skipsChildren, "had a parent, "), change.passedOver)
	}
	return c.result(bulkResult{matched, changed}, func() { c.line("%s %s.", change.done, plural(changed, "task")) })
}

// checkNoMoreMatch fails if tasks have come to match, by changing state, while the user was thinking.
func checkNoMoreMatch(ctx context.Context, w *workload.Scheduler, f workload.Filter, agreed int) error {
	matching, err := w.Count(ctx, f)
	if err != nil {
		return err
	}
	if matching > agreed {
		return fmt.Errorf("nothing was changed, since the matching tasks have grown from %d to %d: run the command again", agreed, matching)
	}
	return nil
}

const progressEvery = time.Second

// showProgress says now and then how many tasks still match, until stop is called.
func (c taskChangeCommands) showProgress(ctx context.Context, w *workload.Scheduler, f workload.Filter, total int) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for sleep(ctx, progressEvery) == nil {
			left, err := w.Count(ctx, f)
			if err == nil { // a store that fails ends the change too, with its own error
				c.note("%d of %d left", min(left, total), total)
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
