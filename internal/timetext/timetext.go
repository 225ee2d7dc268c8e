// Package timetext reads times, durations and rates as an operator types them, and writes durations and
// rates, so that the dashboard and the command agree.
package timetext

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/triggertext"
)

// ParseTime reads an instant, a date with or without a time of day in the zone of now, "now", or how
// long ago. Its error continues a sentence that begins with the text.
func ParseTime(text string, now time.Time) (time.Time, error) {
	clean := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if clean == "NOW" {
		return now, nil
	}
	ago, err := parseDuration(strings.TrimSuffix(clean, "AGO"))
	if err == nil {
		return now.Add(-ago), nil
	}

	zone := now.Location()
	clean, inUTC := strings.CutSuffix(clean, " UTC") // as the command's tables show a time
	if inUTC {
		zone = time.UTC
	}
	clean = strings.Replace(clean, " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		at, err := time.Parse(layout, clean)
		if err == nil {
			return at, nil
		}
	}
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		at, err := time.ParseInLocation(layout, clean, zone)
		if err != nil {
			continue
		}
		wallClock, _ := time.Parse(layout, clean)
		if layout != time.DateOnly && !occursOnce(at, wallClock) {
			return time.Time{}, fmt.Errorf("is a time that %s skips or repeats when the clocks change: add an offset, as in %s",
				zone, at.Format("2006-01-02 15:04-07:00"))
		}
		return at, nil
	}
	return time.Time{}, errors.New(`is not a time: write 2030-01-31, "2030-01-31 14:00", 2030-01-31T14:00:00+01:00, now, or how long ago, such as 2h`)
}

// occursOnce reports whether at is the one instant at which the clocks of its zone show wallClock.
func occursOnce(at, wallClock time.Time) bool {
	shows := func(t time.Time) bool { return t.Format(time.DateTime) == wallClock.Format(time.DateTime) }
	_, offsetBefore := at.Add(-24 * time.Hour).Zone()
	_, offsetAfter := at.Add(24 * time.Hour).Zone()
	change := time.Duration(offsetAfter-offsetBefore) * time.Second
	return shows(at) && (change == 0 || !shows(at.Add(change)) && !shows(at.Add(-change)))
}

// parseDuration reads a positive duration as a trigger does, so that "3d" and "2 hours" work as well as "90s".
func parseDuration(text string) (time.Duration, error) {
	d, err := triggertext.ParseDuration(strings.TrimSpace(text))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%.64q is not a duration, such as 90s, 2h or 3d", text)
	}
	return d, nil
}

// FormatDuration writes 1h rather than 1h0m0s. It loses nothing.
func FormatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// ErrNoStarts is the error for a rate such as "0/s", which could mean either a pause or no limit.
var ErrNoStarts = errors.New("to start nothing, pause the queue")

// ratePattern has the starts, perhaps grouped in threes, then the period's number and the rest of it.
var ratePattern = regexp.MustCompile(`^(\d+|\d{1,3}(?:,\d{3})+) *(?:/|per) *([\d.]*)(.+)$`)

// ParseRate reads text such as "100/s", "10/5m" or "5 per second". For "0" or "none" it returns zeros.
func ParseRate(text string) (starts int, per time.Duration, err error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "0" || text == "none" {
		return 0, 0, nil
	}
	match := ratePattern.FindStringSubmatch(text)
	if match == nil {
		return 0, 0, errors.New("write a whole number of starts and a period, such as 100/s or 10/5m, or 0 for no limit")
	}
	starts, err = strconv.Atoi(strings.ReplaceAll(match[1], ",", ""))
	if err != nil {
		return 0, 0, errors.New("the number of starts is too large")
	}
	if starts == 0 {
		return 0, 0, ErrNoStarts
	}
	period := match[2] + match[3]
	if match[2] == "" {
		period = "1" + period
	}
	per, err = parseDuration(period)
	return starts, per, err
}

// FormatRate writes a rate such as "100/1m", or "" for no limit.
func FormatRate(starts int, per time.Duration) string {
	if starts == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%s", starts, FormatDuration(per))
}
