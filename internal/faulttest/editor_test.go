//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// editorConfig configures one process of the scenario of stored schedules. It edits them, and runs their tasks.
type editorConfig struct {
	Store   Address
	Skew    time.Duration
	Life    int // different for each process
	Lease   time.Duration
	Steady  int // schedules that all processes edit, and that must have a task for every second all the same
	Editors int // goroutines that each replace, pause and delete a schedule of their own
}

// editorReport says that a definition can make no more tasks, and how many it has made. The zero value stands
// for a run.
type editorReport struct {
	Generation string `json:",omitzero"`
	How        string `json:",omitzero"`
	Tasks      int    `json:",omitzero"`
}

// The ways in which a definition is retired.
const (
	byEdit     = "edit"
	byEditTx   = "edit in a transaction"
	byDelete   = "delete"
	byDeleteTx = "delete in a transaction"
	byPause    = "pause"
	byRollback = "rollback"
)

var retirements = []string{byEdit, byEditTx, byDelete, byDeleteTx, byPause, byRollback}

const (
	generationKey = "generation" // in the metadata: a name for the definition that made the task
	steadyGroup   = "steady"
)

// remembered is the result of a schedule's task.
type remembered struct {
	Name  string
	DueAt time.Time
	Args  string
}

var (
	rememberKind = workload.NewKind[string, remembered]("remember", persistent)
	editorRole   = NewRole("editor", editAndWork)
	errRollBack  = errors.New("roll back")
)

func editAndWork(ctx context.Context, c editorConfig, report func(editorReport)) error {
	client := connectWhenUp(ctx, c.Store)
	if ctx.Err() != nil {
		return nil
	}
	s, err := workload.New(workload.Options{
		Store: client.Tasks, Clock: SkewedClock(c.Skew), Lease: c.Lease, PollInterval: c.Lease / 4, ShutdownTimeout: c.Lease, Logger: silent,
	})
	if err != nil {
		return err
	}
	err = rememberKind.Handle(s, func(_ context.Context, task *workload.Task, args string) (remembered, error) {
		run, _ := task.ScheduledRun()
		report(editorReport{})
		return remembered{run.Name, run.DueAt, args}, nil
	})
	if err != nil {
		return err
	}

	var editors sync.WaitGroup
	for i := range c.Editors {
		e := &editor{Scheduler: s, config: c, client: client, report: report, name: fmt.Sprintf("own %d.%d", c.Life, i), turn: c.Life*c.Editors + i}
		editors.Go(func() { e.editOwn(ctx) })
		editors.Go(func() { e.editSteady(ctx) })
	}
	_ = s.Run(ctx) // a fault may cut the drain short
	editors.Wait()
	return nil
}

func steadyName(i int) string { return fmt.Sprint("steady ", i) }

// scheduleSteady stores one of several definitions that have the same occurrences.
func scheduleSteady(ctx context.Context, s *workload.Scheduler, i int, tx workload.Tx) error {
	everySecond := []string{"* * * * * *", "CRON_TZ=Asia/Tokyo * * * * * *", "DTSTART:20200101T000000Z RRULE:FREQ=SECONDLY"}
	trigger := must(belfry.ParseTrigger(everySecond[rand.N(len(everySecond))]))
	return rememberKind.Schedule(ctx, s, steadyName(i), trigger, padding(), workload.ScheduleOptions{Group: steadyGroup, CatchUp: true, Overlap: i%2 == 0, Tx: tx})
}

// padding makes half of all arguments too large to be kept in their schedule's row.
func padding() string { return strings.Repeat(" ", rand.N(2)*500) }

type editor struct {
	*workload.Scheduler
	config editorConfig
	client *Client
	report func(editorReport)
	name   string // of its own schedule
	turn   int    // says which way of retiring a definition comes next
}

// awaitFiring returns about when the other processes are making the next second's tasks.
func awaitFiring(ctx context.Context) {
	pause(ctx, time.Until(time.Now().Truncate(time.Second).Add(time.Second+rand.N(20*time.Millisecond))))
}

