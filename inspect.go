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
	polling := s.guardClient != nil && s.guardClient.claims.HasDropped()
	for _, l := range s.registry.withLeaving() {
		sleeper(l.name, &l.alarm)
		def, store := l.current()
		polling = polling || def.Exclusive
		if at := store.nextRenewal(); !at.IsZero() { // the lease is kept between attempts too
			note(l.name, at, at.After(s.opts.Clock.Now()))
		}
	}
	if polling {
		sleeper("the periodic read of the guard", &s.guardClient.alarm)
	}
	return rest
}
