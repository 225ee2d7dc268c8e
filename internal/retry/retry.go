// Package retry decides whether and when to try again.
package retry

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	defaultBackoff    = time.Second
	defaultMaxBackoff = time.Hour
)

// Policy has the fields of belfry.RetryPolicy, which converts to it.
type Policy struct {
	MaxAttempts         int // negative for no limit
	Backoff, MaxBackoff time.Duration
}

// Store paces calls to a store that is failing.
var Store = Policy{Backoff: 100 * time.Millisecond, MaxBackoff: 5 * time.Second}

// Validate names the first field that is wrong.
func (p Policy) Validate() error {
	switch {
	case p.Backoff < 0:
		return fmt.Errorf("Backoff is negative (%v)", p.Backoff)
	case p.MaxBackoff < 0:
		return fmt.Errorf("MaxBackoff is negative (%v)", p.MaxBackoff)
	case p.MaxBackoff > 0 && p.MaxBackoff < p.Backoff:
		return fmt.Errorf("MaxBackoff (%v) is below Backoff (%v)", p.MaxBackoff, p.Backoff)
	}
	return nil
}

// Allows reports whether another attempt may follow the given one, which failed with err.
func (p Policy) Allows(attempt int, err error) bool {
	return (p.MaxAttempts < 0 || attempt < p.MaxAttempts) && !IsPermanent(err)
}

// Delay returns the wait after the given attempt, counted from 1: the backoff, doubled for each
// attempt before and capped, less a random part of up to a quarter.
func (p Policy) Delay(attempt int) time.Duration {
	first := cmp.Or(p.Backoff, defaultBackoff)
	d := cmp.Or(p.MaxBackoff, max(first, defaultMaxBackoff))
	if doublings := max(attempt-1, 0); first <= d>>doublings {
		d = first << doublings
	}
	return d - rand.N(d/4+1)
}

// DelayAfter is [Policy.Delay], unless the attempt's error names its own wait with [After].
func (p Policy) DelayAfter(attempt int, err error) time.Duration {
	if wait, ok := Wait(err); ok {
		return wait
	}
	return p.Delay(attempt)
}

type delayed struct {
	error
	wait time.Duration
}

func (d delayed) Unwrap() error { return d.error }

// After marks err with the wait before the next attempt. A negative wait counts as none. It
// returns nil for nil.
func After(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return delayed{err, max(d, 0)}
}

// Wait returns the wait that [After] gave to err, or to an error that it wraps.
func Wait(err error) (time.Duration, bool) {
	var mark delayed
	ok := errors.As(err, &mark)
	return mark.wait, ok
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks err as not worth another attempt. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

// IsPermanent reports whether err, or an error that it wraps, came from [Permanent].
func IsPermanent(err error) bool {
	return errors.As(err, new(permanent))
}

// Unmark returns an error that matches all that err does, but has the mark of neither
// [Permanent] nor [After].
func Unmark(err error) error { return unmarked{err} }

type unmarked struct{ error }

func (u unmarked) Is(target error) bool { return errors.Is(u.error, target) }

func (u unmarked) As(target any) bool {
	switch target.(type) {
	case *permanent, *delayed:
		return false
	}
	return errors.As(u.error, target)
}
