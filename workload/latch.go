package workload

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/belfry-go/belfry/workload/internal/rules"
)

// latch opens once. It is a channel that is made only if someone has to wait, which saves a tenth of the time of
// a closure that has ended before it is awaited. The zero latch is shut.
type latch struct {
	opened atomic.Bool

	mu      sync.Mutex
	waiting chan struct{}
}

func (l *latch) isOpen() bool { return l.opened.Load() }

func (l *latch) open() {
	l.mu.Lock()
	l.opened.Store(true)
	waiting := l.waiting
	l.mu.Unlock()
	if waiting != nil {
		close(waiting)
	}
}

// wait returns when the latch is open, or with an error when ctx has ended.
func (l *latch) wait(ctx context.Context) error {
	l.mu.Lock()
	if l.isOpen() {
		l.mu.Unlock()
		return nil
	}
	if l.waiting == nil {
		l.waiting = make(chan struct{})
	}
	waiting := l.waiting
	l.mu.Unlock()
	return awaitClosed(ctx, waiting)
}

func awaitClosed(ctx context.Context, done <-chan struct{}) error {
	if ctx.Done() == nil {
		<-done
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return rules.ContextError(ctx)
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
