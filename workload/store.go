package workload

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Store keeps versioned records of tasks, and has a clock. It knows none of the rules but Claim.
//
// Its methods are called from several goroutines at once. Writes are durable before they return,
// and after an error they may or may not have been applied. belfrytest.TestStore checks an
// implementation.
type Store interface {
	Records

	// Claim takes ready records of the given kinds and queue whose WakeAt has not come, highest
	// Priority first and then lowest ID, and returns them with their payloads and checkpoints.
	// Two calls never take the same record. A call that reaches its limit may, for under a second,
	// pass over a record that has become ready among older ones of the same priority. With now as
	// the store's time, it sets:
	//
	//	State, Ready        Running, false
	//	Attempt, Token      one more than before
	//	Owner, Version      those of c
	//	StartedAt           now
	//	ExpiresAt           now + c.Lease
	//	WakeAt              ExpiresAt, unless it is already set and earlier
	Claim(ctx context.Context, c Claim) ([]Record, error)

	// Due returns up to limit records whose WakeAt has come, earliest first.
	Due(ctx context.Context, limit int) (Due, error)

	// List returns up to f.Limit records that match f, highest ID first.
	List(ctx context.Context, f Filter) ([]Record, error)

	// Count returns the counts that are not zero, in any order. It is called at every poll, so its
	// cost must not grow with the number of records.
	Count(ctx context.Context) ([]Count, error)

	// Ready returns those of the sources that have a ready record, in any order. It only reads.
	Ready(ctx context.Context, among []Source) ([]Source, error)

	// Prune deletes up to limit records whose FinishedAt is set and before the given time, earliest
	// first, and returns how many.
	Prune(ctx context.Context, before time.Time, limit int) (int, error)

	// Listen calls notify after inserts and updates by any process, until stop is called. Notices
	// are hints that spare a wait for the next poll, so they may be lost. notify does not block.
	Listen(notify func(Notice)) (stop func())
}

// Records is the part of a [Store] that a transaction has too.
type Records interface {
	// Insert adds the records, all or none, and returns an ID for each. If a record's Kind and Key
	// are taken, also by one earlier in the call, it is left out and the ID is the holder's. The
	// records are Queued, and have never been attempted.
	Insert(ctx context.Context, records []Record) ([]TaskID, error)

	// Get returns a record for each ID, the zero Record if there is none, and the store's time.
	Get(ctx context.Context, ids []TaskID, parts Parts) ([]Record, time.Time, error)

	// Update applies each write whose record has the expected version, and reports which. It may
	// pass over a record that a transaction has locked. Of two writes that expect the same version,
	// at most one is applied.
	Update(ctx context.Context, writes []Write) ([]bool, error)
}

// Tx is a caller's transaction on the database that holds the tasks. The Tx methods of packages
// postgres and sqlite make one.
type Tx interface {
	Records

	// Store returns the store that the transaction writes to.
	Store() Store
}

// ErrKeyBusy is what [Records.Insert] returns, perhaps wrapped, rather than wait for an open
// transaction that holds one of the keys. Nothing was written, and the scheduler tries again.
var ErrKeyBusy = errors.New("workload: an open transaction holds the task's key")

// Parts selects the large fields of a [Record] to read.
type Parts uint8

// The parts, to be combined with |.
const (
	WithPayload Parts = 1 << iota
	WithCheckpoint
	WithResult
)

// Write is a conditional update. It replaces the fields of a record that can change, except that a
// nil Checkpoint or Result leaves the stored one as it is.
type Write struct {
	*Record
	Expect int64 // the version that the stored record must have
}

// Claim is the argument of [Store.Claim].
type Claim struct {
	Queue   string
	Kinds   []string
	Limit   int
	Owner   string
	Lease   time.Duration
	Version int64

	// Again repeats a claim whose reply was lost. It takes nothing new: the running records that
	// still have Version are returned, with ExpiresAt set afresh.
	Again bool
}

// Due is the result of [Store.Due].
type Due struct {
	Records []Record
	Now     time.Time // the store's time
	Next    time.Time // the earliest WakeAt after Now, or zero
}

// Source is a kind of task in a queue.
type Source struct{ Kind, Queue string }

// Notice tells the schedulers on a [Store] what is worth reading again. It is fit to send as JSON.
type Notice struct {
	Ready    []Source  `json:"ready,omitempty"`    // have tasks to claim
	Changed  []TaskID  `json:"changed,omitempty"`  // were updated
	Canceled []TaskID  `json:"canceled,omitempty"` // are running, and asked to stop
	WakeAt   time.Time `json:"wake,omitzero"`      // the earliest that was written

	ManyChanged bool `json:"many,omitempty"`   // Changed would be too long to send
	Missed      bool `json:"missed,omitempty"` // anything may have happened
}

// InsertNotice returns the notice of an insert.
func InsertNotice(records []Record) (n Notice) {
	for i := range records {
		n.add(&records[i])
	}
	return n
}

// UpdateNotice returns the notice of an update. A write that was refused costs its hearers a read.
func UpdateNotice(writes []Write) Notice {
	n := Notice{Changed: make([]TaskID, len(writes))}
	for i, w := range writes {
		n.add(w.Record)
		if n.Changed[i] = w.ID; w.State == Running && w.cancelRequested() {
			n.Canceled = append(n.Canceled, w.ID)
		}
	}
	return n
}

func (n *Notice) add(r *Record) {
	if source := (Source{r.Kind, r.Queue}); r.Ready && !slices.Contains(n.Ready, source) {
		n.Ready = append(n.Ready, source)
	}
	n.WakeAt = earliest(n.WakeAt, r.WakeAt)
}
