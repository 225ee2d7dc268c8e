package workflow

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// past is what a task's earlier attempts have recorded. It does not change while an attempt uses it.
type past struct {
	summary
	calls    map[callID]*Entry // the latest entry of each
	lastCall int64             // the index of the last of those
	last     *Entry            // of all, or nil
	entries  int
	retries  int // of the task, on which Entry.Retried depends
}

// readPast returns a task's past. If known is not nil, it reads only what has been recorded since, and adds
// it to that.
func readPast(ctx context.Context, c *client.Client, task *driver.Record, known *past) (*past, error) {
	if known != nil && known.retries == rules.Retries(task) {
		// The last entry is read again, since a database that was restored may have others in its place.
		entries, err := readEntriesFrom(ctx, c, task, known.last.Index)
		if err != nil {
			return nil, err
		}
		if len(entries) > 0 && isSameEntry(entries[0], known.last) {
			known.extend(entries[1:])
			return known, nil
		}
	}
	entries, err := ReadEntries(ctx, c, task)
	p := &past{calls: make(map[callID]*Entry, len(entries)), retries: rules.Retries(task)}
	p.extend(entries)
	return p, err
}

func isSameEntry(a, b *Entry) bool {
	return a.Index == b.Index && a.At.Equal(b.At) && bytes.Equal(a.encode(), b.encode())
}

func (p *past) extend(entries []*Entry) {
	for _, e := range entries {
		p.calls[e.id()], p.last = e, e
		p.add(e)
		p.confirm(e)
		if e.Type != typeNote {
			p.lastCall = e.Index
		}
	}
	p.entries += len(entries)
}

// size is about how many bytes of memory the past holds.
func (p *past) size() int { return p.bytes + 600*p.entries }

// PastCache keeps the long pasts of tasks that were suspended a moment ago. Without it, a workflow that waits ten
// thousand times would read fifty million entries. Its zero value is ready, and it is safe for concurrent use.
type PastCache struct {
	mu    sync.Mutex
	kept  map[driver.TaskID]*keptPast
	bytes int
}

type keptPast struct {
	*past
	expiry *time.Timer
}

const (
	fewestKeptEntries = 50 // a shorter past takes less time to read than the round trip does
	maxKeptBytes      = 64 << 20
	keptFor           = time.Minute // beside a longer wait, the time of a read does not matter
)

// keep takes over a past that no attempt uses any more, if it is worth keeping and there is room.
func (ps *PastCache) keep(task driver.TaskID, p *past) {
	if p.entries < fewestKeptEntries {
		return
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.kept[task] != nil || ps.bytes+p.size() > maxKeptBytes {
		return
	}
	ps.bytes += p.size()
	put(&ps.kept, task, &keptPast{p, time.AfterFunc(keptFor, func() { ps.take(task) })})
}

// take removes a task's past and returns it, or nil if that is not kept.
func (ps *PastCache) take(task driver.TaskID) *past {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	k := ps.kept[task]
	if k == nil {
		return nil
	}
	k.expiry.Stop()
	delete(ps.kept, task)
	ps.bytes -= k.size()
	return k.past
}

// Clear forgets every past.
func (ps *PastCache) Clear() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, k := range ps.kept {
		k.expiry.Stop()
	}
	ps.kept, ps.bytes = nil, 0
}
