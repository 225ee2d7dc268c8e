package schedules

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"strconv"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/internal/storedtrigger"
	"github.com/belfry-go/belfry/internal/triggerinfo"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// ErrNameTaken is workload.ErrScheduleNameTaken.
var ErrNameTaken = errors.New("its name is taken by a schedule of another kind or group")

// TriggerError is workload.TriggerError.
type TriggerError struct{ Err error }

// Error says what is wrong with the trigger, and nothing else.
func (e *TriggerError) Error() string { return e.Err.Error() }

// Unwrap returns the cause, and fs.ErrInvalid.
func (e *TriggerError) Unwrap() []error { return []error{e.Err, fs.ErrInvalid} }

// maxBacklog bounds the earlier triggers that a row keeps, and so what edits can add to the cost of planning.
const maxBacklog = 50

// Request is the argument of [Schedules.Put].
type Request struct {
	Definition Definition // without its Trigger
	Trigger    belfry.Trigger
	Shift      belfry.Shift
	Args       []byte
	Tx         driver.Tx // or nil
}

// Put creates or replaces a schedule. The caller has admitted the new definition, and Put asks admit about
// the one that it replaces if that differs in what admit sees.
func (s *Schedules) Put(ctx context.Context, req Request, admit Admit) error {
	d := &req.Definition
	trigger, err := s.setTrigger(d, req.Trigger, req.Shift)
	if err != nil {
		return err
	}
	encoded, _ := json.Marshal(d) // text and numbers

	return s.update(ctx, req.Tx, d.Name, []string{historySpace, argsSpace}, func(found *stored) (*driver.Change, error) {
		r, change := found.row, new(driver.Change)
		if err := checkReplacement(r, d, admit); err != nil {
			return nil, err
		}
		isNew := !r.exists() || r.decodeErr != nil
		if !isNew && bytes.Equal(r.Definition, encoded) && bytes.Equal(found.payload(), req.Args) && !s.calendarHasChanged(r, found.now) {
			return nil, nil
		}
		if isNew || r.definition.triggerKey() != d.triggerKey() { // a trigger that has since ended is no mistake
			if err := checkFires(trigger, !isNew && !r.DueAt.IsZero(), found.now); err != nil {
				return nil, err
			}
		}

		if isNew {
			r = begin(found, d, change)
		} else if err := s.edit(r, d, found.now); err != nil {
			return nil, err
		}
		r.Definition, r.definition = encoded, *d
		setArgs(r, found.args, req.Args, change)
		write, err := s.save(r, found.now)
		change.Entries = append(change.Entries, write)
		return change, err
	})
}

// setTrigger checks a trigger against the rest of a definition, and writes its text there.
func (s *Schedules) setTrigger(d *Definition, t belfry.Trigger, shift belfry.Shift) (belfry.Trigger, error) {
	calendar, err := s.triggers.calendar(d.Calendar)
	if err != nil {
		return nil, badOptions(d, err.Error())
	}
	t = storedtrigger.Unwrap(t)
	info := triggerinfo.Of(t)
	switch {
	case info.Err != nil:
		return nil, &TriggerError{info.Err}
	case calendar == nil && (info.Calendars > 0 || shift != belfry.Skip):
		return nil, badOptions(d, "workdays need a calendar: name one of Options.Calendars in ScheduleOptions.Calendar")
	case info.Calendars > 0 && shift != belfry.Skip:
		return nil, badOptions(d, "the trigger has a shift of its own, so leave ScheduleOptions.Shift unset")
	case info.FixedDelay && d.CatchUp:
		return nil, &TriggerError{errors.New("a fixed delay has no occurrences to catch up on: use a fixed rate")}
	case info.FixedDelay && d.Overlap:
		return nil, &TriggerError{errors.New("a fixed delay counts from the end of each run, so its runs cannot overlap: use a fixed rate")}
	case calendar != nil && info.Calendars == 0:
		t = belfry.OnWorkdays(t, calendar, shift)
	}
	d.Trigger, err = storedtrigger.Encode(t, s.LeastGap)
	if err == nil {
		err = checkCount(d.Trigger)
	}
	if err == nil && calendar != nil { // the named one, whichever the trigger came with
		t, err = storedtrigger.Decode(d.Trigger, calendar)
	}
	if err != nil {
		return nil, &TriggerError{err}
	}
	return t, nil
}

// badOptions is a mistake of the program's, and so no TriggerError.
func badOptions(d *Definition, text string) error {
	return about(d.Name, rules.NewError(text, fs.ErrInvalid))
}

// maxCount bounds a recurrence's COUNT. Reading its text means counting to the last occurrence, and a process
// may do that at each of them. At the 100,000 that other schedules allow, it took up to 25 ms.
const maxCount = 1000

var countRule = regexp.MustCompile(`\bCOUNT=(\d+)`)

func checkCount(text string) error {
	if match := countRule.FindStringSubmatch(text); match != nil {
		if count, _ := strconv.Atoi(match[1]); count > maxCount {
			return fmt.Errorf("%s is over the limit of %d: end the rule with UNTIL instead", match[0], maxCount)
		}
	}
	return nil
}

