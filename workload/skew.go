package workload

import (
	"context"
	"errors"
	"time"
)

// sync takes in that the store's clock read now at some moment since sent. It moves the skew no
// further than that proves, so a slow reply or a frozen process teaches it nothing false.
func (c *client) sync(sent, now time.Time) {
	if c.own == nil {
		received := c.s.clock.Now()
		least, most := now.Round(0).Sub(received), now.Round(0).Sub(sent)
		c.skew.Store(min(max(c.skew.Load(), int64(least)), int64(most)))
		c.synced.Store(received.UnixNano())
	}
}

// now estimates the store's time.
func (c *client) now() time.Time { return c.s.clock.Now().Add(time.Duration(c.skew.Load())) }

// syncedNow is now for a process that may not have heard from the store of late.
func (c *client) syncedNow(ctx context.Context) (time.Time, error) {
	now := c.s.clock.Now()
	if c.own != nil || time.Duration(now.UnixNano()-c.synced.Load()).Abs() < time.Minute {
		return now.Add(time.Duration(c.skew.Load())), nil
	}
	if _, err := c.get(ctx, c.s.storedID(0), 0); !errors.Is(err, ErrNotFound) && err != nil {
		return now, err
	}
	return c.now(), nil
}

// local converts one of the store's times to the scheduler's clock.
func (c *client) local(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(-time.Duration(c.skew.Load()))
}
