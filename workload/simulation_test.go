package workload_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

var seeds = flag.Int("seeds", 4, "how many simulations of limits to run")

// TestLimitsSimulation runs four workers on one store in fake time, while they are killed, frozen and lose
// replies, transactions stay open, and the limits change. The store itself watches every claim.
func TestLimitsSimulation(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, violation := range simulate(t, seed, nil) {
					t.Error(violation)
				}
			})
		})
	}
}

// TestLimitsSimulationCanFail breaks the store in ways that the rules rely on it not to be.
func TestLimitsSimulationCanFail(t *testing.T) {
	for name, breakChange := range map[string]func(*driver.Change){
		"a task's end leaves no mark": func(c *driver.Change) { c.Marks = nil },
		"limits are not rebalanced": func(c *driver.Change) {
			c.Writes = slices.DeleteFunc(slices.Clone(c.Writes), func(w driver.Write) bool { return w.From.Reason == driver.Ready && w.Reason == driver.Held })
		},
		"gates have no limits": func(c *driver.Change) {
			c.Entries = slices.Clone(c.Entries)
			for i := range c.Entries {
				c.Entries[i].Gate.Concurrency = 0
			}
		},
	} {
		caught := false
		for seed := uint64(0); seed < 20 && !caught; seed++ {
			synctest.Test(t, func(t *testing.T) { caught = len(simulate(t, seed, breakChange)) > 0 })
		}
		equal(t, "caught when "+name, caught, true)
	}
}

// referee is the store of a simulation. It checks each new lease against the limits that bind it.
type referee struct {
	*memstore.Store
	breakChange func(*driver.Change) // or nil

	mu         sync.Mutex // held across each write, so that a check sees the store as the claim left it
	limits     *Limits    // nil while they are being changed
	submitted  map[string][]workload.TaskID
	starts     map[string][]time.Time // under these limits; by partition, and "" for all
	violations []string
}

func (r *referee) violated(format string, args ...any) {
	r.violations = append(r.violations, fmt.Sprintf("at %s: ", time.Now().Format(time.TimeOnly))+fmt.Sprintf(format, args...))
}

func (r *referee) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	changes = slices.Clone(changes)
	for i := 0; r.breakChange != nil && i < len(changes); i++ {
		r.breakChange(&changes[i])
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	applied, err := r.Store.Apply(ctx, changes)
	for i, isApplied := range applied {
		for _, w := range changes[i].Writes {
			if isApplied && w.State == workload.Running && w.From.State == workload.Queued {
				r.checkLease(w.Record)
			}
		}
	}
	return applied, err
}

func (r *referee) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	claimed, err := r.Store.Claim(ctx, c)
	for i := 0; !c.Again && i < len(claimed.Records); i++ {
		r.checkLease(&claimed.Records[i])
	}
	return claimed, err
}

func (r *referee) checkLease(task *driver.Record) {
	if r.limits == nil {
		return
	}
	r.checkStart("", r.limits.Concurrency, r.limits.Rate)
	if task.Partition != "" {
		r.checkStart(task.Partition, r.limits.PartitionConcurrency, r.limits.PartitionRate)
		r.checkOrder(task)
	}
}

func (r *referee) checkStart(partition string, concurrency int, rate Rate) {
	running := must(r.Count(bg, driver.Filter{Partition: partition, Phases: []driver.Phase{{State: workload.Running}}}))
	if r.limits.Ordered && partition != "" {
		concurrency = 1
	}
	if concurrency > 0 && running > concurrency {
		r.violated("%d leases in partition %q under %+v", running, partition, *r.limits)
	}
	r.starts[partition] = append(r.starts[partition], time.Now())
	starts := r.starts[partition]
	for i := 0; rate.Starts > 0 && i < len(starts); i++ {
		if n, span := len(starts)-i, time.Since(starts[i]); n > rate.Burst+int(span*time.Duration(rate.Starts)/rate.Per) {
			r.violated("%d starts in %v in partition %q under %+v", n, span, partition, *r.limits)
		}
	}
}

func (r *referee) checkOrder(task *driver.Record) {
	submitted := r.submitted[task.Partition]
	place := slices.Index(submitted, task.ID)
	if !r.limits.Ordered || place < 0 {
		return
	}
	earlier, _, _ := r.Get(bg, submitted[:place], 0)
	if i := slices.IndexFunc(earlier, func(e driver.Record) bool { return !e.State.Terminal() }); i >= 0 {
		r.violated("task %d of partition %q started before task %d had finished", place, task.Partition, i)
	}
}

