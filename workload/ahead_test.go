package workload_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestOnlyTasksThatCanSpareAnAttemptAreClaimedAhead(t *testing.T) {
	const slots = 10
	for name, c := range map[string]struct {
		options TaskOptions
		most    int
	}{
		"by default":       {TaskOptions{}, 4 * slots},
		"at most once":     {TaskOptions{Delivery: workload.AtMostOnce}, slots},
		"with one attempt": {TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 1}}, slots},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newClaimLog()
				s := started(t, Options{Store: store, MaxConcurrent: slots})
				must(double.SubmitMany(bg, s, make([]int, 300), c.options))
				ok(t, double.Handle(s, doubled))
				pass(time.Second)
				equal(t, "completed", must(s.Count(bg, workload.Filter{State: workload.Completed})), 300)
				equal(t, "the largest claim", slices.Max(store.takenFrom(workload.DefaultQueue)), c.most)
			})
		})
	}
}

func TestShortTasksAreClaimedAheadOnlyWhereThereArePlenty(t *testing.T) {
	const slots, tasks = 10, 600
	for name, c := range map[string]struct {
		length    time.Duration
		limits    Limits
		partition string
		ahead     bool
	}{
		"three claims long": {length: 3 * claimLatency, ahead: true},
		"five claims long":  {length: 5 * claimLatency},
		"under a limit":     {length: 3 * claimLatency, limits: Limits{Concurrency: 2 * slots}},
		"in a partition":    {length: 3 * claimLatency, limits: Limits{PartitionConcurrency: 2 * slots}, partition: "p"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := started(t, Options{Store: newClaimLog(), MaxConcurrent: slots})
				ok(t, s.Queue("").SetLimits(bg, c.limits))
				must(work.SubmitMany(bg, s, slices.Repeat([]job{{Sleep: c.length}}, tasks), TaskOptions{Partition: c.partition}))
				ok(t, work.Handle(s, sleepingJobs()))
				pass(10 * c.length) // in which it meets any limit

				mostLeased := 0
				for range 53 * c.length / time.Millisecond {
					pass(time.Millisecond)
					mostLeased = max(mostLeased, must(s.Queue("").Stats(bg)).Running)
				}
				equal(t, "claimed ahead", mostLeased > slots, c.ahead)
				equal(t, "done, with the slots nearly always busy", must(s.Count(bg, workload.Filter{State: workload.Completed})) == tasks, c.ahead)
				pass(time.Second)
			})
		})
	}
}

func TestTasksClaimedAheadGoBackWhenTheirQueueTurnsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots = 10
		s := started(t, Options{Store: newClaimLog(), MaxConcurrent: slots})
		must(work.SubmitMany(bg, s, make([]job, 95), TaskOptions{}))
		slow := must(work.SubmitMany(bg, s, slices.Repeat([]job{{Sleep: time.Minute}}, 100), TaskOptions{}))
		ok(t, work.Handle(s, sleepingJobs()))
		pass(time.Second)
		equal(t, "running", must(s.Queue("").Stats(bg)).Running, slots)
		equal(t, "attempts of one that went back", must(s.Status(bg, slow[slots])).Attempt, 0)
	})
}

func sleepingJobs() func(context.Context, *Task, job) (int, error) {
	return (&fleet{running: map[string]int{}, most: map[string]int{}}).handle
}

// jobsOfAbout returns jobs whose lengths are near one or another of those given.
func jobsOfAbout(n int, lengths ...time.Duration) []job {
	random, jobs := rand.New(rand.NewPCG(1, 2)), make([]job, n)
	for i := range jobs {
		jobs[i].Sleep = time.Duration(float64(lengths[random.IntN(len(lengths))]) * (0.75 + random.Float64()/2))
	}
	return jobs
}

func TestAClosureGetsItsTurnAmongTasksThatAreClaimedAhead(t *testing.T) {
	for _, slots := range []int{2, 10} {
		for _, length := range []time.Duration{claimLatency / 20, claimLatency / 2, 2 * claimLatency, 3 * claimLatency} {
			t.Run(fmt.Sprintf("%d slots and tasks of %v", slots, length), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := started(t, Options{Store: newClaimLog(), MaxConcurrent: slots})
					must(work.SubmitMany(bg, s, jobsOfAbout(200*slots, length), TaskOptions{}))
					ok(t, work.Handle(s, sleepingJobs()))
					pass(20 * claimLatency)

					began := time.Now()
					must(async(s, TaskOptions{}, one).Await(bg))
					if waited := time.Since(began); waited > 10*length+2*claimLatency {
						t.Errorf("the closure waited %v", waited)
					}
					pass(time.Minute)
				})
			})
		}
	}
}

