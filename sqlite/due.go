package sqlite

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// A timer is the wake_at of a task that is not running. The running tasks have an index of their own.
const (
	hasTimer      = ` WHERE wake_at IS NOT NULL AND state <> 2`
	timers        = ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_by_wake"` + hasTimer
	timersByQueue = ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_by_queue_wake"` + hasTimer
	leases        = ` FROM ` + runningTasks + ` WHERE state = 2`

	// selectNextLevel finds the first timer of the queue and priority that come after the given ones.
	selectNextLevel = `SELECT queue, priority, wake_at` + timersByQueue + ` AND (queue, priority, wake_at) > (?, ?, 9223372036854775807)
		ORDER BY queue, priority, wake_at LIMIT 1`
)

var (
	isDue = ` AND wake_at <= ? AND ` + knownFormat

	selectDueLeases = `SELECT ` + recordColumns + leases + isDue + ` ORDER BY wake_at LIMIT CAST(? AS INT)`
	selectDueTimers = `SELECT ` + recordColumns + timers + isDue + ` LIMIT CAST(? AS INT)`
	countDueTimers  = `SELECT count(*) FROM (SELECT 1` + timers + isDue + ` LIMIT CAST(? AS INT))`
	selectDueLevel  = `SELECT ` + recordColumns + timersByQueue + ` AND queue = ? AND priority = ?` + isDue + ` ORDER BY wake_at LIMIT CAST(? AS INT) OFFSET CAST(? AS INT)`

	selectNextWake = `SELECT wake_at` + leases + ` AND wake_at > ?1 AND ` + knownFormat + ` UNION ALL
		SELECT wake_at` + timers + ` AND wake_at > ?1 AND ` + knownFormat + ` ORDER BY wake_at LIMIT 1`
)

func (s *taskStore) Due(ctx context.Context, limit int) (driver.Due[driver.Record], error) {
	return fetch(ctx, s.db, s.read, func(tx *txn) (driver.Due[driver.Record], error) {
		d := dueReader{tx: tx, now: now(), limit: limit}
		if err := d.readAll(); err != nil {
			return driver.Due[driver.Record]{}, err
		}
		next, err := tx.first(selectNextWake, timeParam(d.now))
		return driver.Due[driver.Record]{Items: d.found.records, Now: d.now, Next: next.time()}, err
	})
}

// dueReader collects the records for one call of Due.
type dueReader struct {
	tx    *txn
	now   time.Time
	limit int
	found recordReader
}

// remaining returns how many more records the call may return.
func (d *dueReader) remaining() int { return d.limit - len(d.found.records) }

func (d *dueReader) readAll() error {
	if err := d.found.read(d.tx, selectDueLeases, timeParam(d.now), d.limit); err != nil || d.remaining() <= 0 {
		return err
	}
	due, err := d.tx.number(countDueTimers, timeParam(d.now), min(d.remaining(), math.MaxInt-1)+1)
	if err != nil || due == 0 {
		return err
	}
	if due <= int64(d.remaining()) {
		return d.found.read(d.tx, selectDueTimers, timeParam(d.now), due)
	}
	return d.share()
}

// share divides what remains of the limit among the queues. What one does not need goes to the others, in
// another round.
func (d *dueReader) share() error {
	queues, err := d.dueQueues()
	if err != nil {
		return err
	}
	// There may be more queues than records to return, and then the same ones must not always be first.
	rand.Shuffle(len(queues), func(i, j int) { queues[i], queues[j] = queues[j], queues[i] })
	for len(queues) > 0 && d.remaining() > 0 {
		each := max(d.remaining()/len(queues), 1)
		var unfinished []*dueQueue
		for _, q := range queues {
			if err := d.readQueue(q, min(each, d.remaining())); err != nil {
				return err
			}
			if len(q.priorities) > 0 {
				unfinished = append(unfinished, q)
			}
		}
		queues = unfinished
	}
	return nil
}

// dueQueue is a queue in which timers are due.
type dueQueue struct {
	name       string
	priorities []int64 // that have timers left to read, lowest first
	read       int     // of the highest of those
}

// dueQueues steps through the index, with one seek for each queue and priority that has timers.
func (d *dueReader) dueQueues() ([]*dueQueue, error) {
	var queues []*dueQueue
	queue, priority := "", int64(math.MinInt64)
	for {
		level, err := d.tx.first(selectNextLevel, queue, priority)
		if err != nil || level == nil {
			return queues, err
		}
		queue, priority = level.string(), level.int64()
		if !driver.Reached(level.time(), d.now) {
			continue
		}
		if len(queues) == 0 || queues[len(queues)-1].name != queue {
			queues = append(queues, &dueQueue{name: queue})
		}
		last := queues[len(queues)-1]
		last.priorities = append(last.priorities, priority)
	}
}

// readQueue reads the next n due records of a queue, or all that it has left.
func (d *dueReader) readQueue(q *dueQueue, n int) error {
	for n > 0 && len(q.priorities) > 0 {
		highest, before := len(q.priorities)-1, d.remaining()
		if err := d.found.read(d.tx, selectDueLevel, q.name, q.priorities[highest], timeParam(d.now), n, q.read); err != nil {
			return err
		}
		got := before - d.remaining()
		n -= got
		q.read += got
		if n > 0 {
			q.priorities, q.read = q.priorities[:highest], 0
		}
	}
	return nil
}
