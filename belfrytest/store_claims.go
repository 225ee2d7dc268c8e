package belfrytest

import (
	"math"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var claimCases = []storeCase{
	{"ClaimGrantsALease", "A claim sets the fields that Claim lists and no others, and returns the payload and checkpoint.", checkClaimFields},
	{"ClaimKeepsRareFields", "A record with any one field that few have comes whole, also from among plain ones.", checkClaimOfRareFields},
	{"ClaimFreesAKeyHeldUntilClaim", "A claim frees a key that is KeyHeldUntilClaim, and no other.", checkClaimKeys},
	{"ClaimGoesByPriorityRankAndID", "A claim takes the highest Priority, then the lowest Rank, then the lowest ID, of all its kinds.", checkClaimOrder},
	{"ClaimTakesOnlyWhatItMay", "A claim takes only Ready records of its queue and kinds, whose WakeAt has not come.", checkClaimScope},
	{"ClaimServesManyQueues", "Each queue of a claim has its own kinds and limit.", checkClaimQueues},
	{"ClaimLooksBehindItself", "A record that becomes ready with a lower rank than one already taken is soon taken too.", checkClaimBehind},
	{"ClaimOfOneRecord", "With Only, a claim takes that record if it could be taken at all, and no other.", checkClaimOnly},
	{"ClaimIsBoundedInBytes", "A claim goes through its queues in order, and stops once it has MaxBytes.", checkClaimBytes},
	{"ClaimAgainTakesNothingNew", "Again renews and returns the live leases that still have the claim's version, whatever the gate.", checkClaimAgain},
	{"ClaimedRecordsEndOneByOne", "Writes that differ only in their task each have conditions of their own, with or without Before.", checkAlikeWrites},
}

func claimOf(queues ...driver.QueueClaim) driver.Claim {
	return driver.Claim{Queues: queues, Owner: "owner", Lease: time.Hour, Version: newVersion()}
}

// from asks for records of testKind.
func from(queue string, limit int) driver.QueueClaim {
	return driver.QueueClaim{Queue: queue, Kinds: []string{testKind}, Limit: limit}
}

func (c *storeCheck) claim(claim driver.Claim) driver.Claimed {
	c.t.Helper()
	claimed, err := c.store.Claim(c.ctx, claim)
	c.ok(err)
	return claimed
}

// take claims up to limit records of testKind in testQueue.
func (c *storeCheck) take(limit int) []driver.Record {
	c.t.Helper()
	return c.claim(claimOf(from(testQueue, limit))).Records
}

// takeSoon waits for a claim to take r alone, which a store may put off for under a second.
func (c *storeCheck) takeSoon(what string, r driver.Record) {
	c.t.Helper()
	var taken []driver.Record
	c.eventually("a claim to take "+what, func() bool {
		taken = c.take(10)
		return len(taken) > 0
	})
	c.same(what, idsOf(taken...), idsOf(r))
}

func checkClaimFields(c *storeCheck) {
	payload, checkpoint := jsonOfSize(100_000), jsonOfSize(50_000)
	retried := c.addThen(func(r *driver.Record) {
		r.Attempt, r.Token, r.Owner, r.Checkpoint, r.Notes = 2, 5, "earlier", checkpoint, &driver.Notes{Message: "note"}
	}, inPartition("p"), holding("key"), func(r *driver.Record) { r.Payload, r.RunAt = payload, c.ago(1) })
	before := []driver.Record{retried, c.add(), c.add(wakingAt(c.ahead(1))), c.add(wakingAt(c.ahead(9)))}

	claim := claimOf(from(testQueue, 10))
	claim.Owner, claim.Lease = oddText, 5*time.Hour
	claimed := c.claim(claim)
	c.same("the records", idsOf(claimed.Records...), idsOf(before...))
	c.same("Truncated", claimed.Truncated, false)
	c.same("Gated", claimed.Gated, nil)
	for i, got := range claimed.Records {
		c.recent("StartedAt", got.StartedAt)
		want := before[i]
		want.State, want.Reason, want.Attempt, want.Token = driver.Running, 0, want.Attempt+1, want.Token+1
		want.Owner, want.Version, want.StartedAt = claim.Owner, claim.Version, got.StartedAt
		want.ExpiresAt = got.StartedAt.Add(claim.Lease)
		want.WakeAt = driver.Earliest(want.WakeAt, want.ExpiresAt)
		c.same("the claimed record", got, want)
		c.same("the stored record", c.get(got.ID), want)
	}
	c.same("a second claim", c.take(10), nil)
	c.same("a claim on no queue", c.claim(claimOf()).Records, nil)
}

func checkClaimOfRareFields(c *storeCheck) {
	// A store may have one query for a few kinds and another for many, so the claims alternate.
	oneOrManyKinds := [][]string{{testKind}, {testKind, "1", "2", "3", "4", "5", "6", "7", "8", "9"}}
	for i, rare := range []edit{
		holding("key"), inPartition("p"), wakingAt(c.ahead(1)),
		func(r *driver.Record) { r.Key = "freed" },
		func(r *driver.Record) { r.Parent = r.ID },
		func(r *driver.Record) { r.RunAt = c.ago(1) },
		func(r *driver.Record) { r.Deadline = c.ahead(1) },
		func(r *driver.Record) { r.Attempt = 1 },
		func(r *driver.Record) { r.Token = 1 },
		func(r *driver.Record) { r.Checkpoint = []byte("1") },
		func(r *driver.Record) { r.Notes = &driver.Notes{Message: "note"} },
	} {
		want := []driver.Record{c.add(), c.add(), c.add(rare), c.add()}
		last := c.add()
		claimed := c.claim(claimOf(driver.QueueClaim{Queue: testQueue, Kinds: oneOrManyKinds[i%2], Limit: 4}))
		c.same("the records", idsOf(claimed.Records...), idsOf(want...))
		for _, got := range claimed.Records {
			c.same("the claimed record", got, c.get(got.ID))
		}
		c.same("what was left", idsOf(c.take(10)...), idsOf(last))
	}
}

func checkClaimKeys(c *storeCheck) {
	kept := c.add(holding("kept"))
	freed := c.add(holding("freed"), func(r *driver.Record) { r.KeyHold = driver.KeyHeldUntilClaim })
	c.same("the holder before the claim", c.holder("freed"), freed.ID)
	taken := c.take(2)
	c.same("claimed", idsOf(taken...), idsOf(kept, freed))
	c.same("the holds", []driver.KeyHold{taken[0].KeyHold, taken[1].KeyHold}, []driver.KeyHold{driver.KeyHeld, driver.KeyFree})
	c.same("the key of the record that gave it up", c.get(freed.ID).Key, "freed")
	c.same("the holders", []driver.TaskID{c.holder("kept"), c.holder("freed")}, []driver.TaskID{kept.ID, ""})
	c.add(holding("freed"))
}

func checkClaimOrder(c *storeCheck) {
	var want []driver.Record
	for _, priority := range []int{math.MaxInt, 1, 0, -1, math.MinInt} {
		r := c.records(6, withPriority(priority))
		r[4].Rank, r[2].Rank, r[3].Rank, r[0].Rank = r[0].Rank-5, r[1].Rank, r[1].Rank, r[5].Rank+1
		r[2].Kind, r[4].Kind = "other", "other"
		want = append(want, r[4], r[1], r[2], r[3], r[5], r[0])
	}
	reversed := slices.Clone(want)
	slices.Reverse(reversed)
	c.insert(reversed...)
	for _, limit := range []int{2, 1, 7, 4, 100} { // the first two part records of equal rank
		claimed := c.claim(claimOf(driver.QueueClaim{Queue: testQueue, Kinds: []string{testKind, "other"}, Limit: limit}))
		n := min(limit, len(want))
		c.same("claimed", idsOf(claimed.Records...), idsOf(want[:n]...))
		want = want[n:]
	}
}

func checkClaimScope(c *storeCheck) {
	c.insert(c.record(ofKind("Kind")), c.record(inQueue("Queue")), c.record(wakingAt(c.ago(1))), c.record(ofLaterRelease))
	for _, reason := range queuedReasons[1:] {
		c.add(waiting(reason), func(r *driver.Record) { r.RunAt = c.ago(1) })
	}
	c.addThen(runningUntil(c.ago(1)))
	c.addThen(c.completed())
	want := c.records(2)
	c.insert(want...)
	c.same("claimed, behind records that cannot be", idsOf(c.take(1)...), idsOf(want[0]))
	c.same("claimed next", idsOf(c.take(100)...), idsOf(want[1]))
}

func checkClaimQueues(c *storeCheck) {
	odd := "q" + oddText
	first, second := c.records(3, inQueue("first")), c.records(3, inQueue(odd), ofKind(oddText))
	c.insert(slices.Concat(c.records(1, inQueue("first"), ofKind(oddText)), c.records(1, inQueue(odd)), first, second)...)
	claimed := c.claim(claimOf(driver.QueueClaim{Queue: odd, Kinds: []string{"none", oddText}, Limit: 5}, from("empty", 5), from("first", 2)))
	got := map[string][]driver.TaskID{}
	for _, r := range claimed.Records {
		got[r.Queue] = append(got[r.Queue], r.ID)
	}
	c.same("claimed, by queue", got, map[string][]driver.TaskID{"first": idsOf(first[:2]...), odd: idsOf(second...)})
}

func checkClaimBehind(c *storeCheck) {
	late := c.record()
	c.insert(c.records(3)...)
	c.same("claimed", len(c.take(3)), 3)
	c.insert(late)
	c.takeSoon("the record with the lowest rank", late)

	urgent := c.record(withPriority(1))
	c.insert(urgent)
	c.takeSoon("a record of higher priority", urgent)
}

func checkClaimOnly(c *storeCheck) {
	only := func(r driver.Record) driver.Claimed {
		q := from(testQueue, 1)
		q.Only = r.ID
		return c.claim(claimOf(q))
	}
	first, second, third := c.add(), c.add(), c.add()
	c.same("claimed", idsOf(only(second).Records...), idsOf(second))
	for what, r := range map[string]driver.Record{
		"running": second, "absent": c.record(), "held": c.add(waiting(driver.Held)), "due": c.add(wakingAt(c.ago(1))),
		"of another queue": c.add(inQueue("other")), "of another kind": c.add(ofKind("other")), "of a later release": c.add(ofLaterRelease),
	} {
		c.same("a claim of a record that is "+what, only(r).Records, nil)
	}
	c.setGate(testQueue, driver.Gate{Closed: true})
	c.same("a claim through a closed gate", only(third), driver.Claimed{Gated: []driver.Gated{{Queue: testQueue}}})
	c.setGate(testQueue, driver.Gate{})
	c.same("a claim behind the last", idsOf(only(first).Records...), idsOf(first))
}

func checkClaimBytes(c *storeCheck) {
	const size = 10_000
	large := func(r *driver.Record) { r.Payload = jsonOfSize(size) }
	first := c.records(3, inQueue("z"), large)
	c.insert(first...)
	var second []driver.Record
	for range 4 {
		second = append(second, c.addThen(func(r *driver.Record) { r.Checkpoint = jsonOfSize(size - len("1")) }, inQueue("a")))
	}
	for _, step := range []struct {
		maxBytes  int
		want      []driver.Record
		truncated bool
	}{
		{1, first[:1], true},
		{2*size + 1, []driver.Record{first[1], first[2], second[0]}, true},
		{2 * size, second[1:3], true},
		{10 * size, second[3:], false},
	} {
		claim := claimOf(from("z", 10), from("a", 10))
		claim.MaxBytes = step.maxBytes
		claimed := c.claim(claim)
		sameSet(c, "claimed with MaxBytes "+describe(step.maxBytes), idsOf(claimed.Records...), idsOf(step.want...))
		c.same("Truncated", claimed.Truncated, step.truncated)
	}
}

func checkClaimAgain(c *storeCheck) {
	c.insert(c.records(6, func(r *driver.Record) { r.Payload = jsonOfSize(10_000) })...)
	c.take(1)
	claim := claimOf(from(testQueue, 4))
	taken := c.claim(claim).Records
	c.same("claimed", len(taken), 4)
	c.update(&taken[1], func(r *driver.Record) { r.Notes = &driver.Notes{CancelRequested: true} })
	c.setGate(testQueue, driver.Gate{Closed: true})

	claim.Again, claim.Lease = true, 3*time.Hour
	again := c.claim(claim).Records
	c.same("claimed again", idsOf(again...), idsOf(taken[0], taken[2], taken[3]))
	c.recent("the start of the new lease", again[0].ExpiresAt.Add(-claim.Lease))
	c.same("the stored record", c.get(again[0].ID), again[0])
	c.expect(!again[0].WakeAt.IsZero() && !again[0].WakeAt.After(again[0].ExpiresAt), "WakeAt is %v, and the lease ends at %v", again[0].WakeAt, again[0].ExpiresAt)
	want := taken[0]
	want.ExpiresAt, want.WakeAt = again[0].ExpiresAt, again[0].WakeAt
	c.same("the record but for its lease", again[0], want)

	c.setGate(testQueue, driver.Gate{})
	brief := claimOf(from(testQueue, 1))
	brief.Lease = time.Millisecond
	lapsing := c.claim(brief).Records
	c.same("claimed briefly", len(lapsing), 1)
	c.eventually("the lease to end", func() bool { return c.storeTime().After(lapsing[0].ExpiresAt) })
	c.add()
	brief.Again = true
	c.same("claimed again after the lease", c.claim(brief).Records, nil)
}

func checkAlikeWrites(c *storeCheck) {
	for _, withBefore := range []bool{true, false} {
		c.insert(c.records(5)...)
		claimed := c.take(5)
		version, finishedAt := newVersion(), c.ago(1)
		var changes []driver.Change
		for _, r := range claimed {
			w := writeOf(r, c.completed(), func(r *driver.Record) { r.Version, r.FinishedAt, r.Result = version, finishedAt, []byte("2") })
			if !withBefore {
				w.Before = nil
			}
			changes = append(changes, writing(w))
		}
		overtaken := claimed[3]
		c.update(&overtaken, func(r *driver.Record) { r.Notes = &driver.Notes{CancelRequested: true} })

		c.same("the writes that applied", c.apply(changes...), []bool{true, true, true, false, true})
		c.same("and when repeated", c.apply(changes...), make([]bool, 5))
		for i, change := range changes {
			want := *change.Writes[0].Record
			want.Payload, want.ResultSize = claimed[i].Payload, 1
			if i == 3 {
				want = overtaken
			}
			c.same("the record", c.get(want.ID), want)
		}
	}
}
