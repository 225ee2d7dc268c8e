package workload_test

import (
	"cmp"
	"fmt"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload"
)

// newTask returns a task with random options. It often takes the key of the one before.
func (r *modelRun) newTask() (*modelTask, TaskOptions) {
	m := &modelTask{
		state: workload.Queued, attempts: oneOf(r.random, 1, 2, 3, 4, -1), team: oneOf(r.random, "a", "b"),
		notBefore: time.Now().Add(r.seconds(3)), deadline: oneOf(r.random, 0, 20*time.Second),
	}
	m.expires, m.once = m.notBefore.Add(m.deadline), m.attempts == 1
	if r.settles && !r.closures && r.random.IntN(2) == 0 {
		m.retention, m.failedRetention = oneOf(r.random, 5*time.Second, time.Minute), oneOf(r.random, 5*time.Second, time.Minute)
	}
	if !r.closures {
		if r.keys == 0 || r.random.IntN(3) == 0 {
			r.keys++
		}
		m.key, m.replace = fmt.Sprint("key", r.keys), oneOf(r.random, true, false)
		m.unique = oneOf(r.random, workload.UnlessFailed, workload.UntilStarted, workload.UntilFinished, workload.WhileRetained)
	}
	o := TaskOptions{
		RunAt: m.notBefore, Deadline: cmp.Or(m.deadline, -1), Delivery: workload.AtLeastOnce,
		Retry: belfry.RetryPolicy{MaxAttempts: m.attempts, MaxBackoff: time.Second},
		Key:   m.key, Unique: m.unique, Replace: m.replace, Metadata: map[string]string{"team": m.team},
		Retention: m.retention, FailedRetention: m.failedRetention,
	}
	if m.once {
		o.Delivery = workload.AtMostOnce
	}
	return m, o
}

// submit submits a closure, or tasks of a kind: alone or in a transaction, which may be rolled back.
func (r *modelRun) submit() {
	if r.closures {
		m, o := r.newTask()
		m.result = async(r.s, o, one)
		r.tasks = append(r.tasks, m)
		return
	}
	if r.store == nil || r.random.IntN(2) == 0 {
		r.submitKinds(nil)
		return
	}
	tx := r.store.(*memstore.Store).Begin()
	if r.random.IntN(3) > 0 {
		r.submitKinds(tx)
		ok(r.t, tx.Commit())
		return
	}
	_, o := r.newTask()
	o.Tx = tx
	must(double.Submit(bg, r.s, 0, o))
	ok(r.t, tx.Rollback())
}

func (r *modelRun) submitKinds(tx workload.Tx) {
	tasks := make([]*modelTask, oneOf(r.random, 1, 1, 1, 2, 3))
	submissions := make([]workload.Submission[int], len(tasks))
	for i := range tasks {
		tasks[i], submissions[i].Options = r.newTask()
		submissions[i].Options.Tx = tx
	}
	if len(tasks) == 1 {
		result := must(double.Submit(bg, r.s, 0, submissions[0].Options))
		equal(r.t, "the key was held", result.Existed(), holderOf(tasks[0].key, r.tasks) != nil)
		r.accept(tasks[0], result)
		return
	}
	for i, id := range must(double.SubmitEach(bg, r.s, submissions)) {
		r.accept(tasks[i], double.Result(r.s, id))
	}
}

// accept adds a submitted task to the model, unless its key is held.
func (r *modelRun) accept(m *modelTask, result *workload.AsyncResult[int]) {
	holder := holderOf(m.key, r.tasks)
	switch {
	case holder == nil:
		m.result = result
		r.tasks = append(r.tasks, m)
	case holder.result.ID() != result.ID():
		r.t.Fatalf("step %d: the submission gave task %s, and the key's holder is %+v", r.step, result.ID(), holder)
	case m.replace && holder.state == workload.Queued && !holder.started():
		holder.reschedule(m.notBefore)
	}
}
