package belfry

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/belfry-go/belfry/internal/lifecycle"
)

// registry has a scheduler's schedules, as their loops. Its lock is taken before that of any loop.
type registry struct {
	s *Scheduler

	mu      sync.Mutex
	started bool
	loops   map[string]*loop
	list    []*loop // the same, roughly in the order of adding, in which a walk misses the cache less
	groups  map[string]map[*loop]bool
	leaving map[string]*loop // removed, and not yet done with a run or with the guard
	sorted  []*loop          // of loops, by name; nil when that has changed
}

func newRegistry(s *Scheduler) *registry {
	return &registry{s: s, loops: map[string]*loop{}, groups: map[string]map[*loop]bool{}, leaving: map[string]*loop{}}
}

// start returns the loops that are to be launched now. Whoever adds one later launches it.
func (r *registry) start() []*loop {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = true
	return slices.Clone(r.list)
}

func (r *registry) isStarted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.started
}

func (r *registry) find(name string) (*loop, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.loops[name]; l != nil {
		return l, nil
	}
	return nil, scheduleError(name, ErrNotFound)
}

// unsorted returns the loops in no particular order.
func (r *registry) unsorted() []*loop {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.list)
}

// byName returns the loops in a slice that must not be changed.
func (r *registry) byName() []*loop {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sorted == nil {
		r.sorted = slices.SortedFunc(slices.Values(r.list), func(a, b *loop) int { return strings.Compare(a.name, b.name) })
	}
	return r.sorted
}

// withLeaving returns the loops, those of removed schedules that are still at work included.
func (r *registry) withLeaving() []*loop {
	r.mu.Lock()
	defer r.mu.Unlock()
	loops := make([]*loop, 0, len(r.loops)+len(r.leaving))
	return slices.AppendSeq(append(loops, r.list...), maps.Values(r.leaving))
}

// changes are what an edit leaves to be done once the lock is released.
type changes struct {
	added, updated, removed []*loop
	now                     instant
	started                 bool // otherwise Start launches the added ones
}

// edit calls fn with the lock held, unless the scheduler has begun to stop.
func (r *registry) edit(fn func(*changes) error) (changes, error) {
	c := changes{now: r.s.now()}
	r.mu.Lock()
	defer r.mu.Unlock()
	c.started = r.started
	if r.s.life.Phase() > lifecycle.Running {
		return c, ErrStopped
	}
	err := fn(&c)
	return c, err
}

// add adds all of the given schedules or none, and then reports everything that is wrong with them.
func (r *registry) add(given []ScheduleDefinition) (changes, error) {
	var errs []error
	defs := make([]*definition, len(given))
	for i, d := range given {
		var err error
		defs[i], err = r.s.define(d)
		if err != nil {
			errs = append(errs, err)
		}
	}
	return r.edit(func(c *changes) error {
		listed := make(map[string]bool, len(given))
		for _, d := range given {
			if d.Name != "" && (listed[d.Name] || r.loops[d.Name] != nil) {
				errs = append(errs, scheduleError(d.Name, errDuplicate))
			}
			listed[d.Name] = true
		}
		if errs != nil {
			return errors.Join(errs...)
		}
		for _, def := range defs {
			r.addLocked(c, def)
		}
		return nil
	})
}

func (r *registry) update(def *definition) (changes, error) {
	return r.edit(func(c *changes) error {
		l := r.loops[def.Name]
		if l == nil {
			return scheduleError(def.Name, ErrNotFound)
		}
		r.updateLocked(c, l, def, true)
		return nil
	})
}

// remove works after a stop too, since it starts nothing, and a caller that cleans up should not fail.
func (r *registry) remove(name string) (changes, error) {
	c := changes{now: r.s.now()}
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.loops[name]
	if l == nil {
		return c, scheduleError(name, ErrNotFound)
	}
	r.removeLocked(&c, l)
	return c, nil
}

// sync adds or updates the definitions in a group, and removes its schedules whose names are not listed.
func (r *registry) sync(group string, defs []*definition, listed map[string]bool) (changes, []error) {
	var errs []error
	c, err := r.edit(func(c *changes) error {
		for l := range r.groups[group] {
			if !listed[l.name] {
				r.removeLocked(c, l)
			}
		}
		for _, def := range defs {
			switch l := r.loops[def.Name]; {
			case l == nil:
				r.addLocked(c, def)
			case r.groups[group][l]:
				r.updateLocked(c, l, def, false)
			default:
				errs = append(errs, scheduleError(def.Name, fmt.Errorf("%w, outside group %q", errDuplicate, group)))
			}
		}
		return nil
	})
	if err != nil {
		return c, []error{err}
	}
	return c, errs
}

func (r *registry) addLocked(c *changes, def *definition) {
	def.series = r.s.meters.seriesOf(def)
	l := newLoop(r.s, def)
	l.awaitsPredecessor = r.leaving[l.name] != nil
	l.index = len(r.list)
	r.loops[l.name], r.list, r.sorted = l, append(r.list, l), nil
	r.regroupLocked(l, "", def.Group)
	c.added = append(c.added, l)
}

// updateLocked treats the schedule as edited if it is told to, or if any setting differs.
func (r *registry) updateLocked(c *changes, l *loop, def *definition, edited bool) {
	def.series = r.s.meters.seriesOf(def)
	old, _ := l.current()
	edited = edited || def.settings() != old.settings()
	l.redefine(def, edited, c.now)
	if edited {
		r.regroupLocked(l, old.Group, def.Group)
		c.updated = append(c.updated, l)
	}
}

func (r *registry) removeLocked(c *changes, l *loop) {
	def, _ := l.current()
	delete(r.loops, l.name)
	last := len(r.list) - 1
	r.list[last].index = l.index
	r.list[l.index], r.list[last] = r.list[last], nil
	r.list, r.sorted = r.list[:last], nil
	r.regroupLocked(l, def.Group, "")
	if l.remove(c.now) {
		r.leaving[l.name] = l
	}
	c.removed = append(c.removed, l)
}

func (r *registry) regroupLocked(l *loop, from, to string) {
	if members := r.groups[from]; members != nil {
		delete(members, l)
		if len(members) == 0 {
			delete(r.groups, from)
		}
	}
	if to != "" {
		if r.groups[to] == nil {
			r.groups[to] = map[*loop]bool{}
		}
		r.groups[to][l] = true
	}
}

// admitSuccessor lets the successor of a removed schedule begin, now that its loop has ended.
func (r *registry) admitSuccessor(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.leaving, name)
	if next := r.loops[name]; next != nil {
		next.mu.Lock()
		next.awaitsPredecessor = false
		next.mu.Unlock()
		next.alarm.Ring()
	}
}
