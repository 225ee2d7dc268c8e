package belfry_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/runlog"
)

var seeds = flag.Int("seeds", 10, "how many fleets TestSimulation runs")

// TestSimulation runs real schedulers through an hour of faults. The seed fixes the fleet and its
// crashes and outages; the order of goroutines within one instant is the runtime's.
func TestSimulation(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			inFakeTime(t, func(t *testing.T, _ *harness) { simulate(t, uint64(seed)) })
		})
	}
}

const (
	simLease = 6 * second
	// No outage is as long as this, so every occurrence of the slow schedules has to be granted.
	slowPeriod = 10 * minute
	backfilled = 30 * minute
)

type simulation struct {
	belfry.Guard // the store
	t            *testing.T
	faulty       atomic.Bool
	outage       atomic.Bool

	mu        sync.Mutex
	rng       *rand.Rand // for what the goroutines draw
	schedules map[string]*observed
}

// observed is what the jobs and events have shown of one schedule.
type observed struct {
	recovers  bool
	latestDue map[string]time.Time // of a schedule that catches up, by backfill
	token     uint64
	holder    context.Context
	attempts  map[string]int // the latest, by occurrence
	succeeded map[string]bool
	lost      map[string]bool // with its holder, and not to be recovered
}

type instance struct {
	*belfry.Scheduler
	link *link
	dead atomic.Bool
}

func simulate(t *testing.T, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 1))
	sim := &simulation{t: t, Guard: belfry.NewMemoryGuard(nil), rng: rand.New(rand.NewPCG(seed, 2)), schedules: map[string]*observed{}}
	fleet := make([]*instance, 1+seed%5)
	for i := range fleet {
		fleet[i] = sim.start(rng)
	}
	time.Sleep(second)

	must(t, fleet[0].Backfill(bg, "close", epoch.Add(-backfilled), epoch))
	sim.faulty.Store(true)
	for time.Since(epoch) < hour {
		time.Sleep(time.Duration(rng.Int64N(int64(90 * second))))
		pause := time.Duration(rng.Int64N(int64(2 * minute)))
		switch i := rng.IntN(len(fleet)); rng.IntN(9) {
		case 0, 1, 2:
			fleet[i].end(rng)
			fleet[i] = sim.start(rng)
		case 3:
			sim.outage.Store(true)
			time.Sleep(pause)
			sim.outage.Store(false)
		case 4:
			for _, in := range fleet {
				in.end(rng)
			}
			time.Sleep(pause)
			for i := range fleet {
				fleet[i] = sim.start(rng)
			}
		case 5:
			_ = fleet[i].RunNow(bg, "rate") // it may fail; the promises hold either way
		case 6:
			_ = fleet[i].Pause(bg, "delay")
			time.Sleep(pause / 4)
			_ = fleet[i].Resume(bg, "delay")
			_ = fleet[i].Pause(bg, "close")
			time.Sleep(pause / 4)
			_ = fleet[i].Resume(bg, "close")
		case 7:
			d, _ := fleet[i].Definition("cron")
			must(t, fleet[i].Remove("cron"))
			time.Sleep(pause / 2)
			must(t, fleet[i].Add(d))
		case 8:
			must(t, fleet[i].Update(sim.closing(rng)))
		}
	}

	sim.faulty.Store(false)
	time.Sleep(minute)
	must(t, errors.Join(fleet[0].Resume(bg, "delay"), fleet[0].Resume(bg, "close")))
	healed := time.Now()
	time.Sleep(epoch.Add(79 * minute).Sub(healed))
	for _, in := range fleet {
		wantProblems(t, in.Scheduler)
		for _, state := range in.States() {
			if last := state.Fleet.Last; last.CompletedAt.Before(healed) || last.Outcome != belfry.Succeeded {
				t.Errorf("%s did not resume: its last run is %+v", state.Name, last)
			}
		}
	}
	for _, in := range fleet {
		must(t, in.Drain(bg))
	}
	time.Sleep(hour) // for late requests and replies
	sim.checkNothingWasLost()
	sim.checkTheCatchUp(fleet[0].Scheduler)
}

func (sim *simulation) draw(limit time.Duration) time.Duration {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	return time.Duration(sim.rng.Int64N(int64(limit)))
}

