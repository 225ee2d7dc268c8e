package memstore

import (
	"cmp"

	"github.com/belfry-go/belfry/internal/pqueue"
	"github.com/belfry-go/belfry/workload/driver"
)

// Bounds limits the finished records that a store retains. A zero field is no limit.
//
// The store drops the records that finished first. Those that failed or expired have the bounds to
// themselves, so no number of successes pushes one out, but the two sorts together stay within Bytes.
// A task and its descendants count from when all of them have finished, as the sort of their root, and
// are dropped together. A family that cannot fit within Bytes is dropped at once, and pushes out no other.
type Bounds struct {
	Records int // a task and its descendants are one
	Bytes   int // of payloads, checkpoints, results, notes and logs, and recordBytes for each descendant

	// SparesChosen exempts from Records the tasks whose own options say how long they are kept. They go last
	// of their sort, but for a tenth of Bytes, and each counts recordBytes more, so that Bytes bounds their number too.
	SparesChosen bool
}

// recordBytes is about what a record takes with its indexes.
const recordBytes = 1 << 10

// retention keeps the finished families in the order in which they are to be dropped.
type retention struct {
	bounds              Bounds
	successes, failures finishedSort
	tooLarge            finishedFamilies // did not fit when they finished; empty between writes
	lastTurn            int64
}

// finishedSort is the successes, or the failures.
type finishedSort struct{ ordinary, spared finishedFamilies }

func (s *finishedSort) bytes() int { return s.ordinary.usage.bytes + s.sparedBytes() }

func (s *finishedSort) sparedBytes() int {
	return s.spared.usage.bytes + s.spared.usage.records*recordBytes
}

// first returns the family to drop. The ordinary ones keep a tenth of the bytes, or once the spared had taken
// them all, each would be dropped as it finished, and its key with it.
func (s *finishedSort) first(bounds Bounds) *family {
	ordinary := s.ordinary.usage
	if ordinary.bytes < bounds.Bytes/10 && !exceeds(ordinary.records, bounds.Records) {
		return cmp.Or(s.spared.queue.First(), s.ordinary.queue.First())
	}
	return cmp.Or(s.ordinary.queue.First(), s.spared.queue.First())
}

type finishedFamilies struct {
	queue pqueue.Queue[family]
	usage usage // of all of them
}

// usage is what counts against the bounds. A family is one record.
type usage struct{ records, bytes int }

// family is a root task and its descendants. Most tasks are a family of one.
type family struct {
	root        *row // nil once it has been deleted
	descendants map[*row]struct{}
	unfinished  int  // members
	finished    int  // members
	bytes       int  // of the finished members
	failed      bool // the root failed or expired
	chosen      bool // the root has a retention of its own, for the way it ended

	turn int64             // orders the families by when they finished; 0 until then
	in   *finishedFamilies // where it is counted, or nil
	link pqueue.Link[family]
}

// membership is a row's part in its family.
type membership struct {
	family    *family
	ownFamily family // what family points to in a root, which spares most tasks an allocation

	// What the row has added to its family's figures.
	countedFinished bool
	countedBytes    int
}

// joinFamily makes a new row an unfinished member of its parent's family, or of its own if parent is nil.
func (r *row) joinFamily(parent *row) {
	if parent == nil || parent == r {
		r.family = &r.ownFamily
		r.family.root = r
	} else {
		r.family = parent.family
		if r.family.descendants == nil {
			r.family.descendants = map[*row]struct{}{}
		}
		r.family.descendants[r] = struct{}{}
	}
	r.family.unfinished++
}

// update takes account of a row that is new or has changed.
func (t *retention) update(r *row, logs logTable) {
	f := r.family
	t.withdraw(f)
	r.uncount()
	if r.State.Terminal() {
		r.countedFinished = true
		r.countedBytes = len(r.Payload) + len(r.Checkpoint) + len(r.Result) + notesBytes(r.Notes) + logs.bytes(r.ID)
		if r != f.root {
			r.countedBytes += recordBytes // Records does not count it, so Bytes must bound the number of such rows
		}
		f.finished++
		f.bytes += r.countedBytes
	} else {
		f.unfinished++
	}
	if r == f.root {
		f.failed = r.State == driver.Failed || r.State == driver.Expired
		f.chosen = r.Spec != nil && hasOwnRetention(r.Spec.Retention, f.failed)
	}
	t.enter(f)
}

