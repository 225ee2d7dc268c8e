package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry"
)

func (c *scheduleCommands) backfillCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backfill NAME",
		Short: "Run a schedule's occurrences in a past range",
		Long: `Ask the fleet to run each occurrence from --from up to, but not including,
--until. The request is stored, and the runs go on after this command ends.`,
		Example: `  belfry schedules backfill nightly-report --from 2026-03-01 --until 2026-03-08
  belfry schedules backfill hourly-sync --from 6h --yes --wait`,
	}
	fromText := cmd.Flags().String("from", "", "the `time` at which the range begins")
	untilText := cmd.Flags().String("until", "now", "the `time` at which it ends")
	wait := cmd.Flags().Bool("wait", false, "show the progress until the runs have ended")
	yes := addYesFlag(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("from"))

	return c.onSchedules(cmd, readWrite, func(ctx context.Context, s *store, named []schedule) error {
		one := named[0]
		from, until, err := c.parseRange(*fromText, *untilText)
		if err != nil {
			return err
		}
		rangeText := fmt.Sprintf("from %s until %s", c.timeText(from), c.timeText(until))
		count, hasAny := countOccurrences(one.Trigger, from, until)
		if !hasAny {
			return fmt.Errorf("%q has no occurrence %s", one.Name, rangeText)
		}
		c.note("This will run %q for %s %s.", one.Name, count, rangeText)
		if !*yes {
			if err := c.confirm(ctx); err != nil {
				return err
			}
		}
		if err := one.control.Backfill(ctx, one.Name, from, until); err != nil {
			return err
		}
		one, err = s.reread(ctx, &one)
		if err == nil && *wait {
			one, err = c.awaitBackfill(ctx, s, one)
		}
		if err != nil {
			return fmt.Errorf("the backfill is stored and goes on, but its progress was not read: %v", err) //nolint:errorlint // wrapped, it would put the request in doubt
		}
		return c.result(schedulePage{Schedules: []schedule{one}}, func() {
			if one.Backfill == nil {
				c.line(`The backfill has ended. "belfry schedules runs" shows how each run did.`)
			} else {
				c.line(`The backfill is stored. "belfry schedules show" gives its progress.`)
			}
		})
	})
}

func (c *scheduleCommands) parseRange(fromText, untilText string) (from, until time.Time, err error) {
	from, fromErr := c.parseTime("from", fromText)
	until, untilErr := c.parseTime("until", untilText)
	err = cmp.Or(fromErr, untilErr)
	switch {
	case err != nil:
	case !from.Before(until):
		err = fmt.Errorf("--from (%s) is not before --until (%s)", c.timeText(from), c.timeText(until))
	case until.After(time.Now()):
		err = fmt.Errorf("--until (%s) is in the future", c.timeText(until))
	}
	return from, until, err
}

// countOccurrences says how many runs a backfill will have, as far as a trigger's text can tell.
func countOccurrences(triggerText string, from, until time.Time) (count string, hasAny bool) {
	const mostRuns = 100_000 // that Backfill accepts
	trigger, err := belfry.ParseTrigger(triggerText)
	if err != nil { // it needs a calendar, or is the host's own
		return "each occurrence (only its hosts can count them)", true
	}
	n := 0
	for at := range belfry.Occurrences(trigger, from.Add(-time.Nanosecond)) {
		if !at.Before(until) {
			break
		}
		n++
		if n > mostRuns {
			return "over " + plural(mostRuns, "occurrence"), true
		}
	}
	// The times of an interval depend on when the schedule began, so the count can be one out.
	isInterval := strings.Contains(triggerText, "@every") || strings.Contains(triggerText, "@rate")
	return when(isInterval, "about ") + plural(n, "occurrence"), n > 0 || isInterval
}

// awaitBackfill shows the progress of a schedule's backfill, and returns the schedule once that is over.
func (c *scheduleCommands) awaitBackfill(ctx context.Context, s *store, one schedule) (_ schedule, err error) {
	awaited := one.Backfill
	shown := ""
	for one.Backfill != nil && one.Backfill.ID == awaited.ID {
		progress := c.backfillText(one.Backfill)
		if progress != shown {
			c.note("%s", progress)
			shown = progress
		}
		if err := sleep(ctx, progressEvery); err != nil {
			return one, err
		}
		one, err = s.reread(ctx, &one)
		if err != nil {
			return one, err
		}
	}
	return one, nil
}

func (c *scheduleCommands) backfillText(b *belfry.BackfillState) string {
	if b == nil {
		return ""
	}
	return fmt.Sprintf("%d%s done, from %s until %s", b.Done, when(b.Total > 0, fmt.Sprintf(" of %d", b.Total)), c.timeText(b.From), c.timeText(b.Until))
}
