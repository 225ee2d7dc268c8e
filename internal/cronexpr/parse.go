// Package cronexpr reads Belfry's cron dialect, finds an expression's occurrences, and describes
// them in English. The dialect is set out in docs/cron.md.
package cronexpr

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/belfry-go/belfry/internal/triggertext"
	"github.com/belfry-go/belfry/internal/wallclock"
)

// Expr is a parsed expression. It never changes, so goroutines may share it.
type Expr struct {
	times wallclock.Times
	dayRules
	policy wallclock.Policy
	zone   wallclock.Zone
	text   string
}

// String returns the canonical text: upper case with single spaces, after a CRON_TZ= prefix unless
// the zone is UTC.
func (e *Expr) String() string { return e.text }

// Location returns the zone in which the expression is read.
func (e *Expr) Location() *time.Location { return e.zone.Location }

// Parse reads an expression in the zone loc, unless the text names its own. A nil loc is UTC.
func Parse(text string, loc *time.Location) (*Expr, error) {
	if err := triggertext.CheckLength(text); err != nil {
		return nil, err
	}
	named, text, err := CutZone(text)
	if err != nil {
		return nil, err
	}
	zone := wallclock.ZoneOf(cmp.Or(named, loc, time.UTC))
	if err := zone.Check(); err != nil {
		return nil, err
	}
	e, err := parseText(text)
	if err != nil {
		return nil, adviser{zonePrefix(&zone)}.explain(text, err)
	}
	e.zone, e.text = zone, zonePrefix(&zone)+e.text
	if err := triggertext.CheckLength(e.text); err != nil { // or it would not parse back
		return nil, fmt.Errorf("with its time zone, %w", err)
	}
	return e, nil
}

// parseText reads trimmed text that has no zone prefix.
func parseText(text string) (*Expr, error) {
	if strings.ContainsFunc(text, isForeign) {
		return nil, errForeignCharacter
	}
	words := strings.Fields(text)
	if len(words) == 0 {
		return nil, errors.New(`the expression is empty: write five fields, such as "0 2 * * *" for 02:00 every day`)
	}
	if text[0] == '@' {
		return parseMacro(words)
	}
	if e, err := parseFields(words); err == nil {
		return e, nil
	}
	return parseFields(tidyWords(text))
}

// isForeign reports whether r can have no place in an expression.
func isForeign(r rune) bool { return r > '~' || r < ' ' && !unicode.IsSpace(r) }

var (
	// longAbbreviation matches a name such as "Tues" or "Sept.", and the L that may follow a weekday.
	longAbbreviation = regexp.MustCompile(`(?i)\b(?:(TUE)S|(WED)S|(THU)RS?|(SEP)T)(L?)\b`)
	abbreviationDot  = regexp.MustCompile(`\b([A-Za-z]{3})\.([-, ]|$)`)
	// A field can neither end in a comma nor be a dash, so these spaces do not separate fields.
	spacedComma = regexp.MustCompile(`\b ?, \b`)
	spacedDash  = regexp.MustCompile(`\b - \b`)
)

// tidyWords splits text into fields, as they were meant where that is beyond doubt.
func tidyWords(text string) []string {
	text = strings.Join(strings.Fields(text), " ")
	text = longAbbreviation.ReplaceAllString(text, "$1$2$3$4$5")
	text = abbreviationDot.ReplaceAllString(text, "$1$2")
	text = spacedComma.ReplaceAllString(text, ",")
	return strings.Fields(spacedDash.ReplaceAllString(text, "-"))
}

var macros = map[string]string{
	"@yearly":   "0 0 1 1 *",
	"@annually": "0 0 1 1 *",
	"@monthly":  "0 0 1 * *",
	"@weekly":   "0 0 * * 0",
	"@daily":    "0 0 * * *",
	"@midnight": "0 0 * * *",
	"@hourly":   "0 * * * *",
}

func parseMacro(words []string) (*Expr, error) {
	name := strings.ToLower(words[0])
	spec, ok := macros[name]
	if !ok {
		return nil, unknownMacro(words[0])
	}
	if len(words) > 1 {
		return nil, fmt.Errorf("%s takes nothing after it, but %q follows", name, strings.Join(words[1:], " "))
	}
	e, err := parseFields(strings.Fields(spec))
	if err != nil {
		return nil, err
	}
	e.text = name
	return e, nil
}

// parseFields reads five, six or seven fields, and leaves the zone unset.
func parseFields(words []string) (*Expr, error) {
	if len(words) < 5 || len(words) > 7 {
		return nil, fmt.Errorf("expected 5 fields (minute, hour, day of month, month, day of week) or 6 with seconds first, found %d", len(words))
	}
	texts := [len(fields)]string{second: "0"}
	if len(words) == 5 {
		copy(texts[minute:], words)
	} else {
		copy(texts[:], words)
	}

	e := &Expr{text: strings.ToUpper(strings.Join(words, " "))}
	var sets [len(fields)]set
	buffer := make([]byte, 0, 64)
	for i, text := range texts {
		spec, err := fields[i].read(buffer, text, &e.dayRules)
		if err == nil {
			sets[i], err = fields[i].values(spec)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(words) == 7 {
		if err := checkYear(words); err != nil {
			return nil, err
		}
	}

	e.times = wallclock.Times{Hours: sets[hour] &^ star, Minutes: sets[minute] &^ star, Seconds: sets[second] &^ star}
	e.addPlainItems(sets[dayOfMonth], sets[month], sets[dayOfWeek])
	namesHours := texts[hour][0] != '*' && e.times.Hours != fields[hour].all()
	e.policy = wallclock.Policy{
		RunSkipped:  namesHours,
		RunRepeated: !namesHours || texts[minute][0] == '*' || texts[second][0] == '*',
	}
	return e, nil
}

// checkYear accepts a seven-field Quartz expression only if it means the same here.
func checkYear(words []string) error {
	weekdays, year := words[dayOfWeek], words[len(fields)]
	if year != "*" {
		return fmt.Errorf("year %q: Quartz's seventh field can only be *, and a single run is @at with a time", year)
	}
	if named, _ := quartzWeekdays(weekdays); named != weekdays {
		return fmt.Errorf("day of week %q: with a year field this is Quartz, where Sunday is 1 and not 0, so days need names", weekdays)
	}
	return nil
}
