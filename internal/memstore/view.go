package memstore

import (
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// view is the data as one session sees it. A Store sees what is committed, and a Tx its own writes
// too. The reads and the conditions in this file serve both.
type view interface {
	recordLocked(driver.TaskID) *driver.Record // nil if there is none
	holderLocked(driver.Key) *driver.Record    // nil if the key is free
	entryLocked(driver.EntryKey) driver.Entry  // with Version 0 if there is none
}

func (s *Store) recordLocked(id driver.TaskID) *driver.Record { return s.records.rows[id].record() }
func (s *Store) holderLocked(key driver.Key) *driver.Record   { return s.records.holders[key].record() }
func (s *Store) entryLocked(key driver.EntryKey) driver.Entry { return s.entries.get(key) }

func getRecords(v view, ids []driver.TaskID, parts driver.Parts) []driver.Record {
	records := make([]driver.Record, len(ids))
	for i, id := range ids {
		if r := v.recordLocked(id); r != nil {
			records[i] = r.With(parts)
		}
	}
	return records
}

func getHolders(v view, keys []driver.Key) []driver.Record {
	records := make([]driver.Record, len(keys))
	for i, key := range keys {
		if r := v.holderLocked(key); r != nil {
			records[i] = r.With(0)
		}
	}
	return records
}

func getEntries(v view, keys []driver.EntryKey) []driver.Entry {
	entries := make([]driver.Entry, len(keys))
	for i, key := range keys {
		entries[i] = v.entryLocked(key)
	}
	return entries
}

func keyOf(r *driver.Record) driver.Key { return driver.Key{Kind: r.Kind, Key: r.Key} }

func holdsKey(r *driver.Record) bool { return r != nil && r.KeyHold != driver.KeyFree }

// displacing returns the record that keeps r from being inserted, or nil. That is the holder of its
// key, or r itself if it has been inserted before.
func displacing(v view, r *driver.Record) *driver.Record {
	if stored := v.recordLocked(r.ID); stored != nil || !holdsKey(r) {
		return stored
	}
	return v.holderLocked(keyOf(r))
}

// conditionsHold reports whether a change may be made.
func conditionsHold(v view, c *driver.Change, now func() time.Time) bool {
	leaseIsLive := func(r *driver.Record) bool { return r.ExpiresAt.IsZero() || now().Before(r.ExpiresAt) }
	var taken map[driver.Key]bool // by earlier parts of this change
	takeKey := func(r *driver.Record) bool {
		key := keyOf(r)
		if taken[key] || v.holderLocked(key) != nil {
			return false
		}
		if taken == nil {
			taken = map[driver.Key]bool{}
		}
		taken[key] = true
		return true
	}

	for _, w := range c.Writes {
		stored := v.recordLocked(w.ID)
		if stored == nil || stored.Version != w.Expect || w.Leased && !leaseIsLive(stored) || w.TakesKey && !takeKey(stored) {
			return false
		}
	}
	for _, d := range c.Deletes {
		if stored := v.recordLocked(d.ID); stored == nil || stored.Version != d.Expect {
			return false
		}
	}
	for i := range c.Inserts {
		if r := &c.Inserts[i]; v.recordLocked(r.ID) != nil || holdsKey(r) && !takeKey(r) {
			return false
		}
	}
	for i := range c.Entries {
		if w := &c.Entries[i]; v.entryLocked(w.EntryKey).Version != w.Expect {
			return false
		}
	}
	for _, check := range c.Checks {
		if v.entryLocked(check.EntryKey).Version != check.Expect {
			return false
		}
	}
	if c.Fence == (driver.Fence{}) {
		return true
	}
	fenced := v.recordLocked(c.Fence.Task)
	return fenced != nil && fenced.State == driver.Running && fenced.Token == c.Fence.Token && leaseIsLive(fenced)
}
