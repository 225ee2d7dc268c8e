package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
)

// zoneFlag is the value of --zone.
type zoneFlag struct{ *time.Location }

func (z *zoneFlag) Type() string { return "zone" }

func (z *zoneFlag) Set(text string) error {
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case "utc":
		text = "UTC"
	case "local":
		text = "Local"
	}
	location, err := time.LoadLocation(text)
	if err != nil || text == "" {
		return errors.New("no such time zone: names look like Europe/Paris, UTC or Local, with capitals")
	}
	z.Location = location
	return nil
}

// parseTime reads the value of a flag: an instant, a date and time in the zone of --zone, "now", or how
// long ago. No text gives the zero time.
func (t *terminal) parseTime(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	clean := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if clean == "NOW" {
		return time.Now(), nil
	}
	ago, err := parseDuration(strings.TrimSuffix(clean, " AGO"))
	if err == nil {
		return time.Now().Add(-ago), nil
	}

	zone := t.zone.Location
	clean, inUTC := strings.CutSuffix(clean, " UTC") // as the tables show a time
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
			return time.Time{}, fmt.Errorf("--%s %q is skipped or repeated when the clocks change in %s: add an offset, such as +01:00", flag, text, zone)
		}
		return at, nil
	}
	return time.Time{}, fmt.Errorf(`--%s %q is not a time: write 2030-01-31, "2030-01-31 14:00", 2030-01-31T14:00:00+01:00, now, or how long ago, such as 2h`, flag, text)
}

// occursOnce reports whether at is the one instant at which the clocks of its zone show wallClock.
func occursOnce(at, wallClock time.Time) bool {
	shows := func(t time.Time) bool { return t.Format(time.DateTime) == wallClock.Format(time.DateTime) }
	_, offsetBefore := at.Add(-24 * time.Hour).Zone()
	_, offsetAfter := at.Add(24 * time.Hour).Zone()
	change := time.Duration(offsetAfter-offsetBefore) * time.Second
	return shows(at) && (change == 0 || !shows(at.Add(change)) && !shows(at.Add(-change)))
}

// parseDuration reads a duration as a trigger does, so that "3d" and "2 hours" work as well as "90s".
func parseDuration(text string) (time.Duration, error) {
	trigger, err := belfry.ParseTrigger("@delay " + text)
	if err != nil || strings.Contains(text, "@") {
		return 0, fmt.Errorf("%q is not a duration, such as 90s, 2h or 3d", text)
	}
	start := time.Unix(0, 0)
	return trigger.Next(belfry.History{Since: start, DueAt: start, CompletedAt: start}, start).Sub(start), nil
}

// durationText leaves out the zeros of "1h0m0s".
func durationText(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// elapsedText shows a measured duration to a useful precision.
func elapsedText(d time.Duration) string {
	if d >= time.Minute {
		return durationText(d.Round(time.Second))
	}
	return durationText(d.Round(time.Millisecond))
}

// spanText shows how long something took, or "" unless it has both begun and ended.
func spanText(start, end time.Time) string {
	return when(!start.IsZero() && !end.IsZero(), elapsedText(end.Sub(start)))
}
