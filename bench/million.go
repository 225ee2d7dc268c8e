package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

const (
	million = 1_000_000
	aYear   = 365 * 24 * time.Hour
)

// The fills. Each is made through the public API, so it is what a real store would hold.
var (
	heldTasks         = &fill{"held", fillHeld}
	scheduledTasks    = &fill{"scheduled", fillScheduled}
	sleepingWorkflows = &fill{"sleeping", fillSleeping}
	starvedTasks      = &fill{"starved", fillStarved}
	storedSchedules   = &fill{"schedules", fillSchedules}

	// customers is a million ready tasks, each with a key, metadata and a partition of its own.
	customers     = &fill{"customers", fillCustomers}
	customerSetup = setup{Partitions: million, Limits: ordered, Keyed: true, Metadata: true}
)

// millionRows show whether Belfry slows down or grows in a large store.
func millionRows() []row {
	among := func(f *fill, measure func(site) result) contender {
		return contender{name: belfryLibrary, measure: measure, fill: f}
	}
	work := func(b backlog) func(site) result {
		b.notesMemory = true
		return func(at site) result { return b.measure(belfryLibrary, at) }
	}
	compared := func(name, job string, f *fill, large, small backlog) row {
		return row{name: name, job: job, unit: perSecond, contenders: []contender{
			among(f, work(large)), peer("without them", withinAFifth, work(small)),
		}}
	}
	// These backlogs run to their end, so that the next round finds the fill as it was.
	plain := backlog{tasks: 40_000, toTheEnd: true}
	partitioned := backlog{tasks: 20_000, toTheEnd: true, setup: setup{Partitions: 100, Limits: ordered}}
	read := func(name, job string, f *fill, bound float64, call func(q *belfryQueue, i int)) row {
		return row{name: name, job: job, unit: milliseconds, bound: bound, contenders: []contender{among(f, slowestRead(call))}}
	}

	var rows []row
	for _, r := range []row{
		compared("million-held", "Work off ordered partitions, behind a million held tasks of one", heldTasks, partitioned, partitioned),
		compared("million-scheduled", "Work off a backlog, behind a million scheduled tasks", scheduledTasks, plain, plain),
		compared("million-sleeping", "Work off a backlog, behind a million sleeping workflows", sleepingWorkflows, plain, plain),
		compared("million-schedules", "Work off a backlog, behind a million stored schedules", storedSchedules, plain, plain),
		{name: "million-stored", job: storedBurstJob + ", among a million", unit: milliseconds, contenders: []contender{
			among(storedSchedules, belfryStoredBurst), peer(dbosLibrary, 4, dbosStoredBurst),
		}},
		read("million-group", "List a group's schedules, among a million", storedSchedules, 100, listGroup),
		read("million-key", "Search by key, among a million", customers, 100, searchByKey),
		read("million-partition", "Search by partition, among a million", customers, 100, searchByPartition),
		{name: "million-parent", job: "Search by parent, among a million", unit: milliseconds, bound: 100, contenders: []contender{
			among(scheduledTasks, searchByParent),
		}},
		read("million-metadata", "Search by a common and a rare item of metadata, among a million", customers, 100, searchByMetadata),
		read("million-tenant", "Search by a common item of metadata, among a million", customers, 100, searchByTenant),
		read("million-count", "`Count` by a common item of metadata, a queue and a state, among a million", customers, 100, countTenant),
		read("million-count-all", "`Count` a partition of a million", heldTasks, 100, countBlocked),
		read("million-stats", "`Stats`, among a million", customers, 10, readStats),
		read("million-stats-starved", "`Stats`, among a million under a limit on partitions and short of workers", starvedTasks, 10, readStats),
		{name: "million-retry", job: "`RetryAll` of 100,000, among a million", unit: perSecond, contenders: []contender{among(customers, retryATenth)}},
		compared("million-partitions", "Work off ordered partitions, among a million", customers,
			backlog{tasks: million, setup: customerSetup, filled: true}, backlog{tasks: 50_000, setup: customerSetup}),
	} {
		r.slow = true
		rows = append(rows, r.on(onPostgres, onSQLite)...)
	}
	return slices.Concat(rows, largeTransactionRows())
}

