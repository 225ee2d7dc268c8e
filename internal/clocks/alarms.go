package clocks

import (
	"container/heap"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
)

const (
	// Timers count elapsed time, so only a fresh look at the wall clock shows a step or a suspend.
	watchEvery = 25 * time.Second
	// A smaller difference between wall and elapsed time may be a pause between their readings.
	smallestStep = time.Second
)

var seed = maphash.MakeSeed()

// Alarms rings any number of alarms by the wall clock, from one timer. When the clock steps back
// it rings them all.
type Alarms struct {
	clock   clockwork.Clock
	stepped func(back time.Duration)
	mark    atomic.Pointer[mark]

	mu       sync.Mutex
	joinable [256]*slot // see add
	queue    slotHeap
	timer    clockwork.Timer // nil while no alarm is set
	until    time.Time       // when the timer fires
}

// mark is the latest reading of the clock, against which a step shows.
type mark struct {
	at   time.Time
	back time.Duration // all steps back so far
}

// slip returns how far the wall clock has fallen behind since the mark, given a lower bound on
// the time that has passed.
func (m *mark) slip(now time.Time, passed time.Duration) time.Duration {
	return max(now.Sub(m.at), passed) - time.Duration(now.UnixNano()-m.at.UnixNano())
}

// slot holds alarms of one instant.
type slot struct {
	at     time.Time
	alarms []*Alarm // nil once it has left the queue
	index  int
}

// NewAlarms returns an empty set. It calls stepped, with no lock held, after each step back.
func NewAlarms(clock clockwork.Clock, stepped func(back time.Duration)) *Alarms {
	q := &Alarms{clock: clock, stepped: stepped}
	q.mark.Store(&mark{at: clock.Now()})
	return q
}

// Now returns the wall time, and the sum of its steps back so far.
func (q *Alarms) Now() (now time.Time, back time.Duration) {
	m := q.mark.Load()
	now = q.clock.Now()
	if m.slip(now, 0) >= smallestStep {
		q.mu.Lock()
		q.look(0)
		m = q.mark.Load()
		now = m.at
	}
	return now.Round(0), m.back
}

// Set makes a ring at the given time, instead of any set before. The zero time means never.
func (q *Alarms) Set(a *Alarm, at time.Time) {
	at = at.Round(0).UTC() // so that == compares instants
	q.mu.Lock()
	q.remove(a)
	if !at.IsZero() {
		q.add(a, at)
	}
	if idle := len(q.queue) == 0; idle != (q.timer == nil) || !idle && q.queue[0].at.Before(q.until) {
		q.look(0)
		return
	}
	q.mu.Unlock()
}

// Asleep reports whether a's sleeper waits with no cause to wake, and until when. The turn
// changes each time that it wakes.
func (q *Alarms) Asleep(a *Alarm) (until time.Time, turn uint32, ok bool) {
	rung := a.rung.Load()
	turn = a.turns.Load()
	q.mu.Lock()
	defer q.mu.Unlock()
	if a.slot != nil {
		until = a.slot.at
	}
	return until, turn, !rung && turn%2 == 1 && (until.IsZero() || until.After(q.clock.Now()))
}

// Behind returns how long the earliest alarm has been due without ringing.
func (q *Alarms) Behind() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.timer == nil {
		return 0
	}
	return max(q.clock.Since(q.until), 0)
}

// add puts an alarm in a recent slot of its instant, or else in a new one. An instant may so have
// several, which does no harm. A map that knew them all cost a fifteenth of the CPU for each run.
func (q *Alarms) add(a *Alarm, at time.Time) {
	recent := &q.joinable[maphash.Comparable(seed, at.UnixNano())%uint64(len(q.joinable))]
	s := *recent
	if s == nil || s.alarms == nil || s.at != at {
		s = &slot{at: at}
		*recent = s
		heap.Push(&q.queue, s)
	}
	a.slot, a.index = s, len(s.alarms)
	s.alarms = append(s.alarms, a)
}

func (q *Alarms) remove(a *Alarm) {
	s := a.slot
	a.slot = nil
	if s == nil || s.alarms == nil {
		return
	}
	last := len(s.alarms) - 1
	s.alarms[last].index = a.index
	s.alarms[a.index], s.alarms[last] = s.alarms[last], nil
	s.alarms = s.alarms[:last]
	if last == 0 {
		s.alarms = nil
		heap.Remove(&q.queue, s.index)
	}
}

// look reads the clock, rings what is due and sets the timer. It is called with the mutex held,
// and releases it before ringing, so that the first to wake can set their alarms again.
func (q *Alarms) look(passed time.Duration) {
	before := q.mark.Load()
	m := &mark{at: q.clock.Now(), back: before.back}
	slip := before.slip(m.at, passed)
	stepped := slip >= smallestStep
	if stepped {
		m.back += slip
	}
	q.mark.Store(m)

	var due []*Alarm
	for len(q.queue) > 0 && (stepped || !q.queue[0].at.After(m.at)) {
		s := heap.Pop(&q.queue).(*slot)
		due, s.alarms = append(due, s.alarms...), nil
	}
	q.arm(m)
	q.mu.Unlock()

	ringAll(due)
	if stepped {
		q.stepped(slip)
	}
}

func (q *Alarms) arm(m *mark) {
	if q.timer != nil {
		q.timer.Stop()
		q.timer = nil
	}
	if len(q.queue) == 0 {
		return
	}
	wait := min(q.queue[0].at.Sub(m.at), watchEvery)
	q.until = m.at.Add(wait)
	q.timer = At(q.clock, q.until, func() {
		q.mu.Lock()
		if q.mark.Load() != m { // a newer timer has replaced this one
			q.mu.Unlock()
			return
		}
		q.look(wait)
	})
}

// slotHeap repeats each slot's time, so that comparing two takes no cache miss.
type slotHeap []heapEntry

type heapEntry struct {
	at   time.Time
	slot *slot
}

func (h slotHeap) Len() int           { return len(h) }
func (h slotHeap) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h slotHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot.index, h[j].slot.index = i, j
}

func (h *slotHeap) Push(x any) {
	s := x.(*slot)
	s.index = len(*h)
	*h = append(*h, heapEntry{s.at, s})
}

func (h *slotHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last].slot
	(*h)[last], *h = heapEntry{}, (*h)[:last]
	return s
}
