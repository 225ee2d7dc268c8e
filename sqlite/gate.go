package sqlite

import (
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	selectGates = `SELECT ` + entryColumns + ` FROM json_each(?) CROSS JOIN "{prefix}entries"
		WHERE space = '` + driver.QueueSpace + `' AND name = value`
	payForRate = `UPDATE "{prefix}entries" SET paid_until_ns = ?` + entryByKey

	// There are no more running tasks than workers have slots.
	countRunning = `SELECT queue, count(*) FROM ` + runningTasks + ` WHERE state = 2 GROUP BY queue`
)

// gate is a queue's [driver.Gate], as one claim finds it.
type gate struct {
	driver.Entry
	running int // counted only if the gate has a Concurrency
	now     time.Time
}

// readGates returns the gates of those queues that have an entry, by name.
func readGates(tx *txn, queues []driver.QueueClaim, now time.Time) (map[string]*gate, error) {
	names := make([]string, len(queues))
	for i, q := range queues {
		names[i] = q.Queue
	}
	entries, err := readEntries(tx, selectGates, listParam(names))
	if err != nil {
		return nil, err
	}
	gates := make(map[string]*gate, len(entries))
	limitsConcurrency := false
	for _, entry := range entries {
		gates[entry.Name] = &gate{Entry: entry, now: now}
		limitsConcurrency = limitsConcurrency || entry.Gate.Concurrency > 0
	}
	if !limitsConcurrency {
		return gates, nil
	}
	return gates, tx.each(countRunning, nil, func(row row) {
		if g := gates[row.string()]; g != nil {
			g.running = row.int()
		}
	})
}

func (g *gate) allows() int { return g.Gate.Allows(g.running, g.PaidUntil, g.now) }

// pay charges so many starts to the gate's rate.
func (g *gate) pay(tx *txn, starts int) error {
	if starts == 0 || g.Gate.Rate.Interval == 0 {
		return nil
	}
	g.PaidUntil = g.Gate.Rate.Pay(starts, g.PaidUntil, g.now)
	return tx.run(payForRate, g.PaidUntil.UnixNano(), g.Space, g.Name)
}

// nextStart returns when the rate next allows a start, or zero if it allows one now.
func (g *gate) nextStart() time.Time {
	if g.Gate.Rate.Allows(g.PaidUntil, g.now) > 0 {
		return time.Time{}
	}
	return g.Gate.Rate.Next(g.PaidUntil)
}

// carryOverRate converts what a queue has paid to the rate of the entry that is about to be written.
func carryOverRate(tx *txn, next *driver.Entry) error {
	old, err := readEntry(tx, next.EntryKey)
	if err != nil || old.Gate.Rate == next.Gate.Rate {
		return err
	}
	var nanoseconds any // NULL for none
	if paidUntil := next.Gate.Rate.CarryOver(old.Gate.Rate, old.PaidUntil, now()); !paidUntil.IsZero() {
		nanoseconds = paidUntil.UnixNano()
	}
	return tx.run(payForRate, nanoseconds, next.Space, next.Name)
}
