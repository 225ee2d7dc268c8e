package schedules

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/mark"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Firing is the chore that makes the tasks of the schedules that are due.
type Firing struct {
	*Schedules
	sweep   sweep
	pace    pace
	traffic traffic

	// nextUnfired is a row of a backlog that this process has seen and not yet fired, or empty. If the next page
	// lacks it, another process is working through the backlog.
	nextUnfired string

	overtakeAt time.Time // when next to fire the rows that have fallen due after a backlog
	warnedAt   time.Time
}

// NeededAt implements upkeep.Chore.
func (f *Firing) NeededAt(n *driver.Notice) time.Time {
	f.traffic.observe(n)
	return n.EntryWakeAt[rowSpace]
}

// Do implements upkeep.Chore.
func (f *Firing) Do(ctx context.Context) (next time.Time, err error) {
	if err := f.backlog.Acquire(ctx, 1); err != nil {
		return next, err
	}
	f.backlog.Release(1)
	if f.Stopping() {
		return next, nil
	}
	if until, standsBack := f.contention.standsBack(f.Client.Now()); standsBack {
		return until, nil
	}
	if f.sweep.recheckIsDue(f.Client.Now()) {
		p, err := f.firePage(ctx, f.sweep.recheckedTo)
		if err != nil {
			return next, err
		}
		f.sweep.noteRecheck(&p)
	}
	return f.fireOldest(ctx)
}

// fireOldest fires the sweep's next page, unless another process is seeing to that.
func (f *Firing) fireOldest(ctx context.Context) (next time.Time, err error) {
	began := time.Now()
	due, err := f.readPage(ctx, f.sweep.start())
	if err != nil {
		return next, err
	}
	if f.anotherIsAhead(due) {
		f.nextUnfired = due.Items[0].Name
		f.pace.noteBacklog()
		return f.contention.standBack(due.Now), nil
	}
	p, err := f.fire(ctx, due)
	took := time.Since(began)
	if err == nil && p.more {
		err = f.letLaterRowsOvertake(ctx, &p)
	}
	if err != nil {
		return next, err
	}
	next = f.sweep.note(&p)
	f.nextUnfired = p.following
	if !f.sweep.isInPass() {
		f.nextUnfired = "" // the next page begins elsewhere
	}
	if f.InMemory {
		return next, nil
	}
	if rest := f.pace.note(&p, took); rest > 0 && f.traffic.isShared() {
		_ = clocks.Sleep(ctx, clockwork.NewRealClock(), rest) // the upkeep sees that ctx has ended
	}
	return next, nil
}

func (f *Firing) anotherIsAhead(due dueRows) bool {
	return f.nextUnfired != "" && due.following != "" &&
		!slices.ContainsFunc(due.Items, func(e driver.Entry) bool { return e.Name == f.nextUnfired })
}

// letLaterRowsOvertake follows a page of a backlog. Now and then it fires the rows that have only just fallen
// due, which would otherwise wait for all of that backlog.
func (f *Firing) letLaterRowsOvertake(ctx context.Context, backlog *page) error {
	const interval, justNow = 50 * time.Millisecond, 2 * time.Second
	if !f.sweep.isInPass() {
		f.overtakeAt = backlog.now.Add(interval)
	}
	if backlog.now.Before(f.overtakeAt) {
		return nil
	}
	from := backlog.last.wakeAt.Add(time.Microsecond)
	if recent := backlog.now.Add(-justNow); recent.After(from) {
		from = recent
	}
	due, err := f.readPage(ctx, position{wakeAt: from})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(due.Items, func(e driver.Entry) bool { return e.Name == backlog.following }) {
		return nil // they are the backlog's next page
	}
	p, err := f.fire(ctx, due)
	if !p.more || p.written == 0 {
		f.overtakeAt = backlog.now.Add(interval)
	}
	return err
}

// visit is a look at a row that is due.
type visit struct {
	row  *row
	args []byte

	// These are set if a run was taken.
	passedOver int
	missed     bool
}

func (f *Firing) firePage(ctx context.Context, after position) (page, error) {
	due, err := f.readPage(ctx, after)
	if err != nil {
		return page{}, err
	}
	return f.fire(ctx, due)
}

// dueRows is a page of rows, and the name of the one that follows, if that is due too.
type dueRows struct {
	driver.Due[driver.Entry]
	following string
}

func (f *Firing) readPage(ctx context.Context, after position) (dueRows, error) {
	size := f.pace.pageSize()
	due, err := f.Client.DueEntries(ctx, driver.DueEntries{Space: rowSpace, AfterWakeAt: after.wakeAt, AfterName: after.name, Limit: size + 1})
	rows := dueRows{Due: due}
	if len(due.Items) > size {
		rows.Items, rows.following = due.Items[:size], due.Items[size].Name
	}
	return rows, err
}

// fire advances the rows of one page by a run each. One that owes more waits behind those that are due already.
func (f *Firing) fire(ctx context.Context, due dueRows) (page, error) {
	p := page{now: due.Now, nextDue: due.Next}
	if len(due.Items) == 0 {
		return p, nil
	}
	visits, taken := f.decode(due.Items)
	if taken < len(due.Items) {
		due.following = due.Items[taken].Name
	}
	p.last, p.following, p.more = positionOf(&due.Items[taken-1]), due.following, due.following != ""
	if err := f.readArgs(ctx, visits); err != nil {
		return p, err
	}
	if err := f.checkUnfinished(ctx, visits); err != nil {
		return p, err
	}

	changes := make([]driver.Change, 0, len(visits))
	planned := make([]*visit, 0, len(visits))
	for _, v := range visits {
		change, err := f.advance(v, due.Now)
		if err != nil {
			f.warn(v.row, err)
			continue
		}
		changes, planned = append(changes, change), append(planned, v)
	}
	if f.Stopping() {
		return page{now: due.Now}, nil
	}
	if len(changes) == writeSize && !f.InMemory {
		f.headStart.begin()
	}
	applied, err := f.Client.ApplyAll(ctx, changes)
	if err != nil {
		return p, err
	}

	for i, v := range planned {
		if applied[i] {
			p.written++
			f.Telemetry.ScheduleSkipped(v.row.entry.Name, v.row.definition.Kind, v.row.definition.Queue, v.passedOver, v.missed)
		}
	}
	p.refused, p.unreadable = len(planned)-p.written, taken-len(planned)
	if lostToAnother(p.refused, len(planned)) {
		err = f.standBackUnlessLocked(ctx, planned[slices.Index(applied, false)].row)
	}
	return p, err
}

