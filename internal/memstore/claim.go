package memstore

import (
	"context"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const claimedParts = driver.WithPayload | driver.WithCheckpoint

// Claim implements [driver.Store].
func (s *Store) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	if err := s.lock(ctx); err != nil {
		return driver.Claimed{}, err
	}
	claimed := s.claimLocked(&c, s.now())
	if c.Lease == 0 || len(claimed.Records) == 0 { // only a scheduler that has the store to itself takes no lease
		s.mu.Unlock()
		return claimed, nil
	}

	// The other schedulers do not poll, and one of them must act if the lease is left to run out.
	notice := driver.Notice{Changed: make([]driver.TaskID, len(claimed.Records))}
	for i := range claimed.Records {
		notice.Changed[i] = claimed.Records[i].ID
		notice.WakeAt = driver.Earliest(notice.WakeAt, claimed.Records[i].WakeAt)
	}
	s.finishWrite(notice)
	return claimed, nil
}

func (s *Store) claimLocked(c *driver.Claim, now time.Time) driver.Claimed {
	if c.Again {
		return s.claimAgainLocked(c, now)
	}

	var claimed driver.Claimed
	bytes := 0
	for _, q := range c.Queues {
		gate := s.entries.byKey[driver.EntryKey{Space: driver.QueueSpace, Name: q.Queue}]
		allowed := min(q.Limit, gate.allows(s.records.queues[q.Queue], now))
		candidates := s.candidatesLocked(q, allowed, now)
		claimed.Records = slices.Grow(claimed.Records, len(candidates))

		taken := 0
		for _, r := range candidates {
			if c.MaxBytes > 0 && bytes >= c.MaxBytes {
				claimed.Truncated = true
				break
			}
			s.startLocked(r, c, now)
			claimed.Records = append(claimed.Records, r.With(claimedParts))
			bytes += len(r.Payload) + len(r.Checkpoint)
			taken++
		}

		gate.pay(taken, now)
		if gate != nil {
			claimed.NoteRate(q.Queue, gate.Gate.Rate)
		}
		if allowed < q.Limit && taken == allowed {
			claimed.Gated = append(claimed.Gated, driver.Gated{Queue: q.Queue, Until: gate.nextStart(now)})
		}
	}
	return claimed
}

// candidatesLocked returns up to limit rows that a claim may take from a queue, in the claim's order.
func (s *Store) candidatesLocked(q driver.QueueClaim, limit int, now time.Time) []*row {
	queue := s.records.queues[q.Queue]
	if queue == nil || limit <= 0 {
		return nil
	}
	free := func(r *row) bool { return !driver.Reached(r.WakeAt, now) && !s.locks.holdsTask(r.ID) }

	if q.Only != "" {
		r := s.records.rows[q.Only]
		if r != nil && r.Reason == driver.Ready && r.understood() && r.Queue == q.Queue && slices.Contains(q.Kinds, r.Kind) && free(r) {
			return []*row{r}
		}
		return nil
	}

	best := shortlist[row]{compare: byPriorityAndRank, limit: limit}
	for _, kind := range q.Kinds {
		source := queue.sources[kind]
		if source == nil {
			continue
		}
		best.items = slices.Grow(best.items, min(limit, source.ready.size))
		for r := range source.ready.all {
			if free(r) && !best.offer(r) {
				break
			}
		}
	}
	return slices.Compact(best.lowest()) // a kind may have been named twice
}

func (s *Store) startLocked(r *row, c *driver.Claim, now time.Time) {
	s.records.unindex(r)
	r.State, r.Reason = driver.Running, 0
	r.Attempt++
	r.Token++
	r.Owner, r.Version = c.Owner, c.Version
	if r.KeyHold == driver.KeyHeldUntilClaim {
		r.KeyHold = driver.KeyFree
	}
	r.StartedAt = now
	r.lease(c.Lease, now)
	s.records.index(r)
}

func (r *row) lease(length time.Duration, now time.Time) {
	r.ExpiresAt = time.Time{}
	if length != 0 {
		r.ExpiresAt = now.Add(length)
	}
	r.WakeAt = driver.Earliest(r.WakeAt, r.ExpiresAt)
}

func (s *Store) claimAgainLocked(c *driver.Claim, now time.Time) driver.Claimed {
	var claimed driver.Claimed
	for _, q := range c.Queues {
		var rows []*row
		for g := range s.records.groups(&driver.Filter{Queue: q.Queue, Phases: []driver.Phase{{State: driver.Running}}}) {
			for r := range g.rows.all {
				if r.Version == c.Version && !driver.Reached(r.ExpiresAt, now) && !s.locks.holdsTask(r.ID) {
					rows = append(rows, r)
				}
			}
		}
		slices.SortFunc(rows, byPriorityAndRank)
		for _, r := range rows {
			s.records.unindex(r)
			if r.WakeAt.Equal(r.ExpiresAt) {
				r.WakeAt = time.Time{} // it was the end of the old lease
			}
			r.lease(c.Lease, now)
			s.records.index(r)
			claimed.Records = append(claimed.Records, r.With(claimedParts))
		}
	}
	return claimed
}
