// Package pool runs jobs in the slots of named queues, and counts every goroutine of a scheduler, so
// that a stop knows when the last has ended.
//
// Workers exist only while there is work. At most one is starting in a queue at a time, and each starts
// the next when it takes a job and sees more. So short jobs share a few goroutines, and jobs that block
// get one each.
package pool

import (
	"cmp"
	"math"
	"runtime"
	"sync"

	"github.com/belfry-go/belfry/internal/pqueue"
)

// Job is something to run in a slot, which is free again when Run returns or its goroutine exits.
type Job interface{ Run() }

// Ticket is a job's place in a queue. The job holds it as a field.
type Ticket struct {
	job   Job
	queue *queue
	link  pqueue.Link[Ticket]

	leased bool // it came by AddLeased
}

// Config is the argument of [New].
type Config struct {
	Slots        int            // of a queue that SlotsByQueue does not name
	SlotsByQueue map[string]int // negative for a queue that this process does not serve

	// OnSlot says that a queue for which Reserve found no slot has one now. It must not block.
	OnSlot func(queue string)

	// OnIdle is called once, after Close, when no job or goroutine is left.
	OnIdle func()
}

// Pool is safe for concurrent use. It never calls out while it holds its lock.
type Pool struct {
	config Config

	mu      sync.Mutex
	queues  map[string]*queue // those that are not idle, and the latest that was
	spare   *queue            // that one; most schedulers use a single queue, which need not be made anew
	holds   int               // goroutines, and whatever else a stop waits for
	started bool
	closed  bool
}

type queue struct {
	name  string
	slots int

	running  int
	starting int // workers that are on their way to look for a job
	waiting  pqueue.Queue[Ticket]
	leased   int   // of the waiting jobs, those from AddLeased
	added    int64 // counts the jobs from AddLeased, to keep them in order

	// Closures wait here, and stored tasks in their store. When both wait they get the slots in turn.
	storeWaits bool // Reserve found no slot
	storesTurn bool
	reserved   bool // one slot is kept for a claim
}

// New returns a pool that queues jobs, and runs them once it has been started.
func New(config Config) *Pool { return &Pool{config: config, queues: map[string]*queue{}} }

// Slots returns how many jobs of a queue may run at once, or a negative number if none may.
func (p *Pool) Slots(queue string) int { return cmp.Or(p.config.SlotsByQueue[queue], p.config.Slots) }

// Serves reports whether this process runs the tasks of a queue.
func (p *Pool) Serves(queue string) bool { return p.Slots(queue) > 0 }

// Start lets jobs run.
func (p *Pool) Start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.started = true
	for _, q := range p.queues {
		p.startWorkerLocked(q)
	}
}

// IsStarted reports whether Start has been called.
func (p *Pool) IsStarted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.started
}

// Add queues a job: by highest priority, and then by lowest serial.
func (p *Pool) Add(queue string, t *Ticket, job Job, priority int, serial int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queueLocked(queue)
	t.job, t.queue = job, q
	q.waiting.Push(t, &t.link, pqueue.Rank{Major: ^int64(priority), Minor: serial})
	p.startWorkerLocked(q)
}

// Remove takes a job out of its queue, and reports false if it is not there: it may be about to run.
func (p *Pool) Remove(t *Ticket) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := t.queue
	if q == nil {
		return false
	}
	q.remove(t)
	p.startWorkerLocked(q)
	p.dropIfIdleLocked(q)
	return true
}

// Reserve returns how many tasks a claim on a queue may take, if so many may wait for a slot, and how many of
// those would start at once. It keeps one slot for the claim until EndReservation.
//
// If there is no room, Config.OnSlot will say when to ask again. There is none while every slot has its next
// task already, since a later claim will be a larger one.
func (p *Pool) Reserve(queue string, mayWait int) (spare, freeSlots int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queueLocked(queue)
	switch {
	case q.reserved:
		spare, freeSlots = max(q.spareCapacity(mayWait), 1), max(q.spareCapacity(0), 1)
	case q.leased < q.slots:
		spare, freeSlots = max(q.spareCapacity(mayWait), 0), max(q.spareCapacity(0), 0)
	}
	q.reserved, q.storeWaits = spare > 0, spare == 0
	return spare, freeSlots
}

// SpareCapacity returns how many more tasks a queue could take, if so many may wait for a slot. It reserves nothing, and
// leaves a claim the slot that it has reserved or is waiting for.
func (p *Pool) SpareCapacity(queue string, mayWait int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queues[queue]
	if q == nil {
		return p.Slots(queue) + mayWait
	}
	spare := q.spareCapacity(mayWait)
	if q.reserved || q.storeWaits {
		spare--
	}
	return max(spare, 0)
}

// FreeSlots returns how many jobs from AddLeased could start at once.
func (p *Pool) FreeSlots(queue string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q := p.queues[queue]; q != nil {
		return q.freeSlots()
	}
	return p.Slots(queue)
}

// Leased is a job that must not wait longer than need be, with its ticket.
type Leased interface {
	Job
	Ticket() *Ticket
}

// AddLeased puts the jobs that a claim brought ahead of all closures. It returns what FreeSlots would have
// just before.
func AddLeased[J Leased](p *Pool, queue string, jobs []J) (freeSlots int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queueLocked(queue)
	freeSlots = q.freeSlots()
	for _, job := range jobs {
		t := job.Ticket()
		t.job, t.queue, t.leased = job, q, true
		q.added++
		q.leased++
		q.waiting.Push(t, &t.link, pqueue.Rank{Major: math.MinInt64, Minor: math.MinInt64 + q.added})
	}
	p.startWorkerLocked(q)
	p.dropIfIdleLocked(q)
	return freeSlots
}

