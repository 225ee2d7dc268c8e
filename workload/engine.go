package workload

import (
	"cmp"
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/inspect"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/capacity"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/closures"
	"github.com/belfry-go/belfry/workload/internal/family"
	"github.com/belfry-go/belfry/workload/internal/mark"
	"github.com/belfry-go/belfry/workload/internal/pool"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/schedules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
	"github.com/belfry-go/belfry/workload/internal/upkeep"
	"github.com/belfry-go/belfry/workload/internal/waits"
	"github.com/belfry-go/belfry/workload/internal/worker"
	"github.com/belfry-go/belfry/workload/internal/workflow"
)

// engine is the parts of a scheduler. Each owns its state and its lock, and none knows the scheduler.
//
// A durable task goes through them like this. Kind.Submit (kind.go) has the client store it
// (internal/client/submit.go). The store's notice reaches the worker, which claims it, runs it in a slot
// of the pool and saves its outcome (internal/worker). What each of those writes is decided in
// internal/rules. The notice of the outcome reaches the waits, where Await (result.go) is following it.
type engine struct {
	life      *lifecycle.Life
	telemetry *telemetry.Telemetry
	ids       *taskid.Source
	host      *attempt.Host
	capacity  *capacity.Counter
	pool      *pool.Pool
	client    *client.Client
	closures  *closures.Table
	balancer  *queues.Balancer
	schedules *schedules.Schedules
	worker    *worker.Worker
	waits     *waits.Waits
	fanOuts   *fanOuts
	pasts     workflow.PastCache
	credits   workflow.Credits

	mode
}

// mode is all that depends on where the tasks of kinds are kept.
type mode struct {
	store Store

	// private is the store, if it is this scheduler's own memory. Its tasks then end with the process, so
	// they count against MaxTasks, their leases need not expire, and a drain runs them.
	private *memstore.Store
	lease   time.Duration

	// inMemory is set for any store in memory, which answers at once and loses no notice.
	inMemory     bool
	pollInterval time.Duration // zero in memory
}

func chooseMode(o *Options) mode {
	switch o.Store.(type) {
	case nil:
		private := memstore.New(o.Clock, memstore.Bounds{Records: o.maxRetained(), Bytes: o.MaxRetainedBytes, SparesChosen: o.MaxRetained == 0})
		return mode{store: private, private: private, inMemory: true}
	case *memstore.Store, inspect.MemoryStore:
		return mode{store: o.Store, lease: o.Lease, inMemory: true}
	}
	return mode{store: o.Store, lease: o.Lease, pollInterval: o.PollInterval}
}

// build makes the parts, and connects them.
func (e *engine) build(o *Options) (err error) {
	e.mode = chooseMode(o)
	e.telemetry, err = telemetry.New(o.Clock, o.Logger, o.MeterProvider, o.TracerProvider)
	if err != nil {
		return err
	}
	e.life = lifecycle.New(lifecycle.Hooks{Halt: e.halt, Cancel: e.cancelAll, Busy: e.busy, Done: e.done})
	e.life.Enter() // for the pool, which leaves when it falls idle
	e.ids, e.capacity, e.fanOuts = taskid.NewSource(), capacity.New(o.MaxTasks), newFanOuts(o.MaxFanOut)
	e.host = &attempt.Host{
		Clock: o.Clock, RealClock: clocks.IsReal(o.Clock), Life: e.life, Instance: o.Instance,
		AbandonAfter: o.Lease, OnStuck: e.telemetry.Stuck,
	}
	e.pool = pool.New(pool.Config{
		Slots: o.MaxConcurrent, SlotsByQueue: o.Queues, OnIdle: e.life.Leave,
		OnSlot: func(queue string) { e.worker.SlotIsFree(queue) },
	})
	e.buildClient(o)
	e.buildWorker(o)
	e.waits = waits.New(waits.Config{
		Host: e.host, Client: e.client, Pool: e.pool, Capacity: e.capacity,
		Read: e.read, Runs: e.worker.Runs, WaitingQueues: e.waitingQueues,
		Shared: e.private == nil, LosesNotices: !e.inMemory, PollInterval: o.PollInterval, Lease: o.Lease,
	})
	e.closures = closures.New(closures.Config{
		Host: e.host, IDs: e.ids, Pool: e.pool, Capacity: e.capacity, Telemetry: e.telemetry, OnChange: e.waits.Signal,
		Retention: closures.Retention{
			Times: o.retention(), Count: o.maxRetained(), Bytes: o.MaxRetainedBytes,
			Functions: max(o.MaxRetainedBytes/o.MaxPayload/2, 1),
		},
	})
	e.client.Subscribe(e.waits.Notice)
	e.client.Watch(e.waits)
	return nil
}

