package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/safe"
)

// A target keeps its slot while it fans out itself. If its own targets needed the same slots they
// might get none, so each level of nesting has a set, which a call finds through its context.
const fanOutLevels = 8

type levelKey struct{}

// gathering is a fan-out as a stop sees it. It lasts until the call and all its targets have
// returned.
type gathering struct {
	s      *Scheduler
	cancel context.CancelCauseFunc
	users  atomic.Int32
}

func (g *gathering) enter(ctx context.Context) error {
	s := g.s
	draining := s.life.Phase() == lifecycle.Draining && s.taskOf(ctx) != nil // a handler may finish its work
	s.mu.Lock()
	defer s.unlock()
	if s.halted && (!draining || s.left) || s.aborted.Err() != nil {
		return belfry.ErrStopped
	}
	s.gathers[g] = true
	s.workers++
	g.users.Store(1)
	return nil
}

func (g *gathering) leave() {
	if g.users.Add(-1) == 0 {
		g.s.mu.Lock()
		defer g.s.unlock()
		delete(g.s.gathers, g)
		g.s.workers--
	}
}

// gather is one call of FanOut or ScatterGather.
//
// Like a queue's workers, each of its goroutines starts the next before it calls a target, and goes
// on to another target afterwards. So quick targets share a few goroutines.
type gather[C, R any] struct {
	gathering
	ctx       context.Context
	slots     *semaphore.Weighted
	invoke    func(context.Context, C) (R, error)
	perTarget time.Duration
	strict    bool
	settled   chan struct{} // the caller need wait no longer

	mu        sync.Mutex
	replies   Gathered[C, R]
	called    []bool // of those to attempt: in flight, with no reply yet
	next      int    // the first not yet called
	open      int    // replies to come
	succeeded int
	failure   error // the first
}

func (g *gather[C, R]) run(ctx context.Context, s *Scheduler, candidates []C, most int, deadline time.Duration) error {
	switch {
	case g.invoke == nil:
		return errNilFunc
	case most < 0:
		return fmt.Errorf("workload: MaxCandidates is negative (%d)", most)
	case most == 0 || most > len(candidates):
		most = len(candidates)
	}
	if err := s.admit(ctx, Request{Op: OpFanOut, Count: most}); err != nil {
		return err
	}
	level, _ := ctx.Value(levelKey{}).(int)
	g.s, g.slots = s, s.fanOut[level]
	g.ctx, g.cancel = context.WithCancelCause(context.WithValue(ctx, levelKey{}, min(level+1, fanOutLevels-1)))
	defer g.cancel(errGathered)
	if err := g.enter(ctx); err != nil {
		return err
	}
	defer g.leave()
	if deadline > 0 {
		var release context.CancelFunc
		g.ctx, release = clocks.WithTimeout(g.ctx, s.clock, deadline, errGatherDeadline)
		defer release()
	}
	g.replies, g.called, g.open = make(Gathered[C, R], len(candidates)), make([]bool, most), most
	for i, c := range candidates {
		g.replies[i] = Reply[C, R]{Candidate: c, Err: ErrNotAttempted}
	}
	if most == 0 {
		return nil
	}
	g.settled = make(chan struct{}, 1)
	g.spawn()
	select {
	case <-g.ctx.Done():
	case <-g.settled: // the caller cancels, on a stack that is already deep enough
		if g.strict && g.failure != nil {
			g.cancel(errOtherFailed)
		}
	}
	if cut := g.close(); cut && ctx.Err() != nil {
		return ended(ctx)
	} else if cut && errors.Is(context.Cause(g.ctx), belfry.ErrStopped) {
		return belfry.ErrStopped
	}
	return nil
}

// spawn starts a goroutine that waits for a slot.
func (g *gather[C, R]) spawn() {
	g.users.Add(1)
	go g.work()
}

func (g *gather[C, R]) work() {
	defer g.leave()
	if !g.slots.TryAcquire(1) && g.slots.Acquire(g.ctx, 1) != nil {
		return
	}
	// The slot is given up between targets, and TryAcquire yields to any other fan-out in line.
	for first := true; g.call(first) && g.slots.TryAcquire(1); first = false {
	}
}

// call calls the next target if there is one, and frees the slot.
func (g *gather[C, R]) call(first bool) bool {
	defer g.slots.Release(1)
	g.mu.Lock()
	i := g.next
	if i == len(g.called) || g.over() {
		g.mu.Unlock()
		return false
	}
	candidate := g.replies[i].Candidate
	g.called[i] = true
	if g.next++; first && g.next < len(g.called) {
		g.spawn()
	}
	g.mu.Unlock()

	ctx := g.ctx
	if g.perTarget > 0 {
		var release context.CancelFunc
		ctx, release = clocks.WithTimeout(ctx, g.s.clock, g.perTarget, errTargetTimeout)
		defer release()
		defer context.AfterFunc(ctx, func() { g.reply(i, *new(R), ended(ctx)) })()
	}
	var value R
	var failure error
	defer func() { // also after runtime.Goexit
		if failure != nil && ctx.Err() != nil {
			failure = lifecycle.Because(ended(ctx), failure)
		}
		g.reply(i, value, failure)
	}()
	safe.Do(func() (err error) {
		value, err = g.invoke(ctx, candidate)
		return err
	}, func(err error) { failure = err })
	return true
}

// reply records the first word on a target, if the call is still waiting for it.
func (g *gather[C, R]) reply(i int, value R, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.called[i] || g.over() {
		return
	}
	g.called[i], g.replies[i].Value, g.replies[i].Err = false, value, err
	if err == nil {
		g.succeeded++
	} else if g.failure == nil {
		g.failure = err
	}
	if g.open--; g.over() {
		nudge(g.settled)
	}
}

// over reports whether the replies are final. The caller holds the mutex.
func (g *gather[C, R]) over() bool {
	return g.open == 0 || g.strict && g.failure != nil || g.ctx.Err() != nil
}

// close gives the targets in flight the reason why nobody waits for them, and reports whether any
// reply is missing.
func (g *gather[C, R]) close() (cut bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open == 0 {
		return false
	}
	err := ended(g.ctx)
	for i, inFlight := range g.called {
		if inFlight {
			g.replies[i].Err = err
		}
	}
	if g.failure == nil {
		g.failure = err
	}
	return true
}
