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

func (a *app) tasksCommand() *cobra.Command {
	parent := &cobra.Command{
		Use:     "tasks",
		Aliases: []string{"task"},
		Short:   "List, search, show, retry, cancel and signal tasks",
		Example: `  belfry tasks --state failed --since 2h
  belfry tasks list order-1042
  belfry tasks retry --state failed --kind send-mail`,
	}
	return withList(parent, a.listTasksCommand(), a.countTasksCommand(), a.showTaskCommand(), a.logCommand(), a.signalCommand(),
		a.retryCommand(), a.cancelCommand(), a.deleteCommand(), a.runTaskCommand())
}

type taskPage struct {
	Tasks []task          `json:"tasks"`
	Next  workload.TaskID `json:"next,omitzero"` // the --before of the next page
}

func (a *app) listTasksCommand() *cobra.Command {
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
	flags := a.addFilterFlags(cmd)
	limitFlag := addLimitFlag(cmd, 50)
	before := cmd.Flags().String("before", "", "only tasks older than the one with this `ID`, for the next page")
	cmd.RunE = a.onTasks(readOnly, func(ctx context.Context, w *workload.Scheduler, args []string) error {
		filter, err := a.parseFilter(ctx, w, flags)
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
		return a.result(page, func() {
			a.printTaskPage(page, len(args) > 0 || flags.key+flags.partition != "" || len(flags.metadata) > 0)
		})
	})
	return cmd
}

func (a *app) printTaskPage(page taskPage, byText bool) {
	if len(page.Tasks) == 0 {
		a.note("No task matches.%s", when(byText, " A key, a partition or a name=value must match whole, with its capitals and spaces."))
		return
	}
	a.printTasks(page.Tasks)
	if page.Next != "" {
		a.note("There are more: add --before %s, or raise --limit.", page.Next)
	}
}

func (a *app) printTasks(tasks []task) {
	rows := [][]string{{"ID", "KIND", "QUEUE", "KEY", "STATE", "ATTEMPT", "SUBMITTED", "LAST ERROR"}}
	for _, t := range tasks {
		lastError := ""
		if len(t.Errors) > 0 && t.State != workload.Completed {
			lastError = brief(t.Errors[0].Message)
		}
		rows = append(rows, []string{string(t.ID), t.Kind, t.Queue, brief(t.Key), t.stateText(), t.attemptText(), a.timeText(t.CreatedAt), lastError})
	}
	a.table(rows)
}

func (a *app) countTasksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "count",
		Short:   "Count the tasks that match",
		Example: "  belfry tasks count --state failed --since 1h",
		Args:    checkArguments,
	}
	flags := a.addFilterFlags(cmd)
	cmd.RunE = a.onTasks(readOnly, func(ctx context.Context, w *workload.Scheduler, _ []string) error {
		filter, err := a.parseFilter(ctx, w, flags)
		if err != nil {
			return err
		}
		n, err := w.Count(ctx, filter)
		if err != nil {
			return err
		}
		return a.result(map[string]int{"count": n}, func() { a.line("%d", n) })
	})
	return cmd
}
