package driver

import (
	"context"
	"errors"
	"time"
)

// Store keeps tasks, and has a clock.
//
// Its methods are called from several goroutines at once. Writes are durable before they return,
// and after an error they may or may not have been applied. Only Insert, Apply, Claim and Prune need
// permission to write. No method's cost may grow with the number of records that it does not return,
// except that of List and Count as they describe.
//
// Claim, Due, Prune and Poll pass over a record whose Format is above [Format].
type Store interface {
	Session

	// Claim leases Ready records: see [Claim].
	Claim(ctx context.Context, c Claim) (Claimed, error)

	// Due returns up to limit records whose WakeAt has come, in any order. When more are due than
	// that, Running records go first. The queues then share what is left, so that none waits for
	// another's million, and each gives its records by highest Priority and then earliest WakeAt.
	Due(ctx context.Context, limit int) (Due[Record], error)

	// DueEntries returns the entries of a space whose WakeAt has come: see [DueEntries].
	DueEntries(ctx context.Context, q DueEntries) (Due[Entry], error)

	// Marks returns up to limit marks with an ID above after, the oldest first. IDs are positive, and
	// rise. For under a second, it may pass over one that has committed later than a newer mark.
	Marks(ctx context.Context, after int64, limit int) ([]Mark, error)

	// Partitions returns a view for each query, and the store's time when it had read them.
	Partitions(ctx context.Context, queries []PartitionQuery) ([]Partition, time.Time, error)

	// Poll returns what the notices that a process may have missed would amount to, and the store's
	// time. It is called several times a second, also when nothing happens. It sets these fields:
	//
	//	Ready        the sources of the given kinds that have a Ready record, unless their Gate is closed
	//	WakeAt       the earliest of any record, past or future
	//	EntryWakeAt  the earliest in each space that has one
	//	Marked       whether Marks would return any
	Poll(ctx context.Context, kinds []string) (Notice, time.Time, error)

	// List returns up to f.Limit records that match f, highest ID first, without their parts. A filter
	// by Key, Partition, Parent or Metadata may read all the records that have the rarest of those.
	List(ctx context.Context, f Filter) ([]Record, error)

	// Count returns how many records match f, whatever its Limit. It may read all that List may.
	Count(ctx context.Context, f Filter) (int, error)

	// Counts returns the counts that are not zero, in any order, of one queue or, given "", of all.
	Counts(ctx context.Context, queue string) ([]Count, error)

	// OldestDue returns for each queue the earliest [Record.DueAt] among the tasks that wait to start,
	// or zero if there is none, and the store's time. Those are the records that are Ready or Held, of
	// which it need only look at the first for each kind and priority, and those that are Scheduled or
	// BackingOff although their RunAt has come. Ready records can move up, ahead of older ones, if they
	// have a Partition. So it also looks at the first that has none, or whose Rank is not before its DueAt.
	OldestDue(ctx context.Context, queues []string) ([]time.Time, time.Time, error)

	// ListEntries returns up to f.Limit entries that match f, by rising name.
	ListEntries(ctx context.Context, f EntryFilter) ([]Entry, error)

	// Prune deletes finished records, with their logs, and returns how many: see [Prune].
	Prune(ctx context.Context, p Prune) (int, error)

	// Listen calls notify after writes by any process, this one included, until stop is called.
	// [InsertNotice] and [ChangeNotice] say what a write amounts to. Notices are hints that spare a
	// wait for the next Poll, so they may be lost, and a store may send Missed in place of any.
	// notify does not block, and does not call the store.
	Listen(notify func(Notice)) (stop func())
}

