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
	MaxAttempts         int
	Backoff, MaxBackoff time.Duration
}

// Store paces calls to a store that is failing.
var Store = Policy{Backoff: 100 * time.Millisecond, MaxBackoff: 5 * time.Second}

// Validate names the first field that is wrong.
func (p Policy) Validate() error {
	switch {
	case p.MaxAttempts < 0:
		return fmt.Errorf("MaxAttempts is negative (%d)", p.MaxAttempts)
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
	return attempt < p.MaxAttempts && !IsPermanent(err)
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

// Unmark returns an error that matches all that err does, but is not permanent.
func Unmark(err error) error { return unmarked{err} }

type unmarked struct{ error }

func (u unmarked) Is(target error) bool { return errors.Is(u.error, target) }

func (u unmarked) As(target any) bool {
	_, isMark := target.(*permanent)
	return !isMark && errors.As(u.error, target)
}
