package belfrytest

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// The checks of the methods that search a store.

func (c *storeCheck) claimOf(limit int) workload.Claim {
	return workload.Claim{Queue: "queue", Kinds: []string{"kind", "other"}, Limit: limit, Owner: "owner", Lease: time.Hour, Version: 77}
}

func (c *storeCheck) send(claim workload.Claim) []workload.Record {
	c.t.Helper()
	records, err := c.store.Claim(c.t.Context(), claim)
	c.ok(err)
	return records
}

func (c *storeCheck) take(limit int) []workload.Record {
	c.t.Helper()
	return c.send(c.claimOf(limit))
}

func (c *storeCheck) listed(f workload.Filter) []workload.TaskID {
	c.t.Helper()
	records, err := c.store.List(c.t.Context(), f)
	c.ok(err)
	return idsOf(records...)
}

func (c *storeCheck) counts() (lines []string) {
	c.t.Helper()
	counts, err := c.store.Count(c.t.Context())
	c.ok(err)
	for _, n := range counts {
		lines = append(lines, fmt.Sprintf("%s %s %v %d", n.Queue, n.Kind, n.State, n.Tasks))
	}
	slices.Sort(lines)
	return lines
}

func (c *storeCheck) canceled() {
	ctx, cancel := context.WithCancel(c.t.Context())
	cancel()
	r := c.ready()
	errs := map[string]error{}
	_, errs["Insert"] = c.store.Insert(ctx, []workload.Record{r})
	_, _, errs["Get"] = c.store.Get(ctx, idsOf(r), 0)
	_, errs["Update"] = c.store.Update(ctx, []workload.Write{{Record: &r, Expect: 1}})
	_, errs["Claim"] = c.store.Claim(ctx, c.claimOf(1))
	_, errs["Due"] = c.store.Due(ctx, 1)
	_, errs["List"] = c.store.List(ctx, workload.Filter{Limit: 1})
	_, errs["Count"] = c.store.Count(ctx)
	_, errs["Ready"] = c.store.Ready(ctx, []workload.Source{{Kind: "kind", Queue: "queue"}})
	_, errs["Prune"] = c.store.Prune(ctx, c.now, 1)
	for method, err := range errs {
		c.same(method+" fails", err != nil, true)
	}
}

func (c *storeCheck) claim() {
	for _, wake := range []time.Duration{0, 10 * time.Minute, 2 * time.Hour} {
		want := c.ready()
		c.insert(want)
		c.change(&want, func(r *workload.Record) {
			r.Attempt, r.Token, r.Checkpoint, r.Notes = 2, 5, []byte("9"), &workload.Notes{Progress: 0.5}
			if wake > 0 {
				r.WakeAt = c.now.Add(wake)
			}
		})
		got := c.take(10)
		c.same("claimed", len(got), 1)
		now := got[0].StartedAt
		c.same("StartedAt is the store's time", !now.Before(c.now) && now.Before(c.now.Add(10*time.Minute)), true)
		want.State, want.Ready, want.Attempt, want.Token, want.Owner, want.Version = workload.Running, false, 3, 6, "owner", 77
		want.StartedAt, want.ExpiresAt = now, now.Add(time.Hour)
		if wake != 10*time.Minute {
			want.WakeAt = want.ExpiresAt
		}
		c.same("returned", got[0], want)
		c.same("stored", c.get(want.ID, allParts), want)
	}
}

