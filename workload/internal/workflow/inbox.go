package workflow

import (
	"context"
	"iter"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// signalNamesLog has the name of each signal that a task was sent at least once, since a store cannot list logs.
const signalNamesLog = "signals"

// Pending is a signal that a task has not received.
type Pending struct {
	Name   string
	SentAt time.Time
	Value  []byte
}

// PendingSignals yields what is in a task's inboxes, by name and then oldest first. It leaves out the signals
// that the task will drop because they repeat a key. An error ends the sequence.
func PendingSignals(ctx context.Context, c *client.Client, task *driver.Record) iter.Seq2[Pending, error] {
	return func(yield func(Pending, error) bool) {
		names, err := readNames(ctx, c, task.ID, signalNamesLog)
		var usedKeys map[signalKey]bool
		if len(names) > 0 {
			usedKeys, err = receivedKeys(ctx, c, task)
		}
		if err != nil {
			yield(Pending{}, err)
			return
		}
		for _, name := range names {
			for item, err := range items(ctx, c.Log, task.ID, rules.SignalLog(name), 0) {
				s := decodeSignal(item)
				key := signalKey{name, string(s.key)}
				if len(s.key) > 0 && usedKeys[key] {
					continue
				}
				usedKeys[key] = true
				if !yield(Pending{name, s.At, s.value}, err) || err != nil {
					return
				}
			}
		}
	}
}

func receivedKeys(ctx context.Context, c *client.Client, task *driver.Record) (map[signalKey]bool, error) {
	entries, err := ReadEntries(ctx, c, task)
	keys := map[signalKey]bool{}
	for _, e := range entries {
		if e.Type == TypeSignal {
			keys[signalKey{e.Name, string(e.Key)}] = true
		}
	}
	return keys, err
}
