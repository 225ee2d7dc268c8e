package clocks

import "sync/atomic"

// Alarm wakes one sleeper. Rings merge, and one that comes early is kept.
type Alarm struct {
	Sleeper Sleeper // may be nil

	dozing atomic.Bool
	ring   chan struct{}
	rung   atomic.Bool
	turns  atomic.Uint32 // odd while the sleeper sleeps
	slot   *slot         // guarded by the mutex of Alarms, as is index
	index  int
}

// Sleeper is what an alarm can do for its owner.
type Sleeper interface {
	// RunErrand is the sleeper's most urgent work. When many alarms are due at once, another
	// goroutine calls it before the ring. It may block.
	RunErrand()

	// Resume is the new goroutine of a sleeper that has dozed. It should begin with Wait.
	Resume()
}

// NewAlarm returns an alarm that is not set.
func NewAlarm() Alarm { return Alarm{ring: make(chan struct{}, 1)} }

// Ring wakes the sleeper now.
func (a *Alarm) Ring() {
	a.sound()
	a.rouse()
}

// RingHere is Ring, except that a sleeper that dozes resumes on the caller's goroutine. It is for
// one that will return at once.
func (a *Alarm) RingHere() {
	if a.sound(); a.endDoze() {
		a.Sleeper.Resume()
	}
}

func (a *Alarm) sound() {
	a.rung.Store(true)
	select {
	case a.ring <- struct{}{}:
	default:
	}
}

// Doze is Wait for a sleeper whose goroutine is about to end. The next ring starts another.
func (a *Alarm) Doze() {
	a.turns.Add(1)
	if a.dozing.Store(true); a.rung.Load() {
		a.rouse()
	}
}

func (a *Alarm) rouse() {
	if a.endDoze() {
		go a.Sleeper.Resume()
	}
}

// endDoze reports whether the sleeper dozed, and it falls to the caller to resume it.
func (a *Alarm) endDoze() bool {
	dozed := a.dozing.Load() && a.dozing.Swap(false)
	if dozed {
		a.turns.Add(1)
	}
	return dozed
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

// crowdSize is how many alarms must be due at once for errands to pay.
const crowdSize = 256

// ringAll wakes the sleepers of one instant.
//
// Waking a goroutine that has slept is mostly cache misses, which in a crowd add up to the last
// one's lateness. So a few warm goroutines run the errands first, one after another, and one more
// always stands ready to go on with the rest should an errand block.
func ringAll(alarms []*Alarm) {
	ring := func() {
		for _, a := range alarms {
			a.Ring()
		}
	}
	if len(alarms) < crowdSize {
		ring()
		return
	}
	var taken atomic.Int64
	var standingBy atomic.Bool
	var help func()
	help = func() {
		standingBy.Store(false)
		i := int(taken.Add(1)) - 1
		for ; i < len(alarms); i = int(taken.Add(1)) - 1 {
			if !standingBy.Load() && !standingBy.Swap(true) {
				go help()
			}
			if sleeper := alarms[i].Sleeper; sleeper != nil {
				sleeper.RunErrand()
			}
		}
		if i == len(alarms) {
			ring()
		}
	}
	go help()
}