// largeTransactionRows submit in the caller's transaction and complete in the handler's, at the sizes and
// with the statistics that have led PostgreSQL to a bad plan.
func largeTransactionRows() (rows []row) {
	add := func(name, job string, target float64, m libraryMeasure) {
		rows = append(rows, row{
			name: name, job: job, store: onPostgres, unit: perSecond, slow: true,
			contenders: []contender{m.ours(), m.peer(riverLibrary, target)},
		})
	}
	for _, size := range []struct {
		name, words string
		tasks       int
		staleStats  bool
	}{
		{"1000", "1,000", 1000, false},
		{"1000-stale", "1,000, with stale statistics", 1000, true},
		{"stale", "50,000, with stale statistics", 50_000, true},
		{"million", "a million", million, false},
		{"million-stale", "a million, with stale statistics", million, true},
	} {
		waiting := backlog{tasks: size.tasks, staleStats: size.staleStats, setup: setup{SubmitInTx: true}}
		add("submit-tx-"+size.name, "Submit in the caller's transaction, among "+size.words, 1.5, submittingBehind(32, waiting))
		waiting.setup = setup{Slots: 32, CompleteInTx: true}
		work := waiting.measure
		if size.tasks <= 1000 {
			work = waiting.measureAgainAndAgain
		}
		add("complete-tx-"+size.name, "Complete in the handler's transaction, of "+size.words, 2, work)
	}
	return rows
}

func withBelfry(at site, s setup, use func(*belfryQueue)) {
	q := openBelfry(at.Database, s)
	defer q.close()
	use(q)
}

// submitMillion submits a million tasks with the same options.
func submitMillion(q *belfryQueue, kind workload.Kind[job, struct{}], o workload.TaskOptions) {
	for jobs := range slices.Chunk(q.setup.jobs(0, scaled(million)), 10_000) {
		must(kind.SubmitMany(background, q.Scheduler, jobs, o))
	}
}

// fillHeld puts them behind a task that is not due, and keeps its turn.
func fillHeld(at site) {
	withBelfry(at, setup{Limits: ordered}, func(q *belfryQueue) {
		must(q.kinds[0].Submit(background, q.Scheduler, job{}, workload.TaskOptions{Partition: "blocked", RunAt: time.Now().Add(aYear)}))
		submitMillion(q, q.kinds[0], workload.TaskOptions{Partition: "blocked"})
		expect("tasks held", q.stats().Held, scaled(million))
	})
}

// fillStarved has a thousand partitions under a limit, whose first tasks are ready and have no worker.
func fillStarved(at site) {
	s := setup{Partitions: 1000, Limits: workload.Limits{PartitionConcurrency: 5}}
	withBelfry(at, s, func(q *belfryQueue) {
		submitBacklog(q, s, scaled(million))
		check(q.Start(background))
		waitUntil(func() bool { return q.stats().Ready >= s.Partitions })
	})
}

func fillScheduled(at site) {
	withBelfry(at, setup{}, func(q *belfryQueue) {
		submitMillion(q, q.kinds[0], workload.TaskOptions{RunAt: time.Now().Add(aYear)})
		expect("tasks scheduled", q.stats().Scheduled, scaled(million))
	})
}

// fillSleeping uses the kind that the backlog has, so that its workers cannot pass over these by kind.
func fillSleeping(at site) {
	withBelfry(at, setup{Slots: 2000}, func(q *belfryQueue) {
		var began atomic.Int64
		check(q.kinds[0].Handle(q.Scheduler, func(ctx context.Context, t *workload.Task, _ job) (struct{}, error) {
			began.Add(1)
			return struct{}{}, t.Sleep(ctx, "sleep", aYear)
		}))
		submitMillion(q, q.kinds[0], workload.TaskOptions{})
		check(q.Start(background))
		waitUntil(func() bool { return int(began.Load()) >= scaled(million) && q.stats().Suspended == scaled(million) })
	})
}

func fillCustomers(at site) {
	withBelfry(at, customerSetup, func(q *belfryQueue) { submitBacklog(q, customerSetup, scaled(million)) })
}

func fillSchedules(at site) {
	withBelfry(at, setup{}, func(q *belfryQueue) { storeSchedules(q, scaled(million)) })
}

// scheduleGroups is how many groups the stored schedules are in.
const scheduleGroups = 100

// storeSchedules stores n schedules that are not due for months.
func storeSchedules(q *belfryQueue, n int) {
	callEach(n, 512, func(i int) {
		options := workload.ScheduleOptions{Group: strconv.Itoa(i % scheduleGroups)}
		check(reportKind.Schedule(background, q.Scheduler, scheduleName(i), belfry.Cron(yearlySpec(i%24)), i, options))
	})
}

// slowestRead measures the slowest of twenty calls, for tasks from all over the fill.
func slowestRead(call func(q *belfryQueue, i int)) func(site) result {
	return func(at site) result {
		q := openBelfry(at.Database, setup{})
		defer q.close()
		call(q, 1) // opens the connection
		var slowest time.Duration
		for i := range 20 {
			slowest = max(slowest, timeOf(func() { call(q, scaled(million)/20*i+i%2) }))
		}
		return result{Value: inMilliseconds(slowest)}
	}
}

