package belfrytest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// TestStore checks the contract of [workload.Store], one subtest for each rule, and then runs
// schedulers on the store. Every subtest calls open once, and needs an empty store from it whose
// clock keeps real time.
func TestStore(t *testing.T, open func(t *testing.T) workload.Store) {
	for _, c := range []struct {
		name  string
		check func(*storeCheck)
	}{
		{"EmptyStore", (*storeCheck).empty},
		{"EveryFieldIsKept", (*storeCheck).fields},
		{"PartsAreReadOnRequest", (*storeCheck).parts},
		{"KeyReturnsItsHolder", (*storeCheck).keys},
		{"UpdateNeedsTheVersion", (*storeCheck).update},
		{"LargeBatchKeepsItsOrder", (*storeCheck).largeBatch},
		{"EndedContextIsAnError", (*storeCheck).canceled},
		{"ClaimGrantsALease", (*storeCheck).claim},
		{"ClaimGoesByPriorityThenID", (*storeCheck).claimOrder},
		{"ClaimTakesOnlyWhatItMay", (*storeCheck).claimScope},
		{"ClaimAgainTakesNothingNew", (*storeCheck).claimAgain},
		{"DueFindsWhatTimeChanges", (*storeCheck).due},
		{"ListFiltersAndPages", (*storeCheck).list},
		{"CountFollowsEveryWrite", (*storeCheck).count},
		{"ReadyFindsWhatAClaimWould", (*storeCheck).readySources},
		{"PruneTakesTheEarliestFinished", (*storeCheck).prune},
		{"RacingClaimsShareNothing", (*storeCheck).claimRace},
		{"RacingKeysHaveOneHolder", (*storeCheck).keyRace},
		{"RacingUpdatesHaveOneWinner", (*storeCheck).updateRace},
		{"SchedulersShareTasks", (*storeCheck).share},
		{"CancelReachesAnotherScheduler", (*storeCheck).cancelAcross},
		{"ExpiredLeaseResumesFromCheckpoint", (*storeCheck).resume},
	} {
		t.Run(c.name, func(t *testing.T) {
			check := &storeCheck{t: t, store: open(t)}
			_, now, err := check.store.Get(t.Context(), nil, 0)
			check.ok(err)
			check.now = now.Truncate(time.Microsecond)
			c.check(check)
		})
	}
}

// storeCheck is one subtest.
type storeCheck struct {
	t      *testing.T
	store  workload.Store
	now    time.Time // the store's, at the start
	serial int64
}

const allParts = workload.WithPayload | workload.WithCheckpoint | workload.WithResult

