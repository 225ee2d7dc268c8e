package workload_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// modelTask is what a task should be, worked out apart from the rules under test.
type modelTask struct {
	retried            bool // by hand
	result             *workload.AsyncResult[int]
	state              workload.State
	attempt, attempts  int
	once, cancel       bool
	lease              workload.Lease
	notBefore, expires time.Time // the second is the deadline
	deadline           time.Duration
	checkpoint         string
	value              int
	key                string
	unique             workload.Unique
}

func (m *modelTask) started() bool { return m.lease.Token > 0 }

func (m *modelTask) due() bool { return m.state == workload.Queued && !time.Now().Before(m.notBefore) }

func (m *modelTask) holdsKey() bool {
	switch {
	case m.key == "":
		return false
	case m.unique == workload.UnlessFailed:
		return !m.state.Terminal() || m.state == workload.Completed || m.once && m.started()
	case m.unique == workload.UntilStarted:
		return !m.state.Terminal() && !m.started()
	case m.unique == workload.UntilFinished:
		return !m.state.Terminal()
	}
	return true
}

func holderOf(key string, tasks []*modelTask) *modelTask {
	for _, m := range tasks {
		if m.key == key && m.holdsKey() {
			return m
		}
	}
	return nil
}

// reschedule moves a queued task, and its deadline too if it has never started, or has been retried by hand
// and has no attempt to its name.
func (m *modelTask) reschedule(at time.Time) {
	if m.due() && !at.After(time.Now()) {
		return
	}
	m.notBefore = at
	if m.lease.Token == 0 || m.retried && m.attempt == 0 {
		m.expires = at.Add(m.deadline)
	}
}

// handBack ends an attempt that does not count, unless the task runs at most once.
func (m *modelTask) handBack(notBefore time.Time) {
	if !m.once && !m.cancel {
		m.attempt--
	}
	m.attemptOver(!m.once)
	m.notBefore = notBefore
}

func (m *modelTask) live(l workload.Lease) bool {
	return m.state == workload.Running && l.Token == m.lease.Token && l.Owner == m.lease.Owner
}

func (m *modelTask) late(by time.Duration) bool {
	return m.deadline > 0 && !time.Now().Before(m.expires.Add(by))
}

func (m *modelTask) attemptOver(retry bool) {
	switch {
	case m.cancel:
		m.state = workload.Canceled
	case m.late(0):
		m.state = workload.Expired
	case retry && m.attempt < m.attempts:
		m.state = workload.Queued
	default:
		m.state = workload.Failed
	}
}

func (m *modelTask) passTime() {
	if m.state == workload.Running && (!time.Now().Before(m.lease.ExpiresAt) || m.late(5*time.Second)) {
		m.attemptOver(true)
	}
	if m.state == workload.Queued && m.late(0) {
		m.state = workload.Expired
	}
}

