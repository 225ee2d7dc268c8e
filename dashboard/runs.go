package dashboard

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// run is an occurrence of a schedule. One in progress has no outcome.
type run struct {
	Outcome         belfry.Outcome  `json:"outcome,omitzero"`
	DueAt           moment          `json:"dueAt,omitzero"`
	StartedAt       moment          `json:"startedAt,omitzero"`
	CompletedAt     moment          `json:"completedAt,omitzero"`
	Attempt         int             `json:"attempt,omitzero"`
	Manual          bool            `json:"manual,omitzero"`
	Backfill        string          `json:"backfill,omitzero"`
	PassedOver      int             `json:"passedOver,omitzero"` // earlier occurrences that this run stood in for
	FirstPassedOver moment          `json:"firstPassedOver,omitzero"`
	Instance        string          `json:"instance,omitzero"`
	Error           string          `json:"error,omitzero"`
	Task            workload.TaskID `json:"task,omitzero"` // of a stored schedule
}

func newRun(r *request, record belfry.RunRecord) *run {
	out := &run{
		Outcome: record.Outcome, DueAt: r.at(record.DueAt), StartedAt: r.at(record.StartedAt), CompletedAt: r.at(record.CompletedAt),
		Attempt: record.Attempt, Manual: record.Manual, Instance: record.Instance, Task: workload.TaskID(record.Task),
		Backfill: record.Backfill, PassedOver: record.PassedOver, FirstPassedOver: r.at(record.FirstPassedOver),
	}
	if record.Err != nil {
		out.Error = clip(fmt.Sprint(record.Err), 32<<10) // fmt survives an Error method that panics
	}
	return out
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

type runs []run

// historyOf returns a schedule's runs, newest first. Those of an exclusive schedule are the fleet's,
// or only the last of them if the guard did not give the rest.
func historyOf(r *request, state *belfry.ScheduleState, fleetRuns []belfry.RunRecord) runs {
	own, history := state.Recent(), runs{}
	if state.Fleet == nil {
		for _, record := range slices.Backward(own) {
			record.Instance = r.overview.Instance
			history = append(history, *newRun(r, record))
		}
		return history
	}

	if len(fleetRuns) == 0 && state.Fleet.Last.Outcome != 0 {
		fleetRuns = []belfry.RunRecord{state.Fleet.Last}
	}
	for _, record := range fleetRuns {
		// The guard keeps only the beginning of an error, and the instance that met it has it whole.
		i := slices.IndexFunc(own, func(o belfry.RunRecord) bool {
			return o.Outcome == record.Outcome && o.DueAt.Sub(record.DueAt).Abs() < time.Millisecond
		})
		if i >= 0 && record.Instance == r.overview.Instance {
			record.Err = own[i].Err
		}
		history = append(history, *newRun(r, record))
	}
	return history
}

func (rs runs) first(matches func(run) bool) *run {
	if i := slices.IndexFunc(rs, matches); i >= 0 {
		return &rs[i]
	}
	return nil
}

// lastError and lastSuccess need the newest run to be first.
func (rs runs) lastError() *run { return rs.first(func(r run) bool { return r.Error != "" }) }
func (rs runs) lastSuccess() *run {
	return rs.first(func(r run) bool { return r.Outcome == belfry.Succeeded })
}

// stripLength is how many runs a row of a list shows.
const stripLength = 10

// bar is a run in a strip. Its height is its duration, and a mark below it shows any outcome but
// success.
type bar struct {
	X, Y, Height int
	Tone, Title  string
}

// Bars lays out runs that are oldest first, with the newest at the right.
func (rs runs) Bars() []bar {
	const pitch, baseline, least = 9, 20, 3
	longest := 10 * time.Millisecond // below which differences are noise
	for _, r := range rs {
		longest = max(longest, r.Took())
	}
	bars := make([]bar, len(rs))
	for i, r := range rs {
		look := badgeOf(r.Outcome)
		b := bar{X: (stripLength - len(rs) + i) * pitch, Tone: look.Tone, Title: look.Label + ", " + r.CompletedAt.Short()}
		if r.Ran() {
			b.Height = least + int((baseline-least)*max(r.Took(), 0).Seconds()/longest.Seconds())
			b.Title += ", took " + span(r.Took())
		}
		b.Y = baseline - b.Height
		bars[i] = b
	}
	return bars
}

// Summary counts the outcomes in words, such as "8 succeeded, 2 failed".
func (rs runs) Summary() string {
	var counts [belfry.Missed + 1]int
	for _, r := range rs {
		counts[min(r.Outcome, belfry.Missed)]++
	}
	var parts []string
	for outcome := belfry.Succeeded; outcome <= belfry.Missed; outcome++ {
		if counts[outcome] > 0 {
			parts = append(parts, fmt.Sprint(counts[outcome], " ", badgeOf(outcome).Lower()))
		}
	}
	return strings.Join(parts, ", ")
}