// EndReservation undoes Reserve. It is the closures' turn again.
func (p *Pool) EndReservation(queue string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queueLocked(queue)
	q.reserved, q.storesTurn = false, false
	p.startWorkerLocked(q)
	p.dropIfIdleLocked(q)
}

// EndReservations gives the closures every slot that is kept for a claim, when no more claims will come.
func (p *Pool) EndReservations() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queues {
		q.reserved, q.storeWaits = false, false
		p.startWorkerLocked(q)
	}
}

// Usage returns how many jobs are running in each queue that has any.
func (p *Pool) Usage() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	usage := map[string]int{}
	for name, q := range p.queues {
		if q.running > 0 {
			usage[name] = q.running
		}
	}
	return usage
}

func (p *Pool) queueLocked(name string) *queue {
	if p.spare != nil && p.spare.name == name {
		return p.spare
	}
	q := p.queues[name]
	if q == nil {
		q = &queue{name: name, slots: p.Slots(name)}
		p.queues[name] = q
	}
	return q
}

// dropIfIdleLocked forgets a queue that has nothing to do, since queues may be named after data.
func (p *Pool) dropIfIdleLocked(q *queue) {
	if q == p.spare || !q.idle() {
		return
	}
	if p.spare != nil && p.spare.idle() {
		delete(p.queues, p.spare.name)
	}
	p.spare = q
}

func (p *Pool) startWorkerLocked(q *queue) {
	if p.started && q.starting == 0 && q.canStart() && !p.isIdleForGoodLocked() {
		q.starting++
		p.holds++
		go p.work(q, false)
	}
}

// work runs a queue's jobs until none is left. hasSlot says that it takes over from a worker that exited.
func (p *Pool) work(q *queue, hasSlot bool) {
	defer func() {
		if hasSlot { // the job called runtime.Goexit
			go p.work(q, true)
		}
	}()
	for {
		job := p.next(q, hasSlot)
		if job == nil && hasSlot {
			// Whoever awaited the last job may be about to submit another. Letting them go first saves a
			// new goroutine for each job, and about half of the time in BenchmarkClosureOfOneCaller.
			runtime.Gosched()
			job = p.next(q, false)
		}
		hasSlot = job != nil
		if job == nil {
			p.Release()
			return
		}
		job.Run()
	}
}

// next frees the worker's slot if it has one, and takes a slot for the next job if there is one. A worker
// that has just freed a slot and gets no job counts as starting, and must call next once more.
func (p *Pool) next(q *queue, hasSlot bool) (job Job) {
	p.mu.Lock()
	if hasSlot {
		q.running--
	} else {
		q.starting--
	}
	slotForStore := q.offerSlotToStore()
	switch {
	case q.canStart():
		t := q.waiting.First()
		job = t.job
		q.storesTurn = !t.leased
		q.remove(t)
		q.running++
		p.startWorkerLocked(q)
	case hasSlot:
		q.starting++
	default:
		p.dropIfIdleLocked(q)
	}
	p.mu.Unlock()
	if slotForStore {
		p.config.OnSlot(q.name)
	}
	return job
}

// offerSlotToStore reserves a free slot for a claim, if one waits and it is not a closure's turn.
func (q *queue) offerSlotToStore() bool {
	if !q.storeWaits || q.running+q.leased >= q.slots {
		return false
	}
	if !q.storesTurn && q.running+q.waiting.Len() >= q.slots {
		return false
	}
	q.storeWaits, q.reserved = false, true
	return true
}

// spareCapacity returns how many more leased jobs fit, if so many may wait for a slot. None may while a closure waits:
// they go first, so it would never get a slot.
func (q *queue) spareCapacity(mayWait int) int {
	if q.waiting.Len() > q.leased {
		mayWait = 0
	}
	return q.slots + mayWait - q.running - q.waiting.Len()
}

func (q *queue) freeSlots() int { return max(q.slots-q.running-q.leased, 0) }

func (q *queue) canStart() bool {
	taken := q.running
	if q.reserved && q.leased == 0 {
		taken++
	}
	return q.waiting.Len() > 0 && taken < q.slots
}

func (q *queue) remove(t *Ticket) {
	q.waiting.Remove(&t.link)
	if t.leased {
		q.leased--
	}
	t.job, t.queue = nil, nil
}

func (q *queue) idle() bool {
	return q.running == 0 && q.starting == 0 && q.waiting.Len() == 0 && !q.reserved && !q.storeWaits
}

func (p *Pool) isIdleForGoodLocked() bool { return p.closed && p.holds == 0 }

// Hold makes a stop wait until Release is called, and reports false if it is too late for that.
func (p *Pool) Hold() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isIdleForGoodLocked() {
		return false
	}
	p.holds++
	return true
}

// Release undoes Hold.
func (p *Pool) Release() {
	p.mu.Lock()
	p.holds--
	idle := p.isIdleForGoodLocked()
	p.mu.Unlock()
	if idle {
		p.config.OnIdle()
	}
}

// Go runs fn in a goroutine that takes no slot and that a stop waits for. It reports false, and does
// nothing, if the pool has already fallen idle for good.
func (p *Pool) Go(fn func()) bool {
	if !p.Hold() {
		return false
	}
	go func() {
		defer p.Release()
		fn()
	}()
	return true
}

// Close has Config.OnIdle called as soon as nothing is left. The jobs that wait still run. Call it once.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.holds++
	p.mu.Unlock()
	p.Release()
}
