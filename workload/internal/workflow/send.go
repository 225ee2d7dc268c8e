package workflow

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/mark"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// signal is an item of an inbox. It is stored as its key in hexadecimal, a newline, and its value.
type signal struct {
	driver.LogItem
	key, value []byte
}

func decodeSignal(item driver.LogItem) signal {
	header, value, _ := bytes.Cut(item.Data, []byte{'\n'})
	key, _ := hex.AppendDecode(nil, header) // damage shows when the value is decoded
	return signal{item, key, value}
}

// Signal is the argument of [Send].
type Signal struct {
	Name, Key string
	Value     []byte
	Tx        driver.Tx // or nil
}

// Send leaves a signal in a task's inbox, with a mark that wakes the task if it is waiting for that. It does
// not write to the task's record, so senders wait neither for each other nor for the task.
//
// A repeated key is dropped by the receiver, the only one who sees the signals in one order.
func Send(ctx context.Context, c *client.Client, credits *Credits, to client.Reading, s Signal) error {
	read := func(ctx context.Context, q driver.LogQuery) (driver.LogPage, error) { return c.LogIn(ctx, s.Tx, q) }
	if to.Format > driver.Format {
		return rules.ErrNewerRelease
	}
	if to.State.Terminal() {
		return refuseUnlessRepeated(ctx, c, read, to.ID, s, fmt.Errorf(
			"%w: task %q is %v, and cannot receive signal %q (a Key lets a signal be sent again safely)", rules.ErrFinished, to.Kind, to.State, s.Name))
	}
	key := driver.LogKey{Task: to.ID, Log: rules.SignalLog(s.Name), Index: driver.NextIndex}
	data := append(append(hex.AppendEncode(nil, []byte(s.Key)), '\n'), s.Value...)
	change := driver.Change{
		Appends: []driver.LogItem{{LogKey: key, At: to.Now, Data: data}},
		Marks:   []driver.Mark{mark.ForTask(to.ID, false)},
	}
	if !credits.spend(key, to.Now) {
		inbox, err := read(ctx, driver.LogQuery{Task: to.ID, Log: key.Log, Count: true})
		switch {
		case err != nil:
			return err
		case inbox.Count >= MaxWaitingSignals:
			return refuseUnlessRepeated(ctx, c, read, to.ID, s, fmt.Errorf(
				"%w: task %q has %d signals %q that it has not received: send more when it has caught up", codec.ErrTooLarge, to.Kind, inbox.Count, s.Name))
		case inbox.Count == 0: // otherwise an earlier sender has noted the name
			names := driver.LogKey{Task: to.ID, Log: signalNamesLog, Index: driver.NextIndex}
			change.Appends = append(change.Appends, driver.LogItem{LogKey: names, At: to.Now, Data: []byte(s.Name)})
		case s.Tx == nil: // what a transaction counts may be rolled back
			credits.grant(key, inbox.Count, to.Now)
		}
	}
	return client.UntilDone(ctx, func() (bool, error) { return c.ApplyIn(ctx, s.Tx, &change) })
}

// refuseUnlessRepeated returns nil if the task has been sent a signal with the same key, and otherwise
// the refusal. It looks in the inbox first, since a signal moves from there to the journal.
func refuseUnlessRepeated(ctx context.Context, c *client.Client, read logReader, id driver.TaskID, s Signal, refusal error) error {
	if s.Key == "" {
		return refusal
	}
	for _, log := range []string{rules.SignalLog(s.Name), rules.StepLog} {
		for item, err := range items(ctx, read, id, log, 0) {
			switch {
			case err != nil:
				return err
			case keyIn(item, s.Name) != s.Key:
			case s.Tx != nil:
				return nil
			default:
				return c.Confirm(ctx)
			}
		}
	}
	return refusal
}

// keyIn returns the key of the signal that an item holds or records the receipt of, or "".
func keyIn(item driver.LogItem, name string) string {
	if item.Log != rules.StepLog {
		return string(decodeSignal(item).key)
	}
	if e, err := decodeEntry(item); err == nil && e.Type == TypeSignal && e.Name == name {
		return string(e.Key)
	}
	return ""
}
