package belfrytest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// storeCheck is one subtest of a store, with shorthands that fail it on any error.
type storeCheck struct {
	t       *testing.T
	ctx     context.Context
	store   driver.Store
	session driver.Session // the store, or a transaction on it
	txStore TxStore        // only in TestStoreTx
	now     time.Time      // the store's, at the start
	serial  *atomic.Int64  // counts the records made
}

const (
	// storePatience is how long to wait for what should happen at once, on a machine that may be very busy.
	storePatience = time.Minute

	testKind, testQueue = "kind", "queue"
	allParts            = driver.WithPayload | driver.WithCheckpoint | driver.WithResult
)

func newStoreCheck(t *testing.T, store driver.Store) *storeCheck {
	ctx, cancel := context.WithTimeout(t.Context(), 2*storePatience)
	t.Cleanup(cancel)
	c := &storeCheck{t: t, ctx: ctx, store: store, session: store, serial: new(atomic.Int64)}
	c.now = c.storeTime()
	return c
}

func (c *storeCheck) ok(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *storeCheck) expect(holds bool, format string, args ...any) {
	c.t.Helper()
	if !holds {
		c.t.Fatalf(format, args...)
	}
}

// same compares two values as [describe] gives them.
func (c *storeCheck) same(what string, got, want any) {
	c.t.Helper()
	gotText, wantText := describe(got), describe(want)
	c.expect(gotText == wantText, "%s:\n got %.3000s\nwant %.3000s", what, gotText, wantText)
}

// sameSet compares two lists in any order.
func sameSet[T any](c *storeCheck, what string, got, want []T) {
	c.t.Helper()
	sorted := func(values []T) []string {
		texts := make([]string, len(values))
		for i, value := range values {
			texts[i] = describe(value)
		}
		slices.Sort(texts)
		return texts
	}
	gotTexts, wantTexts := sorted(got), sorted(want)
	c.expect(slices.Equal(gotTexts, wantTexts), "%s, in any order:\n got %.3000s\nwant %.3000s", what, fmt.Sprint(gotTexts), fmt.Sprint(wantTexts))
}

// eventually repeats try until it returns true.
func (c *storeCheck) eventually(what string, try func() bool) {
	c.t.Helper()
	for start := time.Now(); !try(); time.Sleep(5 * time.Millisecond) {
		c.expect(time.Since(start) < storePatience, "still waiting for %s", what)
	}
}

// recent checks that a time was read from the store's clock during this subtest.
func (c *storeCheck) recent(what string, t time.Time) {
	c.t.Helper()
	now := c.storeTime()
	c.expect(!t.Before(c.now) && !t.Truncate(time.Microsecond).After(now), "%s is %v, which is not between %v and %v", what, t, c.now, now)
}

func (c *storeCheck) storeTime() time.Time {
	c.t.Helper()
	_, now, err := c.session.Get(c.ctx, nil, 0)
	c.ok(err)
	return now.Truncate(time.Microsecond)
}

// ago and ahead return times that have come, and that will not come during the subtest.
func (c *storeCheck) ago(minutes int) time.Time {
	return c.now.Add(-time.Duration(minutes) * time.Minute)
}

func (c *storeCheck) ahead(hours int) time.Time { return c.now.Add(time.Duration(hours) * time.Hour) }

func newVersion() int64 { return rand.Int64() | 1 }

// edit sets some fields of a record.
type edit = func(*driver.Record)

// record returns a new Ready record, with a higher ID and Rank than any before, and then edits it.
func (c *storeCheck) record(edits ...edit) driver.Record {
	created := c.ago(60).Add(time.Duration(c.serial.Add(1)) * time.Microsecond)
	r := driver.Record{
		ID: driver.TaskID(fmt.Sprintf("%016x%016x", created.UnixNano(), rand.Uint64())), Kind: testKind, Queue: testQueue,
		CreatedAt: created, Spec: &driver.Spec{MaxAttempts: 1}, Version: newVersion(),
		State: driver.Queued, Reason: driver.Ready, Rank: created.UnixNano(), Payload: []byte("1"),
	}
	for _, edit := range edits {
		edit(&r)
	}
	return r
}

func (c *storeCheck) records(n int, edits ...edit) []driver.Record {
	records := make([]driver.Record, n)
	for i := range records {
		records[i] = c.record(edits...)
	}
	return records
}

func ofKind(kind string) edit        { return func(r *driver.Record) { r.Kind = kind } }
func inQueue(queue string) edit      { return func(r *driver.Record) { r.Queue = queue } }
func inPartition(name string) edit   { return func(r *driver.Record) { r.Partition = name } }
func withPriority(priority int) edit { return func(r *driver.Record) { r.Priority = priority } }
func waiting(why driver.Reason) edit {
	return func(r *driver.Record) { r.State, r.Reason = driver.Queued, why }
}
func wakingAt(t time.Time) edit { return func(r *driver.Record) { r.WakeAt = t } }
func holding(key string) edit {
	return func(r *driver.Record) { r.Key, r.KeyHold = key, driver.KeyHeld }
}
func freeingKey(r *driver.Record)     { r.KeyHold = driver.KeyFree }
func ofLaterRelease(r *driver.Record) { r.Format = driver.Format + 1 }

