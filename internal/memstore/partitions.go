package memstore

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

type partitionName struct{ queue, partition string }

// partition holds the unfinished rows of one partition.
type partition struct {
	active  sortedSet[row] // Ready or Running
	waiting sortedSet[row] // the others, by position
	held    sortedSet[row] // those of the others that are Held, by kind, priority and position
}

// Partitions implements [driver.Store].
func (s *Store) Partitions(ctx context.Context, queries []driver.PartitionQuery) ([]driver.Partition, time.Time, error) {
	if err := s.lock(ctx); err != nil {
		return nil, time.Time{}, err
	}
	defer s.mu.Unlock()
	views := make([]driver.Partition, len(queries))
	for i, q := range queries {
		views[i].Entry = s.entries.get(driver.PartitionKey(q.Queue, q.Partition))
		p := s.records.partitions[partitionName{q.Queue, q.Partition}]
		if p == nil {
			continue
		}
		for r := range p.active.all {
			views[i].Active = append(views[i].Active, r.With(0))
		}
		if q.Ordered {
			views[i].Waiting = p.firstWaiting(q.Limit)
		} else {
			views[i].Waiting = p.firstHeldOfEachKind(q.Limit)
		}
	}
	return views, s.now(), nil
}

func (p *partition) firstWaiting(limit int) []driver.Record {
	var records []driver.Record
	for r := range p.waiting.all {
		if len(records) >= limit {
			break
		}
		parts := driver.WithPayload
		if len(r.Payload) > driver.SmallBytes {
			parts = 0
		}
		records = append(records, r.With(parts))
	}
	return records
}

func (p *partition) firstHeldOfEachKind(limit int) []driver.Record {
	var records []driver.Record
	for first := p.held.first(); first != nil; {
		kind, taken := first.Kind, 0
		for r := range p.held.from(func(r *row) bool { return r.Kind >= kind }) {
			if r.Kind != kind || taken >= limit {
				break
			}
			records = append(records, r.With(0))
			taken++
		}
		first = p.held.seek(func(r *row) bool { return r.Kind > kind })
	}
	return records
}

// setInPartition adds an unfinished row to its partition, or removes it.
func (t *recordTable) setInPartition(r *row, present bool) {
	name := partitionName{r.Queue, r.Partition}
	p := t.partitions[name]
	if p == nil {
		p = &partition{active: sortedBy(byID), waiting: sortedBy(byPosition), held: sortedBy(byKindPriorityAndPosition)}
		t.partitions[name] = p
	}
	if r.State == driver.Running || r.Reason == driver.Ready {
		p.active.set(r, present)
	} else {
		p.waiting.set(r, present)
	}
	if r.Reason == driver.Held {
		p.held.set(r, present)
	}
	if p.active.size == 0 && p.waiting.size == 0 {
		delete(t.partitions, name)
	}
}
