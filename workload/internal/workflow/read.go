package workflow

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/waits"
)

// pageBytes bounds one read of a log, so that it does not run out of time on a slow link.
const pageBytes = 1 << 20

type logReader func(context.Context, driver.LogQuery) (driver.LogPage, error)

// items yields the items of a log from an index on, a page at a time. An error ends the sequence.
func items(ctx context.Context, read logReader, task driver.TaskID, log string, from int64) iter.Seq2[driver.LogItem, error] {
	return func(yield func(driver.LogItem, error) bool) {
		q := driver.LogQuery{Task: task, Log: log, From: from, Limit: client.BatchSize, MaxBytes: pageBytes}
		for {
			page, err := read(ctx, q)
			if err != nil {
				yield(driver.LogItem{}, err)
				return
			}
			size := 0
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
				q.From, size = item.Index+1, size+len(item.Data)
			}
			if len(page.Items) < q.Limit && size < q.MaxBytes {
				return
			}
		}
	}
}

// Tail is where an output ends.
type Tail struct {
	Items int64

	// These are the first line of each batch.
	bytes           int64 // of all its items
	retries         int   // of the task
	earlierAttempts int   // that the task no longer counts: those before a Retry, and those given back

	lastAttempt int
}

const tailFormat = "%d %d %d"

func (t Tail) appendTo(data []byte) []byte {
	return fmt.Appendf(data, tailFormat, t.bytes, t.retries, t.earlierAttempts)
}

// ReadTail returns where one of a task's outputs ends in the store.
func ReadTail(ctx context.Context, c *client.Client, task driver.TaskID, log string) (Tail, error) {
	page, err := c.Log(ctx, driver.LogQuery{Task: task, Log: log, Limit: 1, Backward: true})
	if err != nil || len(page.Items) == 0 {
		return Tail{}, err
	}
	last := page.Items[0]
	t := Tail{Items: last.Index + 1, lastAttempt: last.Attempt}
	header, _, _ := bytes.Cut(last.Data, []byte{'\n'})
	_, _ = fmt.Sscanf(string(header), tailFormat, &t.bytes, &t.retries, &t.earlierAttempts) // offsets do not depend on it
	return t, nil
}

// OutputNames returns the names of a task's outputs, sorted.
func OutputNames(ctx context.Context, c *client.Client, task driver.TaskID) ([]string, error) {
	return readNames(ctx, c, task, namesLog)
}

// readNames returns the items of a log of names, sorted and without repeats.
func readNames(ctx context.Context, c *client.Client, task driver.TaskID, log string) (names []string, err error) {
	for item, err := range items(ctx, c.Log, task, log, 0) {
		if err != nil {
			return nil, err
		}
		names = append(names, string(item.Data))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Reader reads one of a task's outputs.
type Reader struct {
	Client *client.Client
	Task   driver.TaskID
	Log    string
	Next   int64 // the offset of the next item

	// Yield is given each item, and reports whether to go on.
	Yield func(offset int64, attempt int, data []byte) bool

	stopped bool
}

// ReadStored yields the items that are stored now.
func (r *Reader) ReadStored(ctx context.Context) error {
	for batch, err := range items(ctx, r.Client.Log, r.Task, r.Log, r.Next) {
		if err != nil {
			return err
		}
		lines := bytes.Split(batch.Data, []byte{'\n'})[1:]
		first := batch.Index + 1 - int64(len(lines))
		if first > r.Next {
			return damaged(batch)
		}
		for _, line := range lines[r.Next-first:] {
			r.Next++
			if !r.Yield(r.Next-1, batch.Attempt, line) {
				r.stopped = true
				return nil
			}
		}
	}
	return nil
}

// Follow yields the items as they are stored, until the task ends, and then returns the task's error.
func (r *Reader) Follow(ctx context.Context, ws *waits.Waits) error {
	var last *driver.Record
	var readErr error
	// The record is read before the log, so when it shows that the task has ended, the log is whole.
	err := ws.Follow(ctx, r.Task, func(task *driver.Record) (more bool) {
		last, readErr = task, r.ReadStored(ctx)
		if readErr == nil && !r.stopped && task.State.Terminal() {
			_, readErr = r.Client.Get(ctx, r.Task) // a task that was deleted meanwhile has taken its log along
		}
		return client.IsTransient(readErr) || readErr == nil && !r.stopped && !task.State.Terminal()
	})
	switch {
	case err != nil:
		return err
	case readErr != nil || r.stopped:
		return readErr
	}
	return rules.ErrorOf(last)
}
