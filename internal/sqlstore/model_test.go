package sqlstore_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// TestModel makes the same random calls on every store, and after each compares the tasks with a model.
// The model in package workload also has the passing of time, but no database.
func TestModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			onEverySite(t, func(t *testing.T, s site) {
				r := &modelRun{t: t, ctx: t.Context(), p: s.process(nil), random: rand.New(rand.NewPCG(seed, 0))}
				for r.step = range 300 {
					r.call()
					r.compare()
				}
			})
		})
	}
}

// modelRun is a process, and what its tasks should be.
type modelRun struct {
	t      *testing.T
	ctx    context.Context
	p      process
	random *rand.Rand

	step   int
	tasks  []*modelTask // oldest first
	paused bool
}

func oneOf[T any](r *modelRun, choices ...T) T { return choices[r.random.IntN(len(choices))] }

func (r *modelRun) equal(what string, got, want any) {
	r.t.Helper()
	equal(r.t, fmt.Sprintf("step %d: %s", r.step, what), got, want)
}

// key returns one of a few, which change as the run goes on.
func (r *modelRun) key() string { return fmt.Sprint("key", r.step/30+r.random.IntN(2)) }

// filter returns a random one that is not empty.
func (r *modelRun) filter() workload.Filter {
	state := oneOf(r, workload.Queued, workload.Running, workload.Completed, workload.Failed, workload.Canceled)
	team := map[string]string{"team": oneOf(r, "a", "b")}
	return oneOf(r, workload.Filter{State: state}, workload.Filter{Metadata: team}, workload.Filter{State: state, Metadata: team}, workload.Filter{Key: r.key()})
}

func (r *modelRun) matching(f workload.Filter) []*modelTask {
	return slices.DeleteFunc(slices.Clone(r.tasks), func(m *modelTask) bool { return !m.matches(f) })
}

func (r *modelRun) holder(key string) *modelTask {
	for _, m := range r.tasks {
		if m.key == key && m.holdsKey() {
			return m
		}
	}
	return nil
}

func (r *modelRun) retryable(m *modelTask) bool {
	holder := r.holder(m.key)
	return (m.state == workload.Failed || m.state == workload.Canceled) && (holder == nil || holder == m)
}

func (r *modelRun) call() {
	op := r.random.IntN(20)
	if op < 4 || len(r.tasks) == 0 {
		r.submit()
		return
	}
	m := oneOf(r, r.tasks[max(len(r.tasks)-5, 0):]...)
	switch {
	case op < 8:
		lease, err := r.p.AcquireLease(r.ctx, m.id, "owner", time.Hour)
		r.equal(fmt.Sprint("acquired, with the error ", err), err == nil, m.ready() && !r.paused)
		if err == nil {
			m.state, m.leases = workload.Running, append(m.leases, lease)
			m.attempt++
		}
	case op < 12:
		r.endAttempt(oneOf(r, append(r.matching(workload.Filter{State: workload.Running}), m)...))
	case op < 17:
		r.control(m)
	default:
		r.bulkCall()
	}
}

// submit submits up to three tasks: alone or in a transaction, which may be rolled back.
func (r *modelRun) submit() {
	var tx workload.Tx
	var commit, rollback func() error
	if r.random.IntN(2) == 0 {
		tx, commit, rollback = r.p.begin()
	}
	submissions := make([]workload.Submission[int], oneOf(r, 1, 1, 2, 3))
	for i := range submissions {
		submissions[i] = workload.Submission[int]{Args: 10*r.step + i, Options: workload.TaskOptions{
			Key: r.key(), Unique: oneOf(r, workload.UnlessFailed, workload.UntilStarted, workload.UntilFinished, workload.WhileRetained),
			Replace: oneOf(r, true, false), RunAt: oneOf(r, time.Time{}, time.Time{}, time.Now().Add(time.Hour)),
			Retry: belfry.RetryPolicy{MaxAttempts: modelAttempts}, Metadata: map[string]string{"team": oneOf(r, "a", "b")}, Tx: tx,
		}}
	}
	var ids []workload.TaskID
	if first := submissions[0]; len(submissions) == 1 {
		task := must(kind.Submit(r.ctx, r.p.Scheduler, first.Args, first.Options))
		r.equal("the key was held", task.Existed(), r.holder(first.Options.Key) != nil)
		ids = append(ids, task.ID())
	} else {
		ids = must(kind.SubmitEach(r.ctx, r.p.Scheduler, submissions))
	}
	if tx != nil && r.random.IntN(3) == 0 {
		ok(rollback())
		return
	}
	if tx != nil {
		ok(commit())
	}
	for i, id := range ids {
		r.accept(id, submissions[i].Args, submissions[i].Options)
	}
}

// accept adds a submitted task to the model, unless its key is held.
func (r *modelRun) accept(id workload.TaskID, args int, o workload.TaskOptions) {
	holder := r.holder(o.Key)
	if holder == nil {
		r.tasks = append(r.tasks, &modelTask{
			id: id, args: args, key: o.Key, team: o.Metadata["team"], unique: o.Unique, state: workload.Queued, waits: !o.RunAt.IsZero(),
		})
		return
	}
	r.equal("the key's holder", id, holder.id)
	if o.Replace && holder.state == workload.Queued && !holder.started() {
		holder.args, holder.waits = args, !o.RunAt.IsZero()
	}
}

