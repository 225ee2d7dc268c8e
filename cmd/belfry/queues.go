package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// queueCommands is the subcommands of "queues".
type queueCommands struct{ *app }

func (c queueCommands) command() *cobra.Command {
	parent := &cobra.Command{
		Use:     "queues",
		Aliases: []string{"queue"},
		Short:   "Show the figures of queues, pause them and set their limits",
		Example: `  belfry queues
  belfry queues pause mail`,
	}
	listCommand := &cobra.Command{
		Use:     "list [QUEUE...]",
		Aliases: []string{"ls", "show"},
		Short:   "Show the figures of every queue, or of those named",
		Example: `  belfry queues list
  belfry queues list mail --json`,
		Args:              checkArguments,
		ValidArgsFunction: c.completeQueues(),
		RunE:              c.onTasks(readOnly, c.listQueues),
	}
	return withList(parent, listCommand,
		c.queueChangeCommand(&cobra.Command{
			Use:     "pause QUEUE...",
			Short:   "Keep a queue's tasks from starting, in the whole fleet",
			Example: "  belfry queues pause mail",
		}, (*workload.Queue).Pause),
		c.queueChangeCommand(&cobra.Command{
			Use:     "resume QUEUE...",
			Short:   "End a queue's pause",
			Example: "  belfry queues resume mail",
		}, (*workload.Queue).Resume),
		c.limitCommand(),
	)
}

func (c queueCommands) listQueues(ctx context.Context, w *workload.Scheduler, typed []string) error {
	if len(typed) > 0 {
		names, err := findQueues(ctx, w, typed...)
		if err != nil {
			return err
		}
		return c.printNamedQueues(ctx, w, names)
	}
	all, err := w.Queues(ctx)
	if err != nil {
		return err
	}
	return c.printQueues(all)
}

// queueChangeCommand makes cmd change each queue that it is given, and then show them.
func (c queueCommands) queueChangeCommand(cmd *cobra.Command, change func(*workload.Queue, context.Context) error) *cobra.Command {
	isNew := cmd.Flags().Bool("new", false, "accept a queue that has no tasks, limits or pause yet")
	cmd.Args, cmd.ValidArgsFunction = checkArguments, c.completeQueues()
	cmd.RunE = c.onTasks(readWrite, func(ctx context.Context, w *workload.Scheduler, names []string) (err error) {
		// A queue needs no creating, so a mistyped name would be paused while the real queue ran on.
		if *isNew {
			for i := range names {
				names[i] = strings.TrimSpace(names[i])
			}
		} else {
			names, err = findQueues(ctx, w, names...)
			if err != nil {
				return fmt.Errorf("%w\nFor a queue that has no tasks yet, add --new.", err)
			}
		}
		for _, name := range names {
			if err := change(w.Queue(name), ctx); err != nil {
				return fmt.Errorf("queue %q: %w", name, err)
			}
		}
		return c.printNamedQueues(ctx, w, names)
	})
	return cmd
}

func (c queueCommands) printNamedQueues(ctx context.Context, w *workload.Scheduler, names []string) error {
	var all []workload.QueueStats
	for _, name := range names {
		stats, err := w.Queue(name).Stats(ctx)
		if err != nil {
			return err
		}
		all = append(all, stats)
	}
	return c.printQueues(all)
}

func (c queueCommands) printQueues(all []workload.QueueStats) error {
	queues := []operate.Queue{}
	rows := [][]string{{"QUEUE", "STATUS", "READY", "RUNNING", "HELD", "SCHEDULED", "SUSPENDED", "OLDEST WAIT", "LIMITS"}}
	for i := range all {
		q := operate.NewQueue(&all[i])
		queues = append(queues, q)
		row := []string{q.Name, q.Status}
		for _, n := range []int{q.Ready, q.Running, q.Held, q.Scheduled, q.Suspended} {
			row = append(row, strconv.Itoa(n))
		}
		rows = append(rows, append(row, when(q.OldestWait > 0, elapsedText(q.OldestWait)), limitsText(q.Limits)))
	}
	return c.result(map[string]any{"queues": queues}, func() {
		if len(all) == 0 {
			c.note("No queue has tasks, limits or a pause.")
			return
		}
		c.table(rows)
	})
}

func queueNames(ctx context.Context, w *workload.Scheduler) ([]string, error) {
	all, err := w.Queues(ctx)
	names := []string{workload.DefaultQueue}
	for _, q := range all {
		names = append(names, q.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// findQueues returns the names of the queues that were typed, or an error if one is not in the store.
func findQueues(ctx context.Context, w *workload.Scheduler, typed ...string) ([]string, error) {
	known, err := queueNames(ctx, w)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(typed))
	for i := range typed {
		names[i], err = findName("queue", typed[i], known)
		if err != nil {
			return nil, err
		}
	}
	return names, nil
}

func (a *app) completeQueues() cobra.CompletionFunc {
	return a.completeFrom(func(ctx context.Context, s *store, _ string) ([]string, error) {
		if s.tasks == nil {
			return nil, errNoTasks
		}
		return queueNames(ctx, s.tasks)
	})
}
