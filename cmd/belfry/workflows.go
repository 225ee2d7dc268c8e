package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// step is the JSON form of a workflow's step or wait.
type step struct{ operate.Step[time.Time] }

func readSteps(ctx context.Context, w *workload.Scheduler, t *task, withContents bool) ([]step, error) {
	read := w.Steps
	if withContents {
		read = w.StepContents
	}
	recorded, err := read(ctx, t.ID)
	steps := make([]step, len(recorded))
	for i := range recorded {
		steps[i] = step{operate.NewStep(&recorded[i], t.State, time.Time.UTC)}
	}
	return steps, err
}

// label tells the passes of a loop apart.
func (s *step) label() string {
	return s.Name + when(s.Pass() > 0, fmt.Sprintf(" #%d", s.Pass()))
}

func (c taskCommands) printSteps(steps []step) {
	if len(steps) == 0 {
		return
	}
	rows := [][]string{{"STEP", "TYPE", "STARTED", "TOOK", "STATUS"}}
	for _, s := range steps {
		status := strings.ReplaceAll(s.Status, "_", " ") + when(s.Status == "waiting" && !s.Until.IsZero(), " until "+c.timeText(s.Until))
		stepType := string(s.Type) + when(s.Children > 0, fmt.Sprintf(" (%d)", s.Children))
		rows = append(rows, []string{s.label(), stepType, c.timeText(s.StartedAt), spanText(s.StartedAt, s.FinishedAt), status})
	}
	c.line("")
	c.table(rows)
	for _, s := range steps {
		c.section("Error of "+s.label(), s.Error)
		c.printContent("Result of "+s.label(), s.Result)
	}
}

func (c taskCommands) printPendingSignals(pending operate.PendingSignals[time.Time]) {
	if len(pending.Signals) == 0 {
		return
	}
	rows := [][]string{{"SIGNAL NOT RECEIVED", "SENT"}}
	for _, s := range pending.Signals {
		rows = append(rows, []string{s.Name, c.timeText(s.SentAt)})
	}
	c.line("")
	c.table(rows)
	if pending.MoreSignals {
		c.line("These are only the first %d.", len(pending.Signals))
	}
	for _, s := range pending.Signals {
		c.printContent("Value of "+s.Name, s.Value)
	}
}

// logLine is the JSON form of a line of a task's log.
type logLine struct {
	Offset  int64 `json:"offset"`
	Attempt int   `json:"attempt"`
	workload.LogLine
}

func (c taskCommands) logCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "log ID",
		Aliases: []string{"logs"},
		Short:   "Print a task's log, or follow it",
		Long: `Print what a task has logged with Task.Logger. With --follow, go on until the
task ends, and fail unless it completed. With --json, each line is an object.`,
		Example: `  belfry tasks log 1a2b3c4d5e6f7a8b
  belfry tasks log 1a2b3c4d5e6f7a8b --follow`,
		Args:              checkArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more lines until the task ends")
	cmd.RunE = c.onTasks(readOnly, func(ctx context.Context, w *workload.Scheduler, args []string) error {
		status, err := findTask(ctx, w, args[0])
		if err != nil {
			return err
		}
		read := workload.TaskLog().ReadStored
		if *follow {
			read = workload.TaskLog().Read
		}
		printed := 0
		for item, err := range read(ctx, w, status.ID, 0) {
			if *follow && ctx.Err() != nil { // Ctrl-C is the usual way to stop following
				return nil
			}
			if err != nil {
				return fmt.Errorf("task %s: %w", status.ID, err)
			}
			line := logLine{item.Offset, item.Attempt, item.Value}
			if err := c.result(line, func() { c.printLogLine(line) }); err != nil {
				return err
			}
			printed++
		}
		if printed == 0 {
			c.note("The task has logged nothing.")
		}
		return nil
	})
	return cmd
}

func (c taskCommands) printLogLine(l logLine) {
	attempt := when(l.Attempt > 1, fmt.Sprintf("(attempt %d) ", l.Attempt))
	c.line("%s  %-5s  %s%s%s", c.timeText(l.Time), l.Level, attempt, l.Message, when(len(l.Attrs) > 0, "  "+string(l.Attrs)))
}

func (c taskCommands) signalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "signal ID NAME VALUE",
		Short: "Send a signal to a workflow",
		Long: `Send a signal to a workflow, which keeps it until it is received. VALUE is JSON,
of the type that the workflow expects: this command cannot check that.`,
		Example: `  belfry tasks signal 1a2b3c4d5e6f7a8b approval true
  belfry tasks signal 1a2b3c4d5e6f7a8b address '{"city": "Lyon"}' --key ticket-7`,
		Args:              checkArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	key := cmd.Flags().String("key", "", "makes it safe to repeat: the task receives only the first signal with this name and `key`")
	cmd.RunE = c.onTasks(readWrite, func(ctx context.Context, w *workload.Scheduler, args []string) error {
		name := strings.TrimSpace(args[1])
		var value json.RawMessage
		if err := json.Unmarshal([]byte(args[2]), &value); err != nil {
			return fmt.Errorf(`VALUE is not JSON: %w`+"\n"+`Write true, 42, '"some text"' or '{"a": 1}'.`, err)
		}
		status, err := findTask(ctx, w, args[0])
		if err != nil {
			return err
		}
		// Any name is accepted, since a signal may come before the task waits for it. But a mistyped one
		// would wait unseen.
		awaited := status.WaitingForSignals
		isUnexpected := len(awaited) > 0 && !slices.Contains(awaited, name)
		similar := slices.IndexFunc(awaited, func(other string) bool { return strings.EqualFold(other, name) })
		if isUnexpected && similar >= 0 {
			return fmt.Errorf("the task does not wait for a signal %q%s", name, didYouMean(awaited[similar:]))
		}

		err = workload.NewSignal[json.RawMessage](name).Send(ctx, w, status.ID, value, workload.SignalOptions{Key: *key})
		if errors.Is(err, workload.ErrFinished) {
			return fmt.Errorf("task %s has finished, and takes no more signals", status.ID)
		}
		if err != nil {
			return err
		}
		if isUnexpected {
			c.note("The task waits for %q, not for %q. It keeps this signal until it asks for it.", awaited, name)
		}
		return c.result(map[string]any{"id": status.ID, "signal": name}, func() { c.line("Sent %q to task %s.", name, status.ID) })
	})
	return cmd
}
