package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// ledger records which tasks have run. It fails the measurement if one runs twice or out of its order.
type ledger struct {
	setup       setup
	failed, ran []atomic.Bool // by the job's number
	count       atomic.Int64
	first       atomic.Pointer[time.Time]
	last        atomic.Int64 // the latest start, as a time.Duration since the first
}

func newLedger(tasks int, s setup) *ledger {
	return &ledger{setup: s, failed: make([]atomic.Bool, tasks), ran: make([]atomic.Bool, tasks)}
}

var errFirstAttempt = errors.New("the first attempt fails")

// record is the handler of every task.
func (l *ledger) record(j job) error {
	if l.first.Load() == nil {
		l.first.CompareAndSwap(nil, new(time.Now()))
	}
	if l.setup.FailOnce && !l.failed[j.N].Swap(true) {
		return errFirstAttempt
	}
	expect("bytes of payload", len(j.Text), l.setup.PayloadBytes)
	before := j.N - l.setup.Partitions // the one before it in its partition
	if l.setup.Limits.Ordered && before >= 0 && !l.ran[before].Load() {
		panic(fmt.Sprintf("task %d ran before task %d of its partition", j.N, before))
	}
	if l.ran[j.N].Swap(true) {
		panic(fmt.Sprintf("task %d ran twice", j.N))
	}
	l.last.Store(int64(time.Since(l.firstStart())))
	l.count.Add(1)
	return nil
}

func (l *ledger) total() int { return int(l.count.Load()) }

func (l *ledger) firstStart() time.Time { return *l.first.Load() }

func (l *ledger) lastStart() time.Time { return l.firstStart().Add(time.Duration(l.last.Load())) }

// awaitCompleted returns the time at which the store first showed n completions. It asks only once
// the handlers have run, since counting is work for the database.
func (l *ledger) awaitCompleted(n int, completed func() int) (at time.Time) {
	waitUntil(func() bool { return l.total() >= n })
	waitUntil(func() bool {
		at = time.Now()
		return completed() >= n
	})
	return at
}
