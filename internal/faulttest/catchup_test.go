//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

// A closing schedule must book every second exactly once, whatever happens to the fleet.
const closingSchedules = 3

func closingName(i int) string { return fmt.Sprint("close ", i) }

func isClosing(o occurrence) bool { return strings.HasPrefix(o.Name, "close ") }

// closingDefinitions spells the trigger in one of several ways, so that most starts are edits.
func (in *instance) closingDefinitions() []belfry.ScheduleDefinition {
	defs := make([]belfry.ScheduleDefinition, closingSchedules)
	for i := range defs {
		defs[i] = belfry.ScheduleDefinition{
			Name:      closingName(i),
			Trigger:   belfry.Cron([]string{"* * * * * *", "0-59 * * * * *", "* 0-59 * * * *"}[rand.IntN(3)]),
			Exclusive: true, CatchUp: true, Recover: true,
			Retry: belfry.RetryPolicy{MaxAttempts: -1, Backoff: 10 * time.Millisecond, MaxBackoff: 100 * time.Millisecond},
			Job: func(ctx context.Context, run belfry.ScheduledRun) error {
				pause(ctx, rand.N(schedulePace/3)) // faults come both before the commit and after it
				err := in.book(ctx, run)
				pause(ctx, rand.N(schedulePace/3))
				if err == nil && rand.IntN(8) == 0 {
					err = errors.New("failed after its commit")
				}
				return err
			},
		}
	}
	return defs
}

// keepChanging edits the closing schedules until ctx ends, and removes another and adds it again.
func (in *instance) keepChanging(ctx context.Context, s *belfry.Scheduler) error {
	toRemove, _ := s.Definition(scheduleName(5))
	for ctx.Err() == nil {
		if err := errors.Join(s.Sync("closing", in.closingDefinitions()...), s.Remove(toRemove.Name)); err != nil {
			return err
		}
		pause(ctx, rand.N(schedulePace))
		if err := s.Add(toRemove); err != nil {
			return err
		}
		pause(ctx, rand.N(4*scheduleLease))
	}
	return nil
}

// closingCheck follows the closing schedules from a process that hosts none.
type closingCheck struct {
	t           *testing.T
	admin       *belfry.Scheduler
	from, until time.Time // of the backfill
	began       [closingSchedules]time.Time
	healed      time.Time
}

// startClosingCheck waits until each schedule has run, and gives the first a backfill.
func startClosingCheck(t *testing.T, store *Store) *closingCheck {
	admin, err := belfry.New(belfry.Options{Guard: connect(t, store.Address).Guard, Logger: silent})
	check(t, err)
	c := &closingCheck{t: t, admin: admin, until: time.Now().Truncate(time.Second).Add(-time.Hour)}
	c.from = c.until.Add(-20 * time.Second)
	for i := range closingSchedules {
		Await(t, func() error {
			runs, err := admin.Runs(t.Context(), closingName(i), 0)
			if len(runs) == 0 {
				return errors.Join(errors.New("it has not run"), err)
			}
			c.began[i] = runs[len(runs)-1].DueAt
			return nil
		})
	}
	Await(t, func() error { return admin.Backfill(t.Context(), closingName(0), c.from, c.until) })
	return c
}

// awaitCaughtUp waits until every occurrence up to now has succeeded, and the backfill is over.
func (c *closingCheck) awaitCaughtUp() {
	c.healed = time.Now()
	Await(c.t, func() error {
		reports, err := c.admin.ListExclusive(c.t.Context())
		reports = slices.DeleteFunc(reports, func(r belfry.ScheduleReport) bool {
			return r.Definition.Group != "closing" || r.State.Backfill != nil || r.State.Fleet.LastSuccess.DueAt.Before(c.healed)
		})
		if len(reports) != closingSchedules {
			return errors.Join(fmt.Errorf("%d closing schedules have caught up", len(reports)), err)
		}
		return nil
	})
}

// verify wants exactly one row for each second, and a history in which each has one success. It
// returns the number of rows that it expected.
func (c *closingCheck) verify(rows []occurrence) (expected int) {
	fail := limited(c.t)
	booked := map[occurrence]int{}
	for _, row := range rows {
		booked[row]++
		if booked[row] > 1 {
			fail("the ledger has %+v twice", row)
		}
	}
	want := func(name string, from, until time.Time) {
		for due := from; due.Before(until); due = due.Add(time.Second) {
			expected++
			if booked[occurrence{name, due.UnixNano()}] == 0 {
				fail("the ledger lacks %s at %v", name, due)
			}
		}
	}
	want(closingName(0), c.from, c.until)
	for i := range closingSchedules {
		want(closingName(i), c.began[i], c.healed)

		runs, err := c.admin.Runs(c.t.Context(), closingName(i), 0)
		check(c.t, err)
		runs = slices.DeleteFunc(runs, func(r belfry.RunRecord) bool { return r.Manual || r.Outcome != belfry.Succeeded })
		if len(runs) < 3 {
			fail("the history of %s has %d successes", closingName(i), len(runs))
		}
		for j := 1; j < len(runs); j++ {
			if runs[j-1].DueAt.Sub(runs[j].DueAt) != time.Second {
				fail("in the history of %s, %+v follows %+v", closingName(i), runs[j-1], runs[j])
			}
		}
	}
	return expected
}
