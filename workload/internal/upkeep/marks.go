package upkeep

import (
	"context"
	"errors"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/mark"
)

// MarkHandler looks at the subjects of some marks of one topic, and returns how many of the marks it has
// dealt with. It deletes those in the change that deals with them.
type MarkHandler func(ctx context.Context, marks []mark.Mark) (done int, err error)

// Marks is the chore that passes marks to their topics' handlers. It leaves any other topic to the later
// release that knows it.
type Marks struct {
	Client   *client.Client
	Handlers map[mark.Topic]MarkHandler

	fruitless int // passes in a row that have left marks, and dealt with none
}

// NeededAt implements [Chore].
func (*Marks) NeededAt(n *driver.Notice) time.Time {
	if n.Marked {
		return AtOnce
	}
	return time.Time{}
}

// Do implements [Chore]. It reads on past whole batches that it can do nothing with, such as those of a
// later release, or they would hide all newer marks.
func (m *Marks) Do(ctx context.Context) (time.Time, error) {
	var after int64
	var known int
	for {
		stored, err := m.Client.Marks(ctx, after)
		if err != nil {
			return time.Time{}, err
		}
		knownHere, done, err := m.handle(ctx, stored)
		known += knownHere
		isFull := len(stored) == client.BatchSize
		if err != nil || done > 0 || !isFull {
			return m.next(isFull, known, done), err
		}
		after = stored[len(stored)-1].ID
	}
}

// handle returns how many of the marks have a handler, and how many of those it has dealt with.
func (m *Marks) handle(ctx context.Context, stored []driver.Mark) (known, done int, err error) {
	byTopic := map[mark.Topic][]mark.Mark{}
	for _, s := range stored {
		decoded := mark.Decode(s)
		byTopic[decoded.Topic] = append(byTopic[decoded.Topic], decoded)
	}
	for topic, handle := range m.Handlers {
		if marks := byTopic[topic]; len(marks) > 0 {
			n, handleErr := handle(ctx, marks)
			known, done, err = known+len(marks), done+n, errors.Join(err, handleErr)
		}
	}
	return known, done, err
}

// next returns when to look again. The longer some marks resist, the less often they are tried.
func (m *Marks) next(hasMore bool, known, done int) time.Time {
	if done > 0 || known == 0 {
		m.fruitless = 0
	} else {
		m.fruitless++
	}
	switch {
	case done > 0 && (hasMore || done < known):
		return AtOnce
	case done < known:
		return Shortly(m.Client.Now()).Add(min(time.Duration(m.fruitless/10)*50*time.Millisecond, time.Second))
	}
	return time.Time{}
}
