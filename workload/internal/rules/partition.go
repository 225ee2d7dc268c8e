package rules

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/workload/driver"
)

// PartitionLimits are what a queue allows each of its partitions. Zero fields are no limit.
type PartitionLimits struct {
	Concurrency int
	Rate        driver.Rate
	Ordered     bool
}

// Any reports whether there is a limit at all. Without one, partitions only take turns.
func (l PartitionLimits) Any() bool { return l != PartitionLimits{} }

// PartitionState is what a partition remembers between two plans. It is stored as JSON.
type PartitionState struct {
	// Ready is how many tasks the last plan left ready. Those that are no longer ready have started, and
	// the next plan charges them to the rate. To charge them when they became ready would let the starts
	// bunch up after the workers have stalled.
	Ready     int       `json:"ready,omitempty"`
	PlannedAt time.Time `json:"planned_at,omitzero"` // set with Ready
	PaidUntil time.Time `json:"paid_until,omitzero"`

	// The rate that the fields above go by, if any of them is set.
	Interval time.Duration `json:"interval,omitempty"`
	Burst    int           `json:"burst,omitempty"`

	HeldUntil time.Time `json:"held_until,omitzero"` // by a task's RetryAfter
}

// Partition is the input of [PlanPartition].
type Partition struct {
	Limits PartitionLimits
	State  PartitionState

	// Tasks holds all that are ready or running, and the first of those that wait. Others are ignored.
	Tasks []*driver.Record

	// Want is how many tasks should be ready, limits allowing. The partition's next tasks join the back of
	// the queue only as these start, which is how partitions take turns.
	Want int

	// Prefer is a task that someone is about to lease by its ID.
	Prefer driver.TaskID

	// Withdrawn says when ready tasks were cancelled, expired or put off. Those are no starts.
	Withdrawn []time.Time
}

// PartitionPlan is the result of [PlanPartition].
type PartitionPlan struct {
	MakeReady, Hold []*driver.Record
	State           PartitionState
	WakeAt          time.Time // when to plan again if no task changes

	// Empty reports that the partition has no task in sight and nothing to remember.
	Empty bool
}

// PlanPartition decides which of a partition's tasks should be ready now. It counts from the tasks' own
// states, so it cannot drift, and it takes back what a limit no longer allows.
func PlanPartition(p Partition, now time.Time) PartitionPlan {
	var queued []*driver.Record
	ready, running := 0, 0
	for _, r := range p.Tasks {
		switch {
		case r.State == driver.Running:
			running++
		case r.Reason == driver.Ready:
			ready++
			queued = append(queued, r)
		case r.Reason == driver.Held, r.State == driver.Queued && p.Limits.Ordered:
			queued = append(queued, r)
		}
	}

	starts := p.State.Ready - ready
	for _, at := range p.Withdrawn {
		if at.After(p.State.PlannedAt) { // an earlier one may have been missed by the last plan already
			starts--
		}
	}
	state := p.chargeStarts(max(starts, 0), now)
	allowed := p.Limits.allows(running, state, now)
	plan := PartitionPlan{State: state}
	leftReady := 0
	for _, line := range p.lines(queued) {
		n := min(allowed, p.wanted(line))
		plan.keepReady(line, n)
		leftReady += n
	}
	if p.Limits.Rate.Interval > 0 && leftReady > 0 {
		plan.State.Ready, plan.State.PlannedAt = leftReady, now
	}
	if plan.State.Ready > 0 || !plan.State.PaidUntil.IsZero() {
		plan.State.Interval, plan.State.Burst = p.Limits.Rate.Interval, p.Limits.Rate.Burst
	}

	noTasks := running+len(queued) == 0
	remembersUntil := timeorder.Later(state.PaidUntil, state.HeldUntil)
	switch {
	case noTasks:
		plan.WakeAt, plan.Empty = remembersUntil, remembersUntil.IsZero()
	case !state.HeldUntil.IsZero():
		plan.WakeAt = state.HeldUntil
	case len(queued) > 0 && p.Limits.Rate.Allows(state.PaidUntil, now) == 0:
		plan.WakeAt = p.Limits.Rate.Next(state.PaidUntil)
	}
	return plan
}

