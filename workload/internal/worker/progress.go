package worker

import (
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Progress is only news, so a handler waits no longer than this for a store to take it. The store may
// even be waiting for the handler, as SQLite does for its open transaction.
const progressWait = 250 * time.Millisecond

// progress writes an attempt's reports one at a time. One that has not been written yet gives way to a
// later one.
type progress struct {
	mu      sync.Mutex
	next    *rules.Command
	writing bool
}

// report has a report written in the background, and waits a while for that if none was being written.
func (p *progress) report(l *Leased, command *rules.Command) error {
	p.mu.Lock()
	busy := p.writing
	p.next, p.writing = command, true
	p.mu.Unlock()
	if busy {
		return nil
	}
	written := make(chan error, 1)
	if !l.worker.Pool.Go(func() { written <- p.writeAll(l) }) {
		return p.writeAll(l)
	}
	select {
	case err := <-written:
		return err
	case <-time.After(progressWait):
		return nil
	}
}

func (p *progress) writeAll(l *Leased) (err error) {
	for {
		p.mu.Lock()
		command := p.next
		done := command == nil || err != nil
		p.next, p.writing = nil, !done
		p.mu.Unlock()
		if done {
			return err
		}
		err = l.writeNow(command)
	}
}
