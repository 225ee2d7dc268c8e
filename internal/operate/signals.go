package operate

import (
	"context"
	"encoding/json"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// PendingSignals is the JSON form of the signals that a task was sent and has not received.
type PendingSignals[T any] struct {
	Signals     []Signal[T] `json:"pendingSignals,omitempty"` // by name, and then oldest first
	MoreSignals bool        `json:"morePendingSignals,omitzero"`
}

// Signal is one of those.
type Signal[T any] struct {
	Name   string          `json:"name"`
	SentAt T               `json:"sentAt"`
	Value  json.RawMessage `json:"value,omitzero"`
}

// ReadPendingSignals returns the first hundred, with their values only if withContents is set.
func ReadPendingSignals[T any](
	ctx context.Context, w *workload.Scheduler, id workload.TaskID, withContents bool, at func(time.Time) T,
) (pending PendingSignals[T], err error) {
	const most = 100
	read := w.PendingSignals
	if withContents {
		read = w.PendingSignalContents
	}
	for s, err := range read(ctx, id) {
		if err != nil {
			return pending, err
		}
		if len(pending.Signals) == most {
			pending.MoreSignals = true
			break
		}
		pending.Signals = append(pending.Signals, Signal[T]{s.Name, at(s.SentAt), s.Value})
	}
	return pending, nil
}