// Session is the part of a [Store] that a caller's transaction has too.
type Session interface {
	// Insert adds the records and the marks, all or none, and returns an ID for each record. The
	// records have never been claimed. If one would hold a key that is held, also by an earlier record
	// of the call, it is left out and the ID is the holder's. Of equal marks, it may keep only the first.
	//
	// In a caller's transaction, a holder that has not started ([Record.HasStarted]) cannot be claimed
	// from then until the transaction ends.
	Insert(ctx context.Context, records []Record, marks []Mark) ([]TaskID, error)

	// Apply makes each change whose conditions hold, and reports which. The changes are independent of
	// each other, and share one commit. No two of them write or fence the same task, take the same key
	// or write the same entry, and none checks an entry that another writes.
	//
	// Rather than wait for a caller's transaction that has locked a task or an entry, it refuses the
	// change. In a caller's transaction it does wait.
	//
	// Like Insert, it returns only once every write that it could see is durable, even if it has written
	// nothing itself. So when a read shows the scheduler that a write is already there, it calls Apply
	// with no changes before it reports success.
	Apply(ctx context.Context, changes []Change) ([]bool, error)

	// Get returns a record for each ID, the zero Record if there is none, and the store's time.
	Get(ctx context.Context, ids []TaskID, parts Parts) ([]Record, time.Time, error)

	// Holders returns the record that holds each key, without its parts, or the zero Record.
	Holders(ctx context.Context, keys []Key) ([]Record, error)

	// Entries returns the entry for each key, one with Version 0 if there is none, and the store's time.
	Entries(ctx context.Context, keys []EntryKey) ([]Entry, time.Time, error)

	// Logs returns a page for each query.
	Logs(ctx context.Context, queries []LogQuery) ([]LogPage, error)
}

// Tx is a caller's transaction on the database that holds the tasks. What it writes is announced to
// listeners soon after it commits, and its commit never waits for that.
type Tx interface {
	Session

	// Store returns the store that the transaction writes to.
	Store() Store
}

// Errors that a store returns, perhaps wrapped.
var (
	// ErrKeyBusy is what Insert or Apply returns rather than wait for an open transaction that is
	// taking or freeing one of the keys. Nothing was written, and the scheduler tries again.
	ErrKeyBusy = errors.New("workload: an open transaction holds the task's key")

	// ErrClosed means that the store has been closed, so that no later call will succeed.
	ErrClosed = errors.New("the database is closed")
)

type (
	urgentKey  struct{}
	renewalKey struct{}
)

// Urgent marks the calls that keep a promise already made, such as renewing a lease or recording an
// outcome. A store lets them go ahead of the calls that take on more work.
func Urgent(ctx context.Context) context.Context { return context.WithValue(ctx, urgentKey{}, true) }

// IsUrgent reports whether ctx comes from [Urgent].
func IsUrgent(ctx context.Context) bool { return ctx.Value(urgentKey{}) != nil }

// Renewal is [Urgent] for the calls that renew leases. They are small, and should not have to wait even
// for other urgent calls, which may carry large results.
func Renewal(ctx context.Context) context.Context {
	return context.WithValue(Urgent(ctx), renewalKey{}, true)
}

// IsRenewal reports whether ctx comes from [Renewal].
func IsRenewal(ctx context.Context) bool { return ctx.Value(renewalKey{}) != nil }

// Due is the result of [Store.Due] and [Store.DueEntries].
type Due[T any] struct {
	Items []T
	Now   time.Time // the store's time
	Next  time.Time // the earliest WakeAt after Now, or zero
}

// Prune is the argument of [Store.Prune]. It selects up to Limit records of one class whose PruneAt is
// before the given time, earliest first.
type Prune struct {
	Keep   Keep
	Before time.Time
	Limit  int

	// Spare is how many of the class's latest records are left, whatever their time.
	Spare int

	// Successes, if it is set, selects only the Completed and Canceled records in a window.
	Successes *PruneWindow
}

// PruneWindow bounds the failures that one call of [Store.Prune] steps over. It holds the first Size records
// of the class whose time is From or later and before Prune.Before, and any more with the same time as the last.
//
// If the window is full and Prune deletes fewer than its Limit, it sets From to just after that last time.
// Otherwise it leaves From as it is.
type PruneWindow struct {
	From time.Time
	Size int
}
