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
	if s.fleet != nil {
		sleeper("the guard's periodic read", &s.fleet.alarm)
	}
	for _, l := range s.everyLoop() {
		sleeper(l.name, &l.alarm)
		if r := l.running(); r != nil {
			if b, ok := r.book.(*sharedLedger); ok { // between attempts, its lease is still renewed
				b.mu.Lock()
				v := &b.view
				renewAt := v.run.renewedAt.Add(v.run.lease/3 - v.storeAt.Sub(v.localAt))
				renewing := v.run.nonce == b.nonce && b.trouble == nil
				b.mu.Unlock()
				if renewing {
					note(l.name, renewAt, renewAt.After(s.opts.Clock.Now()))
				}
			}
		}
	}
	return rest
}