func listGroup(q *belfryQueue, i int) {
	group := strconv.Itoa(i % scheduleGroups)
	page := must(q.Schedules().List(background, workload.ScheduleFilter{Group: group, After: scheduleName(i)}))
	expect("the first schedule", page.Schedules[0].Name, scheduleName(i+scheduleGroups))
}

// expectOnly checks that a filter finds the task with the given number, and no other.
func expectOnly(q *belfryQueue, f workload.Filter, n int) {
	page := must(q.List(background, f))
	expect("tasks found", len(page.Tasks), 1)
	expect("the task found", page.Tasks[0].Key, keyOf(n))
}

func searchByKey(q *belfryQueue, i int) { expectOnly(q, workload.Filter{Key: keyOf(i)}, i) }

func searchByPartition(q *belfryQueue, i int) {
	expectOnly(q, workload.Filter{Partition: customerSetup.partitionOf(job{N: i})}, i)
}

func searchByParent(at site) result {
	const children = 1000
	w := openBelfryWorkflows(at.Database)
	parent := submitTo(w, parentKind, children)
	expect("the sum of the children", must(parent.Await(background)), sumBelow(children))
	w.close()
	return slowestRead(func(q *belfryQueue, _ int) {
		expect("tasks found", len(must(q.List(background, workload.Filter{Parent: parent.ID()})).Tasks), 100)
	})(at)
}

func searchByMetadata(q *belfryQueue, i int) {
	expectOnly(q, workload.Filter{Metadata: customerSetup.metadataOf(job{N: i})}, i)
}

func searchByTenant(q *belfryQueue, i int) {
	tenant := customerSetup.metadataOf(job{N: i})["tenant"]
	page := must(q.List(background, workload.Filter{Metadata: map[string]string{"tenant": tenant}}))
	expect("tasks found", len(page.Tasks), 100)
	expect("the last one's tenant", page.Tasks[99].Metadata["tenant"], tenant)
}

func countTenant(q *belfryQueue, i int) {
	tenant := map[string]string{"tenant": customerSetup.metadataOf(job{N: i})["tenant"]}
	f := workload.Filter{Metadata: tenant, Queue: workload.DefaultQueue, State: workload.Queued}
	expect("tasks counted", must(q.Count(background, f)), scaled(million)/tenants)
}

func countBlocked(q *belfryQueue, _ int) {
	expect("tasks counted", must(q.Count(background, workload.Filter{Partition: "blocked"})), scaled(million)+1)
}

func readStats(q *belfryQueue, _ int) {
	stats := q.stats()
	expect("some tasks wait", stats.Ready+stats.Held > 0, true)
}

// retryATenth cancels one tenant's tasks, and measures retrying them beside a worker with short leases.
func retryATenth(at site) result {
	q := openBelfry(at.Database, setup{})
	defer q.close()
	tenant := workload.Filter{Metadata: map[string]string{"tenant": "tenant9"}}
	canceled := must(q.CancelAll(background, tenant))
	release := holdLeases(at)
	runtime.GC()
	peakHeap := watchHeap()
	restartProfile()
	took := timeOf(func() { expect("tasks retried", must(q.RetryAll(background, tenant)), canceled) })
	release()
	expect("tasks still canceled", must(q.Count(background, workload.Filter{State: workload.Canceled})), 0)

	res := rate(canceled, took)
	res.Note = fmt.Sprintf("%s tasks, with at most %d MB live", whole(canceled), peakHeap()/1e6)
	return res
}

// holdLeases has a worker run tasks on leases of one second. release lets them finish, checks that none
// has lost its lease, and deletes them.
func holdLeases(at site) (release func()) {
	const tasks, queue = 16, "leases"
	q := openBelfry(at.Database, setup{})
	worker := must(workload.New(workload.Options{Store: q.store, Lease: time.Second, Logger: quiet}))
	holder := workload.NewKind[int, int]("holder", workload.TaskOptions{Queue: queue})
	var started atomic.Int64
	released := make(chan struct{})
	check(holder.Handle(worker, func(ctx context.Context, _ *workload.Task, _ int) (int, error) {
		started.Add(1)
		select {
		case <-released:
		case <-ctx.Done():
		}
		return 0, ctx.Err()
	}))
	ids := must(holder.SubmitMany(background, worker, make([]int, tasks), workload.TaskOptions{}))
	check(worker.Start(background))
	waitUntil(func() bool { return started.Load() >= tasks })
	return func() {
		close(released)
		for _, id := range ids {
			must(holder.Result(worker, id).Await(background))
		}
		expect("attempts", int(started.Load()), tasks)
		must(worker.DeleteAll(background, workload.Filter{Queue: queue}))
		check(worker.Close())
		q.close()
	}
}
