package postgres

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/workload/driver"
)

// commitWatcher announces what callers' transactions have written, once they have committed. Nothing
// tells Belfry of that, so it asks the server.
type commitWatcher struct {
	store *taskStore

	mu       sync.Mutex
	open     map[string]*openTx // by the transaction's ID
	watching bool               // a goroutine is running run
}

type openTx struct {
	notice driver.Notice
	writes int
	since  time.Time
}

const (
	// The server is asked often at first, when most transactions end.
	firstCommitCheck = time.Millisecond
	maxCommitCheck   = 16 * time.Millisecond

	// maxCommitWatch is when a transaction is left to the polls, which find its tasks too.
	maxCommitWatch = 10 * time.Minute
)

func (w *commitWatcher) add(xid string, n driver.Notice, writes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open == nil {
		w.open = map[string]*openTx{}
	}
	tx := w.open[xid]
	if tx == nil {
		w.open[xid] = &openTx{notice: n, writes: writes, since: time.Now()}
	} else {
		mergeNotice(&tx.notice, &n)
		tx.writes += writes
	}
	if !w.watching {
		w.watching = true
		w.store.db.spawn(w.run)
	}
}

// watched returns the IDs of the open transactions. If there are none, run must end.
func (w *commitWatcher) watched() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.open, func(_ string, tx *openTx) bool { return time.Since(tx.since) > maxCommitWatch })
	w.watching = len(w.open) > 0
	return slices.Collect(maps.Keys(w.open))
}

func (w *commitWatcher) remove(xid string) *openTx {
	w.mu.Lock()
	defer w.mu.Unlock()
	tx := w.open[xid]
	delete(w.open, xid)
	return tx
}

func (w *commitWatcher) run(closing context.Context) {
	pause := firstCommitCheck
	for closing.Err() == nil {
		time.Sleep(pause)
		xids := w.watched()
		if len(xids) == 0 {
			return
		}
		pause = min(2*pause, maxCommitCheck)
		if w.check(closing, xids) != nil {
			pause = 10 * maxCommitCheck
		}
	}
	// The announcer can start nothing new now, so a last look sends its own notification.
	_ = w.check(closing, w.watched())
	w.store.announcer.run(closing)
}

// A transaction's rows are visible only once a snapshot says so, which is just after its status does.
const selectEnded = `SELECT xid, pg_xact_status(xid::xid8) IS DISTINCT FROM 'aborted' FROM unnest($1::text[]) xid
	WHERE pg_visible_in_snapshot(xid::xid8, (SELECT pg_current_snapshot()))`

// check forgets the transactions that have ended, and announces those that have committed.
func (w *commitWatcher) check(closing context.Context, xids []string) error {
	var committed []*openTx
	var b pgx.Batch
	w.store.queue(&b, statement{sql: selectEnded, args: []any{array(xids)}, each: func(row pgx.Row) error {
		var xid string
		var didCommit bool
		if err := row.Scan(&xid, &didCommit); err != nil {
			return err
		}
		tx := w.remove(xid)
		if didCommit {
			committed = append(committed, tx)
		}
		return nil
	}})
	err := w.store.db.sendHint(closing, &b)
	for _, tx := range committed {
		w.store.committed(tx.notice, tx.writes)
	}
	return err
}
