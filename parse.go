package belfry

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/cronexpr"
	"github.com/belfry-go/belfry/internal/rrule"
	"github.com/belfry-go/belfry/internal/triggerinfo"
	"github.com/belfry-go/belfry/internal/triggertext"
	"github.com/belfry-go/belfry/internal/wallclock"
)

// ParseTrigger reads a trigger from text of up to 1 KiB:
//
//	0 2 * * MON-FRI                              a cron expression, as for [Cron]
//	@every 90s                                   a fixed rate whose first run is one period away
//	@rate 90s                                    [FixedRate]
//	@delay 90s                                   [FixedDelay]
//	@at 2030-01-02T15:04:05Z                     [Once]
//	DTSTART:20300103T080000Z RRULE:FREQ=WEEKLY   [Recurrence]
//	@daily @until 2031-01-01T00:00:00Z           [Between]: any of these, with @from, @until or both
//
// Text with one plain meaning is read as it is typed: in quotes, with a comment, or as "@every 2 days".
// An error names the part, the value and the cause, and is safe to show to whoever typed the text.
func ParseTrigger(text string) (Trigger, error) {
	t, err := parseTrigger(text, time.UTC, parseAnyKind)
	if err != nil {
		return nil, fmt.Errorf("belfry: trigger %w", err)
	}
	return t, nil
}

// kindParser reads clean text that has no clauses. loc is the zone for text that names none.
type kindParser func(text string, loc *time.Location) (Trigger, error)

func parseTrigger(text string, loc *time.Location, parseKind kindParser) (Trigger, error) {
	if err := triggertext.CheckLength(text); err != nil {
		return nil, fmt.Errorf("%.20q...: %w", text, err)
	}
	t, err := parseClauses(triggertext.Clean(text), loc, parseKind)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", text, err)
	}
	return t, nil
}

// parseClauses reads a trigger with any @from and @until after it.
func parseClauses(text string, loc *time.Location, parseKind kindParser) (Trigger, error) {
	before, keyword, argument := triggertext.CutLastClause(text)
	switch {
	case keyword == "":
		return parseKind(text, loc)
	case keyword == triggertext.Workdays:
		return nil, errors.New("@workdays needs a calendar, which text cannot give")
	case before == "":
		return nil, fmt.Errorf("%s follows a trigger, as in \"@daily %[1]s 2030-01-02T15:04:05Z\"", keyword)
	}
	from, until, err := triggertext.ParseBound(keyword, argument)
	if err != nil {
		return nil, fmt.Errorf("%s %q: %w", keyword, argument, err)
	}
	t, err := parseClauses(triggertext.Unquote(before), loc, parseKind)
	if err != nil {
		return nil, fmt.Errorf("before %s: %w", keyword, err)
	}
	t = Between(t, from, until)
	if err := triggertext.CheckLength(t.String()); err != nil { // or it would not parse back
		return nil, fmt.Errorf("written out in full, %w", err)
	}
	return t, triggerinfo.Of(t).Err
}

func parseAnyKind(text string, loc *time.Location) (Trigger, error) {
	if strings.ContainsAny(text, "@:=") { // most cron expressions have none of these
		named, rest, err := cronexpr.CutZone(text)
		if err != nil {
			return nil, err
		}
		if rrule.Recognize(rest) && named != nil {
			return nil, fmt.Errorf("a recurrence takes no zone prefix; name the zone in its start, as DTSTART;TZID=%s", wallclock.ZoneOf(named).Name)
		}
		if rrule.Recognize(rest) {
			return parseRecurrence(rest, loc)
		}
		if macro, argument := cutMacro(rest); macro != "" {
			return parseMacro(macro, argument, named, loc)
		}
	}
	expr, err := cronexpr.Parse(text, loc)
	if err != nil {
		return nil, err
	}
	return cronTrigger{expr}, nil
}

// cutMacro splits a form that takes an argument. For any other text, macro is empty.
func cutMacro(text string) (macro, argument string) {
	if !strings.HasPrefix(text, "@") {
		return "", ""
	}
	words := strings.Fields(text)
	switch macro := strings.ToLower(words[0]); macro {
	case every, rate, afterRun, "@at":
		return macro, triggertext.Unquote(strings.Join(words[1:], " "))
	}
	return "", ""
}

// parseMacro reads an instant or an interval. Neither depends on a zone, but robfig/cron allows a
// prefix to name one.
func parseMacro(macro, argument string, named, loc *time.Location) (Trigger, error) {
	if macro == "@at" {
		at, err := triggertext.ParseInstant(argument)
		if err != nil {
			return nil, fmt.Errorf("@at %q: %w", argument, err)
		}
		return Once(at), nil
	}
	length, err := triggertext.ParseDuration(argument)
	if err != nil {
		return nil, fmt.Errorf("%s needs a duration, not %q: %w", macro, argument, err)
	}
	// Programs that come from robfig/cron pass time.Local for every text, and mean nothing by it.
	if macro != afterRun && (named != nil || loc != time.Local) {
		if err := checkZonedPeriod(length, cmp.Or(named, loc)); err != nil {
			return nil, err
		}
	}
	t := newInterval(macro, length)
	return t, triggerinfo.Of(t).Err
}

// checkZonedPeriod refuses a zone on a period of whole days. Whoever writes that expects the runs to
// keep their time of day there, and daylight saving would move them by an hour.
func checkZonedPeriod(period time.Duration, loc *time.Location) error {
	const day = 24 * time.Hour
	zone := wallclock.ZoneOf(loc).Name
	if period <= 0 || period%day != 0 || zone == "UTC" {
		return nil
	}
	rule := fmt.Sprintf("FREQ=DAILY;INTERVAL=%d", period/day)
	if period%(7*day) == 0 {
		rule = fmt.Sprintf("FREQ=WEEKLY;INTERVAL=%d", period/(7*day))
	}
	return fmt.Errorf("a period counts elapsed time, so time zone %q would be ignored; to keep a time of day there, "+
		`write "DTSTART;TZID=%s:YYYYMMDDThhmmss RRULE:%s" with the first run's date and time, or else drop the zone`,
		zone, zone, strings.TrimSuffix(rule, ";INTERVAL=1"))
}

// TriggerValue holds a trigger in a configuration struct or a flag. It reads the text that
// [ParseTrigger] does, and is itself a [Trigger].
type TriggerValue struct{ Trigger }

// Set implements [flag.Value].
func (v *TriggerValue) Set(text string) error {
	t, err := ParseTrigger(text)
	if err == nil {
		v.Trigger = t
	}
	return err
}

// String returns the trigger's text, or "" if none is set.
func (v TriggerValue) String() string {
	if v.Trigger == nil {
		return ""
	}
	return v.Trigger.String()
}

// UnmarshalText implements [encoding.TextUnmarshaler]. Empty text is no trigger.
func (v *TriggerValue) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		v.Trigger = nil
		return nil
	}
	return v.Set(string(text))
}

// MarshalText implements [encoding.TextMarshaler].
func (v TriggerValue) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// unwrapTrigger returns the trigger in a TriggerValue, which may be nil, and any other as it is.
func unwrapTrigger(t Trigger) Trigger {
	switch v := t.(type) {
	case TriggerValue:
		return v.Trigger
	case *TriggerValue:
		return v.Trigger
	}
	return t
}
