// Package alarm has a timer that is only ever brought forward, and a loop that sleeps on one.
package alarm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// Alarm calls a function at the earliest of the times that it has been set to. It is safe for
// concurrent use.
type Alarm struct {
	clock clockwork.Clock
	ring  func()

	mu      sync.Mutex
	at      time.Time
	timer   clockwork.Timer // nil while it is not set
	stopped bool
}

// New returns an alarm that is not set. ring runs on a goroutine of its own, after which the alarm can
// be set again.
func New(clock clockwork.Clock, ring func()) *Alarm { return &Alarm{clock: clock, ring: ring} }

// Set makes the alarm ring at t, unless it will ring sooner or t is zero.
func (a *Alarm) Set(t time.Time) {
	if t.IsZero() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped || a.timer != nil && (!t.Before(a.at) || !a.timer.Stop()) {
		return
	}
	a.at = t
	a.timer = clocks.At(a.clock, t, func() {
		a.mu.Lock()
		a.timer = nil
		a.mu.Unlock()
		a.ring()
	})
}

// Stop turns the alarm off for good.
func (a *Alarm) Stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	if a.timer != nil {
		a.timer.Stop()
	}
}

// Loop does a piece of work again whenever it is woken. Wake-ups that come while it works add up to one.
type Loop struct {
	alarm   *Alarm
	woken   Signal
	running atomic.Bool
}

// NewLoop returns a loop that does nothing until Run is called.
func NewLoop(clock clockwork.Clock) *Loop {
	l := &Loop{woken: NewSignal()}
	l.alarm = New(clock, l.Wake)
	return l
}

// Wake has the work done as soon as may be.
func (l *Loop) Wake() { l.woken.Send() }

// WakeAt has the work done at t or, if it is asked for sooner, only then. So the work should find out
// each time when it is next needed. Before Run it does nothing, and leaves no timer behind.
func (l *Loop) WakeAt(t time.Time) {
	if l.running.Load() {
		l.alarm.Set(t)
	}
}

// Run calls work each time that the loop is woken, until ctx ends.
func (l *Loop) Run(ctx context.Context, work func(context.Context)) {
	l.running.Store(true)
	defer l.alarm.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.woken:
		}
		if ctx.Err() == nil {
			work(ctx)
		}
	}
}

// Signal wakes one goroutine. Signals that it has not yet received add up to one.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
