package upkeep

import (
	"context"
	"errors"
	"sync/atomic"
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

	told atomic.Pointer[driver.Mark] // the latest that a notice has brought; or nil

	fruitless int   // passes in a row that have left marks, and dealt with none
	lastRead  int64 // the highest ID that a read has found
	isBusy    bool  // the last read found several marks
}

// NeededAt implements [Chore].
func (m *Marks) NeededAt(n *driver.Notice) time.Time {
	if n.OnlyMark.ID != 0 {
		told := n.OnlyMark
		m.told.Store(&told)
	}
	if n.Marked {
		return AtOnce
	}
	return time.Time{}
}

// Do implements [Chore]. It reads on past whole batches that it can do nothing with, such as those of a
// later release, or they would hide all newer marks.
func (m *Marks) Do(ctx context.Context) (time.Time, error) {
	if err := m.handleTold(ctx); err != nil {
		return time.Time{}, err
	}
	var after int64
	var known int
	for {
		stored, err := m.Client.Marks(ctx, after)
		if err != nil {
			return time.Time{}, err
		}
		m.isBusy = len(stored) > 1
		if len(stored) > 0 {
			m.lastRead = max(m.lastRead, stored[len(stored)-1].ID)
		}
		marks := make([]mark.Mark, len(stored))
		for i := range stored {
			marks[i] = mark.Decode(stored[i])
		}
		knownHere, done, err := m.handle(ctx, marks)
		known += knownHere
		isFull := len(stored) == client.BatchSize
		if err != nil || done > 0 || !isFull {
			return m.next(isFull, known, done), err
		}
		after = stored[len(stored)-1].ID
	}
}

// handleTold deals with the mark of a notice before any is read, so that the task of an idle partition starts a
// round trip sooner. Among many marks, that would only hold up the others.
func (m *Marks) handleTold(ctx context.Context) error {
	told := m.told.Swap(nil)
	if told == nil || told.ID <= m.lastRead || m.isBusy {
		return nil
	}
	decoded := mark.Decode(*told)
	decoded.FromNotice = true
	_, _, err := m.handle(ctx, []mark.Mark{decoded})
	return err
}

// handle returns how many of the marks have a handler, and how many of those it has dealt with.
func (m *Marks) handle(ctx context.Context, all []mark.Mark) (known, done int, err error) {
	byTopic := map[mark.Topic][]mark.Mark{}
	for _, decoded := range all {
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
