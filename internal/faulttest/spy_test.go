//go:build unix

package faulttest

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// spy is a real store that reports the writes which end a task, and loses the replies to some of its
// commits. The proxy loses replies too, but cannot stand in front of SQLite.
type spy struct {
	workload.Store
	report func(taskSighting)
	deaf   bool
}

func (s *spy) Listen(notify func(driver.Notice)) (stop func()) {
	if s.deaf {
		return func() {}
	}
	return s.Store.Listen(notify)
}

func (s *spy) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]workload.TaskID, error) {
	ids, err := s.Store.Insert(ctx, records, marks)
	return perhapsLost(s, ids, err)
}

func (s *spy) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	claimed, err := s.Store.Claim(ctx, c)
	if _, err = perhapsLost(s, claimed.Records, err); err != nil {
		return driver.Claimed{}, err
	}
	return claimed, nil
}

func (s *spy) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	applied, err := s.Store.Apply(ctx, changes)
	ended := map[workload.State][]workload.TaskID{}
	for i, change := range changes {
		for _, w := range change.Writes {
			if err == nil && applied[i] && w.State.Terminal() {
				ended[w.State] = append(ended[w.State], w.ID)
			}
		}
	}
	for state, ids := range ended {
		s.report(taskSighting{What: "ended", State: state, IDs: ids})
	}
	return perhapsLost(s, applied, err)
}

func perhapsLost[T any](s *spy, reply []T, err error) ([]T, error) {
	if err != nil || len(reply) == 0 || rand.N(100) > 0 {
		return reply, err
	}
	s.report(taskSighting{What: "reply lost"})
	return nil, errors.New("the reply was lost")
}

// txOf lets a scheduler on a wrapped store accept a transaction of the real one.
type txOf struct {
	workload.Tx
	wrapper workload.Store
}

func (tx txOf) Store() workload.Store { return tx.wrapper }