func (c *storeCheck) claimOrder() {
	var records []workload.Record
	for i, priority := range []int{0, math.MinInt, 5, 0, math.MaxInt, 5, -1, 0} {
		records = append(records, c.ready(func(r *workload.Record) { r.Priority, r.Kind = priority, []string{"kind", "other"}[i%2] }))
	}
	c.insert(records...)
	for _, order := range [][]int{{4}, {2, 5, 0}, {3, 7, 6, 1}} {
		var want []workload.TaskID
		for _, i := range order {
			want = append(want, records[i].ID)
		}
		c.same("claimed", idsOf(c.take(len(order))...), want)
	}

	// Whatever a store remembers of its last claim, it must find what has come in front since.
	records = []workload.Record{c.ready(), c.ready(), c.ready(), c.ready()}
	c.insert(records[1:3]...)
	c.same("claimed", idsOf(c.take(1)...), idsOf(records[1]))
	records[3].Priority = 1
	c.insert(records[0], records[3])
	c.same("claimed", idsOf(c.take(1)...), idsOf(records[3]))
	c.same("claimed", idsOf(c.take(5)...), idsOf(records[0], records[2]))
}

func (c *storeCheck) claimScope() {
	want := c.ready()
	c.insert(
		c.ready(func(r *workload.Record) { r.Kind = "Kind" }),
		c.ready(func(r *workload.Record) { r.Queue = "Queue" }),
		c.ready(func(r *workload.Record) { r.Ready, r.WakeAt = false, c.now.Add(time.Hour) }),
		c.ready(func(r *workload.Record) { r.Priority, r.WakeAt = 1, c.now }),
		want,
	)
	c.same("claimed", idsOf(c.take(1)...), idsOf(want))
	c.same("claimed next", c.take(10), nil)
}

func (c *storeCheck) claimAgain() {
	c.insert(c.ready(), c.ready(), c.ready(), c.ready())
	claim := c.claimOf(2)
	first := c.send(claim)
	c.change(&first[0], func(*workload.Record) {})
	claim.Version = 88
	c.send(workload.Claim{Queue: claim.Queue, Kinds: claim.Kinds, Limit: 1, Owner: claim.Owner, Lease: claim.Lease, Version: 99})
	claim.Again = true
	c.same("a claim that never arrived", c.send(claim), nil)

	claim.Version, claim.Lease = 77, 2*time.Hour
	again := c.send(claim)
	c.same("claimed again", idsOf(again...), idsOf(first[1]))
	c.same("the lease is fresh", again[0].ExpiresAt.Sub(first[1].ExpiresAt) >= time.Hour, true)
	first[1].ExpiresAt = again[0].ExpiresAt
	c.same("returned", again[0], first[1])
	c.same("stored", c.get(again[0].ID, allParts), again[0])
}

func (c *storeCheck) due() {
	waking := func(d time.Duration) workload.Record {
		return c.ready(func(r *workload.Record) { r.WakeAt = c.now.Add(d) })
	}
	records := []workload.Record{waking(-time.Second), waking(2 * time.Hour), waking(-time.Hour), c.ready(), waking(time.Hour), waking(0)}
	c.insert(records...)
	c.change(&records[0], func(r *workload.Record) { r.State, r.Ready = workload.Running, false })
	due, err := c.store.Due(c.t.Context(), 10)
	c.ok(err)
	c.same("due", idsOf(due.Records...), idsOf(records[2], records[0], records[5]))
	c.same("record", due.Records[0], c.get(records[2].ID, 0))
	c.same("next", due.Next.UTC(), records[4].WakeAt.UTC())
	c.same("Now is the store's time", due.Now.Before(c.now), false)
	due, err = c.store.Due(c.t.Context(), 2)
	c.ok(err)
	c.same("the earliest", idsOf(due.Records...), idsOf(records[2], records[0]))
}

