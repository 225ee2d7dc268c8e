package belfry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/runlog"
)

// guardStore has the cursor of an exclusive schedule. Package claim speaks the protocol; this type
// gives it contexts and pauses between tries, and turns its notices into events.
type guardStore struct {
	l         *loop
	shared    *claim.Schedule
	inherited *plan.Cursor // guarded by the loop's mutex
}

func newGuardStore(l *loop, def *definition) *guardStore {
	g := &guardStore{l: l}
	g.shared = l.s.guardClient.claims.Host(l.name, def.terms(), g)
	return g
}

func (g *guardStore) open(instant)                    { g.shared.Open(g.inherited) }
func (g *guardStore) nextRenewal() time.Time          { return g.shared.NextRenewal() }
func (g *guardStore) prefetch() byte                  { return 0 }
func (g *guardStore) prepare()                        { g.shared.Prepare() }
func (g *guardStore) sharedSchedule() *claim.Schedule { return g.shared }

func (g *guardStore) redefine(def *definition, edited bool, _ instant) {
	g.shared.Redefine(def.terms(), edited)
}

func (g *guardStore) read(instant) (at position) {
	at.Input, at.Status = g.shared.Read()
	return at
}

// handOver leaves the requests in the record, where another instance may yet take them. withdrawTo
// moves them safely.
func (g *guardStore) handOver(now instant) plan.Cursor {
	c := g.read(now).Cursor
	c.RequestedAt, c.Backfill = time.Time{}, nil
	return c
}

func (g *guardStore) inherit(c plan.Cursor, now instant) {
	if c.Began.IsZero() {
		c.Began, c.Since = now.wall, now.wall
	}
	g.inherited = &c
}

func (g *guardStore) withdrawTo(successor cursorStore) {
	ctx, cancel := g.l.s.life.Grace()
	defer cancel()
	taken, err := g.shared.Withdraw(ctx)
	if err != nil {
		return // they stay in the record
	}
	_, _ = successor.amend(ctx, func(c *plan.Cursor, _ time.Time) (bool, error) { // which is in memory
		c.Request(taken.RequestedAt)
		if c.Backfill == nil {
			c.Backfill = taken.Backfill
		}
		return true, nil
	})
}

func (g *guardStore) amend(ctx context.Context, how amendment) (bool, error) {
	return g.shared.Amend(ctx, how)
}

func (g *guardStore) forget(ctx context.Context, _ bool) error { return g.shared.Forget(ctx) }

func (g *guardStore) refresh() (retryAt time.Time, ok bool) {
	err := g.shared.Maintain(g.l.s.life.Halted())
	if err == nil || g.l.isOver() {
		return time.Time{}, err == nil
	}
	g.l.noteSkip(GuardFailed, time.Time{}, err)
	return g.failed(err), false
}

func (g *guardStore) failed(err error) (retryAt time.Time) {
	wait := g.shared.Failed(err)
	return g.l.s.now().wall.Add(wait)
}

func (g *guardStore) tidy(version int64, c plan.Cursor) {
	g.shared.Tidy(g.l.s.life.Halted(), version, &c)
}

func (g *guardStore) claim(r *run, _ instant) bool {
	if _, current := g.l.current(); current != g {
		return false
	}
	// A stop lets the claim finish: were it granted unseen, nobody would run the occurrence.
	grant, ok := g.shared.Claim(g.l.s.guardClient.grace, &r.step, r.version)
	if ok {
		r.granted(grant, g.l.s.now())
		g.shared.Hold(r)
	}
	return ok
}

// noteProgress stores the attempt's number and whether it is stuck, without waiting for the next
// renewal. If it cannot, that renewal does it.
func (g *guardStore) noteProgress(r *run) (stored bool) {
	ctx, cancel := g.l.s.life.Grace()
	defer cancel()
	err := g.shared.Renew(ctx, r)
	if errors.Is(err, lease.ErrGone) {
		r.ClaimLost()
	}
	return err == nil
}

func (g *guardStore) giveBack() { g.endClaim(g.shared.GiveBack) }

func (g *guardStore) release(r *run) {
	g.shared.GiveWay()
	g.shared.Archive(g.l.s.life.Halted())
	end := claim.Ending{Outcome: runlog.Outcome(r.outcome), Err: r.err, Attempt: r.info.Attempt, CutShort: r.cutShort}
	g.endClaim(func(ctx context.Context) error { return g.shared.Release(ctx, end, g.since(r.ended)) })
}

func (g *guardStore) since(then instant) time.Duration {
	return g.l.s.now().steady().Sub(then.steady())
}

// endClaim makes the write that ends a claim. If a stop comes first, the claim expires as after a crash.
func (g *guardStore) endClaim(write func(context.Context) error) {
	if !g.keepTrying(write) {
		g.shared.Abandon()
	}
}

// keepTrying tries a call until it succeeds or the grace of a stop is over, and reports which.
func (g *guardStore) keepTrying(call func(context.Context) error) bool {
	ctx, cancel := g.l.s.life.Grace()
	defer cancel()
	for ctx.Err() == nil {
		err := call(ctx)
		if err == nil {
			return true
		}
		g.l.s.alarms.Set(&g.l.alarm, g.failed(err))
		g.l.alarm.Wait(ctx.Done())
	}
	return false
}

func (g *guardStore) close() {
	ctx, cancel := g.l.s.life.Grace()
	defer cancel()
	g.shared.Close(ctx)
}

func (g *guardStore) markRemoved(at instant) {
	g.keepTrying(func(ctx context.Context) error {
		if g.l.s.hostsExclusive(g.l.name) {
			return nil // it has been added again
		}
		return g.shared.Leave(ctx, g.since(at))
	})
}

// Wake implements [claim.Listener].
func (g *guardStore) Wake() { g.l.alarm.Ring() }

// Notify implements [claim.Listener].
func (g *guardStore) Notify(n claim.Notice) {
	e := Event{Schedule: g.l.name}
	switch n.Kind {
	case claim.Skipped:
		g.l.noteSkip(Skipped, n.Run.DueAt, nil)
		e.Kind, e.Outcome, e.Run = EventSkipped, Skipped, ScheduledRun{Name: g.l.name, DueAt: n.Run.DueAt}
	case claim.GuardFailed:
		e.Kind, e.Outcome, e.Err = EventGuardFailed, GuardFailed, n.Err
	case claim.GuardRecovered:
		e.Kind = EventGuardRecovered
	case claim.RecordVanished:
		e.Kind = EventRecordVanished
	case claim.TakenOver:
		e = lossEvent(EventTakenOver, g.l.name, &n.Run)
	case claim.RecoveryAbandoned:
		e = lossEvent(EventRecoveryAbandoned, g.l.name, &n.Run)
	}
	g.l.s.emit(e)
}

func lossEvent(kind EventKind, name string, r *runlog.Run) Event {
	return Event{
		Kind: kind, Schedule: name, Outcome: Outcome(r.Outcome),
		Run: ScheduledRun{Name: name, DueAt: r.DueAt, StartedAt: r.StartedAt, Manual: r.Manual, Backfill: r.Backfill, Attempt: r.Attempt},
		Err: fmt.Errorf("the run on %q: %w", r.Instance, r.Err),
	}
}
