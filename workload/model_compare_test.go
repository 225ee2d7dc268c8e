package workload_test

import (
	"fmt"
	"slices"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// compare checks every task against the model and, in a run that settles, the figures too.
func (r *modelRun) compare() {
	r.t.Helper()
	for _, m := range r.tasks {
		m.passTime()
	}
	if r.settles {
		synctest.Wait()
		r.forgetPruned()
		r.compareFigures()
	}
	for _, m := range r.tasks {
		st, checkpoint := must(r.s.Status(bg, m.result.ID())), string(must(r.s.Contents(bg, m.result.ID())).Checkpoint)
		if st.State != m.state || st.Attempt != m.attempt || checkpoint != m.checkpoint || (st.Reason == workload.Ready) != m.due() {
			r.t.Fatalf("step %d: got %+v with checkpoint %q, want %+v", r.step, st, checkpoint, m)
		}
	}
	if r.t.Failed() {
		r.t.Fatalf("that was at step %d", r.step)
	}
}

// forgetPruned allows a task to go once its retention has ended. A started scheduler prunes every ten seconds.
func (r *modelRun) forgetPruned() {
	r.tasks = slices.DeleteFunc(r.tasks, func(m *modelTask) bool {
		gone := !exists(r.t, r.s, m.result.ID())
		if gone && !m.retentionEnded(0) || !gone && m.retentionEnded(11*time.Second) {
			r.t.Fatalf("step %d: a task is gone=%v: %+v", r.step, gone, m)
		}
		return gone
	})
}

func (r *modelRun) compareFigures() {
	f := r.filter()
	equal(r.t, fmt.Sprintf("Count of %+v", f), must(r.s.Count(bg, f)), len(r.matching(f)))

	want := workload.QueueStats{Name: workload.DefaultQueue, Paused: r.paused}
	for _, m := range r.tasks {
		switch {
		case m.due():
			want.Ready++
		case m.state == workload.Queued:
			want.Scheduled++
		case m.state == workload.Running:
			want.Running++
		}
	}
	got := must(r.s.Queue("").Stats(bg))
	got.OldestWait = 0
	equal(r.t, "Stats", got, want)

	if !r.closures {
		r.compareFind(fmt.Sprint("key", r.keys-r.random.IntN(3)))
	}
}

func (r *modelRun) compareFind(key string) {
	found, err := double.Find(bg, r.s, key)
	withKey := r.matching(workload.Filter{Key: key})
	if len(withKey) == 0 {
		is(r.t, err, workload.ErrNotFound)
		return
	}
	ok(r.t, err)
	want := holderOf(key, withKey)
	if want == nil {
		want = withKey[len(withKey)-1]
	}
	equal(r.t, "found", found.ID(), want.result.ID())
}

// filter returns a random one that is not empty.
func (r *modelRun) filter() workload.Filter {
	state := oneOf(r.random, workload.Queued, workload.Running, workload.Completed, workload.Failed, workload.Canceled, workload.Expired)
	team := map[string]string{"team": oneOf(r.random, "a", "b")}
	return oneOf(r.random, workload.Filter{State: state}, workload.Filter{Metadata: team}, workload.Filter{State: state, Metadata: team},
		workload.Filter{Key: fmt.Sprint("key", r.keys)})
}

// matching returns the tasks that match, oldest first.
func (r *modelRun) matching(f workload.Filter) []*modelTask {
	return slices.DeleteFunc(slices.Clone(r.tasks), func(m *modelTask) bool { return !m.matches(f) })
}
