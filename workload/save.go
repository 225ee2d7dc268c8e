package workload

import (
	"runtime"
	"time"
)

// completions holds the tasks whose handlers have succeeded, until a shared store has that on record.
// Their slots go to the next tasks meanwhile, so a queue's claims and completions overlap, and no
// goroutine waits for each. It is guarded by the scheduler's mutex.
type completions struct {
	waiting []*Task
	savers  int
}

// handOver takes over from the worker of an attempt that has succeeded, unless too many of the
// queue's are unsaved. A queue of one slot is a sequence, and never runs ahead of its store.
func (q *queue) handOver(t *Task) bool {
	s := q.s
	if q.limit == 1 || q.unsaved >= 2*q.limit {
		return false
	}
	q.unsaved++
	t.stored.succeeded = true
	c := &s.completions
	c.waiting = append(c.waiting, t)
	if c.savers == 0 || c.savers == 1 && len(c.waiting) >= batchSize/2 {
		c.savers++
		s.workers++
		go s.save()
	}
	return true
}

// save writes batches of completions until none is left.
func (s *Scheduler) save() {
	runtime.Gosched() // the other tasks of the same claim join the batch first
	s.mu.Lock()
	defer s.unlock()
	c := &s.completions
	for len(c.waiting) > 0 {
		n := min(len(c.waiting), batchSize)
		tasks := c.waiting[:n:n]
		if c.waiting = c.waiting[n:]; len(c.waiting) == 0 {
			c.waiting = nil
		}
		s.unlock()
		saved := s.saveAll(tasks)
		s.mu.Lock()
		for i, t := range tasks {
			if saved[i] {
				t.saved()
			} else {
				s.workers++
				go t.saveAlone()
			}
		}
	}
	c.savers--
	s.workers--
}

// saveAll makes one try, and reports which completions it recorded.
func (s *Scheduler) saveAll(tasks []*Task) []bool {
	now := s.store.now()
	writes, before := make([]Write, len(tasks)), make([]*Record, len(tasks))
	for i, t := range tasks {
		var err error
		e := t.completion()
		before[i] = t.stored.record.Load()
		if writes[i], err = propose(before[i], &e, now); err != nil {
			writes[i].Expect = 0 // no record's version
		}
	}
	saved, err := call(s.aborted, s.store, s.store.updateAll, writes)
	if err != nil {
		s.tel.storeCall(s.aborted, err)
		return make([]bool, len(tasks))
	}
	for i, t := range tasks {
		if saved[i] {
			t.stored.keeper.Stop()
			s.tel.written(before[i], writes[i].Record)
		}
	}
	return saved
}

// saveAlone finds out why a completion was not recorded, and keeps trying if that can help.
func (t *Task) saveAlone() {
	e := t.completion()
	t.store(&e)
	t.s.mu.Lock()
	defer t.s.unlock()
	t.saved()
	t.s.workers--
}

func (t *Task) completion() event {
	return event{verb: complete, owner: t.s.opts.Instance, token: t.token, data: t.stored.result}
}

// saved needs the mutex.
func (t *Task) saved() {
	t.leave(nil, time.Time{})
	t.queue.unsaved--
	t.queue.rouse()
}
