package belfry

import (
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/inspect"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

func init() { inspect.Scheduler = func(s any) inspect.Rest { return s.(*Scheduler).rest() } }

// rest tells belfrytest when it can move a fake clock, and how far.
func (s *Scheduler) rest() (rest inspect.Rest) {
	if s.life.Phase() != lifecycle.Running || s.opts.Disabled {
		return rest
	}
	note := func(name string, until time.Time, asleep bool) {
		if !asleep {
			rest.Awake = name
		}
		if rest.Until.IsZero() || !until.IsZero() && until.Before(rest.Until) {
			rest.Until = until
		}
	}
	sleeper := func(name string, a *clocks.Alarm) {
		until, turn, asleep := s.alarms.Asleep(a)
		rest.Turns += uint64(turn)
		note(name, until, asleep)
	}
	polling := false
	for _, l := range s.everyLoop() {
		sleeper(l.name, &l.alarm)
		_, book := l.current()
		if b, ok := book.(*sharedLedger); ok {
			polling = true
			if at := b.nextRenewal(); !at.IsZero() { // the lease is kept between attempts too
				note(l.name, at, at.After(s.opts.Clock.Now()))
			}
		}
	}
	if polling {
		sleeper("the periodic read of the guard", &s.fleet.alarm)
	}
	return rest
}

// nextRenewal is on the scheduler's clock, and zero unless a lease is being renewed with success.
func (b *sharedLedger) nextRenewal() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := &b.view
	if v.run.nonce != b.nonce || b.trouble != nil {
		return time.Time{}
	}
	return v.run.renewedAt.Add(v.run.lease/3 - v.skew())
}
