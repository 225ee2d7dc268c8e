package rules

import (
	"fmt"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// check returns why c cannot be applied to r.
func check(r *driver.Record, c *Command, now time.Time) error {
	switch {
	case r.Format > driver.Format:
		return ErrNewerRelease
	case c.Verb.NeedsLease():
		if r.State != driver.Running || r.Token != c.Token || r.Owner != c.Owner || driver.Reached(r.ExpiresAt, now) || isStuck(r, now) {
			return ErrStaleLease
		}
		return nil
	}
	switch c.Verb {
	case Acquire:
		return CheckReady(r)
	case Retry:
		if !r.State.Terminal() || r.State == driver.Completed {
			return fmt.Errorf("%w: it is %v", ErrNotRetryable, r.State)
		}
	case Reschedule:
		if r.State != driver.Queued {
			return fmt.Errorf("%w: it is %v", ErrNotQueued, r.State)
		}
		if r.Reason == driver.Suspended {
			return fmt.Errorf("%w for a time of its own: it is a suspended workflow, which its waits wake", ErrNotQueued)
		}
	case Tick:
		return changesIf(IsDue(r, now))
	case Cancel:
		return changesIf(!r.State.Terminal() && !r.CancelRequested())
	case Replace:
		return changesIf(r.State == driver.Queued && !r.HasStarted())
	case TakeKeyBack:
		return changesIf(r.State == driver.Queued && !r.HasStarted() && ClaimFreesKey(r) && r.KeyHold == driver.KeyFree)
	case Wake:
		return changesIf(r.Reason == driver.Suspended)
	case MakeReady:
		return changesIf(r.Reason == driver.Held)
	case Hold:
		return changesIf(r.Reason == driver.Ready)
	case MoveUp:
		return changesIf(r.Reason == driver.Ready && r.Rank > c.Rank)
	}
	return nil
}

func changesIf(condition bool) error {
	if !condition {
		return ErrNoChange
	}
	return nil
}

// CheckReady returns why r cannot be leased.
func CheckReady(r *driver.Record) error {
	switch {
	case r.Format > driver.Format:
		return ErrNewerRelease
	case r.State == driver.Running:
		return ErrLeased
	case r.State != driver.Queued:
		return fmt.Errorf("%w: it is %v", ErrNotReady, r.State)
	case r.Reason == driver.Ready:
		return nil
	case r.Reason == driver.Held:
		return fmt.Errorf("%w: it is held by a limit on its partition", ErrNotReady)
	case r.Reason == driver.Suspended:
		return fmt.Errorf("%w: it is suspended", ErrNotReady)
	}
	return fmt.Errorf("%w: it is not due until %s", ErrNotReady, r.RunAt.Format(time.RFC3339Nano))
}
