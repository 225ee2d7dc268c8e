//go:build unix

package faulttest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// TestDurableTasks has the checks that are the same on every store of tasks. They share the servers.
func TestDurableTasks(t *testing.T) {
	OnEach(t, SQLKinds, func(t *testing.T, store *Store) {
		t.Run("AnotherProcess", func(t *testing.T) { anotherProcess(t, store, 0) })
		if store.Kind == Postgres { // with no poll to fall back on
			t.Run("AnotherProcessByNotices", func(t *testing.T) { anotherProcess(t, store, time.Hour) })
		}
		t.Run("JobCutShort", func(t *testing.T) { jobCutShort(t, store) })

		c := startCrowd(t, connect(t, store.Address).Tasks)
		t.Run("Undecodable", c.undecodable)
		t.Run("OddText", c.oddText)
		t.Run("Oversize", c.oversize)
		t.Run("CancelMidCommit", c.cancelMidCommit)
	})
}

func newTasks(t *testing.T, o workload.Options) *workload.Scheduler {
	t.Helper()
	o.Logger = silent
	s, err := workload.New(o)
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// patient returns a context that ends a wait which has gone wrong.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func echo[T any](_ context.Context, _ *workload.Task, v T) (T, error) { return v, nil }

// call submits a task and awaits it.
func call[A, R any](ctx context.Context, s *workload.Scheduler, k workload.Kind[A, R], args A, o workload.TaskOptions) (result R, status workload.Status, err error) {
	r, err := k.Submit(ctx, s, args, o)
	if err != nil {
		return result, status, err
	}
	result, err = r.Await(ctx)
	status, statusErr := s.Status(ctx, r.ID())
	return result, status, errors.Join(err, statusErr)
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("the error is %.300v, want one that says %q", err, text)
	}
}