func (sim *simulation) start(rng *rand.Rand) *instance {
	in := &instance{link: linkTo(sim)}
	in.link.set(sim.network(in))
	skew := []time.Duration{0, 0, 3 * ms, -7 * second, -5 * minute, hour, 365 * day}[rng.IntN(7)]
	clock := &watchfulClock{steppedClock: clockOffBy(skew)}
	var err error
	in.Scheduler, err = belfry.New(options{Guard: in.link, Clock: clock, Logger: quiet, DefaultLease: simLease, OnEvent: sim.onEvent},
		sim.schedule("cron", belfry.Cron("*/20 * * * * *"), false),
		sim.schedule("rate", belfry.FixedRate(25*second), true),
		sim.schedule("delay", belfry.FixedDelay(15*second), false),
		sim.closing(rng),
		sim.schedule("slow", belfry.Cron("*/10 * * * *"), false),
		sim.schedule("slow, recovered", belfry.Cron("*/10 * * * *"), true))
	must(sim.t, err)
	must(sim.t, in.Start(bg))
	return in
}

// end stops an instance by a drain, a stop or a crash.
func (in *instance) end(rng *rand.Rand) {
	ctx, cancel := context.WithTimeout(bg, 5*second)
	defer cancel()
	if how := rng.IntN(3); how == 0 {
		_ = in.Drain(ctx) // it may have to cancel
	} else {
		in.dead.Store(how == 1)
		_ = in.Stop(ctx)
	}
}

func (sim *simulation) network(in *instance) fault {
	return func(ctx context.Context, writes []belfry.GuardWrite, call func()) error {
		if in.dead.Load() || sim.outage.Load() {
			return errDown
		}
		time.Sleep(sim.draw(5 * ms))
		if sim.faulty.Load() {
			switch sim.draw(50) {
			case 0:
				return errDown
			case 1:
				return hung(ctx, writes, call)
			case 2, 3:
				return replyLost(ctx, writes, call)
			case 4, 5:
				return replyAfter(sim.draw(simLease))(ctx, writes, call)
			case 6:
				time.AfterFunc(sim.draw(3*simLease), call) // the request outlives its caller
				return errDown
			}
		}
		return replyAfter(sim.draw(5*ms))(ctx, writes, call)
	}
}

func occurrenceOf(run belfry.ScheduledRun) string {
	return fmt.Sprint(run.DueAt.Sub(epoch), " manual=", run.Manual)
}

func (sim *simulation) schedule(name string, trigger belfry.Trigger, recovers bool) def {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	if sim.schedules[name] == nil {
		sim.schedules[name] = &observed{recovers: recovers, latestDue: map[string]time.Time{}, attempts: map[string]int{}, succeeded: map[string]bool{}, lost: map[string]bool{}}
	}
	return def{Name: name, Trigger: trigger, Exclusive: true, Recover: recovers, Job: func(ctx context.Context, run belfry.ScheduledRun) error {
		sim.checkStart(ctx, run)
		return takes(sim.draw(3*simLease))(ctx, run)
	}}
}

// closing returns a schedule that must get every minute. Each instance may spell its trigger
// differently, so that restarts are edits.
func (sim *simulation) closing(rng *rand.Rand) def {
	d := sim.schedule("close", belfry.Cron([]string{"* * * * *", "0 * * * * *", "0-59 * * * *"}[rng.IntN(3)]), true)
	d.CatchUp, d.Retry = true, belfry.RetryPolicy{MaxAttempts: -1, MaxBackoff: 5 * second}
	work := d.Job
	d.Job = func(ctx context.Context, run belfry.ScheduledRun) error {
		if sim.faulty.Load() && sim.draw(5) == 0 {
			return errBoom
		}
		sim.checkOrder(run)
		return work(ctx, run)
	}
	return d
}

func (sim *simulation) checkOrder(run belfry.ScheduledRun) {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	latest := sim.schedules[run.Name].latestDue
	if before, ok := latest[run.Backfill]; ok && !run.DueAt.Equal(before) && run.DueAt.Sub(before) != minute {
		sim.t.Errorf("%s: %s came after %v", run.Name, occurrenceOf(run), before.Sub(epoch))
	}
	latest[run.Backfill] = run.DueAt
}

