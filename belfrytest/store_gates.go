package belfrytest

import (
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var gateCases = []storeCase{
	{"ClosedGateStopsClaims", "A closed gate binds the next claim on its queue, and no other queue.", checkClosedGate},
	{"ConcurrencyCountsRunningRecords", "A claim leaves at most Concurrency records of the queue Running, whatever their kind or lease.", checkConcurrency},
	{"RateIsPaidByClaims", "A claim pays for the records that it takes, without changing the entry's version.", checkRate},
	{"RateIsCarriedOver", "What was paid outlives a write of the entry, also with another Rate, unless that deletes it or has no Rate.", checkRateChange},
}

func gateEntry(queue string, gate driver.Gate) driver.Entry {
	return driver.Entry{EntryKey: driver.EntryKey{Space: driver.QueueSpace, Name: queue}, Version: newVersion(), Gate: gate}
}

func (c *storeCheck) setGate(queue string, gate driver.Gate) driver.Entry {
	c.t.Helper()
	return c.putEntry(gateEntry(queue, gate))
}

// expectClaim claims from testQueue, and checks how many records that gives and whether it is gated.
func (c *storeCheck) expectClaim(what string, limit, records int, gated ...driver.Gated) []driver.Record {
	c.t.Helper()
	claimed := c.claim(claimOf(from(testQueue, limit)))
	c.same("records claimed "+what, len(claimed.Records), records)
	c.same("Gated "+what, claimed.Gated, gated)
	return claimed.Records
}

func checkClosedGate(c *storeCheck) {
	c.insert(c.records(3)...)
	other := c.add(inQueue("other"))
	c.expectClaim("before the pause", 1, 1)

	closed := c.setGate(testQueue, driver.Gate{Closed: true})
	claimed := c.claim(claimOf(from(testQueue, 5), from("other", 5)))
	c.same("claimed", idsOf(claimed.Records...), idsOf(other))
	c.same("Gated", claimed.Gated, []driver.Gated{{Queue: testQueue}})

	c.setGate(testQueue, driver.Gate{})
	c.expectClaim("through an open gate", 1, 1)
	c.setGate(testQueue, driver.Gate{Closed: true})
	c.putEntry(driver.Entry{EntryKey: closed.EntryKey})
	c.expectClaim("once the entry is deleted", 5, 1)
}

func checkConcurrency(c *storeCheck) {
	full := driver.Gated{Queue: testQueue}
	c.addThen(runningUntil(c.ahead(1)), inQueue("other"))
	lapsed := c.addThen(runningUntil(c.ago(1)), ofKind("other"))
	c.insert(c.records(6)...)
	c.setGate(testQueue, driver.Gate{Concurrency: 4})

	running := c.expectClaim("below the limit", 1, 1)
	c.expectClaim("up to the limit", 5, 2, full)
	c.expectClaim("at the limit", 5, 0, full)
	c.update(&running[0], c.completed())
	c.expectClaim("when the gate allows just the Limit", 1, 1)
	c.applies("a delete", deleting(lapsed))
	c.expectClaim("after a running record is deleted", 5, 1, full)
	c.setGate(testQueue, driver.Gate{Concurrency: 2})
	c.expectClaim("above a lowered limit", 5, 0, full)
	c.setGate(testQueue, driver.Gate{Concurrency: 7})
	c.expectClaim("when the records run out first", 5, 1)
}

func checkRate(c *storeCheck) {
	rate := driver.Rate{Interval: time.Hour, Burst: 5}
	e := c.setGate(testQueue, driver.Gate{Rate: rate})
	c.expectClaim("from an empty queue", 9, 0)
	c.insert(c.records(2)...)
	start := c.expectClaim("when the records run out first", 9, 2)[0].StartedAt
	e.PaidUntil = start.Add(2 * time.Hour)
	c.same("the entry after two starts", c.entry(e.EntryKey), e)

	c.insert(c.records(9)...)
	spent := driver.Gated{Queue: testQueue, Until: start.Add(time.Hour)}
	c.expectClaim("with the rest of the burst", 9, 3, spent)
	c.expectClaim("once the burst is spent", 9, 0, spent)
	e.PaidUntil = start.Add(5 * time.Hour)
	listed, err := c.store.ListEntries(c.ctx, driver.EntryFilter{Space: driver.QueueSpace, Limit: 9})
	c.ok(err)
	c.same("the listed entry", listed, []driver.Entry{e})

	c.setGate(testQueue, driver.Gate{})
	c.setGate(testQueue, driver.Gate{Concurrency: 6, Rate: driver.Rate{Interval: time.Hour, Burst: 3}})
	c.expectClaim("when the concurrency allows fewer than the rate", 9, 1, driver.Gated{Queue: testQueue})
	c.setGate("other", driver.Gate{Concurrency: 1})
	c.same("HasRate", c.claim(claimOf(from("other", 1), from(testQueue, 1))).HasRate, map[string]bool{testQueue: true})
}

func checkRateChange(c *storeCheck) {
	c.insert(c.records(20)...)
	takeUnder := func(interval time.Duration, burst, limit int) int {
		c.setGate(testQueue, driver.Gate{Rate: driver.Rate{Interval: interval, Burst: burst}})
		return len(c.take(limit))
	}
	c.same("claimed at first", takeUnder(time.Hour, 6, 2), 2)
	c.same("claimed with a longer interval and a smaller burst", takeUnder(5*time.Hour, 3, 1), 1)
	c.same("claimed of what is left, with a larger burst", takeUnder(time.Hour, 9, 9), 2)
	c.same("claimed with a longer interval again", takeUnder(9*time.Hour, 2, 9), 0)

	paused := c.setGate(testQueue, driver.Gate{Rate: driver.Rate{Interval: 9 * time.Hour, Burst: 2}, Closed: true})
	c.same("claimed after a pause", takeUnder(9*time.Hour, 2, 9), 0)

	takeUnder(time.Hour, 1, 9)
	paidUntil := c.entry(paused.EntryKey).PaidUntil
	c.same("less than two intervals of a faster rate are owed", paidUntil.Before(c.ahead(2)), true)

	c.putEntry(driver.Entry{EntryKey: paused.EntryKey})
	c.same("claimed after a deletion", takeUnder(time.Hour, 3, 9), 3)
}

func checkRacingConcurrency(c *storeCheck) {
	const limit, rounds = 3, 12
	c.setGate(testQueue, driver.Gate{Concurrency: limit})
	c.insert(c.records(limit * rounds * rivals)...)
	for range rounds {
		var running []driver.Record
		c.eventually("the claims to fill the queue's places", func() bool {
			running = slices.Concat(running, c.raceClaims(2))
			return len(running) >= limit
		})
		c.same("records running at once", len(running), limit)
		var completions []driver.Change
		for _, r := range running {
			completions = append(completions, writing(writeOf(r, c.completed())))
		}
		c.applies("completions", completions...)
	}
}

func checkRacingRate(c *storeCheck) {
	const tasks = 24
	rate := driver.Rate{Interval: 15 * time.Millisecond, Burst: 3}
	c.setGate(testQueue, driver.Gate{Rate: rate})
	c.insert(c.records(tasks)...)
	var starts []time.Time
	c.eventually("the rate to let every record start", func() bool {
		for _, r := range c.raceClaims(2) {
			starts = append(starts, r.StartedAt)
		}
		return len(starts) >= tasks
	})
	slices.SortFunc(starts, time.Time.Compare)
	for first := range starts {
		for last := first; last < len(starts); last++ {
			span := starts[last].Sub(starts[first]) + time.Microsecond // for rounding
			c.expect(last-first+1 <= rate.Burst+int(span/rate.Interval), "%d records started within %v", last-first+1, span)
		}
	}
}