func (e *engine) buildClient(o *Options) {
	config := client.Config{
		Store: e.store, Clock: o.Clock, IDs: e.ids, Telemetry: e.telemetry,
		Retention: o.retention(), InMemory: e.inMemory,
	}
	if e.private != nil {
		config.Capacity = e.capacity
	}
	e.client = client.New(config)
}

func (e *engine) buildWorker(o *Options) {
	chores := upkeep.New(o.Clock, e.client, e.telemetry, o.PollInterval)
	e.balancer = queues.NewBalancer(e.client)
	e.schedules = schedules.New(schedules.Config{
		Client: e.client, Telemetry: e.telemetry, Instance: o.Instance, Calendars: o.Calendars, LeastGap: o.MinScheduleGap,
		InMemory: e.pollInterval == 0, Stopping: func() bool { return e.life.Phase() > lifecycle.Running },
	})
	e.worker = worker.New(worker.Config{
		Host: e.host, Client: e.client, Pool: e.pool, Balancer: e.balancer, Upkeep: chores, Telemetry: e.telemetry,
		Lease: e.lease, InMemory: e.inMemory, PollInterval: e.pollInterval, DrainsBacklog: e.private != nil,
	})
	e.balancer.Leaser = e.worker
	chores.Add(
		upkeep.Timers{Client: e.client},
		&schedules.Firing{Schedules: e.schedules},
		&upkeep.Marks{Client: e.client, Handlers: map[mark.Topic]upkeep.MarkHandler{
			mark.Partition: e.balancer.HandleMarks,
			mark.Task:      family.Marks{Client: e.client}.Handle,
			mark.Run:       (&schedules.Ends{Schedules: e.schedules}).Handle,
		}},
		queues.DueQueues{Balancer: e.balancer},
		queues.DuePartitions{Balancer: e.balancer},
		queues.Refills{Balancer: e.balancer},
		&e.balancer.Turns,
		e.newPrune(o),
		&upkeep.Poll{Client: e.client, Kinds: e.worker.Kinds, Interval: e.pollInterval},
	)
	e.client.Subscribe(e.worker.Notice)
	e.client.Subscribe(chores.Notice)
}

func (e *engine) newPrune(o *Options) *upkeep.Prune {
	prune := &upkeep.Prune{
		Client: e.client, Retention: o.retention(), Also: func() { e.closures.DropExpired() },
		MaxStored: cmp.Or(o.MaxStored, 10_000_000), TakesChosen: o.MaxStored > 0,
		Interval: 10 * time.Second, IdleInterval: time.Hour,
	}
	if o.Retention > 0 {
		prune.Interval = min(max(o.Retention/8, 10*time.Millisecond), prune.Interval)
	}
	if !e.inMemory { // it may not hear of the tasks that others finish
		prune.IdleInterval = prune.Interval
	}
	return prune
}

// read returns a closure or a stored task as it stands, with the passing of time applied.
func (e *engine) read(ctx context.Context, id TaskID) (*driver.Record, error) {
	id = taskid.Clean(id)
	if !taskid.IsStored(id) {
		return e.closures.Get(ctx, id)
	}
	r, err := e.client.Read(ctx, id)
	return r.Record, err
}

// update applies a command to a closure or a stored task, and returns the result.
func (e *engine) update(ctx context.Context, id TaskID, command *rules.Command) (*driver.Record, error) {
	id = taskid.Clean(id)
	if !taskid.IsStored(id) {
		return e.closures.Update(ctx, id, command)
	}
	return e.client.Update(ctx, id, command)
}

// queuedInPrivate returns the counts of the kinds that wait in this scheduler's own memory.
func (e *engine) queuedInPrivate() (queued []driver.Count) {
	if e.private == nil {
		return nil
	}
	counts, _ := e.private.Counts(context.Background(), "") // memory does not fail
	for _, count := range counts {
		if count.State == Queued {
			queued = append(queued, count)
		}
	}
	return queued
}

// waitingQueues returns the queues in which tasks that count against MaxTasks wait, and could start.
func (e *engine) waitingQueues() (names []string) {
	for group := range e.closures.Counts() {
		if group.State == Queued {
			names = append(names, group.Queue)
		}
	}
	for _, count := range e.queuedInPrivate() {
		if e.worker.Runs(count.Source) {
			names = append(names, count.Queue)
		}
	}
	return names
}
