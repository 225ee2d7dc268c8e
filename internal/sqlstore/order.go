package sqlstore

import (
	"cmp"
	"encoding/binary"
	"sort"

	"github.com/belfry-go/belfry/workload/driver"
)

// TimeInID returns the first half of an ID, which is about when its task was submitted. A new task has
// that as its rank, so an index by rank also lists such tasks in the order of their IDs.
func TimeInID(id [16]byte) uint64 { return binary.BigEndian.Uint64(id[:]) }

// SortClaimed puts records in the order of a [driver.Claim]. It compares them in place, as they are large.
func SortClaimed(records []driver.Record) {
	sort.Slice(records, func(i, j int) bool {
		a, b := &records[i], &records[j]
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.ID, b.ID)) < 0
	})
}
