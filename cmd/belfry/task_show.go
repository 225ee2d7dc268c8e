package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// taskDetails is all that "tasks show" says of a task.
type taskDetails struct {
	task
	Children int    `json:"childCount,omitzero"`
	Steps    []step `json:"steps,omitempty"`
	operate.PendingSignals[time.Time]

	Payload    json.RawMessage `json:"payload,omitempty"`
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	Result     json.RawMessage `json:"result,omitempty"`
}

func (c taskCommands) showTaskCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show one task, with its errors and its steps",
		Example: `  belfry tasks show 1a2b3c4d5e6f7a8b
  belfry tasks show 1a2b3c4d5e6f7a8b --show-contents`,
		Args:              checkArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	withContents := cmd.Flags().Bool("show-contents", false, "show its payload, checkpoint and result, and the values of its steps and signals")
	cmd.RunE = c.onTasks(readOnly, func(ctx context.Context, w *workload.Scheduler, args []string) error {
		details, err := readTask(ctx, w, args[0], *withContents)
		if err != nil {
			return err
		}
		return c.result(details, func() { c.printTask(details) })
	})
	return cmd
}

func readTask(ctx context.Context, w *workload.Scheduler, typed string, withContents bool) (*taskDetails, error) {
	status, err := findTask(ctx, w, typed)
	if err != nil {
		return nil, err
	}
	d := &taskDetails{task: taskOf(status)}
	d.Children, err = w.Count(ctx, workload.Filter{Parent: d.ID})
	if err != nil || d.NeedsNewerRelease {
		return d, err
	}
	d.Steps, err = readSteps(ctx, w, &d.task, withContents)
	if err != nil {
		return nil, err
	}
	d.PendingSignals, err = operate.ReadPendingSignals(ctx, w, d.ID, withContents, time.Time.UTC)
	if err != nil || !withContents {
		return d, err
	}
	contents, err := w.Contents(ctx, d.ID)
	d.Payload, d.Checkpoint, d.Result = contents.Payload, contents.Checkpoint, contents.Result
	return d, err
}

func (c taskCommands) printTask(d *taskDetails) {
	fields := [][]string{
		{"ID", string(d.ID)},
		{"Kind", d.Kind},
		{"Queue", d.Queue},
		{"Key", d.Key},
		{"Partition", d.Partition},
		{"Priority", when(d.Priority != 0, strconv.Itoa(d.Priority))},
		{"Parent", string(d.Parent)},
		{"Schedule", d.Schedule},
		{"Children", when(d.Children > 0, fmt.Sprintf("%d (belfry tasks --parent %s)", d.Children, d.ID))},
		{"State", d.stateText()},
		{"Held by", list(d.HeldBy...)},
		{"Waits for signal", list(d.WaitingForSignals...)},
		{"Waits for call", list(d.WaitingForCalls...)},
		{"Waiting since", c.timeText(d.WaitingSince)},
		{"Waiting until", c.timeText(d.WaitingUntil)},
		{"Attempt", d.attemptText()},
		{"Retried", when(d.Retries > 0, plural(d.Retries, "time"))},
		{"Owner", d.Owner},
		{"Lease ends", c.timeText(d.LeaseExpiresAt)},
		{"Progress", list(when(d.Progress > 0, fmt.Sprintf("%d%%", int(d.Progress*100+1e-9))), d.Message)},
		{"Submitted", c.timeText(d.CreatedAt)},
		{"Started", c.timeText(d.StartedAt)},
		{"Finished", c.timeText(d.FinishedAt)},
		{"Deadline", c.timeText(d.Deadline)},
		{"Note", when(d.NeedsNewerRelease, "only a later release of Belfry can run or change this task")},
	}
	for _, name := range slices.Sorted(maps.Keys(d.Metadata)) {
		fields = append(fields, []string{"Metadata", name + "=" + d.Metadata[name]})
	}
	c.fields(fields)
	c.printSteps(d.Steps)
	c.printPendingSignals(d.PendingSignals)
	c.printAttemptErrors(d.EarlierErrors, ", before a retry")
	c.printAttemptErrors(d.Errors, "")
	c.printContent("Payload", d.Payload)
	c.printContent("Checkpoint", d.Checkpoint)
	c.printContent("Result", d.Result)
}

func (c taskCommands) printAttemptErrors(newestFirst []operate.AttemptError[time.Time], remark string) {
	for _, e := range slices.Backward(newestFirst) {
		c.section(fmt.Sprintf("Attempt %d failed at %s%s", e.Attempt, c.timeText(e.At), remark), e.Message)
	}
}

func (c taskCommands) printContent(title string, value json.RawMessage) {
	var indented bytes.Buffer
	if json.Indent(&indented, value, "", "  ") == nil { // which it is not if there is no value
		c.section(title, indented.String())
	}
}

// findTask returns the one task whose ID is, or begins with, what was typed.
func findTask(ctx context.Context, w *workload.Scheduler, typed string) (workload.Status, error) {
	id, ok := operate.ParseID(typed)
	if !ok {
		return workload.Status{}, fmt.Errorf(`%q is not a task's ID, or its first 8 digits or more: find a key with "belfry tasks list TEXT"`, typed)
	}
	found, err := operate.List(ctx, w, workload.Filter{Limit: 1}, id)
	switch {
	case err != nil:
		return workload.Status{}, err
	case len(found.Tasks) == 0:
		return workload.Status{}, fmt.Errorf("there is no task %s: it may have passed its retention", id)
	case found.Next != "":
		return workload.Status{}, fmt.Errorf("several tasks begin with %s, such as %s: give more digits", id, found.Tasks[0].ID)
	}
	return found.Tasks[0], nil
}