// checkFires refuses a trigger that has no occurrence left. A single time that has passed runs at once, but
// not for a schedule that has run: it might count as done, and if not, edits could bring runs at any pace.
func checkFires(t belfry.Trigger, hasRun bool, now time.Time) error {
	return safe.Call(func() error { // a calendar is the user's code
		if err := storedtrigger.CheckFires(t, now); err != nil {
			return &TriggerError{err}
		}
		if hasRun && triggerinfo.Of(t).Once && !t.Next(belfry.History{Since: now}, now).After(now) {
			return &TriggerError{fmt.Errorf("%q has passed, and the schedule has run before: give a time to come", t)}
		}
		return nil
	})
}

// checkReplacement returns why a row cannot be given a definition.
func checkReplacement(r *row, d *Definition, admit Admit) error {
	old := &r.definition
	switch {
	case !r.exists():
		return nil
	case old.Group != d.Group || old.Kind != d.Kind && old.Kind != "": // a damaged row may have no kind
		return about(d.Name, ErrNameTaken)
	case errors.Is(r.decodeErr, rules.ErrNewerRelease):
		return about(d.Name, r.decodeErr)
	case r.decodeErr == nil && (old.Queue != d.Queue || old.Partition != d.Partition || !maps.Equal(old.Spec.Metadata, d.Spec.Metadata)):
		return admit(old)
	}
	return nil
}

// calendarHasChanged reports whether the next run is no longer the one that the row waits for, because
// its calendar has other holidays than it had.
func (s *Schedules) calendarHasChanged(r *row, now time.Time) (changed bool) {
	if r.definition.Calendar != "" && !r.Paused && !driver.Reached(r.Outlook.DueAt, now) {
		_ = s.plan(r, now, func(p *planner) { changed = !p.outlook().DueAt.Equal(p.Outlook.DueAt) })
	}
	return changed
}

// begin returns a new row. It waits for the tasks of a deleted schedule of the same name and kind.
func begin(found *stored, d *Definition, change *driver.Change) *row {
	r := &row{ID: rand.Text()[:12], entry: found.row.entry}
	r.Paused = found.row.Paused // of a damaged row, as far as that could be read
	r.Restart(found.now)
	earlier := decodeHistory(found.history)
	if earlier.Deleted.Kind == d.Kind {
		for _, id := range earlier.Deleted.Unfinished {
			r.addUnfinished(unfinishedTask{ID: id, KeepsCadence: true})
		}
	}
	earlier.removePages(change, 0)
	remove(change, found.history)
	return r
}

// edit moves a row's cursor over to another definition.
func (s *Schedules) edit(r *row, d *Definition, now time.Time) error {
	unreadable := s.plan(r, now, func(*planner) {}) // what was asked of the old trigger is settled by it, if possible
	oldTrigger := r.definition.triggerKey()
	r.definition = *d
	if !d.CatchUp {
		r.Backlog = nil
	}
	if oldTrigger == d.triggerKey() {
		return nil
	}
	if unreadable != nil && d.CatchUp {
		return about(d.Name, fmt.Errorf("this process cannot tell what it has to catch up on, so edit it from another or without CatchUp: %w", unreadable))
	}
	if err := s.plan(r, now, func(p *planner) { p.rules.Edit(&p.Cursor, oldTrigger, now) }); err != nil {
		return about(d.Name, err)
	}
	if len(r.Backlog) > maxBacklog {
		return &TriggerError{fmt.Errorf("the schedule has yet to catch up on %d earlier triggers: change it again once it has", maxBacklog)}
	}
	return nil
}

// payload returns the arguments, for which argsSpace must have been read.
func (found *stored) payload() []byte {
	if found.row.ArgsApart > 0 {
		return found.args.Data
	}
	return []byte(found.row.Args)
}

func setArgs(r *row, apart driver.Entry, args []byte, change *driver.Change) {
	if len(args) <= maxArgsInRow {
		r.Args, r.ArgsApart = string(args), 0
		remove(change, apart)
		return
	}
	r.Args, r.ArgsApart = "", len(args)
	if !bytes.Equal(apart.Data, args) {
		change.Entries = append(change.Entries, replace(apart, args))
	}
}

// Delete deletes a schedule with its history, in a caller's transaction unless tx is nil.
func (s *Schedules) Delete(ctx context.Context, tx driver.Tx, name string, admit Admit) error {
	existed := false
	err := s.update(ctx, tx, name, []string{historySpace, argsSpace}, func(found *stored) (*driver.Change, error) {
		r, change := found.row, new(driver.Change)
		existed = r.exists()
		if err := admit(&r.definition); err != nil || !existed {
			return nil, err
		}
		if errors.Is(r.decodeErr, rules.ErrNewerRelease) {
			return nil, about(name, r.decodeErr)
		}
		remove(change, r.entry)
		remove(change, found.args)
		decodeHistory(found.history).removePages(change, 0)

		left := history{entry: found.history, Deleted: deleted{Kind: r.definition.Kind}}
		for _, task := range r.Unfinished {
			left.Deleted.Unfinished = append(left.Deleted.Unfinished, task.ID)
		}
		left.write(change)
		return change, nil
	})
	if err == nil && !existed {
		return notFound(name)
	}
	return err
}
