package belfry

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/triggerinfo"
	"github.com/belfry-go/belfry/internal/triggertext"
)

// ListExclusive reads every exclusive schedule in the guard, whether or not this scheduler hosts it,
// and returns them by name. It leaves out those that have been removed. The scheduler need not have
// been started. If the guard is not a [GuardLister], the error wraps [errors.ErrUnsupported].
//
// The reports are made from the guard's records alone. A definition has no Job, Timeout, Retry, Lease
// or Recover, and a state says nothing of this instance's own runs. A record that cannot be read
// shows as a problem of its schedule.
func (s *Scheduler) ListExclusive(ctx context.Context) ([]ScheduleReport, error) {
	if s.guardClient == nil {
		return nil, nil
	}
	entries, err := s.guardClient.claims.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("belfry: list exclusive schedules: %w", err)
	}
	reports := make([]ScheduleReport, len(entries))
	for i := range entries {
		reports[i] = reportOf(&entries[i])
	}
	return reports, nil
}

// ReadExclusive is [Scheduler.ListExclusive] for one name, and works on any guard.
func (s *Scheduler) ReadExclusive(ctx context.Context, name string) (ScheduleReport, error) {
	if !s.mayBeInGuard(name) {
		return ScheduleReport{}, scheduleError(name, ErrNotFound)
	}
	entry, err := s.guardClient.claims.Read(ctx, name)
	if err == nil && entry.Record.Dropped() {
		err = ErrNotFound
	}
	if err != nil {
		return ScheduleReport{}, scheduleError(name, err)
	}
	return reportOf(&entry), nil
}

// Refresh reads the records of the named exclusive schedules now, or of all if none is named, so that
// snapshots show what other instances have just done. Otherwise that takes up to 30 seconds. It
// passes over names that are not those of exclusive schedules on this scheduler.
func (s *Scheduler) Refresh(ctx context.Context, names ...string) error {
	if s.guardClient == nil || s.opts.Disabled {
		return nil
	}
	var loops []*loop
	if len(names) == 0 {
		loops = s.registry.byName()
	}
	for _, name := range names {
		if l, err := s.registry.find(name); err == nil {
			loops = append(loops, l)
		}
	}
	if err := s.guardClient.poll(ctx, loops); err != nil {
		return fmt.Errorf("belfry: refresh: %w", err)
	}
	if len(names) == 0 {
		s.guardClient.notePoll(nil)
	}
	return nil
}

func reportOf(e *claim.Entry) ScheduleReport {
	var at position
	at.Input, at.Status = e.Input()
	status := status{def: unhostedDefinition(e.Name, e.Record.Settings)}
	if owedSince := status.addPosition(&at, nil, e.Err == nil); !owedSince.IsZero() {
		status.noteOwedFor(at.Now.Sub(owedSince))
	}
	return status.report()
}

// unhostedDefinition returns as much of a definition as its record holds.
func unhostedDefinition(name string, stored claim.Settings) *definition {
	trigger, err := ParseTrigger(stored.Trigger)
	if err != nil {
		trigger = unknownTrigger(stored.Trigger)
	}
	d := ScheduleDefinition{
		Name: name, Trigger: trigger, Group: stored.Group, Exclusive: true,
		InitialDelay: stored.InitialDelay, Jitter: stored.Jitter, MaxLateness: stored.MaxLateness, CatchUp: stored.CatchUp,
	}
	return &definition{ScheduleDefinition: d, rules: d.rules()}
}

// unknownTrigger is the text of a trigger that only its hosts have.
type unknownTrigger string

func (unknownTrigger) Next(History, time.Time) time.Time { return time.Time{} }
func (t unknownTrigger) String() string                  { return string(t) }

// Info tells what it can of a trigger that lacks only its calendar, so that a backfill keeps to a
// fixed rate's grid and refuses a fixed delay.
func (t unknownTrigger) Info() triggerinfo.Info {
	text, _, _ := strings.Cut(string(t), " "+triggertext.Workdays+" ")
	inner, _ := ParseTrigger(text) // nil, of which nothing is known, if that cannot be read either
	info := triggerinfo.Of(inner)
	info.Custom = true
	return info
}

