package belfry

import (
	"errors"
	"fmt"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/ident"
)

// ErrNotFound is returned, wrapped, for a name that the scheduler does not have.
var ErrNotFound = claim.ErrNotFound

// Add adds all of the schedules or, if any is invalid or its name is taken, none. On a running
// scheduler they begin at once.
func (s *Scheduler) Add(defs ...ScheduleDefinition) error {
	c, err := s.registry.add(defs)
	s.finishEdit(c)
	return err
}

// Update replaces the definition that has d's name, and keeps its history: with the same trigger
// no occurrence is lost or repeated. A new trigger owes from before now only what the old one owed
// too or, with CatchUp, all that the old one owed. A run in flight ends under the old definition.
func (s *Scheduler) Update(d ScheduleDefinition) error {
	def, err := s.define(d)
	if err != nil {
		return err
	}
	c, err := s.registry.update(def)
	s.finishEdit(c)
	return err
}

// Remove takes a schedule away from this scheduler. A run in flight goes on to its end, and a
// schedule added under the same name waits for it. An exclusive schedule is marked as removed in
// the guard, soon after the call. Unless another instance still hosts it, nothing is owed from then
// on, and its record goes after 30 days.
func (s *Scheduler) Remove(name string) error {
	c, err := s.registry.remove(name)
	s.finishEdit(c)
	return err
}

// Sync makes a group match a list: it adds, updates and removes, and leaves the timing of unchanged
// schedules alone. A definition with no Group joins the group.
//
// A bad definition does not block the rest: its error is joined into the result, and a schedule of
// that name stays as it was.
func (s *Scheduler) Sync(group string, defs ...ScheduleDefinition) error {
	if err := ident.CheckName(group); err != nil {
		return fmt.Errorf("belfry: Sync: group: %w", err)
	}
	var errs []error
	valid := make([]*definition, 0, len(defs))
	listed := make(map[string]bool, len(defs))
	for _, d := range defs {
		var def *definition
		var err error
		switch {
		case listed[d.Name]:
			err = scheduleError(d.Name, errDuplicate)
		case d.Group != "" && d.Group != group:
			err = scheduleError(d.Name, fmt.Errorf("Group: %q is not %q, which is being synced", d.Group, group))
		default:
			d.Group = group
			def, err = s.define(d)
		}
		listed[d.Name] = true
		if err != nil {
			errs = append(errs, err)
		} else {
			valid = append(valid, def)
		}
	}

	c, refusals := s.registry.sync(group, valid, listed)
	s.finishEdit(c)
	return errors.Join(append(errs, refusals...)...)
}

// Definition returns a schedule's definition, with its lease filled in.
func (s *Scheduler) Definition(name string) (ScheduleDefinition, bool) {
	l, err := s.registry.find(name)
	if err != nil {
		return ScheduleDefinition{}, false
	}
	def, _ := l.current()
	return def.ScheduleDefinition, true
}

var errDuplicate = errors.New("Name: duplicate: another schedule has it")

func scheduleError(name string, err error) error {
	return fmt.Errorf("belfry: schedule %.200q: %w", name, err)
}

// finishEdit wakes the loops of removed schedules, reports the changes, and launches the loops of added ones.
func (s *Scheduler) finishEdit(c changes) {
	if c.started && c.added != nil {
		defer launch(c.added, c.now) // last, so that no run is reported before its schedule
	}
	for _, l := range c.removed {
		l.alarm.Ring()
	}
	for _, l := range c.removed {
		s.emit(Event{Kind: EventRemoved, Schedule: l.name})
	}
	for _, l := range c.updated {
		s.emit(Event{Kind: EventUpdated, Schedule: l.name})
	}
	for _, l := range c.added {
		s.emit(Event{Kind: EventAdded, Schedule: l.name})
	}
}

// hostsExclusive reports whether the scheduler has an exclusive schedule of that name, and so needs
// its record in the guard.
func (s *Scheduler) hostsExclusive(name string) bool {
	def, found := s.Definition(name)
	return found && def.Exclusive
}
