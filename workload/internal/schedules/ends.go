package schedules

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/mark"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Ends handles the marks of topic [mark.Run]: it records how runs have ended, and lets the next ones go.
type Ends struct{ *Schedules }

// runMark is a decoded mark.
type runMark struct {
	id   int64
	task driver.TaskID // empty for a run that was missed
	occurrence
	run runlog.Run // without an outcome if the task has been retried by hand
}

// scheduleMarks is the marks of one schedule, oldest first.
type scheduleMarks struct {
	name  string
	marks []runMark
}

// Handle is an upkeep.MarkHandler. It takes only as many marks as one write holds, since those of other topics
// wait meanwhile.
func (e *Ends) Handle(ctx context.Context, marks []mark.Mark) (done int, err error) {
	if _, standsBack := e.contention.standsBack(e.Client.Now()); standsBack || e.headStart.isOn() {
		return 0, nil
	}
	if len(marks) > client.BatchSize/2 {
		if err := e.backlog.Acquire(ctx, 1); err != nil {
			return 0, err
		}
		defer e.backlog.Release(1)
	}

	for part := range slices.Chunk(marks, writeSize) {
		done, err = e.handle(ctx, part)
		if _, standsBack := e.contention.standsBack(e.Client.Now()); standsBack || done > 0 || err != nil {
			break
		}
	}
	return done, err
}

func (e *Ends) handle(ctx context.Context, marks []mark.Mark) (done int, err error) {
	left, damaged := groupMarks(marks)
	if len(damaged) > 0 {
		if _, err := e.Client.Apply(ctx, &driver.Change{DoneMarks: damaged}); err != nil {
			return 0, err
		}
	}
	// A row that was refused has most likely just been fired or edited, and its next run should not wait.
	const mostTries = 3
	done = len(damaged)
	for tries := 0; tries < mostTries && len(left) > 0 && err == nil; tries++ {
		var n int
		left, n, err = e.record(ctx, left)
		done += n
	}
	return done, err
}

func groupMarks(marks []mark.Mark) (all []*scheduleMarks, damaged []int64) {
	byName := map[string]*scheduleMarks{}
	for _, m := range marks {
		decoded := runMark{id: m.ID, task: driver.TaskID(m.Subject)}
		described, ending := m.Run()
		err := json.Unmarshal(described, &decoded.occurrence)
		if err == nil && ending != "" {
			decoded.run, err = runlog.Parse(ending)
		}
		if err != nil || ident.CheckName(decoded.Schedule) != nil {
			damaged = append(damaged, m.ID)
			continue
		}
		one := byName[decoded.Schedule]
		if one == nil {
			one = &scheduleMarks{name: decoded.Schedule}
			byName[one.name], all = one, append(all, one)
		}
		one.marks = append(one.marks, decoded)
	}
	return all, damaged
}

// record makes one try at each schedule. It returns those that are worth another, and how many marks it
// has dealt with.
func (e *Ends) record(ctx context.Context, all []*scheduleMarks) (refused []*scheduleMarks, done int, err error) {
	keys := make([]driver.EntryKey, 0, 2*len(all))
	for _, one := range all {
		keys = append(keys, driver.EntryKey{Space: rowSpace, Name: one.name}, driver.EntryKey{Space: historySpace, Name: one.name})
	}
	entries, now, err := e.Client.Entries(ctx, keys)
	if err != nil {
		return nil, 0, err
	}
	if err := e.dropHandled(ctx, all); err != nil {
		return nil, 0, err
	}

	var changes []driver.Change
	var written []*scheduleMarks
	lost := 0
	for i, one := range all {
		if len(one.marks) == 0 {
			lost++
		} else if change, ok := e.apply(one.marks, entries[2*i], entries[2*i+1], now); ok {
			changes, written = append(changes, change), append(written, one)
		}
	}
	applied, err := e.Client.ApplyAll(ctx, changes)
	if err != nil {
		return nil, 0, err
	}
	for i, one := range written {
		if applied[i] {
			done += len(one.marks)
		} else {
			refused, lost = append(refused, one), lost+1
		}
	}
	if lostToAnother(lost, len(all)) {
		if handled, err := e.anotherHasHandled(ctx, all, written, applied); handled || err != nil {
			e.contention.standBack(e.Client.Now())
			return nil, done, err
		}
	}
	return refused, done, nil
}

// dropHandled leaves out the marks that are no longer in the store. Called after the entries have been read,
// it keeps a run from being recorded twice: whoever handles a mark that is still there changes those
// entries, and so has this process's write refused.
func (e *Ends) dropHandled(ctx context.Context, all []*scheduleMarks) error {
	oldest := int64(math.MaxInt64)
	for _, one := range all {
		for _, m := range one.marks {
			oldest = min(oldest, m.id)
		}
	}
	stored, err := e.Client.Marks(ctx, oldest-1)
	if err != nil {
		return err
	}
	present := make(map[int64]bool, len(stored))
	for _, m := range stored {
		present[m.ID] = true
	}
	for _, one := range all {
		one.marks = slices.DeleteFunc(one.marks, func(m runMark) bool { return !present[m.id] })
	}
	return nil
}

// anotherHasHandled reports whether another process has handled the marks that this one could not. If not, their
// rows have been fired or are locked.
func (e *Ends) anotherHasHandled(ctx context.Context, part, written []*scheduleMarks, applied []bool) (bool, error) {
	if err := e.dropHandled(ctx, part); err != nil {
		return false, err
	}
	gone := 0
	for _, one := range part {
		if i := slices.Index(written, one); len(one.marks) == 0 && (i < 0 || !applied[i]) {
			gone++
		}
	}
	return lostToAnother(gone, len(part)), nil
}

// apply returns the change that deals with a schedule's marks, or false if they are for a later release.
func (e *Ends) apply(marks []runMark, rowEntry, historyEntry driver.Entry, now time.Time) (change driver.Change, ok bool) {
	r, h := decodeRow(rowEntry), decodeHistory(historyEntry)
	if errors.Is(r.decodeErr, rules.ErrNewerRelease) {
		return change, false
	}
	for _, m := range marks {
		change.DoneMarks = append(change.DoneMarks, m.id)
		isOwn := r.exists() && m.ScheduleID == r.ID
		if m.run.Outcome == 0 {
			if isOwn {
				r.addUnfinished(unfinishedTask{ID: m.task, KeepsCadence: true})
			}
			continue
		}
		r.finish(m.task, m.run.CompletedAt)
		h.Deleted.Unfinished = slices.DeleteFunc(h.Deleted.Unfinished, func(id driver.TaskID) bool { return id == m.task })
		if isOwn {
			m.run.DueAt, m.run.Manual, m.run.Backfill, m.run.Passed = m.DueAt, m.Manual, m.Backfill, m.Passed
			m.run.Task = string(m.task)
			h.add(&m.run)
		}
	}
	h.write(&change)

	if r.exists() && r.decodeErr == nil {
		if write, err := e.save(r, now); err == nil {
			change.Entries = append(change.Entries, write)
			return change, true
		}
	}
	change.Checks = []driver.EntryCheck{{EntryKey: rowEntry.EntryKey, Expect: rowEntry.Version}}
	return change, true
}
