package workload_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// TestModel makes random calls with every lease that was ever granted, and after each compares every
// task with the model. So a stale call changes nothing, and a terminal state changes only by Retry.
func TestModel(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			onStores(t, func(t *testing.T, o Options) {
				r := &modelRun{
					t: t, s: unstarted(t, o), store: o.Store, random: rand.New(rand.NewPCG(seed, 0)),
					closures: seed%4 >= 2, settles: seed%2 == 1,
				}
				r.run()
			})
		})
	}
}

// modelRun is a scheduler, and what its tasks should be.
type modelRun struct {
	t      *testing.T
	s      *Scheduler
	store  workload.Store // nil for the scheduler's own memory
	random *rand.Rand

	closures bool // in place of a kind

	// settles lets the scheduler's timers act before each comparison, which figures and retention need.
	// In the other runs, calls race with those timers.
	settles bool

	step   int
	tasks  []*modelTask // oldest first
	keys   int          // used so far
	paused bool
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (r *modelRun) seconds(below int) time.Duration {
	return time.Duration(r.random.IntN(below)) * time.Second
}

func (r *modelRun) run() {
	if !r.closures { // they would run by themselves on a started scheduler
		ok(r.t, r.s.Start(bg))
	}
	for r.step = range 400 {
		if r.step%40 == 0 || !r.closures && r.random.IntN(15) == 0 {
			r.submit()
		}
		for len(r.tasks) == 0 {
			r.submit()
		}
		m := r.tasks[max(len(r.tasks)-1-r.random.IntN(3), 0)]
		switch op := r.random.IntN(30); {
		case op < 6:
			r.acquire(m)
		case op < 19:
			r.callUnderLease(m)
		case op < 25:
			r.control(m)
		case op < 26:
			r.bulkCall()
		default:
			for range 1 + r.random.IntN(5) {
				time.Sleep(time.Second)
				r.compare()
			}
		}
		r.compare()
	}
	r.endAll()
}

func (r *modelRun) acquire(m *modelTask) {
	granted, err := r.s.AcquireLease(bg, m.result.ID(), oneOf(r.random, "owner0", "owner1"), time.Second+r.seconds(12))
	equal(r.t, "acquired", err == nil, m.due() && (r.closures || !r.paused))
	if err == nil {
		equal(r.t, "token", granted.Token, m.lease.Token+1)
		m.state, m.lease, m.leases = workload.Running, granted, append(m.leases, granted)
		m.attempt++
	}
}

// callUnderLease uses the task's latest lease, or now and then an earlier one.
func (r *modelRun) callUnderLease(m *modelTask) {
	s, l := r.s, workload.Lease{Task: m.result.ID(), Owner: "nobody"}
	if len(m.leases) > 0 {
		l = oneOf(r.random, m.leases[len(m.leases)-1], oneOf(r.random, m.leases...))
	}
	live := m.live(l)
	fenced := func(err error) bool {
		r.t.Helper()
		if live && err != nil || !live && !errors.Is(err, workload.ErrStaleLease) {
			r.t.Fatalf("step %d: a lease that is live=%v got %v: %+v", r.step, live, err, m)
		}
		return live
	}
	switch op := r.random.IntN(13); {
	case op < 3:
		if d := time.Second + r.seconds(12); fenced(errOf(s.RenewLease(bg, l, d))) {
			m.lease.ExpiresAt = time.Now().Add(d)
		}
	case op < 6:
		if fenced(s.Checkpoint(bg, l, r.step)) {
			m.checkpoint = fmt.Sprint(r.step)
		}
	case op < 7:
		if fenced(s.Complete(bg, l, r.step)) {
			m.state, m.value = workload.Completed, r.step
		}
	case op < 9:
		if fenced(s.Fail(bg, l, errBoom)) {
			m.attemptOver(true)
			m.notBefore = time.Now().Add(time.Second)
		}
	case op < 10:
		if d := r.seconds(6); fenced(s.Fail(bg, l, belfry.RetryAfter(errBoom, d))) {
			m.attemptOver(true)
			m.notBefore = time.Now().Add(d)
		}
	case op < 12:
		if fenced(s.ReleaseLease(bg, l)) {
			m.handBack(time.Now())
		}
	default:
		if d := r.seconds(4); fenced(s.Fail(bg, l, workload.Snooze(d))) {
			m.handBack(time.Now().Add(d))
		}
	}
}

// control does what an operator might, to a task or to its queue.
func (r *modelRun) control(m *modelTask) {
	t, s, id := r.t, r.s, m.result.ID()
	switch op := r.random.IntN(6); {
	case op < 1:
		ok(t, s.Cancel(bg, id))
		m.askToStop()
	case op < 3:
		err := s.Retry(bg, id)
		if (err == nil) != m.retryable(r.tasks) {
			t.Fatalf("step %d: Retry of a task that is %v gave %v", r.step, m.state, err)
		}
		if err == nil {
			m.retry()
		}
	case op < 5:
		at := time.Now().Add(r.seconds(4))
		if err := s.Reschedule(bg, id, at); m.state == workload.Queued {
			ok(t, err)
			m.reschedule(at)
		} else {
			is(t, err, workload.ErrNotQueued)
		}
	default:
		r.paused = r.random.IntN(3) == 0
		if r.paused {
			ok(t, s.Queue("").Pause(bg))
		} else {
			ok(t, s.Queue("").Resume(bg))
		}
	}
}

func (r *modelRun) bulkCall() {
	synctest.Wait() // a filter goes by the states that have been written
	f, changed := r.filter(), 0
	switch r.random.IntN(3) {
	case 0:
		equal(r.t, "retried", must(r.s.RetryAll(bg, f)), r.retryAll(f))
	case 1:
		for _, m := range r.matching(f) {
			if m.askToStop() {
				changed++
			}
		}
		equal(r.t, "canceled", must(r.s.CancelAll(bg, f)), changed)
	default:
		before := len(r.tasks)
		r.tasks = slices.DeleteFunc(r.tasks, func(m *modelTask) bool { return m.state.Terminal() && m.matches(f) })
		equal(r.t, "deleted", must(r.s.DeleteAll(bg, f)), before-len(r.tasks))
	}
}

// retryAll gives a free key to the oldest task that wants it. One that held its key only until it started
// no longer wants it, so it is retried beside that task.
func (r *modelRun) retryAll(f workload.Filter) (retried int) {
	for _, m := range slices.DeleteFunc(r.matching(f), func(m *modelTask) bool { return !m.retryable(r.tasks) }) {
		if m.retryable(r.tasks) || m.unique == workload.UntilStarted && m.started() {
			m.retry()
			retried++
		}
	}
	return retried
}

// endAll cancels the tasks and awaits them. That takes time, in which those with a short retention may go.
func (r *modelRun) endAll() {
	for _, m := range r.tasks {
		if m.retention > 0 {
			continue
		}
		ok(r.t, m.result.Cancel(bg))
		value, err := m.result.Await(bg)
		equal(r.t, "result", value, m.value)
		equal(r.t, "succeeded", err == nil, m.state == workload.Completed)
		if st := must(r.s.Status(bg, m.result.ID())); !st.State.Terminal() || m.state.Terminal() && st.State != m.state {
			r.t.Errorf("a task that was %v ended as %v", m.state, st.State)
		}
	}
}
