package workload

import (
	"context"
	"maps"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/queues"
)

// views holds the views of the queues that one call has needed so far.
type views struct {
	client  *client.Client
	byQueue map[string]*queues.View
}

func newViews(c *client.Client) *views { return &views{c, map[string]*queues.View{}} }

// statuses returns the status of each record.
func (v *views) statuses(ctx context.Context, records []driver.Record) ([]Status, error) {
	if err := v.load(ctx, records); err != nil {
		return nil, err
	}
	var all []Status
	for i := range records {
		all = append(all, statusOf(&records[i], v.byQueue[records[i].Queue]))
	}
	return all, nil
}

// load reads the views that the records depend on.
func (v *views) load(ctx context.Context, records []driver.Record) error {
	names := map[string]bool{}
	for i := range records {
		if dependsOnQueue(&records[i]) {
			names[records[i].Queue] = true
		}
	}
	if err := v.loadQueues(ctx, names, nil); err != nil {
		return err
	}
	return queues.ReadPartitions(ctx, v.client, v.byQueue, records)
}

// loadCounted reads the views of the queues that have ready or held tasks.
func (v *views) loadCounted(ctx context.Context, counts []driver.Count) error {
	names := map[string]bool{}
	for _, c := range counts {
		if c.Reason == Ready || c.Reason == Held {
			names[c.Queue] = true
		}
	}
	if err := v.loadQueues(ctx, names, counts); err != nil {
		return err
	}
	return queues.SamplePartitions(ctx, v.client, v.byQueue, counts)
}

func (v *views) loadQueues(ctx context.Context, names map[string]bool, counts []driver.Count) error {
	maps.DeleteFunc(names, func(name string, _ bool) bool { return v.byQueue[name] != nil })
	read, err := queues.Views(ctx, v.client, slices.Collect(maps.Keys(names)), counts)
	maps.Copy(v.byQueue, read)
	return err
}
