package upkeep

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
)

// Poll is the chore that learns by reading what the notices should have told. It is the only one that
// runs when nothing happens.
type Poll struct {
	Client   *client.Client
	Kinds    func() []string // that this process handles
	Interval time.Duration   // zero for a store that loses no notice
}

// NeededAt implements [Chore].
func (p *Poll) NeededAt(n *driver.Notice) time.Time {
	if n.Missed {
		return AtOnce
	}
	return time.Time{}
}

// Do implements [Chore].
func (p *Poll) Do(ctx context.Context) (next time.Time, err error) {
	notice, err := p.Client.Poll(ctx, p.Kinds())
	if err != nil {
		return next, err
	}
	p.Client.Announce(notice)
	if p.Interval > 0 {
		next = p.Client.Now().Add(p.Interval)
	}
	return next, nil
}
