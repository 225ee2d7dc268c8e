package driver

// Change is a group of writes that are made all or none. They are made only if every condition holds:
// those of its Writes, Deletes, Inserts and Entries, its Fence and its Checks.
type Change struct {
	Writes  []Write
	Deletes []Delete

	// Inserts are new records, as for [Session.Insert], except that a key which is held refuses the
	// change. The scheduler may repeat a change whose reply was lost, so an ID that exists refuses it too.
	Inserts []Record

	// Fence, unless it is zero, makes the change conditional on a lease, without rewriting the record.
	Fence Fence

	// Appends are added to their logs. One whose index is taken is left out, and refuses nothing.
	Appends []LogItem

	// Removes are taken out of their logs, if they are there, before the Appends are added.
	Removes []LogKey

	Entries []EntryWrite

	// Checks are entries that must have the given versions, and that no write may change until this
	// change has committed, also one that does not exist yet. A claim on a queue must not make a check
	// of its entry fail.
	Checks []EntryCheck

	Marks     []Mark  // to add; of the equal ones that a call adds, a store may keep only the first
	DoneMarks []int64 // the IDs of marks to delete, if they are still there
}

// Write replaces the fields of a record that can change, except that a nil Payload, Checkpoint or
// Result leaves the stored one as it is. It may lease a task as a [Claim] would, and a claim with Again then finds it.
type Write struct {
	*Record

	// Expect is the version that the stored record must have, and From its state and reason in that
	// version, which a store may use to keep its counts.
	Expect int64
	From   Phase

	// Before, unless it is nil, is the record in that version, perhaps without its parts. A store may use it
	// to write only what has changed.
	Before *Record

	// Leased adds the condition that the stored ExpiresAt has not come, unless that is zero.
	Leased bool

	// TakesKey is set when the stored record does not hold its key, and this one does. It adds the
	// condition that no other record holds that key.
	TakesKey bool
}

// Phase is a state, with the reason if that is Queued.
type Phase struct {
	State  State
	Reason Reason
}

// Phase returns the record's state and reason.
func (r *Record) Phase() Phase { return Phase{r.State, r.Reason} }

// Delete removes a record that has the expected version, with its logs.
type Delete struct {
	ID     TaskID
	Expect int64
}

// Fence is the condition that a task is Running with the given token, and that its ExpiresAt is zero or
// has not come. No other write to the record can commit between the test and the change's own commit.
type Fence struct {
	Task  TaskID
	Token uint64
}

// Mark says that something needs to be looked at again. Marks are only inserted and deleted, so those
// who write them never wait for each other.
type Mark struct {
	ID   int64  // given by the store
	Data []byte // any bytes, up to a few thousand
}