// link is one process's connection to the store, which is slow, and may be frozen, cut or lose replies.
type link struct {
	*referee
	random      *lockedRandom
	dead, lossy atomic.Bool
	frozenUntil atomic.Int64
}

// over makes a call over a link.
func over[T any](l *link, call func() (T, error)) (result T, err error) {
	travel := func() {
		time.Sleep(max(l.random.duration(3*time.Millisecond), time.Until(time.Unix(0, l.frozenUntil.Load()))))
	}
	travel()
	if l.dead.Load() {
		return result, errDown
	}
	answer, err := call()
	travel()
	if l.lossy.Load() && l.random.n(10) == 0 {
		return result, errDown
	}
	return answer, err
}

func (l *link) Apply(_ context.Context, changes []driver.Change) ([]bool, error) {
	return over(l, func() ([]bool, error) { return l.referee.Apply(bg, changes) })
}

func (l *link) Claim(_ context.Context, c driver.Claim) (driver.Claimed, error) {
	return over(l, func() (driver.Claimed, error) { return l.referee.Claim(bg, c) })
}

func (l *link) Marks(_ context.Context, after int64, limit int) ([]driver.Mark, error) {
	return over(l, func() ([]driver.Mark, error) { return l.referee.Marks(bg, after, limit) })
}

func (l *link) Partitions(_ context.Context, queries []driver.PartitionQuery) ([]driver.Partition, time.Time, error) {
	var now time.Time
	fronts, err := over(l, func() (fronts []driver.Partition, err error) {
		fronts, now, err = l.referee.Partitions(bg, queries)
		return fronts, err
	})
	return fronts, now, err
}

func (l *link) Listen(notify func(driver.Notice)) (stop func()) {
	return l.referee.Listen(func(n driver.Notice) {
		if !l.lossy.Load() {
			notify(n)
		}
	})
}

type lockedRandom struct {
	mu     sync.Mutex
	source *rand.Rand
}

func (r *lockedRandom) n(n int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.source.IntN(n)
}

func (r *lockedRandom) duration(most time.Duration) time.Duration {
	return time.Duration(r.n(int(most/time.Microsecond))) * time.Microsecond
}

// simulation is a fleet, its submitters and its faults.
type simulation struct {
	t       *testing.T
	random  *lockedRandom
	referee *referee
	client  *Scheduler // which has no faults, and is never started
	links   [4]*link
	workers [4]*Scheduler
}

const simulatedLease = 2 * time.Second

var simulated = workload.NewKind[time.Duration, int]("simulated", TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: -1, MaxBackoff: time.Second}})

func simulate(t *testing.T, seed uint64, breakChange func(*driver.Change)) (violations []string) {
	store := workload.NewMemoryStore(nil).(*memstore.Store)
	s := &simulation{t: t, random: &lockedRandom{source: rand.New(rand.NewPCG(seed, 1))}}
	s.referee = &referee{Store: store, breakChange: breakChange, submitted: map[string][]workload.TaskID{}}
	s.client = unstarted(t, Options{Store: s.referee})
	for i := range s.workers {
		s.startWorker(i)
	}

	ctx, stop := context.WithTimeout(bg, 40*time.Second)
	defer stop()
	var actors sync.WaitGroup
	for _, partition := range []string{"", "a", "b", "c"} {
		actors.Go(func() { s.repeat(ctx, 600*time.Millisecond, func() { s.submit(partition) }) })
	}
	actors.Go(func() { s.repeat(ctx, 6*time.Second, func() { s.setLimits(s.randomLimits()) }) })
	actors.Go(func() { s.repeat(ctx, 2*time.Second, s.fault) })
	actors.Wait()

	for _, l := range s.links {
		l.lossy.Store(false)
	}
	s.checkNothingIsLeft()
	s.checkConcurrencyHasNotDecayed()
	for _, w := range s.workers {
		ok(t, w.Close())
	}
	time.Sleep(time.Minute) // for the calls that are still on their links
	return s.referee.violations
}

func (s *simulation) repeat(ctx context.Context, pause time.Duration, do func()) {
	for ctx.Err() == nil {
		do()
		time.Sleep(s.random.duration(pause))
	}
}

