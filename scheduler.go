package belfry

import (
	"context"
	"errors"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Scheduler runs a set of schedules. It starts once and stops once. Every method is safe at any
// time, from any goroutine, any number of times, except that a job or an event callback must not
// call Close.
type Scheduler struct {
	opts        Options
	life        *lifecycle.Life
	alarms      *clocks.Alarms
	guardClient *guardClient             // nil without a guard
	meters      *meters                  // nil without a provider
	tracer      *tracer                  // nil without a provider
	slots       map[string]chan struct{} // by group
	registry    *registry
	base        context.Context // of every run; set before the registry starts
}

// New returns a scheduler that runs nothing until it is started. Its error joins everything that
// is wrong with the options and definitions.
func New(o Options, defs ...ScheduleDefinition) (*Scheduler, error) {
	s := &Scheduler{opts: o.withDefaults(), tracer: newTracer(o.TracerProvider), slots: map[string]chan struct{}{}}
	s.registry = newRegistry(s)
	s.life = lifecycle.New(lifecycle.Hooks{Halt: s.halt, Cancel: s.cancel, Busy: s.busy, Done: s.done})
	s.alarms = clocks.NewAlarms(s.opts.Clock, func(back time.Duration) {
		s.emit(Event{Kind: EventClockStepped, Duration: back})
	})
	if o.Guard != nil {
		s.guardClient = newGuardClient(s)
	}
	for group, limit := range o.GroupLimits {
		s.slots[group] = make(chan struct{}, max(limit, 0))
	}
	var metersErr error
	s.meters, metersErr = newMeters(o.MeterProvider)
	_, defsErr := s.registry.add(defs)
	if err := errors.Join(s.opts.validate(), metersErr, defsErr); err != nil {
		s.meters.close()
		return nil, err
	}
	return s, nil
}

// Start begins the schedules. It does not wait for the guard.
// Jobs inherit the values of ctx, but not its cancellation. After a stop it returns [ErrStopped].
func (s *Scheduler) Start(ctx context.Context) error {
	return s.life.Start(ctx, func(base context.Context) {
		if s.opts.Disabled {
			s.emit(Event{Kind: EventDisabled})
			return
		}
		s.meters.observe(s)
		s.emit(Event{Kind: EventStarted})

		if s.guardClient != nil {
			s.guardClient.grace, s.guardClient.endGrace = s.life.Grace()
		}
		s.base = base
		loops := s.registry.start()
		launch(loops, s.now())
		s.guardClient.start()
	})
}

// Stop cancels running jobs, and waits until they return or ctx ends. In the second case its error
// wraps ctx's and names the jobs that it abandoned, which keep their claims until they return.
//
// A job that stops its scheduler must pass its own context: Stop then begins stopping and returns,
// as it does in an event callback.
func (s *Scheduler) Stop(ctx context.Context) error { return s.life.Stop(ctx) }

// Drain starts nothing new, retries included, and waits for running jobs to finish. If ctx ends
// first, it cancels them and waits up to two seconds more; its error then wraps ctx's and names
// them. From a job or a callback it behaves as [Scheduler.Stop] says.
func (s *Scheduler) Drain(ctx context.Context) error { return s.life.Drain(ctx) }

// Close cancels running jobs and waits for them, unless Stop or Drain has already abandoned them.
func (s *Scheduler) Close() error { return s.life.Close() }

// Run starts the scheduler, waits until ctx ends or it is stopped, and drains for up to
// Options.ShutdownTimeout. It returns nil if every job finished in that time.
func (s *Scheduler) Run(ctx context.Context) error {
	return s.life.Run(ctx, s.Start, s.opts.Clock, s.opts.ShutdownTimeout)
}

// launch begins schedules at one instant, so that equal triggers share their alarms.
func launch(loops []*loop, now instant) {
	for _, l := range loops {
		l.launch(now)
	}
}

func (s *Scheduler) now() instant {
	wall, back := s.alarms.Now()
	return instant{wall, back}
}

// instant is a reading of the scheduler's wall clock.
type instant struct {
	wall time.Time
	back time.Duration // the sum of that clock's steps back
}

// steady returns the time on a clock that has never stepped back.
func (i instant) steady() time.Time { return i.wall.Add(i.back) }

func (s *Scheduler) halt() {
	for _, l := range s.registry.withLeaving() {
		l.alarm.Ring()
	}
}

func (s *Scheduler) cancel() {
	for _, l := range s.registry.withLeaving() {
		if r := l.running(); r != nil {
			r.interrupt(ErrStopped)
		}
	}
}

func (s *Scheduler) busy() (names []string) {
	for _, l := range s.registry.withLeaving() {
		if l.running() != nil {
			names = append(names, l.name)
		}
	}
	return names
}

func (s *Scheduler) done() {
	s.meters.close()
	started := s.registry.isStarted()
	if started && s.guardClient != nil {
		s.guardClient.endGrace()
	}
	if started {
		s.emit(Event{Kind: EventStopped})
	}
}
