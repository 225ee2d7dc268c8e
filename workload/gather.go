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
	"github.com/belfry-go/belfry/workload/internal/alarm"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// A target keeps its slot while it fans out itself. If its own targets needed the same slots they
// might get none, so each level of nesting has a set, which a call finds through its context.
const fanOutLevels = 8

type levelKey struct{}

// fanOuts is the fan-outs of a scheduler that are under way, as a stop sees them.
type fanOuts struct {
	slots [fanOutLevels]*semaphore.Weighted

	mu      sync.Mutex
	running map[*fanOutCall]bool
	stopped bool
}

// fanOutCall lasts until the call and all its targets have returned.
type fanOutCall struct {
	s      *Scheduler
	cancel context.CancelCauseFunc
	users  atomic.Int32
}

func newFanOuts(slots int) *fanOuts {
	all := &fanOuts{running: map[*fanOutCall]bool{}}
	for level := range all.slots {
		all.slots[level] = semaphore.NewWeighted(int64(slots))
	}
	return all
}

func (all *fanOuts) count() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	return len(all.running)
}

// stop cancels every fan-out, and refuses new ones.
func (all *fanOuts) stop() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.stopped = true
	for f := range all.running {
		f.cancel(belfry.ErrStopped)
	}
}

func (f *fanOutCall) enter(ctx context.Context) error {
	s, all := f.s, f.s.fanOuts
	if s.life.Phase() > lifecycle.Running && s.host.Of(ctx) == nil { // in a drain, a handler may finish its work
		return belfry.ErrStopped
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.stopped || !s.pool.Hold() {
		return belfry.ErrStopped
	}
	all.running[f] = true
	f.users.Store(1)
	return nil
}

func (f *fanOutCall) leave() {
	if f.users.Add(-1) > 0 {
		return
	}
	all := f.s.fanOuts
	all.mu.Lock()
	delete(all.running, f)
	all.mu.Unlock()
	f.s.pool.Release()
}

// gather is one call of FanOut or ScatterGather.
//
// Like a queue's workers, each of its goroutines starts the next before it calls a target, and goes
// on to another target afterwards. So quick targets share a few goroutines.
type gather[C, R any] struct {
	fanOutCall
	ctx       context.Context
	slots     *semaphore.Weighted
	invoke    func(context.Context, C) (R, error)
	perTarget time.Duration
	strict    bool
	settled   alarm.Signal // the caller need wait no longer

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
	if err := s.admission.ask(ctx, Request{Op: OpFanOut, Count: most}); err != nil {
		return err
	}
	level, _ := ctx.Value(levelKey{}).(int)
	g.s, g.slots = s, s.fanOuts.slots[level]
	g.ctx, g.cancel = context.WithCancelCause(context.WithValue(ctx, levelKey{}, min(level+1, fanOutLevels-1)))
	defer g.cancel(errGathered)
	if err := g.enter(ctx); err != nil {
		return err
	}
	defer g.leave()
	if deadline > 0 {
		var release context.CancelFunc
		g.ctx, release = clocks.WithTimeout(g.ctx, s.opts.Clock, deadline, errGatherDeadline)
		defer release()
	}
	g.replies, g.called, g.open = make(Gathered[C, R], len(candidates)), make([]bool, most), most
	for i, c := range candidates {
		g.replies[i] = Reply[C, R]{Candidate: c, Err: ErrNotAttempted}
	}
	if most == 0 {
		return nil
	}
	g.settled = alarm.NewSignal()
	g.spawn()
	select {
	case <-g.ctx.Done():
	case <-g.settled: // cancel here, to avoid growing each target's stack
		if g.strict && g.failure != nil {
			g.cancel(errOtherFailed)
		}
	}
	switch cut := g.close(); {
	case cut && ctx.Err() != nil:
		return rules.ContextError(ctx)
	case cut && errors.Is(context.Cause(g.ctx), belfry.ErrStopped):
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
	if i == len(g.called) || g.overLocked() {
		g.mu.Unlock()
		return false
	}
	candidate := g.replies[i].Candidate
	g.called[i] = true
	g.next++
	if first && g.next < len(g.called) {
		g.spawn()
	}
	g.mu.Unlock()

	ctx := g.ctx
	if g.perTarget > 0 {
		var release context.CancelFunc
		ctx, release = clocks.WithTimeout(ctx, g.s.opts.Clock, g.perTarget, errTargetTimeout)
		defer release()
		defer context.AfterFunc(ctx, func() { g.reply(i, *new(R), rules.ContextError(ctx)) })()
	}
	var value R
	var failure error
	defer func() { // also after runtime.Goexit
		if failure != nil && ctx.Err() != nil {
			failure = lifecycle.Because(rules.ContextError(ctx), failure)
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
	if !g.called[i] || g.overLocked() {
		return
	}
	g.called[i], g.replies[i].Value, g.replies[i].Err = false, value, err
	if err == nil {
		g.succeeded++
	} else if g.failure == nil {
		g.failure = err
	}
	g.open--
	if g.overLocked() {
		g.settled.Send()
	}
}

// overLocked reports whether the replies are final.
func (g *gather[C, R]) overLocked() bool {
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
	err := rules.ContextError(g.ctx)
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
