package upgradetest_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const allParts = driver.WithPayload | driver.WithCheckpoint | driver.WithResult

// oldRecords returns the tasks as the old release read them, with what this release should make of the
// fields that it has added.
func (db upgraded) oldRecords() []driver.Record {
	reasons := map[string]driver.Reason{
		"": driver.Ready, "ready": driver.Ready, "released": driver.Ready,
		"scheduled": driver.Scheduled, "due": driver.Scheduled, "backing off": driver.BackingOff,
	}
	records := readJSON[[]driver.Record](db.name + "-tasks.json")
	for i := range records {
		r := &records[i]
		r.Reason, r.ResultSize = reasons[r.Key], len(r.Result)
		if r.Key != "" {
			r.KeyHold = driver.KeyHeld
		}
	}
	return records
}

func (db upgraded) get(t *testing.T, id driver.TaskID) driver.Record {
	records, _, err := db.tasks.Get(t.Context(), []driver.TaskID{id}, allParts)
	ok(err)
	return records[0]
}

// describe gives all of a record but its rank and row, which are each store's choice.
func describe(r driver.Record) string {
	r.Rank, r.Row = 0, 0
	for _, at := range []*time.Time{&r.CreatedAt, &r.RunAt, &r.Deadline, &r.StartedAt, &r.FinishedAt, &r.ExpiresAt, &r.WakeAt, &r.PruneAt} {
		*at = at.UTC()
	}
	return string(must(json.Marshal(r)))
}

func ids(records []driver.Record) (ids []driver.TaskID) {
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}

func TestEveryTaskIsFound(t *testing.T) {
	onSQLStores(t, func(t *testing.T, db upgraded) {
		ctx, old := t.Context(), db.oldRecords()
		equal(t, "tasks in the fixture", len(old), 12)
		filters := []driver.Filter{{}, {Queue: "other"}, {Metadata: map[string]string{"tenant": "é"}}}
		for _, r := range old {
			equal(t, r.Key, describe(db.get(t, r.ID)), describe(r))
			filters = append(filters, driver.Filter{Phases: []driver.Phase{r.Phase()}})
			if r.Key != "" {
				equal(t, "the holder of "+r.Key, must(db.tasks.Holders(ctx, []driver.Key{{Kind: r.Kind, Key: r.Key}}))[0].ID, r.ID)
				filters = append(filters, driver.Filter{Key: r.Key}, driver.Filter{Metadata: r.Spec.Metadata})
			}
		}
		slices.Reverse(old)
		for _, f := range filters {
			f.Limit = 100
			want := ids(slices.DeleteFunc(slices.Clone(old), func(r driver.Record) bool { return !f.Matches(&r) }))
			name := string(must(json.Marshal(f)))
			equal(t, "list of "+name, ids(must(db.tasks.List(ctx, f))), want)
			equal(t, "count of "+name, must(db.tasks.Count(ctx, f)), len(want))
		}
	})
}

func TestFinishedTasksArePrunedByWhenTheyFinished(t *testing.T) {
	onSQLStores(t, func(t *testing.T, db upgraded) {
		finished := slices.DeleteFunc(db.oldRecords(), func(r driver.Record) bool { return !r.State.Terminal() })
		prune := driver.Prune{Keep: driver.KeepUnknown, Before: finished[1].FinishedAt, Limit: 100}
		equal(t, "pruned before the second", must(db.tasks.Prune(t.Context(), prune)), 1)
		prune.Before = time.Now()
		equal(t, "pruned before now", must(db.tasks.Prune(t.Context(), prune)), len(finished)-1)
	})
}
