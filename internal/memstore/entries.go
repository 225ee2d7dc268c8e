package memstore

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// entry is a stored entry.
type entry struct{ driver.Entry }

// entryTable holds the entries and their indexes.
type entryTable struct {
	byKey  map[driver.EntryKey]*entry
	spaces map[string]*space
}

// space holds the entries of one space.
type space struct {
	all     sortedSet[entry] // by name
	grouped sortedSet[entry] // those that have a group, by that and then by name
	waking  sortedSet[entry] // those that have a WakeAt, by that and then by name
}

func byName(a, b *entry) int { return cmp.Compare(a.Name, b.Name) }

func byGroupAndName(a, b *entry) int { return cmp.Or(cmp.Compare(a.Group, b.Group), byName(a, b)) }

func byWakeAtAndName(a, b *entry) int { return cmp.Or(compareTimes(a.WakeAt, b.WakeAt), byName(a, b)) }

func newEntryTable() entryTable {
	return entryTable{byKey: map[driver.EntryKey]*entry{}, spaces: map[string]*space{}}
}

// get returns an entry, with Version 0 if there is none.
func (t *entryTable) get(key driver.EntryKey) driver.Entry {
	if e := t.byKey[key]; e != nil {
		return e.Entry
	}
	return driver.Entry{EntryKey: key}
}

// put stores an entry, or deletes it if its Version is 0.
func (t *entryTable) put(next driver.Entry, now func() time.Time) {
	next = replacing(t.get(next.EntryKey), next, now)
	if old := t.byKey[next.EntryKey]; old != nil {
		t.setIndexed(old, false)
		delete(t.byKey, old.EntryKey)
	}
	if next.Version != 0 {
		e := &entry{next}
		t.byKey[e.EntryKey] = e
		t.setIndexed(e, true)
	}
}

// replacing returns what is read after next has been written in the place of old.
func replacing(old, next driver.Entry, now func() time.Time) driver.Entry {
	if next.Version == 0 {
		return driver.Entry{EntryKey: next.EntryKey}
	}
	next.PaidUntil = old.PaidUntil
	if next.Gate.Rate != old.Gate.Rate {
		next.PaidUntil = next.Gate.Rate.CarryOver(old.Gate.Rate, old.PaidUntil, now())
	}
	return next
}

func (t *entryTable) setIndexed(e *entry, present bool) {
	s := t.spaces[e.Space]
	if s == nil {
		s = &space{all: sortedBy(byName), grouped: sortedBy(byGroupAndName), waking: sortedBy(byWakeAtAndName)}
		t.spaces[e.Space] = s
	}
	s.all.set(e, present)
	if e.Group != "" {
		s.grouped.set(e, present)
	}
	if !e.WakeAt.IsZero() {
		s.waking.set(e, present)
	}
	if s.all.size == 0 {
		delete(t.spaces, e.Space)
	}
}

// earliestWakeAt returns that of each space which has one.
func (t *entryTable) earliestWakeAt() map[string]time.Time {
	earliest := map[string]time.Time{}
	for name, s := range t.spaces {
		if first := s.waking.first(); first != nil {
			earliest[name] = first.WakeAt
		}
	}
	return earliest
}

// ListEntries implements [driver.Store].
func (s *Store) ListEntries(ctx context.Context, f driver.EntryFilter) ([]driver.Entry, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	space := s.entries.spaces[f.Space]
	if space == nil {
		return nil, nil
	}

	nameReached := func(e *entry) bool { return e.Name >= f.Prefix && (f.After == "" || e.Name > f.After) }
	candidates := space.all.from(nameReached)
	if f.Group != "" {
		candidates = space.grouped.from(func(e *entry) bool { return e.Group > f.Group || e.Group == f.Group && nameReached(e) })
	}
	var entries []driver.Entry
	for e := range candidates {
		if len(entries) >= f.Limit || !strings.HasPrefix(e.Name, f.Prefix) || f.Group != "" && e.Group != f.Group {
			break
		}
		entries = append(entries, e.Entry)
	}
	return entries, nil
}

// DueEntries implements [driver.Store].
func (s *Store) DueEntries(ctx context.Context, q driver.DueEntries) (driver.Due[driver.Entry], error) {
	if err := s.lock(ctx); err != nil {
		return driver.Due[driver.Entry]{}, err
	}
	defer s.mu.Unlock()
	due := driver.Due[driver.Entry]{Now: s.now()}
	space := s.entries.spaces[q.Space]
	if space == nil {
		return due, nil
	}

	after := &entry{Entry: driver.Entry{EntryKey: driver.EntryKey{Name: q.AfterName}, WakeAt: q.AfterWakeAt}}
	for e := range space.waking.from(func(e *entry) bool { return byWakeAtAndName(e, after) > 0 }) {
		if len(due.Items) >= q.Limit || e.WakeAt.After(due.Now) {
			break
		}
		due.Items = append(due.Items, e.Entry)
	}
	if next := space.waking.seek(func(e *entry) bool { return e.WakeAt.After(due.Now) }); next != nil {
		due.Next = next.WakeAt
	}
	return due, nil
}

// The methods below treat a queue's entry as its gate. A queue may have no entry, so e may be nil.

// allows returns how many rows a claim may take from q, which is nil if it has none.
func (e *entry) allows(q *queue, now time.Time) int {
	if e == nil {
		return math.MaxInt
	}
	running := 0
	if q != nil {
		running = q.running
	}
	return e.Gate.Allows(running, e.PaidUntil, now)
}

func (e *entry) pay(starts int, now time.Time) {
	if e != nil && starts > 0 && e.Gate.Rate.Interval != 0 {
		e.PaidUntil = e.Gate.Rate.Pay(starts, e.PaidUntil, now)
	}
}

// nextStart returns when the rate next allows a start, or zero if it allows one now.
func (e *entry) nextStart(now time.Time) time.Time {
	if e == nil || e.Gate.Rate.Allows(e.PaidUntil, now) > 0 {
		return time.Time{}
	}
	return e.Gate.Rate.Next(e.PaidUntil)
}
