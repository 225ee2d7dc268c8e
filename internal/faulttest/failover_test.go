//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/redisguard"
	"github.com/belfry-go/belfry/workload"
)

// TestFailovers is described in docs/fault-tests.md.
func TestFailovers(t *testing.T) {
	t.Parallel()
	var wg sync.WaitGroup // unlike parallel tests, these run at once on any machine
	wg.Go(func() { t.Run("EveryHostNamed", func(t *testing.T) { failOver(t, false) }) })
	wg.Go(func() { t.Run("AddressThatMoves", func(t *testing.T) { failOver(t, true) }) })
	wg.Wait()
}

// node is a PostgreSQL server, and the network in front of it.
type node struct {
	*testserver.Server
	network *testserver.Proxy
}

func newNode(t *testing.T, server *testserver.Server, err error) node {
	testserver.Check(t, err)
	t.Cleanup(server.Close)
	network := must(testserver.StartProxy(server.Addr))
	t.Cleanup(network.Close)
	return node{server, network}
}

// replicated is a PostgreSQL primary with a synchronous standby, and an address that follows the primary.
type replicated struct {
	primary, standby node
	address          *testserver.Proxy
}

func startReplicated(t *testing.T) *replicated {
	r := new(replicated)
	server, err := testserver.StartPostgres()
	r.primary = newNode(t, server, err)
	server, err = testserver.StartStandby(r.primary.Server)
	r.standby = newNode(t, server, err)
	r.address = must(testserver.StartProxy(r.primary.network.Addr))
	t.Cleanup(r.address.Close)
	return r
}

var failoverFaults = []string{"crash", "switchover", "vanish"}

// promote ends the primary's time by one of failoverFaults, and puts the standby in its place.
func (r *replicated) promote(t *testing.T, fault string) {
	switch fault {
	case "crash":
		r.primary.Kill()
	case "switchover":
		check(t, r.primary.Demote())
	case "vanish":
		r.primary.network.Set(testserver.BlackHole)
	}
	check(t, r.standby.Promote())
	r.address.Redirect(r.standby.network.Addr)
	r.primary, r.standby = r.standby, r.primary
}

// rejoin makes the old primary the standby.
func (r *replicated) rejoin(t *testing.T) {
	check(t, r.standby.Follow(r.primary.Server))
	r.standby.network.Set(testserver.NoFault)
}

func failOver(t *testing.T, oneAddress bool) {
	servers := startReplicated(t)
	url := testserver.PostgresURL(servers.primary.network.Addr+","+servers.standby.network.Addr) + "&connect_timeout=2"
	if oneAddress {
		url = testserver.PostgresURL(servers.address.Addr)
	}

	pool := must(pgxpool.New(t.Context(), url))
	t.Cleanup(pool.Close)
	open := func() *postgres.DB {
		db, err := postgres.Open(t.Context(), pool, postgres.Options{})
		check(t, err)
		t.Cleanup(func() { db.Close() })
		return db
	}
	runs := &grantLog{}
	tasks := &taskLoad{acknowledged: map[int64]workload.TaskID{}, started: map[int64][]workload.TaskID{}}
	var progress []*atomic.Int64
	for instance := range 3 {
		db := open()
		progress = append(progress, runs.host(t, db.Guard(), instance))
		progress = append(progress, tasks.host(t, db.Tasks())...)
	}
	awaitProgress(t, progress)

	for range max(*long, 1) {
		for _, fault := range failoverFaults {
			servers.promote(t, fault)
			t.Logf("%s: all worked again %v after the promotion", fault, awaitProgress(t, progress))
			servers.rejoin(t)
			awaitProgress(t, progress)
		}
	}
	tasks.verify(t, newTasks(t, workload.Options{Store: open().Tasks()}))
	for _, occurrence := range runs.repeated() {
		t.Errorf("%v was granted twice", occurrence)
	}
}

// awaitProgress waits until every counter has risen, and returns how long that took.
func awaitProgress(t *testing.T, counters []*atomic.Int64) time.Duration {
	t.Helper()
	began := time.Now()
	before := make([]int64, len(counters))
	for i, counter := range counters {
		before[i] = counter.Load()
	}
	Await(t, func() error {
		for i, counter := range counters {
			if counter.Load() < before[i]+2 { // the first may have been under way
				return fmt.Errorf("counter %d of %d has stopped", i, len(counters))
			}
		}
		return nil
	})
	return time.Since(began).Round(100 * time.Millisecond)
}

const failoverLease = 3 * time.Second

// grantLog counts the runs of each occurrence.
type grantLog struct {
	mu   sync.Mutex
	runs map[grantedOccurrence]int
}

type grantedOccurrence struct {
	name  string
	dueAt time.Time
}

