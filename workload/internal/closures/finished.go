package closures

import (
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/pqueue"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Retention bounds what is kept of finished closures.
type Retention struct {
	Times driver.Retention // from the scheduler's options
	Count int              // of failures, and of the others
	Bytes int              // of the results, checkpoints and errors of all

	// Functions is how many keep their function, so that Retry can run it again. What a function has
	// captured cannot be measured, so only their number can be bounded.
	Functions int
}

// finished is the closures that have finished and are retained, oldest first. Failures are apart, so that
// successes do not push them out.
type finished struct {
	failures, others pqueue.Queue[closure]
	retryable        pqueue.Queue[closure]
	summaries        summaries // which count among the others
	bytes            int
}

// retained is a closure's place among the finished.
type retained struct {
	list      *pqueue.Queue[closure] // nil while it is in none
	link      pqueue.Link[closure]
	retryable pqueue.Link[closure]
	bytes     int
	forgotten bool // its function is gone
}

func (f *finished) remove(c *closure) {
	if c.retained.list != nil {
		c.retained.list.Remove(&c.retained.link)
		f.retryable.Remove(&c.retained.retryable)
		f.bytes -= c.retained.bytes
		c.retained.list, c.retained.bytes = nil, 0
	}
}

func (f *finished) charge(c *closure, bytes int) {
	c.retained.bytes += bytes
	f.bytes += bytes
}

// retainIfDoneLocked moves a closure that has finished, and that nothing refers to any more, to the
// finished ones. Those that are then too many are dropped.
func (t *Table) retainIfDoneLocked(c *closure) {
	if !c.State.Terminal() || c.attempt != nil || c.inPool || c.retained.list != nil {
		return
	}
	if t.isOrdinaryLocked(c) {
		t.finished.summaries.add(c, c.StartedAt, c.FinishedAt)
		t.dropLocked(c)
	} else {
		t.retainWholeLocked(c)
	}
	t.trimLocked()
}

// trimLocked follows the addition of one finished closure.
func (t *Table) trimLocked() {
	f, limits := &t.finished, &t.config.Retention
	if f.retryable.Len() > limits.Functions {
		t.forgetLocked(f.retryable.First())
	}
	if f.others.Len()+f.summaries.len > limits.Count {
		t.dropOldestOtherLocked()
	}
	for f.bytes > limits.Bytes && f.others.Len() > 0 {
		t.dropLocked(f.others.First())
	}
	for f.failures.Len() > limits.Count || f.bytes > limits.Bytes {
		t.dropLocked(f.failures.First())
	}
}

func (t *Table) retainWholeLocked(c *closure) {
	f, byAge := &t.finished, pqueue.Rank{Major: int64(c.FinishedAt.Sub(t.epoch)), Minor: c.ref.Serial}
	c.retained.list = &f.others
	if rules.IsFailure(c.State) {
		c.retained.list = &f.failures
	}
	c.retained.list.Push(c, &c.retained.link, byAge)
	f.charge(c, sizeOfRecord(&c.Record))
	if c.State == driver.Completed || c.audience == Consumer {
		t.forgetLocked(c)
	} else {
		f.retryable.Push(c, &c.retained.retryable, byAge)
	}
}

func sizeOfRecord(r *driver.Record) int {
	bytes := len(r.Checkpoint) + len(r.Result) + sizeOfMetadata(r.Spec)
	if r.Notes != nil {
		for _, e := range slices.Concat(r.Notes.EarlierErrors, r.Notes.Errors) {
			bytes += len(e.Message)
		}
	}
	return bytes
}

func sizeOfMetadata(spec *driver.Spec) (bytes int) {
	for key, value := range spec.Metadata {
		bytes += len(key) + len(value)
	}
	return bytes
}

// forgetLocked lets go of a closure's function, and of all that only running it would need.
func (t *Table) forgetLocked(c *closure) {
	t.finished.retryable.Remove(&c.retained.retryable)
	c.retained.forgotten, c.values = true, attempt.Values{}
	switch {
	case c.KeyHold == driver.KeyFree:
		c.body = nil
	case !c.abandoned: // a submission with its key is given its handle
		t.finished.charge(c, c.body.Forget())
	}
}

// DropExpired drops the finished closures that are older than their retention. The other methods do so
// too, so it is needed only to free the memory of a table that nobody uses.
func (t *Table) DropExpired() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropExpiredLocked(t.now())
}

func (t *Table) dropExpiredLocked(now time.Time) {
	f := &t.finished
	expired := func(state driver.State, finishedAt time.Time) bool {
		d, _ := rules.RetentionOf(new(driver.Spec), state, t.config.Retention.Times)
		return d >= 0 && now.Sub(finishedAt) > d
	}
	for _, list := range []*pqueue.Queue[closure]{&f.failures, &f.others} {
		for c := list.First(); c != nil && expired(c.State, c.FinishedAt); c = list.First() {
			t.dropLocked(c)
		}
	}
	for f.summaries.len > 0 && expired(driver.Completed, time.Unix(0, f.summaries.at(0).finished)) {
		f.summaries.dropOldest()
	}
}

func (t *Table) dropOldestOtherLocked() {
	f := &t.finished
	if c := f.others.First(); c != nil && (f.summaries.len == 0 || c.FinishedAt.UnixNano() <= f.summaries.at(0).finished) {
		t.dropLocked(c)
	} else {
		f.summaries.dropOldest()
	}
}

func (t *Table) dropLocked(c *closure) {
	t.finished.remove(c)
	if c.KeyHold != driver.KeyFree {
		delete(t.keys, driver.Key{Kind: c.Kind, Key: c.Key})
	}
	c.Record, c.retained.forgotten, c.abandoned = driver.Record{}, false, false
	t.recycleLocked(c)
}

// recycleLocked frees an entry whose record is empty. It leaves the entry's table alone, which the attempts
// that it has had read without the lock.
func (t *Table) recycleLocked(c *closure) {
	c.ref.Serial, c.body, c.values, c.submitted.spec = 0, nil, attempt.Values{}, nil
	t.free = append(t.free, c)
}
