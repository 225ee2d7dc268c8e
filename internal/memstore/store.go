// Package memstore is a [driver.Store] in memory. It is the store of every scheduler that is given no
// other.
//
// It blocks only on its mutex and starts no goroutine. It calls its listeners before a write returns,
// and never loses a notice, so it need not be polled.
package memstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/workload/driver"
)

// Store keeps tasks in memory. Its tables have no locks of their own: mu guards them all, and the
// state of every open [Tx].
type Store struct {
	clock clockwork.Clock

	mu          sync.Mutex
	records     recordTable
	entries     entryTable
	logs        logTable
	marks       sortedSet[driver.Mark]
	marksOfCall map[string]bool
	retention   retention
	locks       lockTable
	sequence    int64                  // the last number given to a position, a log item or a mark
	listeners   []*func(driver.Notice) // replaced, never modified, so that it can be used after unlocking
}

var _ driver.Store = (*Store)(nil)

// New returns an empty store on the given clock, or on the real one if that is nil.
func New(clock clockwork.Clock, bounds Bounds) *Store {
	return &Store{
		clock:     clocks.OrReal(clock),
		records:   newRecordTable(),
		entries:   newEntryTable(),
		logs:      logTable{},
		marks:     sortedBy(byMarkID),
		retention: retention{bounds: bounds},
		locks:     lockTable{},
	}
}

// now returns the time without its monotonic reading, to agree with the order of the indexes.
func (s *Store) now() time.Time { return s.clock.Now().Round(0) }

// lock takes the mutex, unless ctx has ended.
func (s *Store) lock(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	return nil
}

// finishWrite ends every write: it restores the bounds, unlocks, and then tells the listeners.
func (s *Store) finishWrite(notice driver.Notice) {
	s.marksOfCall = nil
	notice.Changed = append(notice.Changed, s.dropExcessLocked()...)
	listeners := s.listeners
	s.mu.Unlock()
	for _, notify := range listeners {
		(*notify)(notice)
	}
}

func (s *Store) nextNumberLocked() int64 {
	s.sequence++
	return s.sequence
}

// Listen implements [driver.Store].
func (s *Store) Listen(notify func(driver.Notice)) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(slices.Clip(s.listeners), &notify)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.listeners = slices.DeleteFunc(slices.Clone(s.listeners), func(l *func(driver.Notice)) bool { return l == &notify })
	}
}

// Get implements [driver.Session].
func (s *Store) Get(ctx context.Context, ids []driver.TaskID, parts driver.Parts) ([]driver.Record, time.Time, error) {
	if err := s.lock(ctx); err != nil {
		return nil, time.Time{}, err
	}
	defer s.mu.Unlock()
	return getRecords(s, ids, parts), s.now(), nil
}

// Holders implements [driver.Session].
func (s *Store) Holders(ctx context.Context, keys []driver.Key) ([]driver.Record, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	return getHolders(s, keys), nil
}

// Entries implements [driver.Session].
func (s *Store) Entries(ctx context.Context, keys []driver.EntryKey) ([]driver.Entry, time.Time, error) {
	if err := s.lock(ctx); err != nil {
		return nil, time.Time{}, err
	}
	defer s.mu.Unlock()
	return getEntries(s, keys), s.now(), nil
}

// Logs implements [driver.Session].
func (s *Store) Logs(ctx context.Context, queries []driver.LogQuery) ([]driver.LogPage, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	pages := make([]driver.LogPage, len(queries))
	for i, q := range queries {
		pages[i] = s.logs.page(q)
	}
	return pages, nil
}

// Marks implements [driver.Store].
func (s *Store) Marks(ctx context.Context, after int64, limit int) ([]driver.Mark, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var marks []driver.Mark
	for mark := range s.marks.from(func(m *driver.Mark) bool { return m.ID > after }) {
		if len(marks) >= limit {
			break
		}
		marks = append(marks, *mark)
	}
	return marks, nil
}
