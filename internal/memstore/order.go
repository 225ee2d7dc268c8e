package memstore

import (
	"cmp"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// The orders in which rows are indexed. Each ends with the ID, so that no two rows are equal.

func byID(a, b *row) int { return cmp.Compare(a.ID, b.ID) }

func byFallingID(a, b *row) int { return byID(b, a) }

func thenByID(order int, a, b *row) int {
	if order != 0 {
		return order
	}
	return byID(a, b)
}

func byPriorityAndRank(a, b *row) int {
	return thenByID(cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Rank, b.Rank)), a, b)
}

func byWakeAt(a, b *row) int { return thenByID(compareTimes(a.WakeAt, b.WakeAt), a, b) }

func byPriorityAndWakeAt(a, b *row) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), byWakeAt(a, b))
}

func byDueAt(a, b *row) int { return thenByID(compareTimes(a.dueAt(), b.dueAt()), a, b) }

func byPruneAt(a, b *row) int { return thenByID(compareTimes(a.pruneAt(), b.pruneAt()), a, b) }

func byPosition(a, b *row) int { return thenByID(cmp.Compare(a.Position, b.Position), a, b) }

func byKindPriorityAndPosition(a, b *row) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(b.Priority, a.Priority), byPosition(a, b))
}

// compareTimes goes by the wall clock alone. Only some times have a monotonic reading, so after a step
// of the clock, Time.Compare would not give one consistent order.
func compareTimes(a, b time.Time) int { return a.Round(0).Compare(b.Round(0)) }

// dueAt is Record.DueAt by the wall clock.
func (r *row) dueAt() time.Time {
	if compareTimes(r.RunAt, r.CreatedAt) > 0 {
		return r.RunAt
	}
	return r.CreatedAt
}

// pruneAt returns the time that Prune goes by, or zero if it never takes the row.
func (r *row) pruneAt() time.Time {
	switch {
	case !r.State.Terminal() || !r.understood():
		return time.Time{}
	case r.Keep == driver.KeepUnknown:
		return r.FinishedAt
	default:
		return r.PruneAt
	}
}
