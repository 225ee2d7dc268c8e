package belfry

import (
	"context"
	"log/slog"
	"time"
)

// EventKind says what happened. Its name and its level are stable.
type EventKind uint8

// The kinds of event. docs/observability.md says which fields each one sets.
const (
	EventStarted      EventKind = iota + 1 // the scheduler started
	EventDisabled                          // it did not, because of Options.Disabled
	EventStopped                           // its last job has returned
	EventClockStepped                      // its clock went back by Duration

	EventAdded
	EventUpdated
	EventRemoved
	EventPaused
	EventResumed
	EventRequested // by RunNow
	EventForgotten
	EventParked // the schedule's trigger failed

	EventRunStarted // once for each attempt
	EventRetrying   // an attempt failed, and another follows after Duration
	EventStuck      // the job goes on although its context has ended
	EventSucceeded
	EventFailed
	EventTimedOut
	EventCanceled
	EventClaimLost
	EventSkipped
	EventMissed

	EventGuardFailed       // the first failure in a row
	EventGuardRecovered    // the first success after it
	EventRecordVanished    // the guard lost a record, which is made again
	EventTakenOver         // another instance crashed in Run
	EventRecoveryAbandoned // Run has crashed too often to be granted again

	EventPassedOver        // Run is late, and stands in for earlier occurrences
	EventBackfillRequested // by Backfill
	EventBackfillCanceled  // by CancelBackfill
)

var eventKinds = [...]struct {
	name  string
	level slog.Level
}{
	EventStarted:      {"scheduler.started", slog.LevelInfo},
	EventDisabled:     {"scheduler.disabled", slog.LevelInfo},
	EventStopped:      {"scheduler.stopped", slog.LevelDebug},
	EventClockStepped: {"scheduler.clock_stepped", slog.LevelWarn},

	EventAdded:     {"schedule.added", slog.LevelDebug},
	EventUpdated:   {"schedule.updated", slog.LevelDebug},
	EventRemoved:   {"schedule.removed", slog.LevelDebug},
	EventPaused:    {"schedule.paused", slog.LevelDebug},
	EventResumed:   {"schedule.resumed", slog.LevelDebug},
	EventRequested: {"schedule.requested", slog.LevelDebug},
	EventForgotten: {"schedule.forgotten", slog.LevelDebug},
	EventParked:    {"schedule.parked", slog.LevelError},

	EventRunStarted: {"run.started", slog.LevelDebug},
	EventRetrying:   {"run.retrying", slog.LevelWarn},
	EventStuck:      {"run.stuck", slog.LevelError},
	EventSucceeded:  {"run.succeeded", slog.LevelDebug},
	EventFailed:     {"run.failed", slog.LevelError},
	EventTimedOut:   {"run.timed_out", slog.LevelError},
	EventCanceled:   {"run.canceled", slog.LevelInfo},
	EventClaimLost:  {"run.claim_lost", slog.LevelError},
	EventSkipped:    {"run.skipped", slog.LevelDebug},
	EventMissed:     {"run.missed", slog.LevelWarn},

	EventGuardFailed:       {"guard.failed", slog.LevelWarn},
	EventGuardRecovered:    {"guard.recovered", slog.LevelInfo},
	EventRecordVanished:    {"guard.record_vanished", slog.LevelWarn},
	EventTakenOver:         {"guard.taken_over", slog.LevelWarn},
	EventRecoveryAbandoned: {"guard.recovery_abandoned", slog.LevelError},

	EventPassedOver:        {"run.passed_over", slog.LevelWarn},
	EventBackfillRequested: {"schedule.backfill_requested", slog.LevelDebug},
	EventBackfillCanceled:  {"schedule.backfill_canceled", slog.LevelDebug},
}

// String returns the kind's name, such as "run.failed", which is also its log message.
func (k EventKind) String() string { return eventKinds[k.known()].name }

// Level returns the level at which the kind is logged.
func (k EventKind) Level() slog.Level { return eventKinds[k.known()].level }

// MarshalText implements [encoding.TextMarshaler].
func (k EventKind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

func (k EventKind) known() EventKind {
	if int(k) >= len(eventKinds) {
		return 0
	}
	return k
}

// Event is something that happened in a scheduler. Fields that do not apply are zero.
type Event struct {
	Kind     EventKind
	Time     time.Time
	Instance string
	Schedule string
	Run      ScheduledRun
	Outcome  Outcome
	Err      error
	Duration time.Duration // of the run, unless the kind says otherwise
}

// hasListener reports whether an event would reach anyone, so that a run need not build it otherwise.
func (s *Scheduler) hasListener(kind EventKind) bool {
	return s.opts.OnEvent != nil || s.opts.Logger.Enabled(context.Background(), kind.Level())
}

// emit calls user code, so no lock may be held.
func (s *Scheduler) emit(e Event) {
	if !s.hasListener(e.Kind) {
		return
	}
	e.Time, e.Instance = s.opts.Clock.Now().Round(0), s.opts.Instance
	s.log(e.Kind.Level(), e.Kind.String(), &e)
	if s.opts.OnEvent == nil {
		return
	}
	if err := s.life.Callback(func() { s.opts.OnEvent(e) }); err != nil {
		s.log(slog.LevelError, "scheduler.callback_panicked", &Event{Instance: e.Instance, Schedule: e.Schedule, Err: err})
	}
}

func (s *Scheduler) log(level slog.Level, message string, e *Event) {
	if !s.opts.Logger.Enabled(context.Background(), level) {
		return
	}
	attrs := append(make([]slog.Attr, 0, 8), slog.String("instance", e.Instance))
	if e.Schedule != "" {
		attrs = append(attrs, slog.String("schedule", e.Schedule))
	}
	if !e.Run.DueAt.IsZero() {
		attrs = append(attrs, slog.Time("due", e.Run.DueAt))
	}
	if e.Run.Attempt > 1 {
		attrs = append(attrs, slog.Int("attempt", e.Run.Attempt))
	}
	if e.Run.Manual {
		attrs = append(attrs, slog.Bool("manual", true))
	}
	if e.Run.Backfill != "" {
		attrs = append(attrs, slog.String("backfill", e.Run.Backfill))
	}
	if e.Run.PassedOver > 0 {
		attrs = append(attrs, slog.Int("passed_over", e.Run.PassedOver), slog.Time("first_passed_over", e.Run.FirstPassedOver))
	}
	if e.Duration != 0 {
		attrs = append(attrs, slog.Duration("duration", e.Duration))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.Any("error", e.Err))
	}
	// The logger contains its handler's panics. As a callback, the handler may also stop the scheduler.
	_ = s.life.Callback(func() { s.opts.Logger.LogAttrs(context.Background(), level, message, attrs...) })
}
