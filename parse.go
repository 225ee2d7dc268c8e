package belfry

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/cronexpr"
)

const maxTriggerText = 1 << 10

// ParseTrigger reads a trigger from text of up to 1 KiB:
//
//	0 2 * * MON-FRI              a cron expression, as for [Cron]
//	@every 90s                   a fixed rate whose first run is one period away
//	@rate 90s                    [FixedRate]
//	@delay 90s                   [FixedDelay]
//	@at 2030-01-02T15:04:05Z     [Once]
//
// An error names the field, the value and the cause.
func ParseTrigger(text string) (Trigger, error) {
	t, err := parseTrigger(text, time.UTC)
	if err != nil {
		return nil, fmt.Errorf("belfry: trigger %w", err)
	}
	return t, nil
}

func parseTrigger(text string, loc *time.Location) (Trigger, error) {
	if len(text) > maxTriggerText {
		return nil, fmt.Errorf("%.20q...: %d bytes is over the limit of 1 KiB (%d bytes)", text, len(text), maxTriggerText)
	}
	t, err := parseMacro(text)
	if t == nil && err == nil {
		var expr *cronexpr.Expr
		expr, err = cronexpr.Parse(text, loc)
		t = cronTrigger{expr}
	}
	if err != nil {
		return nil, fmt.Errorf("%q: %w", text, err)
	}
	return t, nil
}

// parseMacro reads the forms that take an argument, and returns nil for any other text. Neither an
// interval nor an instant depends on a zone, but robfig/cron allows the prefix.
func parseMacro(text string) (builtin, error) {
	if !strings.Contains(text, "@") {
		return nil, nil
	}
	_, text, err := cronexpr.CutZone(text)
	words := strings.Fields(strings.ToLower(text))
	if err != nil || len(words) == 0 {
		return nil, err
	}
	switch macro, arg := words[0], strings.Join(words[1:], " "); macro {
	case every, rate, afterRun:
		length, err := time.ParseDuration(strings.ReplaceAll(arg, " ", ""))
		if err != nil || splitNumber.MatchString(arg) {
			return nil, fmt.Errorf("%s needs a duration such as 90s, 1h30m or 24h (there is no unit for days), not %q", macro, arg)
		}
		t := interval{macro, length}
		return t, t.check(time.Time{})
	case "@at":
		at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(arg), " ", "T", 1))
		if err != nil {
			return nil, fmt.Errorf("@at needs an RFC 3339 time with its offset, such as 2030-01-02T15:04:05Z: %w", err)
		}
		t := once{at}
		return t, t.check(time.Time{})
	}
	return nil, nil
}

// splitNumber finds the space in "1 5m", which unlike that in "1h 5m" cannot be dropped.
var splitNumber = regexp.MustCompile(`[\d.] [\d.]`)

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

func unwrapTrigger(t Trigger) Trigger {
	switch v := t.(type) {
	case TriggerValue:
		return v.Trigger
	case *TriggerValue:
		return v.Trigger
	}
	return t
}
