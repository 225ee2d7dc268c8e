package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/timetext"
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
	at, err := timetext.ParseTime(text, time.Now().In(t.zone.Location))
	if err != nil {
		return at, fmt.Errorf("--%s %q %w", flag, text, err)
	}
	return at, nil
}

// elapsedText shows a measured duration to a useful precision.
func elapsedText(d time.Duration) string {
	if d >= time.Minute {
		return timetext.FormatDuration(d.Round(time.Second))
	}
	return timetext.FormatDuration(d.Round(time.Millisecond))
}

// spanText shows how long something took, or "" unless it has both begun and ended.
func spanText(start, end time.Time) string {
	return when(!start.IsZero() && !end.IsZero(), elapsedText(end.Sub(start)))
}
