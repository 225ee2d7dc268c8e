package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Watch yields a task's status now and whenever it changes, until it is terminal. A slow reader
// gets the latest status and misses those between. An error, such as ctx's, ends the sequence.
func (s *Scheduler) Watch(ctx context.Context, id TaskID) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		err := s.admitOn(ctx, OpStatus, id, "")
		if err == nil {
			var last *Record
			err = s.follow(ctx, id.clean(), 0, func(r *Record) bool {
				same := last != nil && r.looksLike(last)
				last = r
				return same || yield(r.status(), nil) && !r.State.Terminal()
			})
		}
		if err != nil {
			yield(Status{}, err)
		}
	}
}

var errNotStarted = errors.New("the task is still queued: no started scheduler handles its kind and has a free slot")

// follow shows each reading of a task to more, until that returns false. It reads again when told
// of a change, when the task is due, and at each poll, and it waits out a failing store.
func (s *Scheduler) follow(ctx context.Context, id TaskID, parts Parts, more func(*Record) bool) error {
	w := &watcher{id: id, changed: make(chan struct{}, 1), task: s.taskOf(ctx)}
	s.listen()
	s.mu.Lock()
	s.watchers.byTask[id] = append(s.watchers.byTask[id], w)
	s.unlock()
	defer func() {
		s.mu.Lock()
		defer s.unlock()
		remove(s.watchers.byTask, id, w)
	}()

	shared := id.stored() && s.store.own == nil
	var failure, waiting error // why the wait has gone on
	for polls := 0; ; polls++ {
		phase := s.life.Phase()
		r, err := s.read(ctx, id, parts)
		var wait time.Duration
		if shared { // soon at first, since notices may not be arriving
			wait = max(s.opts.PollInterval>>max(4-polls, 0), 1)
		}
		switch {
		case err != nil && ctx.Err() != nil && cmp.Or(failure, waiting) != nil:
			return lifecycle.Because(err, cmp.Or(failure, waiting))
		case isStoreError(err) && phase != lifecycle.Stopped:
			failure = err
		case err != nil:
			return err
		case !more(r):
			return nil
		case !shared && r.State == Queued && (phase == lifecycle.Stopped || phase > lifecycle.Running && w.task != nil):
			return fmt.Errorf("%w: task %q will not start", belfry.ErrStopped, r.Kind)
		default:
			if failure, waiting = nil, nil; r.Ready && r.Attempt == 0 {
				waiting = errNotStarted
			}
			if left := r.WakeAt.Sub(s.store.now()); id.stored() && !r.WakeAt.IsZero() && (wait == 0 || left > 0 && left < wait) {
				wait = max(left, 1)
			}
			// On a shared store, other processes get a moment to take the task.
			passedOver := r.Ready && min(s.store.now().Sub(r.CreatedAt), s.store.now().Sub(r.RunAt)) >= 2*s.opts.PollInterval
			if err := s.parkOn(w, r, !shared || passedOver); err != nil {
				return err
			}
		}
		s.sleep(ctx, wait, w.changed)
		s.unpark(w)
	}
}

// watcher is a wait for a task to change.
type watcher struct {
	id      TaskID
	changed chan struct{}

	// Of a wait by a handler: see deadlock.go.
	task    *Task
	queue   string // in which the awaited task needs a slot of this process, if it does
	forRoom bool
	freed   uint64 // room.freed, when the wait for room was found fruitless
}

// watchers is guarded by the scheduler's mutex.
type watchers struct {
	byTask map[TaskID][]*watcher
	parked map[TaskID][]*watcher // by the waiting handler's task
	broad  *time.Timer           // a signal to all is on its way
}

func remove(from map[TaskID][]*watcher, id TaskID, w *watcher) {
	if from[id] = slices.DeleteFunc(from[id], func(other *watcher) bool { return other == w }); len(from[id]) == 0 {
		delete(from, id)
	}
}

func (ws *watchers) signal(id TaskID) {
	for _, w := range ws.byTask[id] {
		if w.task != nil {
			remove(ws.parked, w.task.ID(), w)
		}
		nudge(w.changed)
	}
}

func (ws *watchers) signalAll() {
	for id := range ws.byTask {
		ws.signal(id)
	}
}

// listen subscribes to a shared store's notices, from the first need until the scheduler stops.
func (s *Scheduler) listen() {
	if s.store.own == nil {
		s.listening.Do(func() { s.unlisten = s.store.Listen(s.notice) })
	}
}

// notice acts on news of the store, from this process or another.
func (s *Scheduler) notice(n Notice) {
	s.mu.Lock()
	defer s.unlock()
	for _, id := range n.Changed {
		s.watchers.signal(id)
	}
	for _, id := range n.Canceled {
		if t := s.claimed[id]; t != nil {
			t.confirmCancel()
		} else if s.claims > 0 {
			s.canceled = append(s.canceled, id)
		}
	}
	if ws := &s.watchers; (n.ManyChanged || n.Missed) && len(ws.byTask) > 0 && ws.broad == nil {
		// Every watcher will read its task, so the more there are, the less often.
		ws.broad = time.AfterFunc(time.Duration(len(ws.byTask))*50*time.Microsecond, func() {
			s.mu.Lock()
			defer s.unlock()
			ws.broad = nil
			ws.signalAll()
		})
	}
	if s.halted || s.base == nil {
		return
	}
	for _, source := range n.Ready {
		if s.handlers[source.Kind] != nil && s.serves(source.Queue) {
			q := s.queue(source.Queue)
			q.backlog = true
			q.rouse()
		}
	}
	if !n.WakeAt.IsZero() {
		s.sweepAt.set(s.store.local(n.WakeAt))
	}
	if n.Missed {
		nudge(s.surveys)
		nudge(s.sweeps)
	}
}

// noticeClaimed is notice for a record that this process has claimed. The caller holds the mutex.
func (s *Scheduler) noticeClaimed(r *Record) {
	s.watchers.signal(r.ID)
	if !r.WakeAt.IsZero() && !s.halted && s.base != nil {
		s.sweepAt.set(s.store.local(r.WakeAt))
	}
}
