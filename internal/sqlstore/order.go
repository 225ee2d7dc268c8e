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

// SortClaimed puts records in the order of a [driver.Claim]. They are large, so it sorts their indexes, and then
// moves each record that is out of place once.
func SortClaimed(records []driver.Record) {
	from := make([]int, len(records)) // for each place, where its record is now
	for i := range from {
		from[i] = i
	}
	slices.SortFunc(from, func(i, j int) int {
		a, b := &records[i], &records[j]
		if order := cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Rank, b.Rank)); order != 0 {
			return order
		}
		return cmp.Compare(a.ID, b.ID)
	})
	for start := range from {
		for i := start; from[i] != i; {
			next := from[i]
			from[i] = i
			if next != start {
				records[i], records[next] = records[next], records[i]
				i = next
			}
		}
	}
}
