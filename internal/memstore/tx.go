package memstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// Errors of a [Tx].
var (
	ErrTxDone   = errors.New("the transaction has already been committed or rolled back")
	ErrDeadlock = errors.New("the transaction waits for another that waits for it")
)

// Tx is a transaction on a [Store], which behaves as one on PostgreSQL does at the level "read
// committed". Nobody else sees its writes until it commits, and until it ends it locks what it has
// written or relied on. So its changes still apply at the commit, which makes them in order.
type Tx struct {
	store *Store
	done  chan struct{} // closed when it ends

	// The store's mutex guards the rest.
	ended    bool
	waitsFor *Tx
	locks    []lockName
	changes  []driver.Change // with their positions and log indexes chosen

	// What the changes amount to, for the transaction's own reads. A nil record is deleted, or a free key.
	records map[driver.TaskID]*driver.Record
	holders map[driver.Key]*driver.Record
	entries map[driver.EntryKey]driver.Entry
}

var _ driver.Tx = (*Tx)(nil)

// Begin starts a transaction, which must be committed or rolled back.
func (s *Store) Begin() *Tx {
	return &Tx{
		store:   s,
		done:    make(chan struct{}),
		records: map[driver.TaskID]*driver.Record{},
		holders: map[driver.Key]*driver.Record{},
		entries: map[driver.EntryKey]driver.Entry{},
	}
}

// Store implements [driver.Tx].
func (tx *Tx) Store() driver.Store { return tx.store }

// Commit makes the transaction's writes, and announces them.
func (tx *Tx) Commit() error { return tx.end(true) }

// Rollback discards the transaction's writes.
func (tx *Tx) Rollback() error { return tx.end(false) }

func (tx *Tx) end(commit bool) error {
	if err := tx.lock(context.Background()); err != nil {
		return err
	}
	s := tx.store
	if !commit {
		tx.changes = nil
	}
	for i := range tx.changes {
		s.applyLocked(&tx.changes[i])
	}

	for _, name := range tx.locks {
		s.locks.release(tx, name)
		if r := s.records.rows[name.task]; r != nil {
			s.retention.update(r, s.logs)
		}
	}
	notice := driver.ChangeNotice(tx.changes, nil)
	notice.Missed = notice.Missed || len(tx.locks) > 0 // claims and timers have passed over what was locked

	tx.ended = true
	tx.locks, tx.changes, tx.records, tx.holders, tx.entries = nil, nil, nil, nil, nil
	close(tx.done)
	s.finishWrite(notice)
	return nil
}

// lock takes the store's mutex, unless ctx or the transaction has ended.
func (tx *Tx) lock(ctx context.Context) error {
	if err := tx.store.lock(ctx); err != nil {
		return err
	}
	if tx.ended {
		tx.store.mu.Unlock()
		return ErrTxDone
	}
	return nil
}

// lockUnblocked is lock, but waits until findBlocker, which it calls with the mutex, returns no
// transaction. An error from findBlocker ends the wait.
func (tx *Tx) lockUnblocked(ctx context.Context, findBlocker func() (*Tx, error)) error {
	mu := &tx.store.mu
	for {
		if err := tx.lock(ctx); err != nil {
			return err
		}
		blocker, err := findBlocker()
		if blocker == nil && err == nil {
			return nil
		}
		for other := blocker; other != nil; other = other.waitsFor {
			if other == tx {
				err = ErrDeadlock
				break
			}
		}
		if err != nil {
			mu.Unlock()
			return err
		}

		tx.waitsFor = blocker
		mu.Unlock()
		select {
		case <-blocker.done:
		case <-tx.done:
		case <-ctx.Done():
		}
		mu.Lock()
		tx.waitsFor = nil
		mu.Unlock()
	}
}

// Insert implements [driver.Session].
func (tx *Tx) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]driver.TaskID, error) {
	s := tx.store
	err := tx.lockUnblocked(ctx, func() (*Tx, error) {
		if s.locks.anyKeyBusy(tx, records) {
			return nil, driver.ErrKeyBusy
		}
		for i := range records {
			needed := lockName{task: records[i].ID}
			if holder := displacing(tx, &records[i]); holder != nil && !holder.HasStarted() {
				needed.task = holder.ID
			}
			if blocker := s.locks.blocker(tx, needed, shared); blocker != nil {
				return blocker, nil
			}
		}
		return nil, nil
	})
	if err != nil {
		return nil, err
	}
	defer s.mu.Unlock()

	ids := make([]driver.TaskID, len(records))
	for i := range records {
		holder := displacing(tx, &records[i])
		if holder == nil {
			ids[i] = records[i].ID
			tx.addLocked(driver.Change{Inserts: records[i : i+1]})
			continue
		}
		ids[i] = holder.ID
		if !holder.HasStarted() {
			tx.takeLockLocked(lockName{task: holder.ID}, shared)
		}
	}
	tx.addLocked(driver.Change{Marks: marks})
	return ids, nil
}

// Apply implements [driver.Session].
func (tx *Tx) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	s := tx.store
	err := tx.lockUnblocked(ctx, func() (*Tx, error) {
		if s.locks.anyChangeKeyBusy(tx, changes) {
			return nil, driver.ErrKeyBusy
		}
		for i := range changes {
			if blocker := s.locks.blockerOfChange(tx, &changes[i]); blocker != nil {
				return blocker, nil
			}
		}
		return nil, nil
	})
	if err != nil {
		return nil, err
	}
	defer s.mu.Unlock()

	applied := make([]bool, len(changes))
	for i := range changes {
		applied[i] = conditionsHold(tx, &changes[i], s.now)
		if applied[i] {
			tx.addLocked(changes[i])
		}
	}
	return applied, nil
}

