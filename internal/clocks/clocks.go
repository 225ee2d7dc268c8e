// Package clocks has the timers and contexts that a clockwork.Clock lacks, or gets wrong when it
// is fake.
package clocks

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/jonboulle/clockwork"
)

var realType = reflect.TypeOf(clockwork.NewRealClock())

// OrReal returns c, or the real clock if c is nil.
func OrReal(c clockwork.Clock) clockwork.Clock {
	if c == nil {
		return clockwork.NewRealClock()
	}
	return c
}

// IsReal reports whether c is the clock of package time.
func IsReal(c clockwork.Clock) bool { return reflect.TypeOf(c) == realType }

// At calls f on a goroutine of its own once c reaches t.
//
// Timers take durations, so a fake clock that advances between the reading of the time and the
// making of the timer would leave the timer late. At sees that, and makes the timer again.
func At(c clockwork.Clock, t time.Time, f func()) clockwork.Timer {
	const tolerance = 100 * time.Microsecond
	for now := c.Now(); ; {
		timer := c.AfterFunc(t.Sub(now), f)
		before := now
		now = c.Now()
		if now.Sub(before) < tolerance || !timer.Stop() {
			return timer
		}
	}
}

// Sleep waits for d to pass on c. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, c clockwork.Clock, d time.Duration) error {
	timer := c.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.Chan():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// SleepUntil is Sleep with the care that [At] takes.
func SleepUntil(ctx context.Context, c clockwork.Clock, t time.Time) error {
	woken, wake := context.WithCancel(ctx)
	defer wake()
	defer At(c, t, wake).Stop()
	<-woken.Done()
	return context.Cause(ctx)
}

// WithTimeout is context.WithTimeoutCause on c. Only the real clock gives the context a deadline:
// a fake one would mislead the network calls that read it.
func WithTimeout(parent context.Context, c clockwork.Clock, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	if IsReal(c) {
		return context.WithTimeoutCause(parent, d, cause)
	}
	ctx, cancel := context.WithCancelCause(parent)
	timer := At(c, c.Now().Add(d), func() { cancel(cause) })
	return fakeTimeout{ctx, cause}, func() {
		timer.Stop()
		cancel(nil)
	}
}

// fakeTimeout reports its expiry as a real timeout does.
type fakeTimeout struct {
	context.Context
	cause error
}

func (t fakeTimeout) Err() error {
	err := t.Context.Err()
	if err != nil && errors.Is(context.Cause(t.Context), t.cause) {
		return context.DeadlineExceeded
	}
	return err
}