const (
	pollEvery  = 30 * time.Second
	sweepEvery = time.Hour
)

// guardClient is how a scheduler uses its guard. Now and then it reads every record that the scheduler
// hosts, to learn what other instances have changed, and deletes those that have expired.
type guardClient struct {
	s      *Scheduler
	claims *claim.Client
	alarm  clocks.Alarm

	// grace is for claims, and ends a moment after stopping begins. It is set when the scheduler starts.
	grace    context.Context
	endGrace context.CancelFunc

	nextSweep time.Time // a steady time, for watch alone

	mu      sync.Mutex
	pollErr error
}

func newGuardClient(s *Scheduler) *guardClient {
	guard := adaptGuard(s.opts.Guard)
	if s.opts.Disabled {
		guard.Load = func(context.Context, []string) ([]claim.Reply, error) { return nil, errDisabled } // every write follows a read
		guard.List = func(context.Context) ([]string, error) { return nil, errDisabled }
	}
	return &guardClient{s: s, claims: claim.NewClient(guard, s.opts.Clock, s.opts.Instance), alarm: clocks.NewAlarm()}
}

// adaptGuard converts between the public types and those of package claim, which cannot import them.
func adaptGuard(g Guard) claim.Guard {
	replies := func(records []GuardRecord, err error) ([]claim.Reply, error) {
		converted := make([]claim.Reply, len(records))
		for i, r := range records {
			converted[i] = claim.Reply(r)
		}
		return converted, err
	}
	adapted := claim.Guard{
		Load: func(ctx context.Context, names []string) ([]claim.Reply, error) { return replies(g.Load(ctx, names)) },
		Swap: func(ctx context.Context, writes []claim.Write) ([]claim.Reply, error) {
			converted := make([]GuardWrite, len(writes))
			for i, w := range writes {
				converted[i] = GuardWrite(w)
			}
			return replies(g.Swap(ctx, converted))
		},
	}
	if lister, ok := g.(GuardLister); ok {
		adapted.List = lister.List
	}
	return adapted
}

// start begins the periodic work.
func (c *guardClient) start() {
	if c == nil || !c.s.life.Enter() {
		return
	}
	c.s.alarms.Set(&c.alarm, c.s.now().wall.Add(pollEvery))
	go c.watch()
}

func (c *guardClient) watch() {
	ctx := c.s.life.Halted()
	defer func() {
		if ctx.Err() == nil { // a callback called runtime.Goexit
			go c.watch()
			return
		}
		c.s.alarms.Set(&c.alarm, time.Time{})
		c.s.life.Leave()
	}()
	for {
		c.alarm.Wait(ctx.Done())
		if ctx.Err() != nil {
			return
		}
		c.s.alarms.Set(&c.alarm, c.s.now().wall.Add(pollEvery))
		err := c.poll(ctx, c.s.registry.byName())
		if ctx.Err() == nil {
			c.notePoll(err)
		}
		if now := c.s.now().steady(); err == nil && !now.Before(c.nextSweep) {
			c.nextSweep = now.Add(sweepEvery)
			_ = c.claims.Sweep(ctx, c.s.hostsExclusive) // the records can wait for the next time
		}
	}
}

// poll reads the records of those loops that are exclusive, in one call.
func (c *guardClient) poll(ctx context.Context, loops []*loop) error {
	var schedules []*claim.Schedule
	for _, l := range loops {
		_, store := l.current()
		if shared := store.sharedSchedule(); shared != nil {
			schedules = append(schedules, shared)
		}
	}
	return c.claims.Poll(ctx, schedules)
}

// notePoll reports the first failure of a poll, and the first success after it.
func (c *guardClient) notePoll(err error) {
	c.mu.Lock()
	before := c.pollErr
	c.pollErr = err
	c.mu.Unlock()
	if err != nil && before == nil {
		c.s.emit(Event{Kind: EventGuardFailed, Err: err})
	} else if err == nil && before != nil {
		c.s.emit(Event{Kind: EventGuardRecovered})
	}
}

// trouble returns the error of the latest poll.
func (c *guardClient) trouble() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pollErr
}
