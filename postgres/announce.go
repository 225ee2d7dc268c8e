package postgres

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	maxNotification = 7999 // the server's limit, in bytes
	maxListed       = 150  // IDs or names that fit in it beside the other fields

	// announceInterval is the least time between two notifications. What happens meanwhile goes in one.
	announceInterval = 2 * time.Millisecond

	// busyInterval takes its place while the process commits more than once a millisecond. Tasks then wait
	// for each other anyway, and the notifications would take a twentieth of all the CPU.
	busyInterval = 8 * time.Millisecond
)

// announcer tells other processes of this one's commits.
//
// It does that afterwards, in a transaction of its own. The server commits the transactions that have
// notified one at a time, each waiting for its disk and its standbys, and it fails them when its queue
// of notifications is full.
type announcer struct {
	db *DB

	mu      sync.Mutex
	unsent  *driver.Notice
	commits int  // that unsent tells of
	sending bool // a goroutine is running run
}

func (a *announcer) add(n *driver.Notice) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unsent == nil {
		a.unsent = new(driver.Notice)
	}
	mergeNotice(a.unsent, n)
	a.commits++
	if !a.sending {
		a.sending = true
		a.db.spawn(a.run)
	}
}

// take returns what is to be sent, or nil if there is nothing and run must end.
func (a *announcer) take() (n *driver.Notice, commits int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	n, commits = a.unsent, a.commits
	a.unsent, a.commits, a.sending = nil, 0, n != nil
	return n, commits
}

// run goes on when the DB is being closed, so that a program which submits and exits is heard.
func (a *announcer) run(closing context.Context) {
	interval := announceInterval
	for n, commits := a.take(); n != nil; n, commits = a.take() {
		err := a.send(closing, n) // if it fails, the others find out at their next poll
		if err != nil && closing.Err() != nil {
			return
		}
		if time.Duration(commits)*time.Millisecond > interval {
			interval = busyInterval
		} else {
			interval = announceInterval
		}
		time.Sleep(interval)
	}
}

func (a *announcer) send(closing context.Context, n *driver.Notice) error {
	text, err := json.Marshal(notification{From: a.db.origin, Notice: *n})
	if err != nil || len(text) > maxNotification {
		text, _ = json.Marshal(notification{From: a.db.origin, Notice: driver.Notice{Missed: true}})
	}
	var b pgx.Batch
	b.Queue("SELECT pg_notify($1::text, $2::text)", a.db.channel(), string(text))
	return a.db.sendHint(closing, &b)
}

const (
	hintTimeout = 10 * time.Second
	closeGrace  = time.Second // for which Close waits for a hint
)

// sendHint sends a batch that only serves to spare others a wait, even while the DB is being closed.
func (db *DB) sendHint(closing context.Context, b *pgx.Batch) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(closing), hintTimeout)
	defer cancel()
	stop := context.AfterFunc(closing, func() { time.AfterFunc(closeGrace, cancel) })
	defer stop()
	return db.send(ctx, ordinaryLane, b)
}

// mergeNotice adds n to all, which stays small enough to send.
func mergeNotice(all, n *driver.Notice) {
	var fits [3]bool
	all.Ready, fits[0] = union(all.Ready, n.Ready)
	all.Freed, fits[1] = union(all.Freed, n.Freed)
	all.Canceled, fits[2] = union(all.Canceled, n.Canceled)
	all.Missed = all.Missed || n.Missed || slices.Contains(fits[:], false)

	all.ManyChanged = all.ManyChanged || n.ManyChanged || len(all.Changed)+len(n.Changed) > maxListed
	if all.ManyChanged {
		all.Changed = nil
	} else {
		all.Changed = append(all.Changed, n.Changed...)
	}

	switch {
	case !all.Marked:
		all.Marked, all.OnlyMark = n.Marked, n.OnlyMark
	case n.Marked:
		all.OnlyMark = driver.Mark{}
	}
	all.WakeAt = driver.Earliest(all.WakeAt, n.WakeAt)
	if all.EntryWakeAt == nil {
		all.EntryWakeAt = maps.Clone(n.EntryWakeAt)
	}
	for space, wakeAt := range n.EntryWakeAt {
		all.EntryWakeAt[space] = driver.Earliest(all.EntryWakeAt[space], wakeAt)
	}
}

// union adds the items that list lacks, and reports whether they all fit within maxListed.
func union[T comparable](list, items []T) ([]T, bool) {
	for _, item := range items {
		if slices.Contains(list, item) {
			continue
		}
		if len(list) >= maxListed {
			return list, false
		}
		list = append(list, item)
	}
	return list, true
}
