package main

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry/workload"
)

// filterFlags is the flags that select tasks, as they were typed.
type filterFlags struct {
	states, reasons, metadata           []string
	kind, queue, key, partition, parent string
	since, until                        string
}

var (
	stateNames  = []string{"queued", "running", "completed", "failed", "canceled", "expired"}
	reasonNames = []string{"ready", "scheduled", "backing-off", "held", "suspended"}
)

func (c taskCommands) addFilterFlags(cmd *cobra.Command) *filterFlags {
	var f filterFlags
	flags := cmd.Flags()
	flags.StringArrayVar(&f.states, "state", nil, "only tasks in these `states`: "+list(stateNames...))
	flags.StringArrayVar(&f.reasons, "reason", nil, "only queued tasks that wait for these `reasons`: "+list(reasonNames...))
	flags.StringVar(&f.kind, "kind", "", "only tasks of this `kind`")
	flags.StringVar(&f.queue, "queue", "", "only tasks in this `queue`")
	flags.StringVar(&f.key, "key", "", "only tasks with this `key`")
	flags.StringVar(&f.partition, "partition", "", "only tasks of this `partition`")
	flags.StringArrayVar(&f.metadata, "metadata", nil, "only tasks with this `name=value`; may be repeated")
	flags.StringVar(&f.parent, "parent", "", "only the children of the task with this `ID`")
	flags.StringVar(&f.since, "since", "", "only tasks submitted from this `time` on, such as 2h or 2030-01-31")
	flags.StringVar(&f.until, "until", "", "only tasks submitted before this `time`")

	for flag, complete := range map[string]cobra.CompletionFunc{
		"state":  cobra.FixedCompletions(stateNames, cobra.ShellCompDirectiveNoFileComp),
		"reason": cobra.FixedCompletions(reasonNames, cobra.ShellCompDirectiveNoFileComp),
		"queue":  c.completeQueues(),
	} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete))
	}
	return &f
}

func (f *filterFlags) isEmpty() bool {
	return len(f.states)+len(f.reasons)+len(f.metadata) == 0 && f.kind+f.queue+f.key+f.partition+f.parent+f.since+f.until == ""
}

// parseFilter reads the flags. A queue or a kind that the store does not have is an error, since an empty
// list would pass for good news.
func (c taskCommands) parseFilter(ctx context.Context, w *workload.Scheduler, flags *filterFlags) (workload.Filter, error) {
	f := workload.Filter{Key: flags.key, Partition: flags.partition}
	var errs [8]error
	f.States, errs[0] = parseNames[workload.State]("state", flags.states, stateNames)
	f.Reasons, errs[1] = parseNames[workload.Reason]("reason", flags.reasons, reasonNames)
	f.Metadata, errs[2] = parseMetadata(flags.metadata)
	f.Since, errs[3] = c.parseTime("since", flags.since)
	f.Until, errs[4] = c.parseTime("until", flags.until)
	f.Kind, errs[5] = findKind(ctx, w, flags.kind)
	if flags.queue != "" {
		var names []string
		names, errs[6] = findQueues(ctx, w, flags.queue)
		f.Queue = strings.Join(names, "")
	}
	if flags.parent != "" {
		var parent workload.Status
		parent, errs[7] = findTask(ctx, w, flags.parent)
		f.Parent = parent.ID
	}
	if err := errors.Join(errs[:]...); err != nil {
		return f, err
	}
	if !f.Until.IsZero() && f.Until.Before(f.Since) {
		return f, fmt.Errorf("--until (%s) is before --since (%s)", c.timeText(f.Until), c.timeText(f.Since))
	}
	return f, nil
}

// parseNames reads the values of a flag that may be repeated, or hold several names with commas between.
func parseNames[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](flag string, texts, known []string) ([]T, error) {
	var values []T
	for _, text := range texts {
		for name := range strings.SplitSeq(text, ",") {
			var value T
			spelled := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "cancelled", "canceled")
			if strings.Trim(spelled, "-_ ") == "" || P(&value).UnmarshalText([]byte(spelled)) != nil {
				return nil, fmt.Errorf("--%s %q is not one of %s", flag, name, list(known...))
			}
			values = append(values, value)
		}
	}
	return values, nil
}

func parseMetadata(items []string) (map[string]string, error) {
	metadata := map[string]string{}
	for _, item := range items {
		name, value, found := strings.Cut(item, "=")
		if !found {
			return nil, fmt.Errorf("--metadata %q has no =: write name=value", item)
		}
		if earlier, repeated := metadata[name]; repeated && earlier != value {
			return nil, fmt.Errorf("--metadata gives %q two values, and a task has only one", name)
		}
		metadata[name] = value
	}
	return metadata, nil
}

func findKind(ctx context.Context, w *workload.Scheduler, typed string) (string, error) {
	if typed == "" {
		return "", nil
	}
	counts, err := w.Counts(ctx)
	if err != nil {
		return "", err
	}
	var kinds []string
	for _, count := range counts {
		kinds = append(kinds, count.Kind)
	}
	slices.Sort(kinds)
	return findName("task of kind", typed, slices.Compact(kinds))
}