// TestModel makes random calls with every lease that was ever granted, and after each compares every
// task with the model. So a stale call changes nothing, and a terminal state changes only by Retry.
func TestModel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			onStores(t, func(t *testing.T, o Options) { runModel(t, o, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

// submitToModel submits a task with random options, and returns the tasks that there should then be. It
// often takes the key of a recent one.
func submitToModel(t *testing.T, s *Scheduler, tasks []*modelTask, closure bool, random *rand.Rand) []*modelTask {
	m := &modelTask{
		state: workload.Queued, attempts: 1 + random.IntN(4),
		notBefore: time.Now().Add(time.Duration(random.IntN(3)) * time.Second), deadline: time.Duration(random.IntN(2)) * 20 * time.Second,
	}
	m.expires, m.once = m.notBefore.Add(m.deadline), m.attempts == 1
	o := TaskOptions{
		RunAt: m.notBefore, Deadline: cmp.Or(m.deadline, -1), Delivery: workload.AtLeastOnce,
		Retry: belfry.RetryPolicy{MaxAttempts: m.attempts, MaxBackoff: time.Second},
	}
	if m.once {
		o.Delivery = workload.AtMostOnce
	}
	if closure {
		m.result = async(s, o, one)
		return append(tasks, m)
	}

	m.key = fmt.Sprint("key", len(tasks))
	if len(tasks) > 0 && random.IntN(3) > 0 {
		m.key = tasks[len(tasks)-1].key
	}
	m.unique = []workload.Unique{workload.UnlessFailed, workload.UntilStarted, workload.UntilFinished, workload.WhileRetained}[random.IntN(4)]
	o.Key, o.Unique, o.Replace = m.key, m.unique, random.IntN(2) == 0
	m.result = must(double.Submit(bg, s, 0, o))
	holder := holderOf(m.key, tasks)
	if m.result.Existed() != (holder != nil) || holder != nil && holder.result.ID() != m.result.ID() {
		t.Fatalf("the submission gave task %s, and the key's holder is %+v", m.result.ID(), holder)
	}
	if holder == nil {
		return append(tasks, m)
	}
	if o.Replace && holder.state == workload.Queued && !holder.started() {
		holder.reschedule(o.RunAt)
	}
	return tasks
}

func runModel(t *testing.T, o Options, random *rand.Rand) {
	s := unstarted(t, o)
	closures := random.IntN(2) == 0 // they would run by themselves on a started scheduler
	if !closures {
		ok(t, s.Start(bg))
	}
	seconds := func(n int) time.Duration { return time.Duration(random.IntN(n)) * time.Second }
	var tasks []*modelTask
	paused := false
	leases := map[*modelTask][]workload.Lease{}
	for step := range 400 {
		if step%40 == 0 || !closures && random.IntN(15) == 0 {
			tasks = submitToModel(t, s, tasks, closures, random)
		}
		m := tasks[max(len(tasks)-1-random.IntN(3), 0)]
		id, l := m.result.ID(), workload.Lease{Task: m.result.ID(), Owner: "nobody"}
		if n := len(leases[m]); n > 0 {
			l = leases[m][max(n-1-random.IntN(4)/2*random.IntN(n), 0)]
		}
		live := m.live(l)
		fenced := func(err error) bool {
			t.Helper()
			if live && err != nil || !live && !errors.Is(err, workload.ErrStaleLease) {
				t.Fatalf("step %d: a lease that is live=%v got %v: %+v", step, live, err, m)
			}
			return live
		}
		switch op := random.IntN(28); {
		case op < 6:
			granted, err := s.AcquireLease(bg, id, fmt.Sprint("owner", random.IntN(2)), time.Second+seconds(12))
			if equal(t, "acquired", err == nil, m.due() && (closures || !paused)); err == nil {
				equal(t, "token", granted.Token, m.lease.Token+1)
				m.state, m.lease, leases[m] = workload.Running, granted, append(leases[m], granted)
				m.attempt++
			}
		case op < 9:
			if d := time.Second + seconds(12); fenced(errOf(s.RenewLease(bg, l, d))) {
				m.lease.ExpiresAt = time.Now().Add(d)
			}
		case op < 12:
			if fenced(s.Checkpoint(bg, l, step)) {
				m.checkpoint = fmt.Sprint(step)
			}
		case op < 13:
			if fenced(s.Complete(bg, l, step)) {
				m.state, m.value = workload.Completed, step
			}
		case op < 15:
			if fenced(s.Fail(bg, l, errBoom)) {
				m.attemptOver(true)
				m.notBefore = time.Now().Add(time.Second)
			}
		case op < 17:
			if fenced(s.ReleaseLease(bg, l)) {
				m.handBack(time.Now())
			}
		case op < 18:
			ok(t, s.Cancel(bg, id))
			if m.cancel = m.cancel || m.state == workload.Running; m.state == workload.Queued {
				m.state = workload.Canceled
			}
		case op < 20:
			holder := holderOf(m.key, tasks)
			keyPassedOn := holder != nil && holder != m
			if retried := s.Retry(bg, id) == nil; retried != (m.state.Terminal() && m.state != workload.Completed && !keyPassedOn) {
				t.Fatalf("step %d: Retry of a task that is %v gave %v", step, m.state, retried)
			} else if retried {
				m.retried = true
				m.state, m.attempt, m.cancel, m.notBefore, m.expires = workload.Queued, 0, false, time.Now(), time.Now().Add(m.deadline)
			}
		case op < 21:
			if d := seconds(4); fenced(s.Fail(bg, l, workload.Snooze(d))) {
				m.handBack(time.Now().Add(d))
			}
		case op < 23:
			at := time.Now().Add(seconds(4))
			if err := s.Reschedule(bg, id, at); m.state == workload.Queued {
				ok(t, err)
				m.reschedule(at)
			} else {
				is(t, err, workload.ErrNotQueued)
			}
		case op < 24:
			if paused = random.IntN(3) == 0; paused {
				ok(t, s.Queue("").Pause(bg))
			} else {
				ok(t, s.Queue("").Resume(bg))
			}
		default:
			for range 1 + random.IntN(5) {
				time.Sleep(time.Second)
				compare(t, s, tasks, step)
			}
		}
		compare(t, s, tasks, step)
	}
	for _, m := range tasks {
		ok(t, m.result.Cancel(bg))
		value, err := m.result.Await(bg)
		equal(t, "result", value, m.value)
		equal(t, "succeeded", err == nil, m.state == workload.Completed)
		if st := must(s.Status(bg, m.result.ID())); !st.State.Terminal() || m.state.Terminal() && st.State != m.state {
			t.Errorf("a task that was %v ended as %v", m.state, st.State)
		}
	}
}

func compare(t *testing.T, s *Scheduler, tasks []*modelTask, step int) {
	t.Helper()
	for _, m := range tasks {
		m.passTime()
		st, checkpoint := must(s.Status(bg, m.result.ID())), string(must(s.Contents(bg, m.result.ID())).Checkpoint)
		if st.State != m.state || st.Attempt != m.attempt || checkpoint != m.checkpoint || (st.Reason == workload.Ready) != m.due() {
			t.Fatalf("step %d: got %+v with checkpoint %q, want %+v", step, st, checkpoint, m)
		}
	}
}
