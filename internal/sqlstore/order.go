package sqlstore

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
)

// TimeInID returns the first half of an ID, which is about when its task was submitted. A new task has
// that as its rank, so an index by rank also lists such tasks in the order of their IDs.
func TimeInID(id [16]byte) uint64 { return binary.BigEndian.Uint64(id[:]) }

// SortClaimed puts records in the order of a [driver.Claim]. They are large and mostly in order
// already, so it sorts pointers to them, and moves them only if it must.
func SortClaimed(records []driver.Record) {
	compare := func(a, b *driver.Record) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.ID, b.ID))
	}
	order := make([]*driver.Record, len(records))
	for i := range records {
		order[i] = &records[i]
	}
	if slices.IsSortedFunc(order, compare) {
		return
	}
	slices.SortFunc(order, compare)
	sorted := make([]driver.Record, len(records))
	for i, r := range order {
		sorted[i] = *r
	}
	copy(records, sorted)
}