func TestFewTasksGoBackWhenShortAndLongOnesAreMixed(t *testing.T) {
	const slots, tasks, short, long = 10, 2000, 2 * claimLatency, 2 * time.Second
	for _, shortForEachLong := range []int{1, 5, 40} {
		t.Run(fmt.Sprint(shortForEachLong), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newClaimLog()
				s := started(t, Options{Store: store, MaxConcurrent: slots})
				lengths := append(slices.Repeat([]time.Duration{short}, shortForEachLong), long)
				must(work.SubmitMany(bg, s, jobsOfAbout(tasks, lengths...), TaskOptions{}))
				ok(t, work.Handle(s, sleepingJobs()))
				pass(tasks * long / slots)
				expectFewHandBacks(t, s, store, tasks)
			})
		})
	}
}

func TestFewTasksGoBackWhenSomeHaveOneAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tasks = 2000
		store := newClaimLog()
		s := started(t, Options{Store: store, MaxConcurrent: 10})
		for i, j := range jobsOfAbout(tasks, 2*claimLatency) {
			must(work.Submit(bg, s, j, TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 1 + i%4}}))
		}
		ok(t, work.Handle(s, sleepingJobs()))
		pass(time.Minute)
		expectFewHandBacks(t, s, store, tasks)
	})
}

func expectFewHandBacks(t *testing.T, s *Scheduler, store *claimLog, tasks int) {
	t.Helper()
	equal(t, "completed", must(s.Count(bg, workload.Filter{State: workload.Completed})), tasks)
	claimed := 0
	for _, taken := range store.takenFrom(workload.DefaultQueue) {
		claimed += taken
	}
	if claimed > tasks+tasks/10 {
		t.Errorf("%d tasks were handed back", claimed-tasks)
	}
}

func TestTasksAreClaimedAheadFromADistantStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots = 10
		store := newClaimLog()
		store.latency = 50 * time.Millisecond
		s := started(t, Options{Store: store, MaxConcurrent: slots})
		must(work.SubmitMany(bg, s, slices.Repeat([]job{{Sleep: 22 * time.Millisecond}}, 300), TaskOptions{}))
		ok(t, work.Handle(s, sleepingJobs()))
		pass(time.Minute)
		equal(t, "the largest claim", slices.Max(store.takenFrom(workload.DefaultQueue)), 4*slots)
	})
}

func TestAQueueThatWasPausedIsClaimedAheadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots = 4
		store := newClaimLog()
		s := started(t, Options{Store: store, MaxConcurrent: slots})
		must(work.SubmitMany(bg, s, slices.Repeat([]job{{Sleep: 3 * claimLatency}}, 4000), TaskOptions{}))
		ok(t, work.Handle(s, sleepingJobs()))
		pass(20 * claimLatency)
		ok(t, s.Queue("").Pause(bg))
		pass(time.Second)
		ok(t, s.Queue("").Resume(bg))
		pass(5 * time.Second)

		before := len(store.takenFrom(workload.DefaultQueue))
		pass(time.Minute)
		equal(t, "claimed ahead", slices.Max(store.takenFrom(workload.DefaultQueue)[before:]) > slots, true)
	})
}

func TestAQuickQueueIsClaimedAheadBesideASlowOne(t *testing.T) {
	completedBeside := func(neighbours []job, o TaskOptions) (n int) {
		synctest.Test(t, func(t *testing.T) {
			s := started(t, Options{Store: newClaimLog(), MaxConcurrent: 16})
			must(work.SubmitMany(bg, s, jobsOfAbout(3000, claimLatency), TaskOptions{}))
			must(work.SubmitMany(bg, s, neighbours, o))
			ok(t, work.Handle(s, sleepingJobs()))
			pass(150 * claimLatency)
			n = must(s.Count(bg, workload.Filter{Queue: workload.DefaultQueue, State: workload.Completed}))
			pass(time.Minute)
		})
		return n
	}
	alone := completedBeside(nil, TaskOptions{})
	for name, n := range map[string]int{
		"slow tasks":  completedBeside(jobsOfAbout(300, 15*claimLatency), TaskOptions{Queue: "other"}),
		"a partition": completedBeside(jobsOfAbout(2000, claimLatency), TaskOptions{Queue: "other", Partition: "p"}),
	} {
		if n < alone*9/10 {
			t.Errorf("%d completed beside %s, and %d alone", n, name, alone)
		}
	}
}
