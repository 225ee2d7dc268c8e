package postgres

import (
	"context"
	"fmt"
	"time"
)

// A lane is a class of calls that has one connection to itself. The other connections are shared,
// so a lane can borrow them while it is busy, but a flood in one lane cannot shut out another.
type lane int

const (
	ordinaryLane lane = iota // claims, submissions, reads and upkeep
	guardLane                // calls of the guard
	renewalLane              // renewals of tasks' leases
	finishLane               // completions, checkpoints and other writes of running tasks
	laneCount
)

// lanes admits as many calls at once as there may be connections. Each channel is a semaphore,
// which serves its waiters in order.
//
// With fewer connections than lanes, the last lanes share theirs: with three, renewals and
// completions; with two, those and the guard. With one, all calls take turns, but only one ordinary
// call waits for its turn at a time.
type lanes struct {
	reserved [laneCount]chan struct{}
	shared   chan struct{}

	// ordinary holds back the ordinary calls for which there can be no connection yet. They would
	// otherwise wait for a shared one, ahead of the other lanes.
	ordinary chan struct{}
}

func newLanes(conns int) *lanes {
	shared := max(conns-int(laneCount), 0)
	l := &lanes{shared: make(chan struct{}, shared), ordinary: make(chan struct{}, shared+1)}
	for i := range l.reserved {
		if i < conns {
			l.reserved[i] = make(chan struct{}, 1)
		} else {
			l.reserved[i] = l.reserved[i-1]
		}
	}
	return l
}

// A place is the right to use one connection, until leave is called.
type place struct {
	held, ordinary chan struct{}
	waited         time.Duration
}

// enter waits for a place. It gives up when half of the time to ctx's deadline has gone: a call that
// is sent with too little time left is carried out, reported as failed, and then sent again.
func (l *lanes) enter(ctx context.Context, in lane) (place, error) {
	if err := ctx.Err(); err != nil {
		return place{}, err
	}
	began := time.Now()
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline.Sub(began)/2)
		defer cancel()
	}

	var p place
	if in == ordinaryLane {
		p.ordinary = acquireEither(ctx, l.ordinary, nil)
	}
	if in != ordinaryLane || p.ordinary != nil {
		p.held = acquireEither(ctx, l.reserved[in], l.shared)
	}
	if p.held == nil {
		p.leave()
		return place{}, fmt.Errorf("nothing was sent, as no connection came free within MaxConns: %w", ctx.Err())
	}
	p.waited = time.Since(began)
	return p, nil
}

func (p place) leave() {
	if p.held != nil {
		<-p.held
	}
	if p.ordinary != nil {
		<-p.ordinary
	}
}

// acquireEither takes the preferred semaphore if it is free, or else the first of the two to come
// free. It returns the one that it took, or nil if ctx ends first.
func acquireEither(ctx context.Context, preferred, other chan struct{}) chan struct{} {
	select {
	case preferred <- struct{}{}:
		return preferred
	default:
	}
	select {
	case preferred <- struct{}{}:
		return preferred
	case other <- struct{}{}:
		return other
	case <-ctx.Done():
		return nil
	}
}