func (c *storeCheck) ok(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// same compares values as JSON.
func (c *storeCheck) same(what string, got, want any) {
	c.t.Helper()
	text := func(v any) string {
		if r, ok := v.(workload.Record); ok {
			for _, t := range []*time.Time{&r.CreatedAt, &r.RunAt, &r.Deadline, &r.StartedAt, &r.FinishedAt, &r.ExpiresAt, &r.WakeAt} {
				*t = t.UTC()
			}
			r.Key = fmt.Sprintf("%q", r.Key)
			v = r
		}
		data, err := json.Marshal(v)
		c.ok(err)
		if string(data) == "[]" {
			return "null"
		}
		return string(data)
	}
	if got, want := text(got), text(want); got != want {
		c.t.Fatalf("%s:\n got %.2000s\nwant %.2000s", what, got, want)
	}
}

// ready returns a new record that a claim may take, with a higher ID than any before.
func (c *storeCheck) ready(edits ...func(*workload.Record)) workload.Record {
	c.serial++
	r := workload.Record{
		ID: workload.TaskID(fmt.Sprintf("%016x%016x", c.now.UnixNano()+c.serial, 7)), Kind: "kind", Queue: "queue",
		CreatedAt: c.now, Spec: &workload.Spec{MaxAttempts: 1}, Version: 1, State: workload.Queued, Ready: true, Payload: []byte("1"),
	}
	for _, edit := range edits {
		edit(&r)
	}
	return r
}

func (c *storeCheck) insert(records ...workload.Record) []workload.TaskID {
	c.t.Helper()
	ids, err := c.store.Insert(c.t.Context(), records)
	c.ok(err)
	return ids
}

func (c *storeCheck) get(id workload.TaskID, parts workload.Parts) workload.Record {
	c.t.Helper()
	records, _, err := c.store.Get(c.t.Context(), []workload.TaskID{id}, parts)
	c.ok(err)
	c.same("records", len(records), 1)
	return records[0]
}

// change updates r, in the store and in place.
func (c *storeCheck) change(r *workload.Record, edit func(*workload.Record)) {
	c.t.Helper()
	expect := r.Version
	edit(r)
	r.Version++
	next := *r
	applied, err := c.store.Update(c.t.Context(), []workload.Write{{Record: &next, Expect: expect}})
	c.ok(err)
	c.same("applied", applied, []bool{true})
}

func finishedAt(state workload.State, t time.Time) func(*workload.Record) {
	return func(r *workload.Record) { r.State, r.Ready, r.FinishedAt, r.WakeAt = state, false, t, time.Time{} }
}

func idsOf(records ...workload.Record) (ids []workload.TaskID) {
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}

func (c *storeCheck) empty() {
	ctx := c.t.Context()
	c.same("record", c.get(c.ready().ID, allParts), workload.Record{})
	c.same("IDs", c.insert(), nil)
	applied, err := c.store.Update(ctx, nil)
	c.ok(err)
	c.same("applied", applied, nil)
	c.same("claimed", c.take(10), nil)
	c.same("listed", c.listed(workload.Filter{Limit: 10}), nil)
	c.same("counts", c.counts(), nil)
	c.store.Listen(func(workload.Notice) {})()
}

func (c *storeCheck) fields() {
	r := c.ready(func(r *workload.Record) {
		r.Kind, r.Queue, r.Key, r.Priority = `k'"\ %_é`, `{q,"} ?`, "\x00\xff'", math.MinInt
		r.Spec = &workload.Spec{AtMostOnce: true, Timeout: 1, Metadata: map[string]string{"\x00": "<é>"}}
		r.Version, r.Ready, r.Payload = math.MaxInt64-2, false, []byte(`"\u0000"`)
		r.RunAt, r.Deadline = time.Date(1, 1, 2, 0, 0, 0, 0, time.UTC), time.Date(9999, 1, 1, 0, 0, 0, 1000, time.UTC)
		r.WakeAt = r.Deadline
	})
	c.insert(r)
	c.same("inserted", c.get(r.ID, allParts), r)
	c.change(&r, func(r *workload.Record) {
		r.State, r.Attempt, r.Token, r.Owner = workload.Failed, 1<<30, 1<<62, "ö'wner"
		r.Notes = &workload.Notes{CancelRequested: true, Progress: 0.1, Message: "\x00", Errors: []workload.AttemptError{{Attempt: 1, Message: "\x00"}}}
		for i, t := range []*time.Time{&r.RunAt, &r.Deadline, &r.StartedAt, &r.FinishedAt, &r.ExpiresAt, &r.WakeAt} {
			*t = c.now.Add(time.Duration(i) * time.Microsecond)
		}
		r.RunAt = time.Unix(0, 0)
		r.Checkpoint, r.Result = []byte("[2]"), []byte("null")
	})
	c.same("updated", c.get(r.ID, allParts), r)
	c.change(&r, func(r *workload.Record) {
		r.State, r.Ready, r.Attempt, r.Owner, r.Notes = workload.Queued, true, 0, "", nil
		r.RunAt, r.Deadline, r.StartedAt, r.FinishedAt, r.ExpiresAt, r.WakeAt = time.Time{}, time.Time{}, time.Time{}, time.Time{}, time.Time{}, time.Time{}
	})
	c.same("cleared", c.get(r.ID, allParts), r)
}

func (c *storeCheck) parts() {
	payload := fmt.Appendf(nil, `"%0200000d%s"`, 0, rand.Text())
	r := c.ready(func(r *workload.Record) { r.Payload = payload })
	c.insert(r)
	c.change(&r, func(r *workload.Record) { r.Payload, r.Checkpoint, r.Result = nil, []byte("2"), []byte("3") })
	c.change(&r, func(r *workload.Record) { r.Checkpoint, r.Result = nil, nil })
	for parts, want := range map[workload.Parts][3][]byte{
		0: {}, workload.WithPayload: {0: payload}, workload.WithCheckpoint: {1: []byte("2")}, workload.WithResult: {2: []byte("3")},
	} {
		got := c.get(r.ID, parts)
		c.same(fmt.Sprint("parts ", parts), [3][]byte{got.Payload, got.Checkpoint, got.Result}, want)
	}
	c.same("claimed payload", c.take(1)[0].Payload, payload)
}

func (c *storeCheck) keys() {
	keyed := func(kind, key string) workload.Record {
		return c.ready(func(r *workload.Record) { r.Kind, r.Key = kind, key })
	}
	first := keyed("a", "k")
	c.insert(first)
	c.change(&first, finishedAt(workload.Completed, c.now))
	batch := []workload.Record{keyed("a", "k"), keyed("b", "k"), keyed("a", "K"), keyed("a", ""), keyed("a", ""), keyed("b", "k"), keyed("a", "k\x00")}
	want := idsOf(batch...)
	want[0], want[5] = first.ID, batch[1].ID
	c.same("IDs", c.insert(batch...), want)
	c.same("the duplicate", c.get(batch[0].ID, 0), workload.Record{})
	c.same("counts", c.counts(), []string{"queue a completed 1", "queue a queued 4", "queue b queued 1"})
}

func (c *storeCheck) update() {
	a, b, absent := c.ready(), c.ready(), c.ready()
	c.insert(a, b)
	write := func(r workload.Record, expect, version int64) workload.Write {
		r.Version, r.Attempt = version, int(version)
		return workload.Write{Record: &r, Expect: expect}
	}
	applied, err := c.store.Update(c.t.Context(), []workload.Write{write(a, 9, 2), write(absent, 1, 2), write(b, 1, 3), write(b, 1, 4)})
	c.ok(err)
	c.same("refused", applied[:2], []bool{false, false})
	c.same("exactly one of two applied", applied[2], !applied[3])
	c.same("refused record", c.get(a.ID, allParts), a)
	c.same("the one applied", c.get(b.ID, 0).Attempt == 3, applied[2])
	c.same("absent record", c.get(absent.ID, 0), workload.Record{})
}

func (c *storeCheck) largeBatch() {
	records := make([]workload.Record, 2500)
	writes, want := make([]workload.Write, len(records)), make([]bool, len(records))
	for n := range records {
		i := n * 7 % len(records)
		records[i] = c.ready()
		next := records[i]
		next.Version, want[i] = 5, i%3 == 1
		writes[i] = workload.Write{Record: &next, Expect: int64(i % 3)}
	}
	c.same("inserted", c.insert(records...), idsOf(records...))
	applied, err := c.store.Update(c.t.Context(), writes)
	c.ok(err)
	c.same("applied", applied, want)
	got, _, err := c.store.Get(c.t.Context(), append(idsOf(records...), records[0].ID), 0)
	c.ok(err)
	c.same("read", idsOf(got...), append(idsOf(records...), records[0].ID))
}
