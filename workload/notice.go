package workload

import (
	"time"
)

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