// addLocked takes the locks of a change whose conditions hold, and keeps a copy of it for the commit.
func (tx *Tx) addLocked(c driver.Change) {
	s := tx.store
	forEachLock(&c, tx.takeLockLocked)
	c.Writes, c.Deletes, c.Inserts = slices.Clone(c.Writes), slices.Clone(c.Deletes), slices.Clone(c.Inserts)
	c.Appends, c.Removes, c.Entries = slices.Clone(c.Appends), slices.Clone(c.Removes), slices.Clone(c.Entries)
	c.Marks, c.DoneMarks = slices.Clone(c.Marks), slices.Clone(c.DoneMarks)

	for i, w := range c.Writes {
		next := *tx.recordLocked(w.ID)
		s.overwriteLocked(&next, w.Record)
		c.Writes[i].Record = &next
		tx.setRecordLocked(w.ID, &next)
	}
	for _, d := range c.Deletes {
		tx.setRecordLocked(d.ID, nil)
	}
	for i := range c.Inserts {
		s.completeLocked(&c.Inserts[i])
		tx.setRecordLocked(c.Inserts[i].ID, &c.Inserts[i])
	}
	for i, item := range c.Appends {
		c.Appends[i] = s.withIndexLocked(item)
	}
	for _, w := range c.Entries {
		tx.entries[w.EntryKey] = replacing(tx.entryLocked(w.EntryKey), w.Entry, s.now)
	}
	tx.changes = append(tx.changes, c)
}

// setRecordLocked makes next the transaction's version of a record, and locks a key that this takes or frees.
func (tx *Tx) setRecordLocked(id driver.TaskID, next *driver.Record) {
	old := tx.recordLocked(id)
	tx.records[id] = next
	switch {
	case holdsKey(next):
		tx.holders[keyOf(next)] = next
		if !holdsKey(old) {
			tx.takeLockLocked(lockName{key: keyOf(next)}, exclusive)
		}
	case holdsKey(old):
		tx.holders[keyOf(old)] = nil
		tx.takeLockLocked(lockName{key: keyOf(old)}, exclusive)
	}
}

func (tx *Tx) takeLockLocked(name lockName, mode lockMode) {
	if tx.store.locks.take(tx, name, mode) {
		tx.locks = append(tx.locks, name)
	}
}

func (tx *Tx) recordLocked(id driver.TaskID) *driver.Record {
	if r, written := tx.records[id]; written {
		return r
	}
	return tx.store.recordLocked(id)
}

func (tx *Tx) holderLocked(key driver.Key) *driver.Record {
	if r, written := tx.holders[key]; written {
		return r
	}
	return tx.store.holderLocked(key)
}

func (tx *Tx) entryLocked(key driver.EntryKey) driver.Entry {
	if e, written := tx.entries[key]; written {
		return e
	}
	return tx.store.entryLocked(key)
}

// Get implements [driver.Session].
func (tx *Tx) Get(ctx context.Context, ids []driver.TaskID, parts driver.Parts) ([]driver.Record, time.Time, error) {
	if err := tx.lock(ctx); err != nil {
		return nil, time.Time{}, err
	}
	defer tx.store.mu.Unlock()
	return getRecords(tx, ids, parts), tx.store.now(), nil
}

// Holders implements [driver.Session].
func (tx *Tx) Holders(ctx context.Context, keys []driver.Key) ([]driver.Record, error) {
	if err := tx.lock(ctx); err != nil {
		return nil, err
	}
	defer tx.store.mu.Unlock()
	return getHolders(tx, keys), nil
}

// Entries implements [driver.Session].
func (tx *Tx) Entries(ctx context.Context, keys []driver.EntryKey) ([]driver.Entry, time.Time, error) {
	if err := tx.lock(ctx); err != nil {
		return nil, time.Time{}, err
	}
	defer tx.store.mu.Unlock()
	return getEntries(tx, keys), tx.store.now(), nil
}

// Logs implements [driver.Session].
func (tx *Tx) Logs(ctx context.Context, queries []driver.LogQuery) ([]driver.LogPage, error) {
	if err := tx.lock(ctx); err != nil {
		return nil, err
	}
	defer tx.store.mu.Unlock()
	pages := make([]driver.LogPage, len(queries))
	for i, q := range queries {
		pages[i] = tx.logsLocked(q.Task).page(q)
	}
	return pages, nil
}

// logsLocked returns a table in which a task's logs are as the transaction sees them. That is a copy
// if the transaction has changed them.
func (tx *Tx) logsLocked(id driver.TaskID) logTable {
	var own logTable
	edit := func() logTable {
		if own == nil {
			own = tx.store.logs.copyOf(id)
		}
		return own
	}
	for i := range tx.changes {
		c := &tx.changes[i]
		for _, d := range c.Deletes {
			if d.ID == id {
				own = logTable{}
			}
		}
		for _, key := range c.Removes {
			if key.Task == id {
				edit().remove(key)
			}
		}
		for _, item := range c.Appends {
			if item.Task == id {
				edit().append(item)
			}
		}
	}
	if own == nil {
		return tx.store.logs
	}
	return own
}
