package memstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
)

// Insert implements [driver.Session].
func (s *Store) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]driver.TaskID, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	if s.locks.anyKeyBusy(nil, records) {
		s.mu.Unlock()
		return nil, driver.ErrKeyBusy
	}
	ids := make([]driver.TaskID, len(records))
	for i := range records {
		if other := displacing(s, &records[i]); other != nil {
			ids[i] = other.ID
			continue
		}
		ids[i] = records[i].ID
		s.insertLocked(&records[i])
	}
	s.addMarksLocked(marks)
	s.finishWrite(driver.InsertNotice(records, marks))
	return ids, nil
}

// Apply implements [driver.Session].
func (s *Store) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	if s.locks.anyChangeKeyBusy(nil, changes) {
		s.mu.Unlock()
		return nil, driver.ErrKeyBusy
	}
	applied := make([]bool, len(changes))
	for i := range changes {
		c := &changes[i]
		applied[i] = s.locks.blockerOfChange(nil, c) == nil && conditionsHold(s, c, s.now)
		if applied[i] {
			s.applyLocked(c)
		}
	}
	if !slices.Contains(applied, true) {
		s.mu.Unlock()
		return applied, nil
	}
	s.finishWrite(driver.ChangeNotice(changes, applied))
	return applied, nil
}

// applyLocked makes a change whose conditions hold.
func (s *Store) applyLocked(c *driver.Change) {
	for _, w := range c.Writes {
		r := s.records.rows[w.ID]
		s.records.unindex(r)
		s.overwriteLocked(&r.Record, w.Record)
		s.records.index(r)
		s.retention.update(r, s.logs)
	}
	for _, d := range c.Deletes {
		s.deleteLocked(s.records.rows[d.ID])
	}
	for i := range c.Inserts {
		s.insertLocked(&c.Inserts[i])
	}
	for _, key := range c.Removes {
		s.logs.remove(key)
		s.logChangedLocked(key.Task)
	}
	for _, item := range c.Appends {
		s.logs.append(s.withIndexLocked(item))
		s.logChangedLocked(item.Task)
	}
	for i := range c.Entries {
		s.entries.put(c.Entries[i].Entry, s.now)
	}
	s.addMarksLocked(c.Marks)
	for _, id := range c.DoneMarks {
		if mark := s.marks.find(&driver.Mark{ID: id}); mark != nil {
			s.marks.remove(mark)
		}
	}
}

func (s *Store) insertLocked(record *driver.Record) {
	r := &row{Record: *record}
	s.completeLocked(&r.Record)
	s.records.add(r)
	r.joinFamily(s.records.rows[r.Parent])
	s.retention.update(r, s.logs)
}

// overwriteLocked does to stored what a [driver.Write] of next does.
func (s *Store) overwriteLocked(stored, next *driver.Record) {
	old := *stored
	*stored = *next
	stored.ID, stored.Kind, stored.Queue = old.ID, old.Kind, old.Queue
	stored.Key, stored.Partition, stored.Parent = old.Key, old.Partition, old.Parent
	stored.Priority, stored.CreatedAt, stored.Spec = old.Priority, old.CreatedAt, old.Spec
	if next.Payload == nil {
		stored.Payload = old.Payload
	}
	if next.Checkpoint == nil {
		stored.Checkpoint = old.Checkpoint
	}
	if next.Result == nil {
		stored.Result = old.Result
	}
	s.completeLocked(stored)
}

// completeLocked sets the fields of a record that are the store's to set.
func (s *Store) completeLocked(r *driver.Record) {
	r.ResultSize = len(r.Result)
	if r.Partition != "" && r.Position == 0 {
		r.Position = s.nextNumberLocked()
	}
}

// deleteLocked is the one way in which a record leaves the store.
func (s *Store) deleteLocked(r *row) {
	s.records.remove(r)
	s.retention.remove(r)
	delete(s.logs, r.ID)
	if r.pin != nil {
		last := r.With(driver.WithResult)
		r.pin.last.Store(&last)
	}
	// The children of a root may outlive it, and still point into its row.
	r.Record, r.pin = driver.Record{}, nil
}

func (s *Store) withIndexLocked(item driver.LogItem) driver.LogItem {
	if item.Index == driver.NextIndex {
		item.Index = s.nextNumberLocked()
	}
	return item
}

func (s *Store) logChangedLocked(id driver.TaskID) {
	if r := s.records.rows[id]; r != nil {
		s.retention.update(r, s.logs)
	}
}

// addMarksLocked leaves out a mark that the same call has added, as the SQL stores do.
func (s *Store) addMarksLocked(marks []driver.Mark) {
	for _, mark := range marks {
		if s.marksOfCall[string(mark.Data)] {
			continue
		}
		if s.marksOfCall == nil {
			s.marksOfCall = map[string]bool{}
		}
		s.marksOfCall[string(mark.Data)] = true
		s.marks.add(&driver.Mark{ID: s.nextNumberLocked(), Data: mark.Data})
	}
}

func byMarkID(a, b *driver.Mark) int { return cmp.Compare(a.ID, b.ID) }
