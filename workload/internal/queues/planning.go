package queues

import (
	"context"
	"sync"
)

// planning lets one of a process's batches at a time plan each partition, or they would mostly refuse each other.
// Those that share a partition go in the order in which they came. The zero value is ready.
type planning struct {
	mu   sync.Mutex
	last map[string]chan struct{} // by the name of the entry; closed when the last batch that has it ends
}

// begin waits for the earlier batches that have any of the partitions, and reports false if ctx ends first.
// Call end in either case.
func (p *planning) begin(ctx context.Context, list []*request) (end func(), ok bool) {
	ended, ok := make(chan struct{}), true
	for earlier := range p.join(list, ended) {
		select {
		case <-earlier:
		case <-ctx.Done():
			ok = false
		}
	}
	return func() { p.leave(list, ended) }, ok
}

func (p *planning) join(list []*request, ended chan struct{}) (earlier map[chan struct{}]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last == nil {
		p.last = map[string]chan struct{}{}
	}
	earlier = map[chan struct{}]bool{}
	for _, r := range list {
		if last := p.last[r.name]; last != nil {
			earlier[last] = true
		}
		p.last[r.name] = ended
	}
	return earlier
}

func (p *planning) leave(list []*request, ended chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range list {
		if p.last[r.name] == ended {
			delete(p.last, r.name)
		}
	}
	close(ended)
}