// hasOwnRetention counts a retention of successes for a failure too, which is by default kept at least as long.
func hasOwnRetention(own driver.Retention, failed bool) bool {
	return own.Finished != 0 || failed && own.Failed != 0
}

// remove takes account of a row that is being deleted.
func (t *retention) remove(r *row) {
	f := r.family
	t.withdraw(f)
	r.uncount()
	if r == f.root {
		f.root = nil
	}
	delete(f.descendants, r)
	t.enter(f)
}

func (r *row) uncount() {
	if r.countedFinished {
		r.family.finished--
		r.family.bytes -= r.countedBytes
	} else {
		r.family.unfinished--
	}
	r.countedFinished = false
}

// withdraw stops counting a family against the bounds.
func (t *retention) withdraw(f *family) {
	if f.in == nil {
		return
	}
	f.in.queue.Remove(&f.link)
	f.in.usage.records--
	f.in.usage.bytes -= f.bytes
	f.in = nil
}

// enter counts a withdrawn family against the bounds, if it has finished. One that had finished
// before keeps its turn.
func (t *retention) enter(f *family) {
	if f.unfinished > 0 || f.finished == 0 {
		f.turn = 0
		return
	}
	if f.turn == 0 {
		t.lastTurn++
		f.turn = t.lastTurn
	}
	f.in = t.placeFor(f)
	f.in.queue.Push(f, &f.link, pqueue.Rank{Major: f.turn})
	f.in.usage.records++
	f.in.usage.bytes += f.bytes
}

// placeFor returns where a finished family belongs. That is tooLarge if it needs more bytes than it could
// get by pushing others out, since they would then be lost for nothing.
func (t *retention) placeFor(f *family) *finishedFamilies {
	sort, available := &t.failures, t.bounds.Bytes
	if !f.failed {
		sort, available = &t.successes, available-t.failures.bytes()
	}
	place, bytes := &sort.ordinary, f.bytes
	if f.chosen && t.bounds.SparesChosen {
		place, bytes = &sort.spared, bytes+recordBytes
	} else {
		available = min(available, max(available-sort.sparedBytes(), t.bounds.Bytes/10)) // see finishedSort.first
	}
	if t.bounds.Bytes > 0 && bytes > available {
		return &t.tooLarge
	}
	return place
}

func exceeds(value, bound int) bool { return bound > 0 && value > bound }

// excess returns the next family to drop, or nil if the bounds hold.
func (t *retention) excess() *family {
	successes, failures := &t.successes, &t.failures
	switch {
	case exceeds(failures.ordinary.usage.records, t.bounds.Records) || exceeds(failures.bytes(), t.bounds.Bytes):
		return failures.first(t.bounds)
	case t.tooLarge.usage.records > 0:
		f := t.tooLarge.queue.First()
		t.withdraw(f)
		t.enter(f) // the failures that were dropped since it finished may have made available
		if f.in == &t.tooLarge {
			return f
		}
		return t.excess()
	case exceeds(successes.ordinary.usage.records, t.bounds.Records) || exceeds(successes.bytes()+failures.bytes(), t.bounds.Bytes):
		return successes.first(t.bounds)
	default:
		return nil
	}
}

// dropExcessLocked deletes families until the bounds hold, and returns the IDs of their members.
func (s *Store) dropExcessLocked() []driver.TaskID {
	var dropped []driver.TaskID
	for f := s.retention.excess(); f != nil; f = s.retention.excess() {
		if s.locks.holdsAnyMember(f) {
			s.retention.withdraw(f) // the end of the transaction brings it back
			continue
		}
		for r := range f.members {
			dropped = append(dropped, r.ID)
			s.deleteLocked(r)
		}
	}
	return dropped
}

func (t lockTable) holdsAnyMember(f *family) bool {
	for r := range f.members {
		if t.holdsTask(r.ID) {
			return true
		}
	}
	return false
}

// members yields the family's rows, which may be deleted meanwhile.
func (f *family) members(yield func(*row) bool) {
	if f.root != nil && !yield(f.root) {
		return
	}
	for r := range f.descendants {
		if !yield(r) {
			return
		}
	}
}

func notesBytes(notes *driver.Notes) int {
	if notes == nil {
		return 0
	}
	bytes := len(notes.Message)
	for _, e := range notes.Errors {
		bytes += len(e.Message)
	}
	for _, e := range notes.EarlierErrors {
		bytes += len(e.Message)
	}
	for name, value := range notes.Unknown {
		bytes += len(name) + len(value)
	}
	return bytes
}
