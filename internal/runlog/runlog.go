// Package runlog describes a schedule's finished runs, and writes each as one short line of text
// for a store to keep.
package runlog

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/plan"
)

// Kept is how many runs a schedule's history holds.
const Kept = 100

// Outcome has the numbers of belfry.Outcome.
type Outcome uint8

// The outcomes that a history holds. The numbers between belong to occurrences that stay owed.
const (
	Succeeded Outcome = 1
	Failed    Outcome = 2
	TimedOut  Outcome = 3
	Canceled  Outcome = 4
	ClaimLost Outcome = 5
	Missed    Outcome = 8
)

// IsFailure reports whether a run that ended so needs attention.
func (o Outcome) IsFailure() bool {
	return o == Failed || o == TimedOut || o == ClaimLost || o == Missed
}

// Run is a belfry.RunRecord.
type Run struct {
	DueAt, StartedAt, CompletedAt time.Time
	Attempt                       int
	Manual                        bool
	Outcome                       Outcome
	Err                           error
	Instance                      string
	Task                          string
	Backfill                      string
	Passed                        plan.Passed
}

// maxLineError is how much of an error's text a line keeps.
const maxLineError = 1 << 10

// Line returns the run as text that has no newline and no tab:
//
//	2030-01-02T02:00:00Z 2030-01-02T02:00:00.004Z 1.5s 1 2 "web-2:41" passed=3@2029-12-30T02:00:00Z error="no disk"
//
// That is its due time, start, duration, attempt, outcome and instance, and then what is not zero.
func (r *Run) Line() string {
	b := make([]byte, 0, 160)
	b = append(r.DueAt.UTC().AppendFormat(b, time.RFC3339Nano), ' ')
	b = append(r.StartedAt.UTC().AppendFormat(b, time.RFC3339Nano), ' ')
	b = append(append(b, r.CompletedAt.Sub(r.StartedAt).String()...), ' ')
	b = append(strconv.AppendInt(b, int64(r.Attempt), 10), ' ')
	b = append(strconv.AppendInt(b, int64(r.Outcome), 10), ' ')
	b = strconv.AppendQuote(b, r.Instance)
	if r.Manual {
		b = append(b, " manual=true"...)
	}
	if r.Task != "" {
		b = strconv.AppendQuote(append(b, " task="...), r.Task)
	}
	if r.Backfill != "" {
		b = strconv.AppendQuote(append(b, " backfill="...), r.Backfill)
	}
	if r.Passed.Count > 0 {
		b = fmt.Appendf(b, " passed=%d@%s", r.Passed.Count, r.Passed.First.UTC().Format(time.RFC3339Nano))
	}
	if r.Err != nil {
		b = strconv.AppendQuote(append(b, " error="...), ErrorText(r.Err, maxLineError))
	}
	return string(b)
}

// ErrorText returns at most limit bytes of err's text, as valid UTF-8.
func ErrorText(err error, limit int) string {
	if err == nil {
		return ""
	}
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Parse reads what [Run.Line] wrote. It passes over the named values of a later release.
func Parse(line string) (Run, error) {
	p := parser{rest: line}
	var r Run
	r.DueAt, r.StartedAt = p.time(p.value()), p.time(p.value())
	duration, err := time.ParseDuration(p.value())
	p.check(err)
	r.CompletedAt = r.StartedAt.Add(duration)
	r.Attempt, r.Outcome, r.Instance = p.number(p.value()), Outcome(p.number(p.value())), p.value()

	for p.rest != "" && p.err == nil {
		var key string
		key, p.rest, _ = strings.Cut(p.rest, "=")
		switch value := p.value(); key {
		case "manual":
			r.Manual = true
		case "task":
			r.Task = value
		case "backfill":
			r.Backfill = value
		case "passed":
			count, first, _ := strings.Cut(value, "@")
			r.Passed = plan.Passed{First: p.time(first), Count: p.number(count)}
		case "error":
			r.Err = errors.New(value)
		}
	}
	if p.err != nil {
		return Run{}, fmt.Errorf("a run in the history is corrupt: %w", p.err)
	}
	return r, nil
}

// parser takes values off a line, and remembers a failure.
type parser struct {
	rest string
	err  error
}

func (p *parser) check(err error) {
	if err != nil {
		p.err = err
	}
}

func (p *parser) value() (value string) {
	if !strings.HasPrefix(p.rest, `"`) {
		value, p.rest, _ = strings.Cut(p.rest, " ")
		return value
	}
	quoted, err := strconv.QuotedPrefix(p.rest)
	p.check(err)
	p.rest = strings.TrimPrefix(p.rest[len(quoted):], " ")
	value, _ = strconv.Unquote(quoted) // it has been checked
	return value
}

func (p *parser) number(text string) int {
	n, err := strconv.Atoi(text)
	p.check(err)
	return n
}

func (p *parser) time(text string) time.Time {
	t, err := time.Parse(time.RFC3339Nano, text)
	p.check(err)
	return t
}