// chargeStarts pays for the tasks that have started since the last plan, and forgets times that have passed.
func (p *Partition) chargeStarts(starts int, now time.Time) PartitionState {
	var next PartitionState
	if p.Limits.Any() && p.State.HeldUntil.After(now) {
		next.HeldUntil = p.State.HeldUntil
	}
	rate := p.Limits.Rate
	lastRate := cmp.Or(driver.Rate{Interval: p.State.Interval, Burst: p.State.Burst}, rate)
	paidUntil := lastRate.Pay(starts, p.State.PaidUntil, p.latestStart(starts, now))
	paidUntil = rate.CarryOver(lastRate, paidUntil, now)
	// More than a whole burst can be owed only if the clock has stepped back.
	paidUntil = driver.Earliest(paidUntil, rate.Pay(rate.Burst, now, now))
	if paidUntil.After(now) {
		next.PaidUntil = paidUntil
	}
	return next
}

// latestStart returns a time by which so many tasks had started since the last plan. To charge a start
// later than it happened is safe, and costs a little of the rate.
func (p *Partition) latestStart(starts int, now time.Time) time.Time {
	latest := p.State.PlannedAt
	for _, r := range p.Tasks {
		if r.Reason != driver.Ready && !r.StartedAt.Before(p.State.PlannedAt) {
			latest = timeorder.Later(latest, r.StartedAt)
			starts--
		}
	}
	if starts > 0 || p.State.PlannedAt.IsZero() {
		return now
	}
	return driver.Earliest(latest, now)
}

// HasTurn reports whether a task was admitted by an ordered partition, which admits no other meanwhile.
func HasTurn(r *driver.Record) bool { return r.Position == frontOfPartition }

// allows returns how many of the partition's tasks may be ready.
func (l PartitionLimits) allows(running int, state PartitionState, now time.Time) int {
	gate := driver.Gate{Closed: !state.HeldUntil.IsZero(), Concurrency: l.Concurrency, Rate: l.Rate}
	if l.Ordered {
		gate.Concurrency = 1
	}
	return gate.Allows(running, state.PaidUntil, now)
}

// lines returns the queued tasks in the order in which they should start. Without limits each kind has
// a line of its own, so that a kind which nobody handles holds up no other.
func (p *Partition) lines(queued []*driver.Record) [][]*driver.Record {
	slices.SortFunc(queued, func(a, b *driver.Record) int {
		order := cmp.Or(cmp.Compare(a.Position, b.Position), cmp.Compare(a.ID, b.ID))
		if p.Limits.Ordered {
			return order
		}
		return cmp.Or(cmp.Compare(p.priority(b), p.priority(a)), order)
	})
	if p.Limits.Any() {
		return [][]*driver.Record{queued}
	}
	var lines [][]*driver.Record
	for _, r := range queued {
		i := slices.IndexFunc(lines, func(line []*driver.Record) bool { return line[0].Kind == r.Kind })
		if i < 0 {
			lines = append(lines, []*driver.Record{r})
		} else {
			lines[i] = append(lines[i], r)
		}
	}
	return lines
}

func (p *Partition) priority(r *driver.Record) int {
	if r.ID == p.Prefer {
		return math.MaxInt
	}
	return r.Priority
}

// wanted returns how many from the front of a line should be ready: Want, or all up to the last that is
// ready already, since a task that outranks that one should not wait for it to start.
func (p *Partition) wanted(line []*driver.Record) int {
	n := min(max(p.Want, 1), len(line))
	for i, r := range line {
		if r.Reason != driver.Ready && r.Reason != driver.Held {
			return min(n, i) // it has an ordered partition's turn, and is not due
		}
		if r.Reason == driver.Ready {
			n = max(n, i+1)
		}
	}
	return n
}

// keepReady plans for the first n of a line to be ready, and no others.
func (plan *PartitionPlan) keepReady(line []*driver.Record, n int) {
	for i, r := range line {
		switch {
		case i < n && r.Reason == driver.Held:
			plan.MakeReady = append(plan.MakeReady, r)
		case i >= n && r.Reason == driver.Ready:
			plan.Hold = append(plan.Hold, r)
		}
	}
}
