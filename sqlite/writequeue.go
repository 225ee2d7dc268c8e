package sqlite

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/driver"
)

const (
	// A transaction takes on no more ordinary writes once it has been open for this long, which bounds
	// how long they keep an urgent one waiting.
	sharingTime = 5 * time.Millisecond

	// SQLite has no queue for its write lock: other connections try again every millisecond or so, and
	// seldom find it free between our transactions. So after each stretch of writing we rest. Beside a
	// process that always has more to write, that halves how long another waits.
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
	ctx  context.Context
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
	w := &write{ctx: ctx, fn: fn, done: make(chan error, 1)}
	q.add(w)
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		q.withdraw(w)
		return <-w.done // if it has begun, what is left is short
	}
}

// listFor returns the list in which w waits.
func (q *writeQueue) listFor(w *write) *[]*write {
	if driver.IsUrgent(w.ctx) {
		return &q.urgent
	}
	return &q.ordinary
}

func (q *writeQueue) add(w *write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	list := q.listFor(w)
	q.insertLocked(list, len(*list), w)
}

// putBack returns writes that were rolled back to the head of their lists.
func (q *writeQueue) putBack(writes []*write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range slices.Backward(writes) {
		q.insertLocked(q.listFor(w), 0, w)
	}
}

func (q *writeQueue) insertLocked(list *[]*write, at int, w *write) {
	switch {
	case q.closed:
		w.done <- driver.ErrClosed
	case w.ctx.Err() != nil:
		w.done <- w.ctx.Err()
	default:
		*list = slices.Insert(*list, at, w)
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
}

// withdraw fails a write whose context has ended, if it is still waiting.
func (q *writeQueue) withdraw(w *write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	list := q.listFor(w)
	if i := slices.Index(*list, w); i >= 0 {
		*list = slices.Delete(*list, i, i+1)
		w.done <- fmt.Errorf("waiting for the file's write lock: %w", w.ctx.Err())
	}
}

// take removes up to n writes from the head of a list.
func (q *writeQueue) take(list *[]*write, n int) []*write {
	q.mu.Lock()
	defer q.mu.Unlock()
	n = min(n, len(*list))
	taken := slices.Clone((*list)[:n])
	*list = slices.Delete(*list, 0, n)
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
	var p pacer
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.wake:
		}
		for !q.isEmpty() {
			p.restIfDue()
			if q.commitNext(ctx) {
				p.lastHeld = time.Now()
			}
		}
	}
}

// pacer makes the writer rest after each stretch of holding the lock.
type pacer struct{ stretchBegan, lastHeld time.Time }

func (p *pacer) restIfDue() {
	switch {
	case time.Since(p.lastHeld) >= restTime:
		p.stretchBegan = time.Now()
	case time.Since(p.stretchBegan) >= longestStretch:
		time.Sleep(restTime)
		p.stretchBegan = time.Now()
	}
}

// commitNext makes one transaction of the writes that are waiting. It takes them from the queue only
// once it has the write lock, so until then their callers can give up.
func (q *writeQueue) commitNext(ctx context.Context) (hadLock bool) {
	var b batch
	err := q.pool.transactOnce(ctx, func(tx *txn) error { return q.fill(tx, &b) })
	switch {
	case code(err) == sqlite3.SQLITE_BUSY:
		q.putBack(b.writes)
		time.Sleep(busyPause)
		return false
	case b.failed != nil:
		// The others were rolled back with it, and are made again. A savepoint for each would spare
		// that, but would slow every write down, and failures are rare.
		b.failed.done <- err
		q.putBack(slices.DeleteFunc(b.writes, func(w *write) bool { return w == b.failed }))
	case err != nil && len(b.writes) == 0:
		finish(q.takeAll(), err) // no transaction can begin
	default:
		finish(b.writes, err)
	}
	return true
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

func (b *batch) add(tx *txn, writes []*write) (err error) {
	b.writes = append(b.writes, writes...)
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
