package sqlstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/belfry-go/belfry/workload"
)

// SmallBytes is, in SQL, the most that a claim brings along of a task's data.
const SmallBytes = "2000"

// Claimed finishes a claim that has committed. It puts the records in order, and reads the payloads
// and checkpoints that were too large to come with them.
func Claimed(ctx context.Context, store workload.Records, records []workload.Record) ([]workload.Record, error) {
	order := func(a, b workload.Record) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.ID, b.ID))
	}
	if !slices.IsSortedFunc(records, order) {
		slices.SortFunc(records, order)
	}
	var ids []workload.TaskID
	var lacking []*workload.Record
	for i := range records {
		if r := &records[i]; r.Payload == nil {
			ids, lacking = append(ids, r.ID), append(lacking, r)
		}
	}
	if len(ids) == 0 {
		return records, nil
	}
	whole, _, err := store.Get(ctx, ids, workload.WithPayload|workload.WithCheckpoint)
	if err != nil {
		return nil, err
	}
	for i, r := range lacking {
		r.Payload, r.Checkpoint = whole[i].Payload, whole[i].Checkpoint
	}
	return records, nil
}
