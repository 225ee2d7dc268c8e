package memstore

import (
	"sync/atomic"

	"github.com/belfry-go/belfry/workload/driver"
)

// Pinned outlives a record, so that the holder of a task's handle gets its result however many other
// tasks have finished since.
type Pinned struct{ last atomic.Pointer[driver.Record] }

// Pin returns the Pinned of a record, or nil if there is no such record. It does not keep the record
// from being deleted, and the store lets go of the Pinned when that happens.
func (s *Store) Pin(id driver.TaskID) *Pinned {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.records.rows[id]
	if r == nil {
		return nil
	}
	if r.pin == nil {
		r.pin = new(Pinned)
	}
	return r.pin
}

// Last returns the record as it was when it was deleted, with its result. It returns nil while the
// record is in the store, and for a nil Pinned.
func (p *Pinned) Last() *driver.Record {
	if p == nil {
		return nil
	}
	return p.last.Load()
}
