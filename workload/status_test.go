package workload_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
)

func TestListAndCounts(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		var all []workload.TaskID
		for i := range 20 {
			all = append(all, must(double.Submit(bg, s, i, TaskOptions{Queue: "q"})).ID(), async(s, TaskOptions{}, func(context.Context, *Task) (int, error) {
				return 0, []error{nil, errBoom}[i%2]
			}).ID())
		}
		synctest.Wait()
		slices.Reverse(all)
		equal(t, "counts", fmt.Sprint(must(s.Counts(bg))), "[{default closure completed 10} {default closure failed 10} {q double queued 20}]")
		for every, f := range map[int]workload.Filter{1: {}, 2: {Kind: "closure"}, 4: {State: workload.Failed, Queue: "default"}} {
			for _, f.Limit = range []int{1, 3, 5, 0} {
				var got []workload.TaskID
				for f := f; ; {
					page := must(s.List(bg, f))
					for _, st := range page.Tasks {
						equal(t, "status", fmt.Sprint(st), fmt.Sprint(must(s.Status(bg, st.ID))))
						got = append(got, st.ID)
					}
					if f.Before = page.Next; f.Before == "" {
						break
					}
				}
				equal(t, "tasks", len(got), len(all)/every)
				for i, id := range got {
					equal(t, "ID", id, all[i*every])
				}
			}
		}
		equal(t, "tasks", len(must(s.List(bg, workload.Filter{Kind: "\x00"})).Tasks), 0)
		is(t, errOf(s.List(bg, workload.Filter{Limit: 1001})), nil, "Limit")
		is(t, errOf(s.List(bg, workload.Filter{Before: "'"})), nil, "Before")
		is(t, errOf(s.List(bg, workload.Filter{State: 9})), nil, "State")
	})
}

func TestStateAsText(t *testing.T) {
	var state workload.State
	ok(t, state.UnmarshalText([]byte(" Failed\t")))
	equal(t, "state", string(must(state.MarshalText())), "failed")
	is(t, state.UnmarshalText([]byte("done")), nil, "completed")
}

func TestStoreIsPrunedByCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{Store: workload.NewMemoryStore(nil), MaxStored: 10})
		ok(t, double.Handle(s, doubled))
		must(double.SubmitMany(bg, s, make([]int, 1500), TaskOptions{}))
		time.Sleep(11 * time.Second)
		equal(t, "counts", fmt.Sprint(must(s.Counts(bg))), "[{default double completed 10}]")
	})
}

func TestAdmitSeesEveryCall(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		type caller struct{}
		var seen []string
		o.Admit = func(ctx context.Context, r workload.Request) error {
			if ctx.Value(caller{}) == nil {
				return nil
			}
			seen = append(seen, strings.TrimSpace(fmt.Sprintln(r.Op, r.Metadata["tenant"]+r.Owner)))
			return errBoom
		}
		s, task := started(t, o), TaskOptions{Metadata: map[string]string{"tenant": "A"}}
		r := must(double.Submit(bg, s, 1, task))
		l := must(s.AcquireLease(bg, r.ID(), "w", 0))
		before := fmt.Sprint(must(s.List(bg, workload.Filter{})))
		ctx := context.WithValue(bg, caller{}, true)
		for _, err := range []error{
			errOf(double.Submit(ctx, s, 1, task)), errOf(double.SubmitMany(ctx, s, []int{1}, task)),
			errOf(workload.SubmitAsync(ctx, s, "c", one, task)), errOf(collect(workload.Stream(ctx, s, "s", counting(1, nil), task))),
			errOf(workload.FanOut(ctx, s, fanOut{}, target)), errOf(double.Acquire(ctx, s, "w", 0)),
			errOf(s.AcquireLease(ctx, r.ID(), "w", 0)), errOf(s.RenewLease(ctx, l, 0)), s.ReleaseLease(ctx, l),
			s.ReportProgress(ctx, l, 1, ""), s.Checkpoint(ctx, l, 1), s.Complete(ctx, l, 1), s.Fail(ctx, l, errBoom),
			r.Cancel(ctx), s.Retry(ctx, r.ID()), errOf(r.Await(ctx)), errOf(s.Status(ctx, r.ID())), errOf(collect(s.Watch(ctx, r.ID()))),
			errOf(s.Contents(ctx, r.ID())), errOf(s.List(ctx, workload.Filter{})), errOf(s.Counts(ctx)), errOf(s.Status(ctx, "unknown")),
		} {
			is(t, err, errBoom, "refused")
		}
		equal(t, "calls", strings.Join(seen, ", "), "submit A, submit A, submit A, submit A, fan-out, acquire w, acquire Aw, renew Aw, release Aw, "+
			"progress Aw, checkpoint Aw, complete Aw, fail Aw, cancel A, retry A, await A, status A, status A, contents A, list, counts, status")
		equal(t, "tasks", fmt.Sprint(must(s.List(bg, workload.Filter{}))), before)
	})
}
