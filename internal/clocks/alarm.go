package clocks

import (
	"runtime"
	"sync/atomic"
)

// Alarm wakes one sleeper. Rings merge, and one that comes early is kept.
type Alarm struct {
	Burst BurstStarter // may be nil

	ring  chan struct{}
	rung  atomic.Bool
	turns atomic.Uint32 // odd while the sleeper sleeps
	slot  *slot         // guarded by the mutex of Alarms, as is index
	index int
}

// BurstStarter is a sleeper whose most urgent work another goroutine can do.
type BurstStarter interface {
	// StartInBurst is called before the ring, when many alarms are due at once. It may block.
	StartInBurst()

	// Prefetch reads what StartInBurst will need, and changes nothing. See package prefetch.
	Prefetch() (junk byte)
}

// NewAlarm returns an alarm that is not set.
func NewAlarm() Alarm { return Alarm{ring: make(chan struct{}, 1)} }

// Ring wakes the sleeper now.
func (a *Alarm) Ring() {
	a.rung.Store(true)
	select {
	case a.ring <- struct{}{}:
	default:
	}
}

// Wait sleeps until the alarm rings or done, which may be nil, is closed.
func (a *Alarm) Wait(done <-chan struct{}) {
	a.turns.Add(1)
	if done == nil {
		<-a.ring // cheaper than a select, in time and in stack
	} else {
		select {
		case <-a.ring:
		case <-done:
		}
	}
	a.turns.Add(1)
	a.rung.Store(false)
}

// Acquire waits until it can send on the semaphore, or the alarm rings. It reports which.
func (a *Alarm) Acquire(semaphore chan<- struct{}) bool {
	select {
	case semaphore <- struct{}{}:
		return true
	case <-a.ring:
		a.rung.Store(false)
		return false
	}
}

// burstSize is how many alarms must be due at once to make a burst.
const burstSize = 256

// ringAll wakes the sleepers that are due.
func ringAll(alarms []*Alarm) {
	if len(alarms) < burstSize {
		for _, a := range alarms {
			a.Ring()
		}
		return
	}
	b := &burst{alarms: alarms, shares: make([]share, min(runtime.GOMAXPROCS(0), len(alarms)/burstSize))}
	for i := range b.shares {
		b.shares[i].alarms = alarms[i*len(alarms)/len(b.shares) : (i+1)*len(alarms)/len(b.shares)]
	}
	go b.work()
}

// burst starts the work of many sleepers, one after another on a few goroutines, and only then
// wakes them. Waking a goroutine that has slept is mostly cache misses, which would otherwise add up:
// the last of 10,000 would start about three times as late.
type burst struct {
	alarms   []*Alarm
	shares   []share
	workers  atomic.Int64
	hasSpare atomic.Bool // a goroutine is ready to go on with the rest, should a sleeper's work block
	ringing  atomic.Bool
}

// share is the part of a burst with which one core begins. Cores that took turns at one list would
// fight over its counter and prefetch for each other, and took twice as long.
type share struct {
	alarms []*Alarm
	taken  atomic.Int64
	_      [96]byte // keeps the next share's counter off this cache line
}

func (b *burst) work() {
	b.hasSpare.Store(false)
	first := int(b.workers.Add(1))
	for i := range b.shares {
		b.workOff(&b.shares[(first+i)%len(b.shares)])
	}
	if !b.ringing.Swap(true) {
		for _, a := range b.alarms {
			a.Ring()
		}
	}
}

func (b *burst) workOff(s *share) {
	for i := s.taken.Add(1) - 1; i < int64(len(s.alarms)); i = s.taken.Add(1) - 1 {
		if !b.hasSpare.Load() && !b.hasSpare.Swap(true) {
			go b.work()
		}
		if i%prefetchSize == 0 {
			prefetch(s.alarms[i:])
		}
		if starter := s.alarms[i].Burst; starter != nil {
			starter.StartInBurst()
		}
	}
}

const prefetchSize = 32

// prefetch brings the next few sleepers into the cache. The processor waits for their memory all at
// once here, where StartInBurst, with its locks, waits for one piece at a time. That starts the last
// of 10,000 about 40% sooner.
func prefetch(alarms []*Alarm) {
	for _, a := range alarms[:min(len(alarms), prefetchSize)] {
		if a.Burst != nil {
			a.Burst.Prefetch()
		}
	}
}