// endAttempt uses the task's latest lease, or now and then an earlier one.
func (r *modelRun) endAttempt(m *modelTask) {
	if !m.started() {
		return
	}
	latest := m.leases[len(m.leases)-1]
	lease := oneOf(r, latest, oneOf(r, m.leases...))
	live := m.state == workload.Running && lease.Token == latest.Token
	fenced := func(err error) bool {
		r.equal(fmt.Sprint("accepted and stale, with the error ", err), []bool{err == nil, errors.Is(err, workload.ErrStaleLease)}, []bool{live, !live})
		return live
	}
	switch r.random.IntN(4) {
	case 0:
		if fenced(r.p.Complete(r.ctx, lease, 0)) {
			m.state = workload.Completed
		}
	case 1:
		if fenced(r.p.ReleaseLease(r.ctx, lease)) {
			m.release()
		}
	default:
		if fenced(r.p.Fail(r.ctx, lease, belfry.RetryAfter(errors.New("later"), time.Hour))) {
			m.fail()
		}
	}
}

// control does what an operator might, to a task or to its queue.
func (r *modelRun) control(m *modelTask) {
	switch r.random.IntN(8) {
	case 0, 1, 2:
		ok(r.p.Cancel(r.ctx, m.id))
		m.cancel()
	case 3, 4:
		err := r.p.Retry(r.ctx, m.id)
		r.equal(fmt.Sprint("retried, with the error ", err), err == nil, r.retryable(m))
		if err == nil {
			m.retry()
		}
	case 5, 6:
		err := r.p.Reschedule(r.ctx, m.id, time.Time{})
		r.equal(fmt.Sprint("made due, with the error ", err), err == nil, m.state == workload.Queued)
		m.waits = false
	default:
		r.paused = r.random.IntN(3) == 0
		if r.paused {
			ok(r.p.Queue("").Pause(r.ctx))
		} else {
			ok(r.p.Queue("").Resume(r.ctx))
		}
	}
}

func (r *modelRun) bulkCall() {
	f, changed := r.filter(), 0
	switch r.random.IntN(5) {
	case 0, 1:
		// A free key goes to the oldest task that wants it. One that held its key only until it started no longer does.
		for _, m := range slices.DeleteFunc(r.matching(f), func(m *modelTask) bool { return !r.retryable(m) }) {
			if r.retryable(m) || m.unique == workload.UntilStarted && m.started() {
				m.retry()
				changed++
			}
		}
		r.equal("retried", must(r.p.RetryAll(r.ctx, f)), changed)
	case 2, 3:
		for _, m := range r.matching(f) {
			if m.cancel() {
				changed++
			}
		}
		r.equal("canceled", must(r.p.CancelAll(r.ctx, f)), changed)
	default:
		before := len(r.tasks)
		r.tasks = slices.DeleteFunc(r.tasks, func(m *modelTask) bool { return m.state.Terminal() && m.matches(f) })
		r.equal("deleted", must(r.p.DeleteAll(r.ctx, f)), before-len(r.tasks))
	}
}

func (r *modelRun) compare() {
	var got, want []string
	for _, st := range slices.Backward(must(r.p.List(r.ctx, workload.Filter{Limit: 1000})).Tasks) {
		got = append(got, fmt.Sprintln(st.ID, st.State, st.Key, st.Attempt, st.Reason == workload.Ready))
	}
	wantStats := workload.QueueStats{Name: workload.DefaultQueue, Paused: r.paused}
	for _, m := range r.tasks {
		want = append(want, fmt.Sprintln(m.id, m.state, m.key, m.attempt, m.ready()))
		switch {
		case m.ready():
			wantStats.Ready++
		case m.state == workload.Queued:
			wantStats.Scheduled++
		case m.state == workload.Running:
			wantStats.Running++
		}
	}
	r.equal("tasks, with their attempts and whether they are ready", got, want)

	stats := must(r.p.Queue("").Stats(r.ctx))
	stats.OldestWait = 0
	r.equal("Stats", stats, wantStats)
	f := r.filter()
	r.equal(fmt.Sprintf("Count of %+v", f), must(r.p.Count(r.ctx, f)), len(r.matching(f)))
	r.compareFind(r.key())
}

func (r *modelRun) compareFind(key string) {
	found, err := kind.Find(r.ctx, r.p.Scheduler, key)
	withKey := r.matching(workload.Filter{Key: key})
	r.equal("nothing is found", errors.Is(err, workload.ErrNotFound), len(withKey) == 0)
	if len(withKey) == 0 {
		return
	}
	ok(err)
	want := cmp.Or(r.holder(key), withKey[len(withKey)-1])
	r.equal("the task found, and its arguments", []any{found.ID(), r.p.payload(r.t, found.ID())}, []any{want.id, strconv.Itoa(want.args)})
}
