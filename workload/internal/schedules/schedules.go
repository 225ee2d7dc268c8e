// Package schedules keeps stored schedules, and makes a task of each of their occurrences.
//
// A schedule is an entry of the store (row.go) that wakes when its next run is to start. One run goes
// like this:
//
//	fire.go     a chore reads the rows that are due, and advances each and inserts its task in one change
//	pace.go     it slows down in a long backlog, so that other queues go on
//	planner.go  package plan decides which run that is, as it does for any other schedule
//	ends.go     the end of the task leaves a mark, whose handler lets the next run go
//	history.go  and adds the outcome to the history, which outlives the task
//
// define.go creates, replaces and deletes schedules, control.go pauses and runs them, and status.go shows
// them. Every write is conditional on the row's version. That is why an occurrence makes one task however
// many processes try, and why none comes from a definition that has been replaced.
package schedules

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
)

// writeSize is how many schedules one call to the store changes. It keeps that call short, so that no
// renewal or claim waits long behind it.
const writeSize = 250

// Config is the argument of [New].
type Config struct {
	Client    *client.Client
	Telemetry *telemetry.Telemetry
	Instance  string

	Calendars map[string]belfry.Calendar
	LeastGap  time.Duration // between the occurrences of a trigger that is stored

	InMemory bool        // the store answers at once
	Stopping func() bool // reports whether the scheduler has begun to stop
}

// Schedules is safe for concurrent use. It holds nothing for any one schedule.
type Schedules struct {
	Config
	triggers *triggers

	// backlog is held while a backlog of marks is handled. Firing waits for it, so that it cannot bury the
	// marks of other queues under those of its own tasks.
	backlog *semaphore.Weighted

	headStart  headStart
	contention contention
}

// New returns the schedules of a store. The caller adds a [Firing] and an [Ends] to the upkeep.
func New(config Config) *Schedules {
	return &Schedules{Config: config, triggers: newTriggers(config.Calendars), backlog: semaphore.NewWeighted(1)}
}

// Admit decides whether a call may go on. If there is no such schedule, it is given only the name, so that
// a caller who is refused does not learn which exist.
type Admit func(*Definition) error

func notFound(name string) error {
	return rules.NewError(fmt.Sprintf("workload: there is no stored schedule %.200q", name), rules.ErrNotFound, belfry.ErrNotFound)
}

func about(name string, err error) error { return fmt.Errorf("workload: schedule %q: %w", name, err) }

// stored is the entries of one schedule at one moment. Those that were not asked for are zero.
type stored struct {
	row           *row
	history, args driver.Entry
	now           time.Time
}

// read returns a schedule's row, which need not exist, and its entries in the other spaces given.
func (s *Schedules) read(ctx context.Context, tx driver.Tx, name string, spaces ...string) (stored, error) {
	if ident.CheckName(name) != nil {
		return stored{}, notFound(name)
	}
	keys := []driver.EntryKey{{Space: rowSpace, Name: name}}
	for _, space := range spaces {
		keys = append(keys, driver.EntryKey{Space: space, Name: name})
	}
	entries, now, err := s.Client.EntriesIn(ctx, tx, keys)
	if err != nil {
		return stored{}, err
	}
	found := stored{row: decodeRow(entries[0]), now: now.UTC()}
	for _, entry := range entries[1:] {
		if entry.Space == historySpace {
			found.history = entry
		} else {
			found.args = entry
		}
	}
	return found, nil
}

// admit fails unless the call is admitted and the schedule exists.
func (found *stored) admit(admit Admit) error {
	if err := admit(&found.row.definition); err != nil {
		return err
	}
	if !found.row.exists() {
		return notFound(found.row.entry.Name)
	}
	return nil
}

// update reads a schedule and makes the change that decide returns, until no other write comes between. A
// nil change means that the work is already done.
func (s *Schedules) update(ctx context.Context, tx driver.Tx, name string, spaces []string, decide func(*stored) (*driver.Change, error)) error {
	if err := s.Client.CheckTx(tx); err != nil {
		return err
	}
	return client.UntilDone(ctx, func() (bool, error) {
		found, err := s.read(ctx, tx, name, spaces...)
		if err != nil {
			return false, err
		}
		change, err := decide(&found)
		switch {
		case err != nil:
			return false, err
		case change == nil && tx == nil:
			return true, s.Client.Confirm(ctx)
		case change == nil:
			// The caller's commit must find the schedule as it is now, as it would after a write.
			change = &driver.Change{Checks: []driver.EntryCheck{{EntryKey: found.row.entry.EntryKey, Expect: found.row.entry.Version}}}
		}
		return s.Client.ApplyIn(ctx, tx, change)
	})
}

// replace returns the write that gives an entry, which need not exist, other data.
func replace(old driver.Entry, data []byte) driver.EntryWrite {
	return driver.EntryWrite{Entry: driver.Entry{EntryKey: old.EntryKey, Version: ident.NewVersion(), Data: data}, Expect: old.Version}
}

// remove adds the deletion of an entry to a change, if the entry exists.
func remove(change *driver.Change, old driver.Entry) {
	if old.Version != 0 {
		change.Entries = append(change.Entries, driver.EntryWrite{Entry: driver.Entry{EntryKey: old.EntryKey}, Expect: old.Version})
	}
}
