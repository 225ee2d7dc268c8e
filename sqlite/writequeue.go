package sqlite

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/driver"
)

const (
	// A transaction takes on no more ordinary writes once it has been open for this long, which bounds
	// how long they keep an urgent one waiting.
	sharingTime = 5 * time.Millisecond

	// SQLite has no queue for its write lock: other connections try again every millisecond or so, and
	// would never find it free between our transactions. So after each stretch of writing we rest.
	longestStretch = 100 * time.Millisecond
	restTime       = 2 * time.Millisecond
)

// writeQueue makes all the writes of a DB, on one goroutine. The writes that are waiting share a
// transaction, and so a flush to disk. Each transaction takes every urgent write, and at least one
// ordinary write, so that neither sort can starve the other.
type writeQueue struct {
	pool    *pool
	wake    chan struct{}
	stop    context.CancelFunc
	stopped sync.WaitGroup

	mu               sync.Mutex
	urgent, ordinary []*write
	closed           bool
}

// write is one call of [writeQueue.do].
type write struct {
	fn   func(*txn) error
	done chan error
}

func newWriteQueue(p *pool) *writeQueue {
	ctx, stop := context.WithCancel(context.Background())
	q := &writeQueue{pool: p, wake: make(chan struct{}, 1), stop: stop}
	q.stopped.Go(func() { q.run(ctx) })
	return q
}

// close waits for the transaction that is open, and fails the writes that have not begun.
func (q *writeQueue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	finish(q.takeAll(), driver.ErrClosed)
	q.stop()
	q.stopped.Wait()
}

// do is [DB.write].
func (q *writeQueue) do(ctx context.Context, fn func(*txn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	line := &q.ordinary
	if driver.IsUrgent(ctx) {
		line = &q.urgent
	}
	w := &write{fn: fn, done: make(chan error, 1)}
	if !q.add(line, w) {
		return driver.ErrClosed
	}
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
	}
	if q.withdraw(line, w) {
		return fmt.Errorf("waiting for the write lock: %w", ctx.Err())
	}
	return <-w.done // it has begun, and what is left is short
}

func (q *writeQueue) add(line *[]*write, w *write) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	*line = append(*line, w)
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return true
}

// withdraw reports whether w was still waiting.
func (q *writeQueue) withdraw(line *[]*write, w *write) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(*line, w)
	if i >= 0 {
		*line = slices.Delete(*line, i, i+1)
	}
	return i >= 0
}

// take removes up to n writes from the front of a line.
func (q *writeQueue) take(line *[]*write, n int) []*write {
	q.mu.Lock()
	defer q.mu.Unlock()
	n = min(n, len(*line))
	taken := slices.Clone((*line)[:n])
	*line = slices.Delete(*line, 0, n)
	return taken
}

func (q *writeQueue) takeAll() []*write {
	return append(q.take(&q.urgent, math.MaxInt), q.take(&q.ordinary, math.MaxInt)...)
}

func (q *writeQueue) isEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.urgent)+len(q.ordinary) == 0
}

func (q *writeQueue) run(ctx context.Context) {
	var stretchStart, lastCommit time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.wake:
		}
		for !q.isEmpty() {
			if time.Since(lastCommit) >= restTime {
				stretchStart = time.Now()
			} else if time.Since(stretchStart) >= longestStretch {
				time.Sleep(restTime)
				stretchStart = time.Now()
			}
			q.commitNext(ctx)
			lastCommit = time.Now()
		}
	}
}

// commitNext makes one transaction of the writes that are waiting. It takes them from the queue only
// once it has the write lock, so until then their callers can give up.
func (q *writeQueue) commitNext(ctx context.Context) {
	var b batch
	err := q.pool.transact(ctx, func(tx *txn) error {
		if len(b.writes) > 0 { // the transaction is being repeated
			return b.repeat(tx)
		}
		return q.fill(tx, &b)
	})
	if err != nil && len(b.writes) == 0 {
		finish(q.takeAll(), err) // no transaction can begin
		return
	}
	// A write that fails takes the others with it, so they are made again without it. A savepoint for
	// each would spare that, but would slow every write down, and failures are rare.
	for b.failed != nil && len(b.writes) > 1 {
		b.failed.done <- err
		b.writes = slices.DeleteFunc(b.writes, func(w *write) bool { return w == b.failed })
		b.failed = nil
		err = q.pool.transact(ctx, b.repeat)
	}
	finish(b.writes, err)
}

// fill runs waiting writes. The urgent ones come last, so that those that arrive meanwhile make this
// commit too.
func (q *writeQueue) fill(tx *txn, b *batch) error {
	began := time.Now()
	for {
		next := q.take(&q.ordinary, 1)
		if err := b.add(tx, next); err != nil {
			return err
		}
		if len(next) == 0 || time.Since(began) >= sharingTime {
			return b.add(tx, q.take(&q.urgent, math.MaxInt))
		}
	}
}

// batch is the writes that share a transaction.
type batch struct {
	writes []*write
	failed *write // the one whose error ended the transaction, if one did
}

func (b *batch) add(tx *txn, writes []*write) error {
	b.writes = append(b.writes, writes...)
	return b.run(tx, writes)
}

func (b *batch) repeat(tx *txn) error {
	b.failed = nil
	return b.run(tx, b.writes)
}

func (b *batch) run(tx *txn, writes []*write) (err error) {
	for _, w := range writes {
		safe.Do(func() error { return w.fn(tx) }, func(result error) { err = result })
		if err != nil {
			b.failed = w
			return err
		}
	}
	return nil
}

func finish(writes []*write, err error) {
	for _, w := range writes {
		w.done <- err
	}
}
