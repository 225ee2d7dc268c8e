package belfry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lease"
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
	Retry        RetryPolicy   // retries end when the next occurrence is due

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
	text    string        // of the trigger
	job     Job           // inside the middleware
	slots   chan struct{} // the group's limit, or nil
	series  *series       // nil without metrics
	foreign bool          // the trigger is not built in, so it is code to be wary of
}

// define checks d. It calls the user's trigger and middleware, so no lock may be held.
func (s *Scheduler) define(d ScheduleDefinition) (*definition, error) {
	def := &definition{ScheduleDefinition: d, job: d.Job, slots: s.slots[d.Group]}
	var f faults
	f.add("Name", ident.CheckName(d.Name))
	if d.Group != "" {
		f.add("Group", ident.CheckName(d.Group))
	}
	f.add("Trigger", safe.Call(func() error { return def.checkTrigger(s.opts.Clock.Now()) }))
	f.add("Job", safe.Call(func() error { return def.wrapJob(s.opts.Middleware) }))
	f.add("Timeout", checkNotNegative(d.Timeout))
	f.add("InitialDelay", checkNotNegative(d.InitialDelay))
	f.add("Jitter", checkNotNegative(d.Jitter))
	f.add("MaxLateness", checkNotNegative(d.MaxLateness))
	f.add("Retry", retry.Policy(d.Retry).Validate())
	if d.Retry.MaxAttempts == 0 && d.Retry != (RetryPolicy{}) {
		f.add("Retry", errors.New("a backoff needs MaxAttempts"))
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

func (d *definition) checkTrigger(now time.Time) error {
	if d.Trigger = unwrapTrigger(d.Trigger); d.Trigger == nil {
		return ident.ErrMissing
	}
	d.text = d.Trigger.String()
	switch t := d.Trigger.(type) {
	case builtin:
		return t.check(now)
	case robfigTrigger:
		if _, ok := t.schedule.(*cron.SpecSchedule); ok {
			return checkFires(t, now)
		}
	}
	d.foreign = true
	return nil
}

func (d *definition) wrapJob(middleware []func(Job) Job) error {
	if d.job == nil {
		return ident.ErrMissing
	}
	for i, wrap := range slices.Backward(middleware) {
		if wrap == nil {
			continue // New reports it
		}
		if d.job = wrap(d.job); d.job == nil {
			return fmt.Errorf("Middleware[%d] returned nil", i)
		}
	}
	return nil
}

// countsElapsed reports whether the trigger goes on when the clock steps back, where cron waits.
func (d *definition) countsElapsed() bool {
	_, ok := d.Trigger.(interval)
	return ok
}

// zone returns the one in which a job sees due times, given the trigger's next. A record keeps no
// zones, and the date of an occurrence must not change when it is recovered.
func (d *definition) zone(next time.Time) *time.Location {
	switch t := d.Trigger.(type) {
	case cronTrigger:
		return t.expr.Location()
	case robfigTrigger:
		if spec, ok := t.schedule.(*cron.SpecSchedule); ok {
			return spec.Location
		}
	case once:
		return t.at.Location()
	case interval:
		if d.Exclusive {
			return time.UTC
		}
	}
	return next.Location()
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
	exclusive, recover                                bool
}

func (d *definition) settings() settings {
	return settings{d.text, d.Group, d.Timeout, d.InitialDelay, d.Jitter, d.MaxLateness, d.Lease, d.Retry, d.Exclusive, d.Recover}
}
