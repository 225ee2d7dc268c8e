package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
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
	s.watchers.byTask.add(id, w, inTask)
	s.unlock()
	defer func() {
		s.mu.Lock()
		defer s.unlock()
		s.watchers.byTask.remove(id, w, inTask)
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
			// On a shared store, other processes, which may be busy, get a lease's length to take the task.
			passedOver := r.Ready && min(s.store.now().Sub(r.CreatedAt), s.store.now().Sub(r.RunAt)) >= s.opts.Lease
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
	places  [2]int // in the lists of watchers, from 1; 0 if it is not there

	// Of a wait by a handler: see deadlock.go.
	task    *Task
	queue   string // in which the awaited task needs a slot of this process, if it does
	forRoom bool
	freed   uint64 // room.freed, when the wait for room was found fruitless
}

// watchers is guarded by the scheduler's mutex.
type watchers struct {
	byTask waits
	parked waits       // by the waiting handler's task
	broad  *time.Timer // a signal to all is on its way
}

// waits has a list for each task. A watcher knows its place, so that a hundred thousand on one task
// can leave without a search each.
type waits map[TaskID][]*watcher

// The indexes of watcher.places.
const (
	inTask = iota
	inParked
)

func (ws waits) add(id TaskID, w *watcher, list int) {
	ws[id] = append(ws[id], w)
	w.places[list] = len(ws[id])
}

func (ws waits) remove(id TaskID, w *watcher, list int) {
	all, i := ws[id], w.places[list]-1
	last := len(all) - 1
	all[last].places[list] = i + 1
	all[i], all[last], w.places[list] = all[last], nil, 0
	if ws[id] = all[:last]; last == 0 {
		delete(ws, id)
	}
}

func (ws *watchers) park(w *watcher) {
	ws.parked.add(w.task.ID(), w, inParked)
	w.task.queue.parked++
}

func (ws *watchers) unpark(w *watcher) {
	if w.places[inParked] > 0 {
		ws.parked.remove(w.task.ID(), w, inParked)
		w.task.queue.parked--
	}
}

func (ws *watchers) signal(id TaskID) {
	for _, w := range ws.byTask[id] {
		ws.unpark(w)
		nudge(w.changed)
	}
}

func (ws *watchers) signalAll() {
	for id := range ws.byTask {
		ws.signal(id)
	}
}
