package belfry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/internal/safe"
)

// ScheduleDefinition says what to run and when. Name, Trigger and Job are required.
type ScheduleDefinition struct {
	Name    string // 1 to 200 bytes of UTF-8 without control characters
	Trigger Trigger
	Job     Job

	// Group shares a concurrency limit and a metric label, and is the unit of [Scheduler.Sync].
	Group string

	Timeout      time.Duration // for each attempt; 0 for none
	InitialDelay time.Duration // the least time from when the schedule began to its first run
	Jitter       time.Duration // start up to this long after DueAt, by an offset that every instance agrees on
	MaxLateness  time.Duration // a run that would start later than this is Missed; 0 for never too late
	Retry        RetryPolicy   // without CatchUp, retries end when the next occurrence is due

	// CatchUp runs every occurrence, oldest first, where by default only the latest does. An outage, a
	// long run and a pause then only postpone occurrences, and MaxLateness bounds how far back it goes.
	// Only an exclusive schedule remembers them across a restart. A fixed delay refuses it.
	CatchUp bool

	// Exclusive grants each occurrence to at most one of the schedulers that share a [Guard].
	Exclusive bool

	// Lease is how long an exclusive run's claim lasts unrenewed; 0 for Options.DefaultLease. It
	// need not fit the job: it sets how long a crash blocks the schedule.
	Lease time.Duration

	// Recover trades at most once for at least once. An exclusive run that a crash, a stop or a lost
	// claim cuts short is granted again, with the same DueAt, the next Attempt and a new Token.
	Recover bool
}

// definition is a valid ScheduleDefinition, with what follows from it. It never changes once a
// loop has it.
type definition struct {
	ScheduleDefinition
	rules  plan.Rules
	job    Job           // inside the middleware
	slots  chan struct{} // the group's limit, or nil
	series *series       // nil without metrics
}

// define checks d. It calls the user's trigger and middleware, so no lock may be held.
func (s *Scheduler) define(d ScheduleDefinition) (*definition, error) {
	def := &definition{ScheduleDefinition: d, job: d.Job, slots: s.slots[d.Group]}
	var f faults
	f.add("Name", ident.CheckName(d.Name))
	if d.Group != "" {
		f.add("Group", ident.CheckName(d.Group))
	}
	f.add("Trigger", safe.Call(func() error { return def.makeRules(s.opts.Clock.Now()) }))
	f.add("Job", safe.Call(func() error { return def.wrapJob(s.opts.Middleware) }))
	f.add("Timeout", checkNotNegative(d.Timeout))
	f.add("InitialDelay", checkNotNegative(d.InitialDelay))
	f.add("Jitter", checkNotNegative(d.Jitter))
	f.add("MaxLateness", checkNotNegative(d.MaxLateness))
	f.add("Retry", retry.Policy(d.Retry).Validate())
	if d.Retry.MaxAttempts == 0 && d.Retry != (RetryPolicy{}) {
		f.add("Retry", errors.New("a backoff needs MaxAttempts"))
	}
	if d.CatchUp && def.rules.Trigger.FixedDelay {
		f.add("CatchUp", errors.New("a fixed delay has no occurrences to catch up on: use FixedRate"))
	}
	if d.Exclusive {
		def.Lease = cmp.Or(d.Lease, s.opts.DefaultLease)
		f.add("Lease", checkLease(def.Lease))
	}
	if d.Exclusive && s.opts.Guard == nil {
		f.add("Exclusive", errors.New("needs Options.Guard"))
	}
	if !d.Exclusive && d.Lease != 0 {
		f.add("Lease", errors.New("needs Exclusive"))
	}
	if !d.Exclusive && d.Recover {
		f.add("Recover", errors.New("needs Exclusive"))
	}
	if f != nil {
		return nil, f.about(fmt.Sprintf("schedule %.200q", d.Name))
	}
	return def, nil
}

// makeRules checks the trigger, and fills in the planning rules.
func (d *definition) makeRules(now time.Time) error {
	d.Trigger = unwrapTrigger(d.Trigger)
	if d.Trigger == nil {
		return ident.ErrMissing
	}
	d.rules = d.ScheduleDefinition.rules()
	return validateTrigger(d.Trigger, now)
}

func (d *ScheduleDefinition) rules() plan.Rules {
	return plan.Rules{
		Name: d.Name, Trigger: plan.NewTrigger(d.Trigger), Parse: parseForRules,
		InitialDelay: d.InitialDelay, Jitter: d.Jitter, MaxLateness: d.MaxLateness, CatchUp: d.CatchUp,
	}
}

func parseForRules(text string) (plan.Trigger, bool) {
	t, err := ParseTrigger(text)
	if err != nil {
		return plan.Trigger{}, false
	}
	return plan.NewTrigger(t), true
}

// terms returns what the claim protocol needs of an exclusive schedule.
func (d *definition) terms() *claim.Terms {
	return &claim.Terms{
		Rules: &d.rules, Group: d.Group, Lease: d.Lease, Recover: d.Recover,
		RecoverAlways: d.CatchUp && d.Retry.MaxAttempts < 0,
	}
}

func (d *definition) wrapJob(middleware []func(Job) Job) error {
	if d.job == nil {
		return ident.ErrMissing
	}
	for i, wrap := range slices.Backward(middleware) {
		if wrap == nil {
			continue // New reports it
		}
		d.job = wrap(d.job)
		if d.job == nil {
			return fmt.Errorf("Middleware[%d] returned nil", i)
		}
	}
	return nil
}

// label is the name under which the schedule's metrics are counted.
func (d *definition) label() string { return cmp.Or(d.Group, d.Name) }

func checkNotNegative(d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("is negative (%v)", d)
	}
	return nil
}

func checkLease(d time.Duration) error {
	if d < lease.Min {
		return fmt.Errorf("must be at least %v, not %v", lease.Min, d)
	}
	return nil
}

// settings is the part of a definition that can be compared.
type settings struct {
	trigger, group                                    string
	timeout, initialDelay, jitter, maxLateness, lease time.Duration
	retry                                             RetryPolicy
	catchUp, exclusive, recover                       bool
}

func (d *definition) settings() settings {
	return settings{
		d.rules.Trigger.Text, d.Group, d.Timeout, d.InitialDelay, d.Jitter, d.MaxLateness, d.Lease,
		d.Retry, d.CatchUp, d.Exclusive, d.Recover,
	}
}
