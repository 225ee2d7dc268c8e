package driver

import "time"

// Entry is a small versioned record of something other than a task. There may be millions in a space.
type Entry struct {
	EntryKey
	Version int64     // random, and new with each write; 0 if there is no such entry
	Group   string    // for listing; may be empty
	WakeAt  time.Time // when the passing of time next changes it
	Gate    Gate      // only in QueueSpace
	Data    []byte    // any bytes

	// PaidUntil is the time that the store keeps for Gate.Rate. Entries and ListEntries set it, and
	// writes ignore it.
	PaidUntil time.Time
}

// EntryKey names an entry. Both parts are UTF-8 without NUL, of at most 500 bytes, and sort by their bytes.
type EntryKey struct{ Space, Name string }

// The spaces that a store knows of. The scheduler uses others too.
const (
	QueueSpace     = "queue"     // by the name of the queue
	PartitionSpace = "partition" // see PartitionKey
)

// EntryWrite puts an entry in the place of the one that has the expected version, which is 0 for none.
// An entry with Version 0 deletes it.
type EntryWrite struct {
	Entry
	Expect int64
}

// EntryCheck is the condition that an entry has the expected version, which is 0 for none.
type EntryCheck struct {
	EntryKey
	Expect int64
}

// EntryFilter is the argument of [Store.ListEntries].
type EntryFilter struct {
	Space  string
	Group  string // if not empty, only those of this group
	Prefix string // of the name
	After  string // only those with a later name
	Limit  int
}

// DueEntries is the argument of [Store.DueEntries]. It selects up to Limit entries of a space whose
// WakeAt has come, by WakeAt and then by name. With AfterWakeAt set, it begins after that time and
// AfterName in this order, so that a process can page past the entries that it cannot read.
type DueEntries struct {
	Space       string
	AfterWakeAt time.Time
	AfterName   string
	Limit       int
}
