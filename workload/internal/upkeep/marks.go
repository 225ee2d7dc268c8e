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
}

// NeededAt is that of [Chore].
func (Marks) NeededAt(n *driver.Notice) time.Time {
	if n.Marked {
		return AtOnce
	}
	return time.Time{}
}

// Do is that of [Chore].
func (m Marks) Do(ctx context.Context) (time.Time, error) {
	stored, err := m.Client.Marks(ctx, client.BatchSize)
	if err != nil {
		return time.Time{}, err
	}
	byTopic := map[mark.Topic][]mark.Mark{}
	for _, s := range stored {
		decoded := mark.Decode(s)
		byTopic[decoded.Topic] = append(byTopic[decoded.Topic], decoded)
	}
	known, done := 0, 0
	for topic, handle := range m.Handlers {
		if marks := byTopic[topic]; len(marks) > 0 {
			n, handleErr := handle(ctx, marks)
			known, done, err = known+len(marks), done+n, errors.Join(err, handleErr)
		}
	}
	switch {
	case len(stored) == client.BatchSize && done > 0:
		return AtOnce, err
	case done < known:
		return Shortly(m.Client.Now()), err
	}
	return time.Time{}, err
}
