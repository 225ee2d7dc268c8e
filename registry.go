package belfry

import (
	"errors"
	"fmt"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// ErrNotFound is returned, wrapped, for a name that the scheduler does not have.
var ErrNotFound = claim.ErrNotFound

// Add adds all of the schedules or, if any is invalid or its name is taken, none. On a running
// scheduler they begin at once.
func (s *Scheduler) Add(defs ...ScheduleDefinition) error {
	c, err := s.insert(defs)
	s.announce(c)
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
	c, err := s.edit(func(c *changes) error {
		l := s.loops[d.Name]
		if l == nil {
			return scheduleError(d.Name, ErrNotFound)
		}
		s.updateLocked(c, l, def, true)
		return nil
	})
	s.announce(c)
	return err
}

// Remove takes a schedule away from this scheduler. A run in flight goes on to its end, and a
// schedule added under the same name waits for it. An exclusive schedule is marked as removed in
// the guard, soon after the call. Unless another instance still hosts it, nothing is owed from then
// on, and its record goes after 30 days.
func (s *Scheduler) Remove(name string) error {
	c := changes{now: s.now()}
	s.mu.Lock()
	l := s.loops[name]
	if l != nil {
		s.removeLocked(&c, l)
	}
	s.mu.Unlock()
	if l == nil {
		return scheduleError(name, ErrNotFound)
	}
	s.announce(c)
	return nil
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

	c, err := s.edit(func(c *changes) error {
		for l := range s.groups[group] {
			if !listed[l.name] {
				s.removeLocked(c, l)
			}
		}
		for _, def := range valid {
			switch l := s.loops[def.Name]; {
			case l == nil:
				s.addLocked(c, def)
			case s.groups[group][l]:
				s.updateLocked(c, l, def, false)
			default:
				errs = append(errs, scheduleError(def.Name, fmt.Errorf("%w, outside group %q", errDuplicate, group)))
			}
		}
		return nil
	})
	s.announce(c)
	return errors.Join(append(errs, err)...)
}

// Definition returns a schedule's definition, with its lease filled in.
func (s *Scheduler) Definition(name string) (ScheduleDefinition, bool) {
	l, err := s.find(name)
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

func (s *Scheduler) find(name string) (*loop, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.loops[name]; l != nil {
		return l, nil
	}
	return nil, scheduleError(name, ErrNotFound)
}

// changes are what an edit leaves to be done once the lock is released.
type changes struct {
	added, updated, removed []*loop
	now                     instant
	started                 bool // otherwise Start launches the added ones
}

func (s *Scheduler) edit(fn func(*changes) error) (changes, error) {
	c := changes{now: s.now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.started = s.base != nil
	if s.life.Phase() > lifecycle.Running {
		return c, ErrStopped
	}
	err := fn(&c)
	return c, err
}

func (s *Scheduler) announce(c changes) {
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

func (s *Scheduler) insert(defs []ScheduleDefinition) (changes, error) {
	var errs []error
	valid := make([]*definition, len(defs))
	for i, d := range defs {
		var err error
		valid[i], err = s.define(d)
		if err != nil {
			errs = append(errs, err)
		}
	}
	return s.edit(func(c *changes) error {
		listed := make(map[string]bool, len(defs))
		for _, d := range defs {
			if d.Name != "" && (listed[d.Name] || s.loops[d.Name] != nil) {
				errs = append(errs, scheduleError(d.Name, errDuplicate))
			}
			listed[d.Name] = true
		}
		if errs != nil {
			return errors.Join(errs...)
		}
		for _, def := range valid {
			s.addLocked(c, def)
		}
		return nil
	})
}

func (s *Scheduler) addLocked(c *changes, def *definition) {
	def.series = s.meters.seriesOf(def)
	l := newLoop(s, def)
	l.awaitsPredecessor = s.leaving[l.name] != nil
	l.index = len(s.list)
	s.loops[l.name], s.list, s.sorted = l, append(s.list, l), nil
	s.regroupLocked(l, "", def.Group)
	c.added = append(c.added, l)
}

// updateLocked treats the schedule as edited if it is told to, or if any setting differs.
func (s *Scheduler) updateLocked(c *changes, l *loop, def *definition, edited bool) {
	def.series = s.meters.seriesOf(def)
	old, _ := l.current()
	edited = edited || def.settings() != old.settings()
	l.redefine(def, edited, c.now)
	if edited {
		s.regroupLocked(l, old.Group, def.Group)
		c.updated = append(c.updated, l)
	}
}

func (s *Scheduler) removeLocked(c *changes, l *loop) {
	def, _ := l.current()
	delete(s.loops, l.name)
	last := len(s.list) - 1
	s.list[last].index = l.index
	s.list[l.index], s.list[last] = s.list[last], nil
	s.list, s.sorted = s.list[:last], nil
	s.regroupLocked(l, def.Group, "")
	if l.remove(c.now) {
		s.leaving[l.name] = l
	}
	c.removed = append(c.removed, l)
}

func (s *Scheduler) regroupLocked(l *loop, from, to string) {
	if members := s.groups[from]; members != nil {
		delete(members, l)
		if len(members) == 0 {
			delete(s.groups, from)
		}
	}
	if to != "" {
		if s.groups[to] == nil {
			s.groups[to] = map[*loop]bool{}
		}
		s.groups[to][l] = true
	}
}

// admitSuccessor lets the successor of a removed schedule begin, now that its loop has ended.
func (s *Scheduler) admitSuccessor(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.leaving, name)
	if next := s.loops[name]; next != nil {
		next.mu.Lock()
		next.awaitsPredecessor = false
		next.mu.Unlock()
		next.alarm.Ring()
	}
}

// hostsExclusive reports whether the scheduler has an exclusive schedule of that name, and so needs
// its record in the guard.
func (s *Scheduler) hostsExclusive(name string) bool {
	def, found := s.Definition(name)
	return found && def.Exclusive
}
