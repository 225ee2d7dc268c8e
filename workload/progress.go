package workload

import "time"

// Progress is only news, so a handler waits no longer than this for a store to take it. The store
// may even be waiting for the handler, as SQLite does for its open transaction.
const progressWait = 250 * time.Millisecond

// report writes e in the background, and waits a while for that. If an earlier report is still being
// written, e follows it, unless a later one takes its place.
func (t *Task) report(e *event) error {
	s, h := t.s, t.stored
	s.mu.Lock()
	busy := h.progress != nil
	if h.progress = e; !busy {
		s.workers++
	}
	s.unlock()
	if busy {
		return nil
	}
	written := make(chan error, 1)
	go func() {
		var err error
		s.mu.Lock()
		defer s.unlock()
		for last := (*event)(nil); h.progress != last && err == nil; {
			last = h.progress
			s.unlock()
			err = t.apply(last)
			s.mu.Lock()
		}
		h.progress = nil
		s.workers--
		written <- err
	}()
	select {
	case err := <-written:
		return err
	case <-time.After(progressWait):
		return nil
	}
}
