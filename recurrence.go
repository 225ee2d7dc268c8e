package belfry

import (
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/rrule"
	"github.com/belfry-go/belfry/internal/triggerinfo"
)

// Recurrence follows a recurrence of RFC 5545, as calendar programs write them: a DTSTART line, one
// RRULE, and any RDATE and EXDATE lines, separated by line breaks or spaces. This is every other
// Thursday at 08:00 in Paris, ten times:
//
//	DTSTART;TZID=Europe/Paris:20300103T080000
//	RRULE:FREQ=WEEKLY;INTERVAL=2;COUNT=10
//
// A DTSTART with no zone is in UTC, and is itself an occurrence only if it matches the rule. Across
// daylight saving a rule that is daily or slower runs exactly once, and a faster one keeps its pace.
//
// [New] and [Scheduler.Add] report a bad text, or one that has no occurrence at all; [ParseTrigger]
// checks one sooner.
func Recurrence(text string) Trigger {
	t, err := parseTrigger(text, time.UTC, parseRecurrence)
	if err != nil {
		return invalid{text, err}
	}
	return t
}

func parseRecurrence(text string, loc *time.Location) (Trigger, error) {
	rule, err := rrule.Parse(text, loc)
	if err != nil {
		return nil, err
	}
	return recurrenceTrigger{rule}, nil
}

type recurrenceTrigger struct{ rule *rrule.Recurrence }

func (t recurrenceTrigger) Next(h History, now time.Time) time.Time {
	return latestPassed(t.rule, t.rule.Next(h.owedAfter(now)), now)
}

func (t recurrenceTrigger) String() string  { return t.rule.String() }
func (t recurrenceTrigger) english() string { return t.rule.English() }

func (t recurrenceTrigger) Info() triggerinfo.Info {
	return triggerinfo.Info{Zone: t.rule.Location(), Pattern: t.rule}
}

func (t recurrenceTrigger) check(time.Time) error {
	if t.rule.Next(time.Time{}).IsZero() {
		return fmt.Errorf("%q can never fire: no date matches it", t)
	}
	return nil
}