// decode returns a visit for each entry that this process can read, and how many entries it has taken,
// which is fewer than all if their arguments are large.
func (f *Firing) decode(entries []driver.Entry) (visits []*visit, taken int) {
	for bytes := 0; taken < len(entries) && bytes < client.BatchBytes; taken++ {
		r := decodeRow(entries[taken])
		if _, err := f.triggerOf(r); err != nil {
			f.warn(r, err)
			continue
		}
		visits, bytes = append(visits, &visit{row: r, args: []byte(r.Args)}), bytes+r.ArgsApart
	}
	return visits, taken
}

// readArgs reads the arguments that are not in their rows. If they have changed since, so has the row.
func (f *Firing) readArgs(ctx context.Context, visits []*visit) error {
	var keys []driver.EntryKey
	var readers []*visit
	for _, v := range visits {
		if v.row.ArgsApart > 0 {
			keys, readers = append(keys, driver.EntryKey{Space: argsSpace, Name: v.row.entry.Name}), append(readers, v)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	entries, _, err := f.Client.Entries(ctx, keys)
	for i := range entries {
		readers[i].args = entries[i].Data
	}
	return err
}

// checkUnfinished looks at the oldest task that each row names, and lets the row go on if that has finished
// or is gone. Its mark, if one is on its way, then only adds to the history.
func (f *Firing) checkUnfinished(ctx context.Context, visits []*visit) error {
	var ids []driver.TaskID
	var rows []*row
	for _, v := range visits {
		if len(v.row.Unfinished) > 0 {
			ids, rows = append(ids, v.row.Unfinished[0].ID), append(rows, v.row)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	tasks, err := f.Client.GetAll(ctx, ids, 0)
	for i, task := range tasks {
		if task.State == 0 {
			rows[i].finish(ids[i], task.Now)
		} else if task.State.Terminal() {
			rows[i].finish(ids[i], task.FinishedAt)
		}
	}
	return err
}

// advance returns the change that starts a row's next run, if that is ready, and sets its next time.
func (f *Firing) advance(v *visit, now time.Time) (change driver.Change, err error) {
	var wakeAt time.Time
	err = f.plan(v.row, now, func(p *planner) {
		if step, waits := p.next(); step.Ready && !waits {
			change = f.take(p, v, step.Run)
		}
		wakeAt = p.wakeAt()
	})
	if err != nil {
		return change, err
	}
	write, err := v.row.write(wakeAt)
	change.Entries = []driver.EntryWrite{write}
	return change, err
}

// warn logs a schedule that this process cannot plan, but only one a minute, since there may be millions.
func (f *Firing) warn(r *row, err error) {
	if now := f.Client.Now(); now.Sub(f.warnedAt).Abs() >= time.Minute {
		f.warnedAt = now
		f.Telemetry.ScheduleUnreadable(r.entry.Name, err)
	}
}

// standBackUnlessLocked looks at a row that was refused. If it is unchanged, a caller's transaction has
// locked it, and no other process is seeing to the rows behind it.
func (f *Firing) standBackUnlessLocked(ctx context.Context, refused *row) error {
	entries, now, err := f.Client.Entries(ctx, []driver.EntryKey{refused.entry.EntryKey})
	if err == nil && entries[0].Version != refused.entry.Version {
		f.contention.standBack(now)
	}
	return err
}

// take moves the cursor past a run, and returns the change that inserts its task or, if it is too late,
// the mark that records that.
func (f *Firing) take(p *planner, v *visit, run plan.Occurrence) driver.Change {
	run.DueAt = run.DueAt.UTC() // JSON would lose the seconds of an offset
	zone := p.rules.TriggerOf(&p.Cursor, &run).Zone
	p.rules.Take(&p.Cursor, &run)
	v.passedOver, v.missed = run.Passed.Count, p.rules.TooLate(&run, p.now)
	if !v.missed {
		p.Sequence++
	}
	described, _ := json.Marshal(p.describe(&run, zone)) // its times have passed, so JSON can hold them

	if v.missed {
		p.Finish(&run, p.now)
		missed := runlog.Run{
			StartedAt: p.now, CompletedAt: p.now, Attempt: 1, Outcome: runlog.Missed, Instance: f.Instance,
			Err: fmt.Errorf("%v late, which is over MaxLateness (%v)", p.now.Sub(run.StartAt), p.rules.MaxLateness),
		}
		return driver.Change{Marks: []driver.Mark{mark.ForRun("", described, missed.Line())}}
	}

	d := &p.definition
	spec := d.Spec
	spec.Occurrence = described
	task := []driver.Record{{Kind: d.Kind, Queue: d.Queue, Partition: d.Partition, Priority: d.Priority, Spec: &spec, Payload: v.args}}
	f.Client.Accept(task, p.now)
	p.addUnfinished(unfinishedTask{ID: task[0].ID, KeepsCadence: run.Manual, Backfill: run.Backfill})
	return driver.Change{Inserts: task, Marks: rules.InsertMarks(task)}
}