// runningUntil gives a record a lease, as a claim would.
func runningUntil(expires time.Time) edit {
	return func(r *driver.Record) {
		r.State, r.Reason, r.Owner, r.StartedAt = driver.Running, 0, "owner", r.CreatedAt
		r.Attempt++
		r.Token++
		r.ExpiresAt, r.WakeAt = expires, expires
	}
}

func finished(state driver.State, keep driver.Keep, pruneAt time.Time) edit {
	return func(r *driver.Record) {
		r.State, r.Reason, r.Keep, r.PruneAt, r.FinishedAt = state, 0, keep, pruneAt, r.CreatedAt
		r.ExpiresAt, r.WakeAt = time.Time{}, time.Time{}
	}
}

func (c *storeCheck) completed() edit {
	return finished(driver.Completed, driver.KeepDefault, c.ahead(24))
}

func idsOf(records ...driver.Record) []driver.TaskID {
	ids := make([]driver.TaskID, len(records))
	for i := range records {
		ids[i] = records[i].ID
	}
	return ids
}

// bare returns copies of records without their parts, or the ResultSize that only Get has to set.
func bare(records ...driver.Record) []driver.Record {
	copies := make([]driver.Record, len(records))
	for i := range records {
		copies[i] = records[i].With(0)
		copies[i].ResultSize = 0
	}
	return copies
}

func (c *storeCheck) insert(records ...driver.Record) []driver.TaskID {
	c.t.Helper()
	ids, err := c.session.Insert(c.ctx, records, nil)
	c.ok(err)
	return ids
}

// add inserts a new record, and returns it as it is stored.
func (c *storeCheck) add(edits ...edit) driver.Record {
	c.t.Helper()
	r := c.record(edits...)
	c.same("the inserted ID", c.insert(r), idsOf(r))
	return c.get(r.ID)
}

// addThen is add, with a write for what cannot be inserted: a record that has run or finished.
func (c *storeCheck) addThen(write edit, edits ...edit) driver.Record {
	c.t.Helper()
	r := c.add(edits...)
	c.update(&r, write)
	return r
}

func (c *storeCheck) get(id driver.TaskID) driver.Record {
	c.t.Helper()
	return c.getAll([]driver.TaskID{id}, allParts)[0]
}

func (c *storeCheck) getAll(ids []driver.TaskID, parts driver.Parts) []driver.Record {
	c.t.Helper()
	records, _, err := c.session.Get(c.ctx, ids, parts)
	c.ok(err)
	c.same("the number of records", len(records), len(ids))
	return records
}

// holder returns the ID of the record that holds a key of testKind, or "".
func (c *storeCheck) holder(key string) driver.TaskID {
	c.t.Helper()
	holders, err := c.session.Holders(c.ctx, []driver.Key{{Kind: testKind, Key: key}})
	c.ok(err)
	c.same("the number of holders", len(holders), 1)
	return holders[0].ID
}

// writeOf returns the write that edits a stored record.
func writeOf(stored driver.Record, edits ...edit) driver.Write {
	next := stored
	next.Version, next.Row = newVersion(), 0
	next.Payload, next.Checkpoint, next.Result = nil, nil, nil
	for _, edit := range edits {
		edit(&next)
	}
	return driver.Write{
		Record: &next, Expect: stored.Version, From: stored.Phase(), Before: &stored,
		TakesKey: stored.KeyHold == driver.KeyFree && next.KeyHold != driver.KeyFree,
	}
}

func writing(writes ...driver.Write) driver.Change { return driver.Change{Writes: writes} }

func deleting(r driver.Record) driver.Change {
	return driver.Change{Deletes: []driver.Delete{{ID: r.ID, Expect: r.Version}}}
}

func fenceOf(r driver.Record) driver.Fence { return driver.Fence{Task: r.ID, Token: r.Token} }

func (c *storeCheck) apply(changes ...driver.Change) []bool {
	c.t.Helper()
	applied, err := c.session.Apply(c.ctx, changes)
	c.ok(err)
	c.same("the number of answers", len(applied), len(changes))
	return applied
}

func (c *storeCheck) applies(what string, changes ...driver.Change) {
	c.t.Helper()
	c.expect(!slices.Contains(c.apply(changes...), false), "%s was refused", what)
}

func (c *storeCheck) refuses(what string, change driver.Change) {
	c.t.Helper()
	c.expect(!c.apply(change)[0], "%s was applied", what)
}

// update edits a record in the store, and reads it back into r.
func (c *storeCheck) update(r *driver.Record, edits ...edit) {
	c.t.Helper()
	c.applies("a write with the right version", writing(writeOf(*r, edits...)))
	*r = c.get(r.ID)
}
