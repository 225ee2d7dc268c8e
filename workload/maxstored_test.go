package workload_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// finishedBeforeTheUpgrade stores tasks as a release left them that stored no retention. The first of them
// finished so long ago, and the others a second apart.
func finishedBeforeTheUpgrade(t *testing.T, store workload.Store, n int, state workload.State, ago time.Duration) []workload.TaskID {
	ids := must(double.SubmitMany(bg, unstarted(t, Options{Store: store}), make([]int, n), TaskOptions{}))
	records, now, err := store.Get(bg, ids, 0)
	ok(t, err)
	for i, r := range records {
		write := driver.Write{Record: &r, Expect: r.Version, From: r.Phase()}
		r.State, r.Reason, r.FinishedAt = state, 0, now.Add(time.Duration(i)*time.Second-ago)
		must(store.Apply(bg, []driver.Change{{Writes: []driver.Write{write}}}))
	}
	return ids
}

func countExisting(t *testing.T, s *Scheduler, ids []workload.TaskID) (n int) {
	for _, id := range ids {
		if exists(t, s, id) {
			n++
		}
	}
	return n
}

func TestMaxStoredTakesTheSuccessesOfAnEarlierReleaseFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := workload.NewMemoryStore(nil)
		failures := finishedBeforeTheUpgrade(t, store, 6000, workload.Failed, 2*day) // more than one call steps over
		old := finishedBeforeTheUpgrade(t, store, 100, workload.Completed, day)
		s := started(t, Options{Store: store, MaxStored: 100})
		ok(t, double.Handle(s, doubled))

		recent := must(double.SubmitMany(bg, s, make([]int, 30), TaskOptions{}))
		time.Sleep(time.Minute)
		equal(t, "new successes", countExisting(t, s, recent), 30)
		equal(t, "the oldest successes", countExisting(t, s, old[:30]), 0)
		equal(t, "the other old successes", countExisting(t, s, old[30:]), 70)

		newest := must(double.SubmitMany(bg, s, make([]int, 90), TaskOptions{}))
		time.Sleep(time.Minute)
		equal(t, "old, recent and newest successes",
			[3]int{countExisting(t, s, old), countExisting(t, s, recent), countExisting(t, s, newest)}, [3]int{0, 10, 90})
		equal(t, "failures", countExisting(t, s, failures), len(failures))
	})
}

func TestFamiliesDoNotPushOutTheNewestSuccesses(t *testing.T) {
	for _, o := range []TaskOptions{{}, {Retention: day}} {
		synctest.Test(t, func(t *testing.T) {
			s := started(t, Options{Store: workload.NewMemoryStore(nil), MaxStored: 10})
			ok(t, double.Handle(s, doubled))
			startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
				return "done", errOf(double.FanOut(ctx, task, "children", make([]int, 20), TaskOptions{}))
			}).wantResult(t, "done")

			older := must(double.SubmitMany(bg, s, make([]int, 5), o))
			time.Sleep(time.Minute)
			newest := must(double.SubmitMany(bg, s, make([]int, 10), o))
			time.Sleep(time.Minute)
			equal(t, "older and newest successes", [2]int{countExisting(t, s, older), countExisting(t, s, newest)}, [2]int{0, 10})
		})
	}
}
