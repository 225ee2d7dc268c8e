//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/postgres"
)

const (
	scheduleLease = time.Second
	schedulePace  = 400 * time.Millisecond
)

// instanceConfig configures one process of the schedule scenario.
type instanceConfig struct {
	Store, Ledger Address
	Skew          time.Duration
	Schedules     int
}

// sighting is what an instance reports. Its times are Unix nanoseconds on the host's true clock.
type sighting struct {
	What string // "start", "end", "stall", "active", or the name of an event
	At   int64

	Name          string `json:",omitzero"`
	Due, Previous int64  `json:",omitzero"`
	Attempt       int    `json:",omitzero"`
	Token         uint64 `json:",omitzero"`
	Err           string `json:",omitzero"`
	Since         int64  `json:",omitzero"` // when a stall began
}

func sight(what string, run belfry.ScheduledRun) sighting {
	s := sighting{What: what, At: time.Now().UnixNano(), Name: run.Name, Due: run.DueAt.UnixNano(), Attempt: run.Attempt, Token: run.Token}
	if !run.PreviousDueAt.IsZero() {
		s.Previous = run.PreviousDueAt.UnixNano()
	}
	return s
}

// scheduleName gives a quarter of the schedules a ledger, and an eighth a job that outlasts its lease.
func scheduleName(i int) string {
	kind := [...]string{"ledger", "quick", "slow", "quick", "ledger", "quick", "quick", "quick"}[i%8]
	return fmt.Sprintf(`%s {%d} "é"?`, kind, i)
}

func keepsLedger(name string) bool { return strings.HasPrefix(name, "ledger") }

var instanceRole = NewRole("instance", func(ctx context.Context, c instanceConfig, report func(sighting)) error {
	store, ledger := connectWhenUp(ctx, c.Store), connectWhenUp(ctx, c.Ledger)
	if ctx.Err() != nil {
		return nil
	}
	in := &instance{report: report, book: markAndBook(ledger), changes: true}
	return in.run(ctx, store.Guard, c.Skew, c.Schedules)
})

type instance struct {
	report   func(sighting)
	book     belfry.Job // adds the run to the ledger, once
	changes  bool       // it also hosts the closing schedules, and keeps changing what it hosts
	activeAt atomic.Int64
}

// run hosts the schedules until ctx ends.
func (in *instance) run(ctx context.Context, guard belfry.Guard, skew time.Duration, schedules int) error {
	go watchStalls(in.report)
	defs := make([]belfry.ScheduleDefinition, schedules)
	for i := range defs {
		trigger := []belfry.Trigger{belfry.FixedRate(schedulePace), belfry.FixedDelay(schedulePace / 2), belfry.Cron("* * * * * *")}[i%3]
		name := scheduleName(i)
		defs[i] = belfry.ScheduleDefinition{Name: name, Trigger: trigger, Job: in.job, Exclusive: true, Recover: keepsLedger(name)}
	}
	s, err := belfry.New(belfry.Options{
		Guard: guard, Clock: SkewedClock(skew), DefaultLease: scheduleLease, Logger: silent, OnEvent: in.onEvent,
	}, defs...)
	if err == nil {
		err = s.Start(context.Background())
	}
	if err == nil && in.changes {
		err = in.keepChanging(ctx, s)
	}
	if err != nil {
		return err
	}
	<-ctx.Done()
	return s.Stop(context.Background())
}

func connectWhenUp(ctx context.Context, a Address) *Client {
	for ctx.Err() == nil {
		if c, err := a.Connect(ctx); err == nil {
			return c
		}
		pause(ctx, 50*time.Millisecond)
	}
	return nil
}

// watchStalls reports when this process was not running, whether the test froze it or the machine did.
func watchStalls(report func(sighting)) {
	for before := time.Now(); ; {
		time.Sleep(10 * time.Millisecond)
		now := time.Now()
		if now.Sub(before) > scheduleLease/20 {
			report(sighting{What: "stall", Since: before.UnixNano(), At: now.UnixNano()})
		}
		before = now
	}
}

func (in *instance) onEvent(e belfry.Event) {
	switch e.Kind {
	case belfry.EventSkipped, belfry.EventRunStarted: // either shows that the guard answers
		if tenth := time.Now().UnixMilli() / 100; in.activeAt.Swap(tenth) != tenth {
			in.report(sighting{What: "active", At: time.Now().UnixNano()})
		}
	case belfry.EventTakenOver, belfry.EventRecoveryAbandoned, belfry.EventRecordVanished:
		in.report(sight(e.Kind.String(), e.Run))
	}
}

func (in *instance) job(ctx context.Context, run belfry.ScheduledRun) (err error) {
	in.report(sight("start", run))
	switch {
	case keepsLedger(run.Name): // faults come both before the commit and after it
		pause(ctx, rand.N(schedulePace/3))
		err = in.book(ctx, run)
		pause(ctx, rand.N(schedulePace/3))
	case strings.HasPrefix(run.Name, "slow"):
		pause(ctx, rand.N(3*scheduleLease))
	default:
		pause(ctx, rand.N(schedulePace/20))
	}
	end := sight("end", run)
	if !errors.Is(err, postgres.ErrStaleToken) && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		end.Err = err.Error()
	}
	in.report(end)
	return err
}

// markAndBook keeps the ledger in a table. It tries for as long as it may, since a run that fails of
// its own accord is finished, and is not recovered.
func markAndBook(ledger *Client) belfry.Job {
	return func(ctx context.Context, run belfry.ScheduledRun) error {
		for {
			err := pgx.BeginFunc(ctx, ledger.Pool, func(tx pgx.Tx) error {
				first, err := ledger.Postgres.MarkRun(ctx, tx, run)
				if first {
					_, err = tx.Exec(ctx, "INSERT INTO ledger VALUES ($1, $2)", run.Name, run.DueAt.UnixNano())
				}
				return err
			})
			if err == nil || ctx.Err() != nil || errors.Is(err, postgres.ErrStaleToken) {
				return err
			}
			pause(ctx, 50*time.Millisecond)
		}
	}
}

func pause(ctx context.Context, d time.Duration) { _ = clocks.Sleep(ctx, clockwork.NewRealClock(), d) }