func (s *simulation) startWorker(i int) {
	s.links[i] = &link{referee: s.referee, random: s.random}
	s.workers[i] = started(s.t, Options{Store: s.links[i], Lease: simulatedLease, MaxConcurrent: 3, Instance: fmt.Sprint(i)})
	ok(s.t, simulated.Handle(s.workers[i], func(ctx context.Context, _ *Task, d time.Duration) (int, error) {
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(d):
		}
		errs := []error{errBoom, workload.Snooze(time.Second / 4), belfry.RetryAfter(errBoom, time.Second/2), belfry.Permanent(errBoom)}
		if i := s.random.n(24); i < len(errs) {
			return 0, errs[i]
		}
		return 0, nil
	}))
}

// inStore lets the client take a transaction of the store that its referee wraps.
type inStore struct {
	*memstore.Tx
	store workload.Store
}

func (tx inStore) Store() workload.Store { return tx.store }

func (s *simulation) submit(partition string) {
	o := TaskOptions{Partition: partition, Priority: s.random.n(2)}
	if s.random.n(10) == 0 {
		o.RunAt = time.Now().Add(s.random.duration(time.Second))
	}
	var tx *memstore.Tx
	if s.random.n(4) == 0 {
		tx = s.referee.Begin()
		o.Tx = inStore{tx, s.referee}
	}
	ids := must(simulated.SubmitMany(bg, s.client, slices.Repeat([]time.Duration{s.random.duration(time.Second / 4)}, 1+s.random.n(3)), o))
	if tx != nil {
		time.Sleep(s.random.duration(time.Second))
		ok(s.t, tx.Commit())
	}
	s.referee.mu.Lock()
	s.referee.submitted[partition] = append(s.referee.submitted[partition], ids...)
	s.referee.mu.Unlock()
	if s.random.n(10) == 0 {
		ok(s.t, s.client.Cancel(bg, ids[0]))
	}
}

func (s *simulation) randomLimits() (l Limits) {
	l.Concurrency, l.Ordered = s.random.n(3)*2, s.random.n(3) == 0
	if !l.Ordered {
		l.PartitionConcurrency = s.random.n(3)
	}
	if s.random.n(3) == 0 {
		l.Rate = Rate{Starts: 20, Per: time.Second, Burst: 1 + s.random.n(3)}
	}
	if s.random.n(3) == 0 {
		l.PartitionRate = Rate{Starts: 4, Per: time.Second, Burst: 1 + s.random.n(3)}
	}
	return l
}

func (s *simulation) setLimits(limits Limits) {
	bind := func(limits *Limits) {
		s.referee.mu.Lock()
		defer s.referee.mu.Unlock()
		s.referee.limits, s.referee.starts = limits, map[string][]time.Time{}
	}
	bind(nil)
	ok(s.t, s.client.Queue("").SetLimits(bg, limits))
	bind(&limits)
}

func (s *simulation) fault() {
	i := s.random.n(len(s.links))
	switch s.random.n(3) {
	case 0:
		s.links[i].dead.Store(true)
		ok(s.t, s.workers[i].Close())
		s.startWorker(i)
	case 1:
		s.links[i].frozenUntil.Store(time.Now().Add(s.random.duration(2 * simulatedLease)).UnixNano())
	case 2:
		s.links[i].lossy.Store(!s.links[i].lossy.Load())
	}
}

// checkNothingIsLeft waits for the last limits to let every task through. No wake-up may have been lost.
func (s *simulation) checkNothingIsLeft() {
	unfinished := Filter{States: []workload.State{workload.Queued, workload.Running}}
	for deadline := time.Now().Add(5 * time.Minute); must(s.client.Count(bg, unfinished)) > 0; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			s.referee.violated("tasks do not finish: %+v", must(s.client.Queue("").Stats(bg)))
			return
		}
	}
	time.Sleep(10 * time.Second)
	entries := must(s.referee.ListEntries(bg, driver.EntryFilter{Space: driver.PartitionSpace, Limit: 10}))
	if marks := must(s.referee.Marks(bg, 0, 10)); len(entries)+len(marks) > 0 {
		s.referee.violated("%d partitions and %d marks are left behind", len(entries), len(marks))
	}
}

func (s *simulation) checkConcurrencyHasNotDecayed() {
	s.setLimits(Limits{PartitionConcurrency: 5})
	for _, partition := range []string{"a", "b"} {
		must(simulated.SubmitMany(bg, s.client, slices.Repeat([]time.Duration{time.Hour}, 8), TaskOptions{Partition: partition}))
	}
	time.Sleep(2 * time.Second)
	if stats := must(s.client.Queue("").Stats(bg)); stats.Running != 10 {
		s.referee.violated("two partitions of five places have %+v", stats)
	}
}