func (c *storeCheck) list() {
	records := make([]workload.Record, 84)
	for i := range records {
		records[i] = c.ready(func(r *workload.Record) {
			r.Kind, r.Queue, r.Priority = []string{"a", "b"}[i%2], []string{"p", "q", "r"}[i%3], i%5-2
		})
	}
	c.insert(records...)
	for i := range records {
		if state := workload.State(i % 7); state.Terminal() {
			c.change(&records[i], finishedAt(state, c.now))
		} else if state != 0 {
			c.change(&records[i], func(r *workload.Record) { r.State, r.Ready, r.WakeAt = state, false, c.now.Add(time.Hour) })
		}
	}
	slices.Reverse(records)
	for _, f := range []workload.Filter{
		{}, {State: workload.Queued}, {State: workload.Running}, {State: workload.Expired}, {Kind: "a"}, {Queue: "q"}, {Kind: "none"},
		{State: workload.Queued, Kind: "b", Queue: "r"}, {State: workload.Failed, Queue: "p"},
	} {
		want := idsOf(slices.DeleteFunc(slices.Clone(records), func(r workload.Record) bool {
			return f.State != 0 && r.State != f.State || f.Kind != "" && r.Kind != f.Kind || f.Queue != "" && r.Queue != f.Queue
		})...)
		f.Limit = 5
		for page := range slices.Chunk(want, f.Limit) {
			c.same(fmt.Sprintf("%+v", f), c.listed(f), page)
			f.Before = page[len(page)-1]
		}
		c.same(fmt.Sprintf("%+v", f), c.listed(f), nil)
	}
	first, err := c.store.List(c.t.Context(), workload.Filter{Limit: 1})
	c.ok(err)
	c.same("record", first[0], c.get(records[0].ID, 0))
}

func (c *storeCheck) count() {
	c.insert(c.ready(), c.ready(), c.ready(), c.ready(func(r *workload.Record) { r.Queue = "far" }))
	c.same("inserted", c.counts(), []string{"far kind queued 1", "queue kind queued 3"})
	running := c.take(3)
	c.same("claimed", c.counts(), []string{"far kind queued 1", "queue kind running 3"})
	c.change(&running[0], finishedAt(workload.Failed, c.now))
	c.change(&running[1], func(*workload.Record) {})
	_, err := c.store.Update(c.t.Context(), []workload.Write{{Record: &running[0], Expect: 1}})
	c.ok(err)
	c.same("updated", c.counts(), []string{"far kind queued 1", "queue kind failed 1", "queue kind running 2"})
	_, err = c.store.Prune(c.t.Context(), c.now.Add(time.Hour), 10)
	c.ok(err)
	c.same("pruned", c.counts(), []string{"far kind queued 1", "queue kind running 2"})
}

func (c *storeCheck) readySources() {
	c.insert(c.ready(), c.ready(),
		c.ready(func(r *workload.Record) { r.Queue = "unasked" }),
		c.ready(func(r *workload.Record) { r.Queue, r.Ready, r.WakeAt = "later", false, c.now.Add(time.Hour) }))
	among := []workload.Source{{Kind: "kind", Queue: "later"}, {Kind: "kind", Queue: "queue"}, {Kind: "other", Queue: "queue"}}
	ready, err := c.store.Ready(c.t.Context(), among)
	c.ok(err)
	c.same("ready", ready, among[1:2])
	c.take(2)
	ready, err = c.store.Ready(c.t.Context(), among)
	c.ok(err)
	c.same("ready after the claim", len(ready), 0)
}

func (c *storeCheck) prune() {
	records := []workload.Record{c.ready(), c.ready(), c.ready(), c.ready(), c.ready()}
	records[2].Key = "key"
	c.insert(records...)
	for i, age := range []time.Duration{time.Minute, 0, time.Hour, time.Second} {
		c.change(&records[i], finishedAt(workload.Completed+workload.State(i), c.now.Add(-age)))
	}
	prune := func(limit, want int, left ...workload.Record) {
		c.t.Helper()
		n, err := c.store.Prune(c.t.Context(), c.now, limit)
		c.ok(err)
		c.same("pruned", n, want)
		c.same("left", c.listed(workload.Filter{Limit: 10}), idsOf(left...))
	}
	prune(2, 2, records[4], records[3], records[1])
	prune(10, 1, records[4], records[1])
	reused := c.ready(func(r *workload.Record) { r.Key = "key" })
	c.same("a pruned key is free", c.insert(reused), idsOf(reused))
}
