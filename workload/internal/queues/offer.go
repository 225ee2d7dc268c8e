package queues

import (
	"context"

	"github.com/belfry-go/belfry/workload/driver"
)

// Leaser is this process's worker. It may lease a task in the commit that gives it an ordered partition's
// turn, which saves the task a claim.
type Leaser interface {
	// ApplyAndLease is [client.Client.ApplyAll], but it may first make the offered writes lease their tasks.
	// It then runs those that are applied.
	ApplyAndLease(ctx context.Context, changes []driver.Change, offers []Offer) ([]bool, error)
}

// Offer is a task that a change makes ready, and that no limit keeps from starting at once.
type Offer struct {
	Change  int            // its place among the changes
	Task    *driver.Record // the very record that the change writes, so a lease is made by changing it
	Payload []byte         // nil if it is too large to have been read
}

// offerOf returns the task to which a change gives an ordered partition's turn. There is no offer if the
// start has to be counted against a limit, since only a claim does that.
func offerOf(r *request, change *driver.Change, settings Settings) (offer Offer, ok bool) {
	isCounted := settings.entry.Gate != (driver.Gate{}) || settings.Limits.PartitionRate.Starts > 0
	if !settings.Limits.Ordered || isCounted || r.prefer != nil {
		return offer, false
	}
	for _, w := range change.Writes {
		if w.From.Reason == driver.Held && w.Reason == driver.Ready {
			return Offer{Task: w.Record, Payload: w.Before.Payload}, true
		}
	}
	return offer, false
}
