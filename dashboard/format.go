package dashboard

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"html/template"
	"strings"
	"time"
	"unicode/utf8"
)

var formats = template.FuncMap{
	"badge":        badgeOf,
	"clip":         clip,
	"counted":      counted,
	"errorSummary": errorSummary,
	"inline":       func(data json.RawMessage) string { return unescapeHTML.Replace(string(data)) },
	"join":         strings.Join,
	"limitWords":   limitWords,
	"number":       number,
	"percent":      func(fraction float64) int { return int(fraction*100 + 1e-9) },
	"readable":     readable,
	"shortID":      shortID,
	"span":         span,
}

// moment is a time that knows how far it is from now. In JSON it is just the time.
type moment struct {
	time.Time
	away time.Duration // positive in the future
}

// Relative returns text such as "in 3m 20s" or "2h ago".
func (m moment) Relative() string {
	switch away := m.away.Abs(); {
	case away < time.Second && m.away < 0:
		return "just now"
	case away < time.Second:
		return "now"
	case m.away < 0:
		return span(away.Truncate(time.Second)) + " ago"
	default:
		return "in " + span(away.Truncate(time.Second))
	}
}

// IsRecent reports whether the moment is under a second away.
func (m moment) IsRecent() bool { return m.away.Abs() < time.Second }

// Past reports whether the moment has come.
func (m moment) Past() bool { return m.away <= 0 }

// Short returns the time of day, with the date unless that is today. It adds the zone if the clock
// changes between now and then, when the time alone could mean two moments.
func (m moment) Short() string {
	now, layout := m.Add(-m.away), time.TimeOnly
	switch {
	case m.Year() != now.Year():
		layout = "2 Jan 2006 15:04"
	case m.YearDay() != now.YearDay():
		layout = "Mon 2 Jan 15:04"
	}
	if m.Format("-0700") != now.Format("-0700") {
		layout += " MST"
	}
	return m.Format(layout)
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

// counted returns text such as "1 task" or "1,200 tasks".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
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

// errorSummary is as much of an error as a row of a table has room for. Errors end in their cause, so it
// goes on past a line that ends in a colon, and cuts from the middle.
func errorSummary(text string) string {
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		line = strings.TrimSpace(line)
		lines = append(lines, line)
		if !strings.HasSuffix(line, ":") {
			break
		}
	}
	const head, tail = 90, 110
	text = strings.Join(lines, " ")
	if len(text) <= head+tail {
		return text
	}
	return clip(text, head) + strings.ToValidUTF8(text[len(text)-tail:], "")
}

// unescapeHTML undoes the escapes that encoding/json adds for HTML's sake. The first pair keeps an
// escaped backslash from being taken for the start of one.
var unescapeHTML = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// readable lays out JSON for a person, unless it is so deep that the spaces would swamp the page.
func readable(data json.RawMessage) string {
	var out bytes.Buffer
	if depthOf(data) > 32 || json.Indent(&out, data, "", "  ") != nil {
		return unescapeHTML.Replace(string(data))
	}
	return unescapeHTML.Replace(out.String())
}

// depthOf estimates how deep JSON is nested. It counts brackets within strings too.
func depthOf(data []byte) (deepest int) {
	depth := 0
	for _, c := range data {
		switch c {
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth = max(depth-1, 0)
		}
	}
	return deepest
}

// badge is how a status, an outcome or a task's state looks. Each tone has a shape as well as a
// colour.
type badge struct{ Label, Tone string }

// Lower returns the label for the middle of a sentence.
func (b badge) Lower() string { return strings.ToLower(b.Label) }

var tones = map[string]string{
	"healthy": "good", "succeeded": "good", "completed": "good",
	"failing": "bad", "failed": "bad", "timed_out": "bad", "claim_lost": "bad",
	"running": "busy", "working": "busy", "in_progress": "busy",
	"paused": "held", "held": "held", "suspended": "held",
	"waiting": "wait", "queued": "wait", "ready": "wait", "scheduled": "wait",
	"finished": "off", "canceled": "off", "skipped": "off", "idle": "off", "retried": "off",
}

// labels has those that are not just the name, capitalised.
var labels = map[string]string{
	"finished": "Ended", "interrupted": "Did not finish", "stored": "Stored schedules",
	"scheduled,backing off": "Scheduled or backing off",
}

// badgeOf takes a name, or a value whose String is one. Whatever it does not know is a warning.
func badgeOf(status any) badge {
	name := cmp.Or(fmt.Sprint(status), "unknown")
	label := strings.ToUpper(name[:1]) + strings.ReplaceAll(name[1:], "_", " ")
	return badge{cmp.Or(labels[name], label), cmp.Or(tones[name], "warn")}
}
