package memstore

import (
	"context"
	"iter"

	"github.com/belfry-go/belfry/workload/driver"
)

// List implements [driver.Store].
func (s *Store) List(ctx context.Context, f driver.Filter) ([]driver.Record, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	newest := shortlist[row]{compare: byFallingID, limit: f.Limit}
	for _, rows := range s.records.setsToSearch(&f) {
		for r := range matching(rows, &f) {
			if !newest.offer(r) {
				break
			}
		}
	}
	return withoutParts(newest.lowest()), nil
}

// Count implements [driver.Store].
func (s *Store) Count(ctx context.Context, f driver.Filter) (int, error) {
	if err := s.lock(ctx); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	count := 0
	for _, rows := range s.records.setsToSearch(&f) {
		if f.SelectsGroups() {
			count += rows.size
			continue
		}
		for range matching(rows, &f) {
			count++
		}
	}
	return count, nil
}

// Counts implements [driver.Store].
func (s *Store) Counts(ctx context.Context, queue string) ([]driver.Count, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var counts []driver.Count
	for g := range s.records.groups(&driver.Filter{Queue: queue}) {
		counts = append(counts, driver.Count{Group: g.Group, Tasks: g.rows.size})
	}
	return counts, nil
}

func withoutParts(rows []*row) []driver.Record {
	records := make([]driver.Record, len(rows))
	for i, r := range rows {
		records[i] = r.With(0)
	}
	return records
}

// matching yields the rows of a set that f selects, highest ID first.
func matching(rows *sortedSet[row], f *driver.Filter) iter.Seq[*row] {
	return func(yield func(*row) bool) {
		for r := range rows.before(func(r *row) bool { return f.Before != "" && r.ID >= f.Before }) {
			if r.ID <= f.After || f.Matches(&r.Record) && !yield(r) {
				return
			}
		}
	}
}

// setsToSearch returns sets, ordered by ID, that together hold each row that f selects once: that of
// its rarest term, or else those of its groups.
func (t *recordTable) setsToSearch(f *driver.Filter) []*sortedSet[row] {
	var rarest *sortedSet[row]
	for term := range termsOf(f.Key, f.Partition, f.Parent, f.Metadata) {
		rows := t.terms[term]
		if rows == nil {
			return nil
		}
		if rarest == nil || rows.size < rarest.size {
			rarest = rows
		}
	}
	if rarest != nil {
		return []*sortedSet[row]{rarest}
	}
	var sets []*sortedSet[row]
	for g := range t.groups(f) {
		sets = append(sets, &g.rows)
	}
	return sets
}

// groups yields the groups that have rows, and that f may select.
func (t *recordTable) groups(f *driver.Filter) iter.Seq[*group] {
	return func(yield func(*group) bool) {
		for q := range oneOrAll(t.queues, f.Queue) {
			for source := range oneOrAll(q.sources, f.Kind) {
				for _, g := range source.groups {
					if g.rows.size > 0 && f.MatchesGroup(g.Group) && !yield(g) {
						return
					}
				}
			}
		}
	}
}

// oneOrAll yields the value with the given name if there is one, or every value if the name is empty.
func oneOrAll[T any](values map[string]*T, name string) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		if name != "" {
			if value := values[name]; value != nil {
				yield(value)
			}
			return
		}
		for _, value := range values {
			if !yield(value) {
				return
			}
		}
	}
}

// term is something that a filter can ask a row to have, and that never changes.
type term struct {
	field       termField
	name, value string // only metadata has a name
}

type termField uint8

const (
	keyField termField = iota
	partitionField
	parentField
	metadataField
)

func termsOf(key, partition string, parent driver.TaskID, metadata map[string]string) iter.Seq[term] {
	return func(yield func(term) bool) {
		for field, value := range [...]string{keyField: key, partitionField: partition, parentField: string(parent)} {
			if value != "" && !yield(term{field: termField(field), value: value}) {
				return
			}
		}
		for name, value := range metadata {
			if !yield(term{metadataField, name, value}) {
				return
			}
		}
	}
}

// setTerms adds a row to the sets of its terms, or removes it from them.
func (t *recordTable) setTerms(r *row, present bool) {
	var metadata map[string]string
	if r.Spec != nil {
		metadata = r.Spec.Metadata
	}
	for term := range termsOf(r.Key, r.Partition, r.Parent, metadata) {
		rows := t.terms[term]
		if rows == nil {
			rows = &sortedSet[row]{compare: byID}
			t.terms[term] = rows
		}
		rows.set(r, present)
		if rows.size == 0 {
			delete(t.terms, term)
		}
	}
}
