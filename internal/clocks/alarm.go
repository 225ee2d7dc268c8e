package clocks

import "sync/atomic"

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

// ringAll wakes the sleepers of one instant.
func ringAll(alarms []*Alarm) {
	if len(alarms) < burstSize {
		for _, a := range alarms {
			a.Ring()
		}
		return
	}
	b := &burst{alarms: alarms}
	go b.work()
}

// burst starts the work of many sleepers, one after another on a few goroutines, and only then
// wakes them. Waking a goroutine that has slept is mostly cache misses, which would otherwise add up:
// the last of 10,000 would start about three times as late.
type burst struct {
	alarms   []*Alarm
	taken    atomic.Int64
	hasSpare atomic.Bool // a goroutine is ready to go on with the rest, should a sleeper's work block
}

func (b *burst) work() {
	b.hasSpare.Store(false)
	for {
		i := int(b.taken.Add(1)) - 1
		if i > len(b.alarms) {
			return
		}
		if i == len(b.alarms) {
			break
		}
		if !b.hasSpare.Load() && !b.hasSpare.Swap(true) {
			go b.work()
		}
		if starter := b.alarms[i].Burst; starter != nil {
			starter.StartInBurst()
		}
	}
	for _, a := range b.alarms {
		a.Ring()
	}
}
