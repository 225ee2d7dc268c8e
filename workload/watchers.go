package workload

import "time"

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
