package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
)

// run is an occurrence of a schedule. One in progress has no outcome.
type run struct {
	Outcome     belfry.Outcome `json:"outcome,omitzero"`
	DueAt       moment         `json:"dueAt,omitzero"`
	StartedAt   moment         `json:"startedAt,omitzero"`
	CompletedAt moment         `json:"completedAt,omitzero"`
	Attempt     int            `json:"attempt,omitzero"`
	Manual      bool           `json:"manual,omitzero"`
	Instance    string         `json:"instance,omitzero"`
	Error       string         `json:"error,omitzero"`
}

// Ran reports whether the run has a duration.
func (r run) Ran() bool { return !r.StartedAt.IsZero() && r.Outcome != belfry.Missed }

// Took returns the duration, or zero.
func (r run) Took() time.Duration {
	if !r.Ran() {
		return 0
	}
	return r.CompletedAt.Sub(r.StartedAt.Time)
}

func (r *request) run(record belfry.RunRecord) *run {
	out := &run{
		Outcome: record.Outcome, DueAt: r.at(record.DueAt), StartedAt: r.at(record.StartedAt), CompletedAt: r.at(record.CompletedAt),
		Attempt: record.Attempt, Manual: record.Manual, Instance: record.Instance,
	}
	if record.Outcome != belfry.Skipped {
		out.Instance = cmp.Or(record.Instance, r.overview.Instance)
	}
	if record.Err != nil {
		out.Error = clip(fmt.Sprint(record.Err), 32<<10) // fmt survives an Error method that panics
	}
	return out
}

// history returns a schedule's recent runs, its last one, and the one in progress. For an exclusive
// schedule the last two are the fleet's.
func (r *request) history(state *belfry.ScheduleState) (recent runs, last, current *run) {
	recent = runs{}
	for _, record := range state.Recent() {
		recent = append(recent, *r.run(record))
	}
	if state.Running {
		current = r.run(belfry.RunRecord{StartedAt: state.LastStartedAt})
	}
	f := state.Fleet
	if f == nil {
		if len(recent) > 0 {
			last = &recent[len(recent)-1]
		}
		return recent, last, current
	}
	if !f.Current.DueAt.IsZero() && !f.LeaseUntil.IsZero() {
		current = r.run(f.Current)
	}
	if f.Last.Outcome != 0 {
		recent, last = recent.with(*r.run(f.Last))
	}
	return recent, last, current
}

// runs are oldest first.
type runs []run

const keptRuns = 10

// with adds the fleet's last run to an instance's own, and returns it as it stands there. It takes
// the place of a skip, but not of the instance's record of the same run, whose error is whole.
func (rs runs) with(last run) (runs, *run) {
	for i, own := range slices.Backward(rs) {
		switch sameDue := own.DueAt.Sub(last.DueAt.Time).Abs() < time.Millisecond; {
		case sameDue && own.Outcome == belfry.Skipped:
			rs[i] = last
			return rs, &rs[i]
		case sameDue && own.Outcome == last.Outcome && own.Instance == last.Instance:
			return rs, &rs[i]
		}
	}
	i := len(rs)
	for i > 0 && rs[i-1].CompletedAt.After(last.CompletedAt.Time) {
		i--
	}
	rs = slices.Insert(rs, i, last)
	return rs[max(len(rs)-keptRuns, 0):], &last
}

// Newest returns the runs, newest first.
func (rs runs) Newest() runs {
	reversed := slices.Clone(rs)
	slices.Reverse(reversed)
	return reversed
}

// bar is a run in a strip. Its height is its duration, and a mark below it shows any outcome but
// success.
type bar struct {
	X, Y, Height int
	Tone, Title  string
}

// Bars lays the runs out, with the newest at the right.
func (rs runs) Bars() []bar {
	const pitch, baseline, least = 9, 20, 3
	longest := 10 * time.Millisecond // below which differences are noise
	for _, r := range rs {
		longest = max(longest, r.Took())
	}
	bars := make([]bar, len(rs))
	for i, r := range rs {
		look := badgeOf(r.Outcome)
		b := bar{X: (keptRuns - len(rs) + i) * pitch, Tone: look.Tone, Title: look.Label + ", " + r.CompletedAt.Short()}
		if r.Ran() {
			b.Height = least + int((baseline-least)*max(r.Took(), 0).Seconds()/longest.Seconds())
			b.Title += ", took " + span(r.Took())
		}
		b.Y = baseline - b.Height
		bars[i] = b
	}
	return bars
}

// Tally puts the strip into words, such as "8 succeeded, 2 failed".
func (rs runs) Tally() string {
	var counts [belfry.Missed + 1]int
	for _, r := range rs {
		counts[min(r.Outcome, belfry.Missed)]++
	}
	var parts []string
	for o, n := range counts {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", badgeOf(belfry.Outcome(o)).Lower()))
		}
	}
	return strings.Join(parts, ", ")
}
