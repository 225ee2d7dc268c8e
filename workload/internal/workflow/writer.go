package workflow

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/worker"
)

const (
	// maxBatchBytes ends a batch, so that a reader who starts in the middle of one reads little too much.
	maxBatchBytes = 64 << 10

	// maxAheadBytes is how much output may wait for the next commit before Write blocks.
	maxAheadBytes = 1 << 20
)

// writer makes an attempt's appends, one commit at a time. What is added during a commit shares the next.
// So nothing is stored before what was added earlier, and after a commit has failed nothing more is.
type writer struct {
	lease *worker.Leased

	mu      sync.Mutex
	changed sync.Cond
	next    driver.Change     // for the next commit
	batches map[string]*batch // for the next commit too, and still growing; by log
	ahead   int               // bytes of output in those two
	sending *driver.Change    // the commit under way, or nil
	begun   int               // commits
	ended   int
	drainer bool // a goroutine is committing output that nobody waits for
	err     error
}

// batch is consecutive items of an output, which are stored as one item of its log. The index of that is the
// last one's offset. Its data has a line for each, after a line for the output's [Tail].
type batch struct {
	tail    Tail
	attempt int
	at      time.Time
	lines   []byte
}

func (w *writer) init(l *worker.Leased) { w.lease, w.changed.L = l, &w.mu }

// commit returns when the appends and removes of a change are stored, with all that was added before.
func (w *writer) commit(change driver.Change) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next.Appends = append(w.next.Appends, change.Appends...)
	w.next.Removes = append(w.next.Removes, change.Removes...)
	needed := w.begun
	if w.hasNextLocked() {
		needed++
	}
	for w.ended < needed && w.err == nil {
		w.advanceLocked()
	}
	if w.ended >= needed {
		return nil
	}
	return w.err
}

func (w *writer) hasNextLocked() bool {
	return len(w.next.Appends)+len(w.next.Removes)+len(w.batches) > 0
}

// advanceLocked waits for the commit under way or, if there is none, makes the next. It gives up the lock
// meanwhile.
func (w *writer) advanceLocked() {
	if w.sending != nil {
		w.changed.Wait()
		return
	}
	w.sealAllLocked()
	change := w.next
	w.sending, w.next, w.ahead = &change, driver.Change{}, 0
	w.begun++
	w.changed.Broadcast()
	w.mu.Unlock()
	err := w.lease.Commit(&change, nil)
	w.mu.Lock()
	w.sending, w.err = nil, err
	if err == nil {
		w.ended++
	}
	w.changed.Broadcast()
}

// addItem has an item of an output stored soon. o has counted it.
func (w *writer) addItem(log string, o *output, at time.Time, data []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	if name, isOutput := strings.CutPrefix(log, outputPrefix); isOutput && o.Items == 1 {
		key := driver.LogKey{Task: w.lease.ID(), Log: namesLog, Index: driver.NextIndex}
		w.next.Appends = append(w.next.Appends, driver.LogItem{LogKey: key, At: at, Data: []byte(name)})
	}
	b := w.batches[log]
	if b == nil {
		b = &batch{attempt: o.attempt, at: at}
		put(&w.batches, log, b)
	}
	b.tail, b.lines = o.Tail, append(append(b.lines, '\n'), data...)
	w.ahead += len(data) + 1
	if len(b.lines) >= maxBatchBytes {
		w.sealLocked(log)
	}
	if !w.drainer {
		w.drainer = true
		go w.drain()
	}
	return nil
}

func (w *writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.hasNextLocked() && w.err == nil {
		w.advanceLocked()
	}
	w.drainer = false
}

// awaitCapacity blocks while too much output is waiting, or until ctx ends.
func (w *writer) awaitCapacity(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ahead > maxAheadBytes {
		defer context.AfterFunc(ctx, w.wakeAll)()
	}
	for w.ahead > maxAheadBytes && w.err == nil {
		if hasEnded(ctx) {
			return rules.ContextError(ctx)
		}
		w.changed.Wait()
	}
	return w.err
}

func (w *writer) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed.Broadcast()
}

func (w *writer) sealLocked(log string) {
	b := w.batches[log]
	delete(w.batches, log)
	w.next.Appends = append(w.next.Appends, driver.LogItem{
		LogKey: driver.LogKey{Task: w.lease.ID(), Log: log, Index: b.tail.Items - 1}, Attempt: b.attempt, At: b.at,
		Data: append(b.tail.appendTo(make([]byte, 0, 32+len(b.lines))), b.lines...),
	})
}

func (w *writer) sealAllLocked() {
	for log := range w.batches {
		w.sealLocked(log)
	}
}

// unstoredOutput returns the batches that may not be stored yet. The writer goes on to store them too, which
// does no harm, since an append whose index is taken is left out.
func (w *writer) unstoredOutput() ([]driver.LogItem, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sealAllLocked()
	var sending []driver.LogItem
	if w.sending != nil {
		sending = w.sending.Appends
	}
	return slices.DeleteFunc(slices.Concat(sending, w.next.Appends), func(item driver.LogItem) bool { return item.Log == rules.StepLog }), w.err
}

// isFlushed reports whether all that was added is stored.
func (w *writer) isFlushed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.begun == w.ended && !w.hasNextLocked()
}
