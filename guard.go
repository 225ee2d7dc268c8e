package belfry

import (
	"context"
	"time"
)

// Guard is the store through which a fleet shares its exclusive schedules: named, versioned
// records, and a clock. It knows nothing of leases, tokens or pauses.
//
// Both methods return one record for each name or write, in order. The names in one call are
// distinct, and may number tens of thousands. A Guard is called from several goroutines at once.
// After an error, any of the writes may or may not have been applied.
//
// belfrytest.TestGuard checks an implementation. If it has a String method, the probe shows that.
type Guard interface {
	// Load returns the named records.
	Load(ctx context.Context, names []string) ([]GuardRecord, error)

	// Swap applies each write whose record has the expected version and whose NotBefore has come
	// on the store's clock, and returns every record as it then stands. Each write is atomic, and
	// durable before Swap returns; the batch as a whole need not be atomic.
	Swap(ctx context.Context, writes []GuardWrite) ([]GuardRecord, error)
}

// GuardLister is a [Guard] that can name its records, as all the built-in ones can. With it,
// [Scheduler.ListExclusive] works, and the record of a removed schedule is deleted in time even if
// the process that removed it has gone.
type GuardLister interface {
	Guard

	// List returns the name of every record, in any order. It may repeat one, and may leave out those
	// that begin with a control character, which hold history.
	List(ctx context.Context) ([]string, error)
}

// GuardRecord is what a [Guard] holds under one name.
type GuardRecord struct {
	Version int64  // positive, or 0 if there is no record
	Data    []byte // opaque to the guard

	// Now is the store's time during the call, to the microsecond or better, also when there is no
	// record. After a write that was applied, it is not before the write's NotBefore.
	Now time.Time

	// Err is a failure of this record alone, such as a row that another session has locked.
	Err error
}

// GuardWrite is a conditional write to a [Guard].
type GuardWrite struct {
	Name      string
	Expect    int64 // the version that the record must have; 0 if there must be none
	Version   int64 // the record's new version, which is random; 0 deletes the record
	Data      []byte
	NotBefore time.Time // on the store's clock; zero for no condition
}