// checkTheCatchUp wants a success for every minute, and a history that has no gap.
func (sim *simulation) checkTheCatchUp(s *belfry.Scheduler) {
	for due := epoch.Add(-backfilled); due.Sub(epoch) <= 70*minute; due = due.Add(minute) {
		key := occurrenceOf(belfry.ScheduledRun{DueAt: due, Manual: due.Before(epoch)})
		if !due.Equal(epoch) && !sim.schedules["close"].succeeded[key] {
			sim.t.Errorf("close: %s never succeeded", key)
		}
	}
	runs, err := s.Runs(bg, "close", 0)
	must(sim.t, err)
	equal(sim.t, "runs in the history", len(runs), 100)
	newer := map[bool]time.Time{}
	for _, r := range runs {
		if after, ok := newer[r.Manual]; ok && !r.DueAt.Equal(after) && (after.Sub(r.DueAt) != minute || r.Outcome != belfry.Succeeded) {
			sim.t.Errorf("close: in the history, %v is preceded by %+v", after.Sub(epoch), r)
		}
		newer[r.Manual] = r.DueAt
	}
}

// checkStart holds a run to the first three promises.
func (sim *simulation) checkStart(ctx context.Context, run belfry.ScheduledRun) {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	o, key := sim.schedules[run.Name], occurrenceOf(run)
	if before := o.attempts[key]; before > 0 && (!o.recovers || run.Attempt <= before) {
		sim.t.Errorf("%s: %s was granted twice", run.Name, key)
	}
	if run.Token <= o.token {
		sim.t.Errorf("%s: token %d came after %d", run.Name, run.Token, o.token)
	}
	if o.holder != nil && o.holder.Err() == nil {
		sim.t.Errorf("%s: %s started while the last holder's context was live", run.Name, key)
	}
	if run.DueAt.After(time.Now()) {
		sim.t.Errorf("%s: %s started early, at %v", run.Name, key, time.Since(epoch))
	}
	o.attempts[key], o.token, o.holder = run.Attempt, run.Token, ctx
}

func (sim *simulation) onEvent(e belfry.Event) {
	if e.Kind == belfry.EventSucceeded {
		sim.mu.Lock()
		defer sim.mu.Unlock()
		sim.schedules[e.Schedule].succeeded[occurrenceOf(e.Run)] = true
	}
}

// Swap notes the runs that the store has down as lost. An instance may die before it reports one.
func (sim *simulation) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	records, err := sim.Guard.Swap(ctx, writes)
	sim.mu.Lock()
	defer sim.mu.Unlock()
	for i, r := range records {
		record, notARecord := claim.Decode(r.Data)
		if notARecord == nil && record.Last.Outcome == runlog.ClaimLost && record.Run.IsZero() {
			last := record.Last
			sim.schedules[writes[i].Name].lost[occurrenceOf(belfry.ScheduledRun{DueAt: last.DueAt, Manual: last.Manual})] = true
		}
	}
	return records, err
}

// checkNothingWasLost holds the slow schedules to the fourth promise, and Recover to its own.
func (sim *simulation) checkNothingWasLost() {
	for due := epoch.Add(slowPeriod); due.Sub(epoch) <= 70*minute; due = due.Add(slowPeriod) {
		for _, name := range []string{"slow", "slow, recovered"} {
			o, key := sim.schedules[name], occurrenceOf(belfry.ScheduledRun{DueAt: due})
			if o.attempts[key] == 0 && !o.lost[key] {
				sim.t.Errorf("%s: %s neither ran nor was recorded as lost", name, key)
			}
		}
	}
	for name, o := range sim.schedules {
		for key := range o.attempts {
			if o.recovers && !o.succeeded[key] && !o.lost[key] {
				sim.t.Errorf("%s: %s was cut short and never recovered", name, key)
			}
		}
	}
}

// watchfulClock ends the test if its scheduler spins, since every turn of a loop reads the clock.
type watchfulClock struct {
	*steppedClock
	second, reads atomic.Int64
}

func (c *watchfulClock) Now() time.Time {
	if now := time.Now().Unix(); c.second.Swap(now) != now {
		c.reads.Store(0)
	}
	if c.reads.Add(1) > 2000 {
		panic("a loop spins")
	}
	return c.steppedClock.Now()
}
