package belfrytest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/belfry-go/belfry/internal/inspect"
	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// testStore is the store of a [Tasks]. It is in memory, and logs what is submitted to it.
type testStore struct {
	*memstore.Store
	submitted submissionLog
	crashes   crasher

	// sole is set while RunHandler is at work. No other task can then be claimed, and this one only once.
	sole atomic.Pointer[driver.Record]
}

var _ inspect.MemoryStore = (*testStore)(nil)

func (s *testStore) WrapsMemoryStore() {}

func (s *testStore) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]driver.TaskID, error) {
	ids, err := s.Store.Insert(ctx, records, marks)
	s.submitted.add(submittedByInsert(records, ids))
	return ids, err
}

func (s *testStore) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	defer crash(s.Store, s.crashes.beforeApply(s.Store, changes))
	applied, err := s.Store.Apply(ctx, changes)
	s.submitted.add(submittedByApply(changes, applied))
	return applied, err
}

func (s *testStore) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	sole := s.sole.Load()
	if sole == nil {
		return s.Store.Claim(ctx, c)
	}
	current, _, err := s.Get(ctx, []driver.TaskID{sole.ID}, 0)
	asked := slices.ContainsFunc(c.Queues, func(q driver.QueueClaim) bool { return q.Queue == sole.Queue })
	if err != nil || !asked || current[0].Token != sole.Token {
		return driver.Claimed{}, err
	}
	c.Queues = []driver.QueueClaim{{Queue: sole.Queue, Kinds: []string{sole.Kind}, Limit: 1, Only: sole.ID}}
	return s.Store.Claim(ctx, c)
}

// submissionLog holds records as they were inserted, or last given a payload.
type submissionLog struct {
	mu      sync.Mutex
	records []driver.Record
	places  map[driver.TaskID]int // in records
}

func (l *submissionLog) add(records []driver.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.places == nil {
		l.places = map[driver.TaskID]int{}
	}
	for _, r := range records {
		if place, known := l.places[r.ID]; known {
			l.records[place] = r
			continue
		}
		l.places[r.ID] = len(l.records)
		l.records = append(l.records, r)
	}
}

// forget keeps a record out of every list.
func (l *submissionLog) forget(id driver.TaskID) {
	l.add([]driver.Record{{ID: id}})
}

func (l *submissionLog) ofKind(kind string) (records []driver.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.records {
		if r.Kind == kind {
			records = append(records, r)
		}
	}
	return records
}

// submittedByInsert returns the records that an Insert has made, given its answer.
func submittedByInsert(records []driver.Record, ids []driver.TaskID) (submitted []driver.Record) {
	for i, id := range ids {
		if id == records[i].ID {
			submitted = append(submitted, records[i])
		}
	}
	return submitted
}

// submittedByApply returns the records that an Apply has made or given a payload, given its answer.
func submittedByApply(changes []driver.Change, applied []bool) (submitted []driver.Record) {
	for i, ok := range applied {
		if !ok {
			continue
		}
		submitted = append(submitted, changes[i].Inserts...)
		for _, w := range changes[i].Writes {
			if w.Payload != nil && !w.HasStarted() {
				submitted = append(submitted, *w.Record)
			}
		}
	}
	return submitted
}
