package workflow

import (
	"maps"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// journal is what a run knows of its task's step log. The run's lock guards it.
type journal struct {
	earlier map[callID]*Entry // the latest that earlier attempts recorded of each call
	writes  map[string]int64  // the most that any entry has for each output

	writesMayBeHigh bool  // as any entry says
	lastCall        int64 // the index of the last of earlier
	isPassed        bool  // the handler has reached that, or a call that is new
	endsInShutOut   bool

	next   int64 // index
	stored int   // entries that are known to be in the store
	bytes  int

	inboxes      map[string][]signal // read ahead, by name
	receivedKeys map[signalKey]bool
	receivedAt   time.Time // of the latest signal
}

type signalKey struct{ name, key string }

func newJournal(entries []*Entry) *journal {
	j := &journal{stored: len(entries)}
	if len(entries) > 0 {
		j.earlier = make(map[callID]*Entry, len(entries))
	}
	for _, e := range entries {
		j.earlier[e.id()] = e
		j.add(e)
		if e.Type != typeNote {
			j.lastCall = e.Index
		}
	}
	return j
}

// add takes in an entry that is stored, or about to be.
func (j *journal) add(e *Entry) {
	j.next = max(j.next, e.Index+1)
	j.bytes += len(e.Value)
	j.writesMayBeHigh, j.endsInShutOut = j.writesMayBeHigh || e.WritesMayBeHigh, e.ShutOut
	for name, writes := range e.Writes {
		put(&j.writes, name, max(j.writes[name], writes))
	}
	if e.Type != TypeSignal || e.Open || e.TimedOut || e.Failed {
		return
	}
	j.receivedAt = e.At
	if len(e.Key) > 0 {
		put(&j.receivedKeys, signalKey{e.Name, string(e.Key)}, true)
	}
}

// put sets a key in a map that most workflows never need, and so is made late.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// itemLocked gives an entry the next place in the journal, and returns it as a store takes it.
func (r *Run) itemLocked(e *Entry) driver.LogItem {
	e.Index, e.At, e.Attempt = r.journal.next, r.now(), r.lease.Number
	e.Retries, e.Writes = rules.Retries(r.lease.Record()), r.writesLocked()
	e.WritesMayBeHigh = r.journal.writesMayBeHigh
	r.journal.add(e)
	r.hasRecordedError = r.hasRecordedError || e.Failed
	return r.itemOf(e)
}

func (r *Run) itemOf(e *Entry) driver.LogItem {
	key := driver.LogKey{Task: r.lease.ID(), Log: rules.StepLog, Index: e.Index}
	return driver.LogItem{LogKey: key, Attempt: e.Attempt, At: e.At, Data: e.encode()}
}

// writesLocked returns how many writes to each output a replay from now on should skip.
func (r *Run) writesLocked() map[string]int64 {
	writes := maps.Clone(r.journal.writes)
	for name, o := range r.outputs {
		if o.writes > writes[name] {
			put(&writes, name, o.writes)
		}
	}
	return writes
}

// assignIndex is itemLocked for a call that may have outlived its handler.
func (r *Run) assignIndex(e *Entry) (driver.LogItem, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return driver.LogItem{}, rules.ErrStaleLease
	}
	return r.itemLocked(e), nil
}

// record stores an entry, after all the output so far, and takes the given items out of their logs in
// the same write.
func (r *Run) record(e *Entry, removes ...driver.LogKey) error {
	item, err := r.assignIndex(e)
	if err != nil {
		return err
	}
	return r.countStored(r.writer.commit(driver.Change{Appends: []driver.LogItem{item}, Removes: removes}))
}

// countStored follows the write of one entry, whose failure ends the attempt.
func (r *Run) countStored(err error) error {
	if err != nil {
		return r.fail(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.journal.stored++
	return nil
}

// checkRoomFor refuses a value that would take the journal past its limit in bytes.
func (r *Run) checkRoomFor(what string, value []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.journal.bytes+len(value) > MaxJournalBytes {
		return tooLarge("%s would take what the task has recorded past %d MiB: keep large values elsewhere, and record their names",
			what, MaxJournalBytes>>20)
	}
	return nil
}
