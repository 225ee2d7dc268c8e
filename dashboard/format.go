package dashboard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"strings"
	"time"
	"unicode/utf8"
)

var formats = template.FuncMap{
	"badge":     badgeOf,
	"clip":      clip,
	"firstLine": firstLine,
	"indent":    indent,
	"number":    number,
	"percent":   func(fraction float64) int { return int(fraction*100 + 1e-9) },
	"span":      span,
}

// moment is a time that knows how far it is from now. In JSON it is just the time.
type moment struct {
	time.Time
	away time.Duration
}

func (r *request) at(t time.Time) moment {
	if t.IsZero() {
		return moment{}
	}
	return moment{t.In(r.now.Location()), t.Sub(r.now)}
}

// Relative returns text such as "in 3m 20s" or "2h ago".
func (m moment) Relative() string {
	switch away := m.away.Abs(); {
	case away < time.Second:
		return "now"
	case m.away < 0:
		return span(away.Truncate(time.Second)) + " ago"
	default:
		return "in " + span(away.Truncate(time.Second))
	}
}

// Short returns the time of day, with the date unless that is today.
func (m moment) Short() string {
	switch now := m.Add(-m.away); {
	case m.Year() != now.Year():
		return m.Format("2 Jan 2006 15:04")
	case m.YearDay() != now.YearDay():
		return m.Format("Mon 2 Jan 15:04")
	}
	return m.Format(time.TimeOnly)
}

// Full returns the date, the time and the zone.
func (m moment) Full() string { return m.Format("Mon 2 Jan 2006, 15:04:05 MST") }

// span writes a duration in at most two units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large, small time.Duration, units string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d%c %d%c", d/large, units[0], rest, units[1])
		}
		return fmt.Sprintf("%d%c", d/large, units[0])
	}
	switch {
	case d < time.Millisecond:
		return "<1ms"
	case d < time.Second:
		return d.Truncate(time.Millisecond).String()
	case d < time.Minute:
		return d.Truncate(100 * time.Millisecond).String()
	case d < time.Hour:
		return pair(time.Minute, time.Second, "ms")
	case d < day:
		return pair(time.Hour, time.Minute, "hm")
	}
	return pair(day, time.Hour, "dh")
}

// number groups the digits of a count in threes.
func number(n any) string {
	text := fmt.Sprint(n)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// clip cuts text to a number of bytes, and marks the cut.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit] + "…"
}

// firstLine is as much of a message as a row of a table has room for.
func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return clip(line, 200)
}

// indent lays out JSON, unless it is so long or deep that the spaces would swamp the page.
func indent(data json.RawMessage) string {
	var out bytes.Buffer
	nests := bytes.Count(data, []byte("{")) + bytes.Count(data, []byte("["))
	if len(data)*nests > 4<<20 || json.Indent(&out, data, "", "  ") != nil {
		return string(data)
	}
	return out.String()
}

// badge is how a status, an outcome or a task's state looks. Each tone has a shape as well as a
// colour.
type badge struct{ Label, Tone string }

// Lower returns the label for the middle of a sentence.
func (b badge) Lower() string { return strings.ToLower(b.Label) }

var tones = map[string]string{
	"healthy": "good", "succeeded": "good", "completed": "good",
	"failing": "bad", "failed": "bad", "timed_out": "bad", "claim_lost": "bad",
	"running": "busy", "paused": "held", "waiting": "wait", "queued": "wait",
	"finished": "off", "canceled": "off", "skipped": "off",
}

// badgeOf takes a name, or a value whose String is one. Whatever it does not know is a warning.
func badgeOf(status any) badge {
	name := fmt.Sprint(status)
	tone, ok := tones[name]
	if !ok {
		tone = "warn"
	}
	return badge{strings.ToUpper(name[:1]) + strings.ReplaceAll(name[1:], "_", " "), tone}
}
