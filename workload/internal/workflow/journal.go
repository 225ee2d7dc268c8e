package workflow

import (
	"maps"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// journal is what a run knows of its task's step log. The run's lock guards it.
type journal struct {
	summary // of all the entries, but for receivedKeys, which has only those of this attempt
	earlier *past

	isPassed bool // the handler has reached the last call of earlier, or one that is new
	stored   int  // entries that are known to be in the store

	inboxes map[string][]signal // read ahead, by name
}

func newJournal(earlier *past) *journal {
	j := &journal{summary: earlier.summary, earlier: earlier, stored: earlier.entries}
	j.writes, j.settledItems = maps.Clone(j.writes), maps.Clone(j.settledItems)
	j.unsettledCalls, j.receivedKeys = maps.Clone(j.unsettledCalls), nil
	return j
}

func (j *journal) hasReceived(key signalKey) bool {
	return j.receivedKeys[key] || j.earlier.receivedKeys[key]
}

// summary is what some entries add up to.
type summary struct {
	next  int64 // index
	bytes int

	writes          map[string]int64 // the most that any entry has for each output
	writesMayBeHigh bool             // as any entry says
	settledItems    map[string]int64 // the latest Entry.Settled of each output
	endsInShutOut   bool

	// The index after the latest failure that stands, and after the latest Entry.FollowsFailure.
	failedUpTo, followedUpTo int64

	unsettledCalls map[callID]bool // with children that are not known to have completed

	receivedKeys map[signalKey]bool
	receivedAt   time.Time // of the latest signal
}

type signalKey struct{ name, key string }

// add takes in an entry that is stored, or about to be.
func (s *summary) add(e *Entry) {
	s.next = max(s.next, e.Index+1)
	s.bytes += len(e.Value)
	s.writesMayBeHigh, s.endsInShutOut = s.writesMayBeHigh || e.WritesMayBeHigh, e.ShutOut
	for name, writes := range e.Writes {
		put(&s.writes, name, max(s.writes[name], writes))
	}
	for name, items := range e.Settled {
		put(&s.settledItems, name, items)
	}
	switch {
	case e.First != "" && (e.Open || e.Failed):
		put(&s.unsettledCalls, e.id(), true)
	case e.First != "":
		delete(s.unsettledCalls, e.id())
	case e.Type == TypeSignal && !e.Open && !e.TimedOut && !e.Failed:
		s.receivedAt = e.At
		if len(e.Key) > 0 {
			put(&s.receivedKeys, signalKey{e.Name, string(e.Key)}, true)
		}
	}
}

// confirm takes in that an entry is stored. Only from then on can the handler know of a failure.
func (s *summary) confirm(e *Entry) {
	if e.Failed && !e.Retried {
		s.failedUpTo = max(s.failedUpTo, e.Index+1)
	}
	if e.FollowsFailure {
		s.followedUpTo = max(s.followedUpTo, e.Index+1)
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
	e.WritesMayBeHigh, e.Settled = r.journal.writesMayBeHigh, r.newlySettledLocked()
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

// newlySettledLocked returns the length of each output that this call of the handler has added to since the
// journal last noted that. It returns nil if a replay from now on would repeat any items.
//
// It ignores writesMayBeHigh. The writes which that lets through are mostly new, and a higher attempt would
// tell a reader to discard items that do not come again.
func (r *Run) newlySettledLocked() (lengths map[string]int64) {
	if r.steps > 0 || r.hasAbandonedStep || r.failure != nil {
		return nil
	}
	for name, o := range r.outputs {
		if o.hasNewItems && o.Items != r.journal.settledItems[name] {
			put(&lengths, name, o.Items)
		}
	}
	return lengths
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
	return r.countStored(e, r.writer.commit(driver.Change{Appends: []driver.LogItem{item}, Removes: removes}))
}

// countStored follows the write of one entry, whose failure ends the attempt.
func (r *Run) countStored(e *Entry, err error) error {
	if err != nil {
		return r.fail(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.journal.stored++
	r.journal.confirm(e)
	return nil
}

// checkFitsInJournal refuses a value that would take the journal past its limit in bytes.
func (r *Run) checkFitsInJournal(what string, value []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.journal.bytes+len(value) > MaxJournalBytes {
		return tooLarge("%s would take what the task has recorded past %d MiB: keep large values elsewhere, and record their names",
			what, MaxJournalBytes>>20)
	}
	return nil
}