// host starts an instance that competes for some schedules, and has one to itself. It returns the
// count of that one's runs.
func (g *grantLog) host(t *testing.T, guard belfry.Guard, instance int) *atomic.Int64 {
	own, ownRuns := fmt.Sprint("own-", instance), new(atomic.Int64)
	job := func(_ context.Context, run belfry.ScheduledRun) error {
		if run.Name == own {
			ownRuns.Add(1)
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.runs == nil {
			g.runs = map[grantedOccurrence]int{}
		}
		g.runs[grantedOccurrence{run.Name, run.DueAt.UTC()}]++
		return nil
	}
	s, err := belfry.New(belfry.Options{Guard: guard, DefaultLease: failoverLease, Logger: silent})
	check(t, err)
	t.Cleanup(func() { s.Close() })
	for _, name := range []string{own, "a", "b", "c", "d"} {
		check(t, s.Add(belfry.ScheduleDefinition{Name: name, Trigger: belfry.FixedRate(100 * time.Millisecond), Job: job, Exclusive: true}))
	}
	check(t, s.Start(t.Context()))
	return ownRuns
}

func (g *grantLog) repeated() (occurrences []grantedOccurrence) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for occurrence, runs := range g.runs {
		if runs > 1 {
			occurrences = append(occurrences, occurrence)
		}
	}
	return occurrences
}

// taskLoad submits numbered tasks until verify is called. Those with odd numbers run at most once.
type taskLoad struct {
	next       atomic.Int64
	stopped    atomic.Bool
	submitting sync.WaitGroup

	mu           sync.Mutex
	acknowledged map[int64]workload.TaskID
	started      map[int64][]workload.TaskID
}

var numbered = workload.NewKind[int64, int64]("numbered", workload.TaskOptions{})

// host starts an instance that submits and runs tasks, and returns its counts of both.
func (l *taskLoad) host(t *testing.T, store workload.Store) []*atomic.Int64 {
	var submitted, ran atomic.Int64
	s := newTasks(t, workload.Options{Store: store, Lease: failoverLease})
	check(t, numbered.Handle(s, func(_ context.Context, task *workload.Task, n int64) (int64, error) {
		ran.Add(1)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.started[n] = append(l.started[n], task.ID())
		return -n, nil
	}))
	check(t, s.Start(t.Context()))
	t.Cleanup(l.stop)
	for range 2 {
		l.submitting.Go(func() {
			for !l.stopped.Load() {
				l.submit(t.Context(), s, l.next.Add(1))
				submitted.Add(1)
			}
		})
	}
	return []*atomic.Int64{&submitted, &ran}
}

// submit tries as a caller with a timeout would, with the same key each time.
func (l *taskLoad) submit(ctx context.Context, s *workload.Scheduler, n int64) {
	o := workload.TaskOptions{Key: fmt.Sprint(n)}
	if n%2 == 1 {
		o.Delivery = workload.AtMostOnce
	}
	for ctx.Err() == nil {
		time.Sleep(30 * time.Millisecond)
		try, cancel := context.WithTimeout(ctx, 2*time.Second)
		task, err := numbered.Submit(try, s, n, o)
		cancel()
		if err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.acknowledged[n] = task.ID()
			return
		}
	}
}

func (l *taskLoad) stop() {
	l.stopped.Store(true)
	l.submitting.Wait()
}

func (l *taskLoad) verify(t *testing.T, s *workload.Scheduler) {
	l.stop()
	ctx, lost := patient(t), 0
	for n, id := range l.acknowledged {
		result, err := numbered.Result(s, id).Await(ctx)
		if n%2 == 1 && errors.Is(err, workload.ErrLost) {
			lost++
		} else if err != nil || result != -n {
			t.Errorf("task %d gave %d, %v", n, result, err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for n, starts := range l.started {
		if n%2 == 1 && len(starts) > 1 || slices.ContainsFunc(starts, func(id workload.TaskID) bool { return id != l.acknowledged[n] }) {
			t.Errorf("task %d was acknowledged as %v, and started as %v", n, l.acknowledged[n], starts)
		}
	}
	t.Logf("%d tasks were acknowledged; %d at-most-once ones failed with a lost lease", len(l.acknowledged), lost)
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	start := func(server *testserver.Server, err error) *testserver.Server {
		testserver.Check(t, err)
		t.Cleanup(server.Close)
		return server
	}
	primary := start(testserver.StartRedis())
	start(testserver.StartRedisReplica(primary))
	sentinel := start(testserver.StartSentinel(primary))
	connect := func() *redis.Client {
		client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: testserver.SentinelName, SentinelAddrs: []string{sentinel.Addr}})
		t.Cleanup(func() { client.Close() })
		return client
	}
	runs := &grantLog{}
	var progress []*atomic.Int64
	for instance := range 3 {
		progress = append(progress, runs.host(t, redisguard.New(connect(), redisguard.Options{}), instance))
	}
	awaitProgress(t, progress)

	// Replication is in order, so once the replica has this write it has every earlier grant.
	confirmedAt := time.Now()
	replies, err := connect().Pipelined(t.Context(), func(p redis.Pipeliner) error {
		p.Set(t.Context(), "marker", 1, 0)
		p.Do(t.Context(), "WAIT", 1, 0)
		return nil
	})
	check(t, err)
	if replicas := replies[1].(*redis.Cmd).Val(); replicas != int64(1) {
		t.Fatalf("%v replicas have the write", replicas)
	}
	primary.Kill()
	t.Logf("all worked again %v after the kill", awaitProgress(t, progress))
	awaitProgress(t, progress)
	for _, occurrence := range runs.repeated() {
		if occurrence.dueAt.Before(confirmedAt.Add(-100 * time.Millisecond)) { // the one due last may have been granted later
			t.Errorf("%v was granted twice", occurrence)
		}
	}
}