// inTx calls fn in a transaction that stays open for a while afterwards, and then commits if told to.
func (e *editor) inTx(ctx context.Context, commit bool, fn func(context.Context, workload.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*e.config.Lease)
	defer cancel()
	return e.client.InTx(ctx, "SELECT 1", func(tx workload.Tx) error {
		err := fn(ctx, tx)
		pause(ctx, rand.N(20*time.Millisecond))
		if err == nil && !commit {
			return errRollBack
		}
		return err
	})
}

// editSteady does only what must cost a steady schedule no occurrence, so it does not matter what fails.
func (e *editor) editSteady(ctx context.Context) {
	for awaitFiring(ctx); ctx.Err() == nil; awaitFiring(ctx) {
		i := rand.N(e.config.Steady)
		switch rand.N(4) {
		case 0:
			_ = scheduleSteady(ctx, e.Scheduler, i, nil)
		case 1:
			_ = e.inTx(ctx, rand.N(2) == 0, func(ctx context.Context, tx workload.Tx) error { return scheduleSteady(ctx, e.Scheduler, i, tx) })
		case 2:
			_ = e.inTx(ctx, false, func(ctx context.Context, tx workload.Tx) error { return e.Schedules().DeleteTx(ctx, tx, steadyName(i)) })
		case 3:
			_ = e.Schedules().Pause(ctx, steadyName(i))
			awaitFiring(ctx)
			_ = e.Schedules().Resume(ctx, steadyName(i))
		}
	}
}

// editOwn stores one definition after another, lets each run, and retires it. A call that fails may yet take
// effect, so it reports only a definition whose storing and retiring were both acknowledged.
func (e *editor) editOwn(ctx context.Context) {
	for ; ctx.Err() == nil; e.turn++ {
		generation := fmt.Sprintf("%s, turn %d", e.name, e.turn)
		err := e.schedule(ctx, generation, nil)
		if err == nil {
			err = e.Schedules().Resume(ctx, e.name)
		}
		awaitFiring(ctx)
		if err != nil {
			continue
		}
		awaitFiring(ctx)

		how := retirements[e.turn%len(retirements)]
		if how == byRollback {
			generation += ", rolled back"
			e.report(editorReport{Generation: generation, How: how})
			_ = e.inTx(ctx, false, func(ctx context.Context, tx workload.Tx) error { return e.schedule(ctx, generation, tx) })
			awaitFiring(ctx)
			continue
		}
		if e.retire(ctx, how, generation+", replaced") != nil {
			continue
		}
		tasks, err := e.Count(ctx, workload.Filter{Metadata: map[string]string{generationKey: generation}})
		if err == nil {
			e.report(editorReport{Generation: generation, How: how, Tasks: tasks})
		}
		awaitFiring(ctx) // at which it must make no task
	}
}

func (e *editor) retire(ctx context.Context, how, successor string) error {
	switch how {
	case byEdit:
		return e.schedule(ctx, successor, nil)
	case byEditTx:
		return e.inTx(ctx, true, func(ctx context.Context, tx workload.Tx) error { return e.schedule(ctx, successor, tx) })
	case byDelete:
		return e.Schedules().Delete(ctx, e.name)
	case byDeleteTx:
		return e.inTx(ctx, true, func(ctx context.Context, tx workload.Tx) error { return e.Schedules().DeleteTx(ctx, tx, e.name) })
	}
	return e.Schedules().Pause(ctx, e.name)
}

func (e *editor) schedule(ctx context.Context, generation string, tx workload.Tx) error {
	return rememberKind.Schedule(ctx, e.Scheduler, e.name, belfry.Cron("* * * * * *"), generation+padding(), workload.ScheduleOptions{
		Task: workload.TaskOptions{Metadata: map[string]string{generationKey: generation}}, Overlap: true, Tx: tx,
	})
}
