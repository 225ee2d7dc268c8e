package driver

import (
	"math"
	"time"
)

// Claim is the argument of [Store.Claim]. From each queue, it takes Ready records whose WakeAt has not
// come, as many as the queue's [Gate] allows: by highest Priority, then lowest Rank, then lowest ID.
// Two claims never take the same record. For under a second, a claim may pass over a record that has
// become ready with a lower rank than one that an earlier claim took.
//
// With now as the store's time, it sets:
//
//	State, Reason    Running, 0
//	Attempt, Token   one more than before
//	Owner, Version   those of the claim
//	KeyHold          KeyFree, if it was KeyHeldUntilClaim
//	StartedAt        now
//	ExpiresAt        now + Lease, or zero if Lease is, which only a store in memory is asked for
//	WakeAt           ExpiresAt, unless it is already set and earlier
type Claim struct {
	Queues  []QueueClaim // each queue at most once
	Owner   string
	Lease   time.Duration
	Version int64

	// MaxBytes, unless it is zero, bounds the payloads and checkpoints that the claim returns. It goes
	// through the queues in order, and takes no more records once their sizes add up to this many bytes.
	// Records of up to SmallBytes need not be counted.
	MaxBytes int

	// Again repeats a claim whose reply was lost. It takes nothing new and asks no gate: the Running
	// records that still have Version, and whose ExpiresAt has not come, are returned with that set afresh.
	Again bool
}

// QueueClaim is one queue's part of a [Claim].
type QueueClaim struct {
	Queue string
	Kinds []string
	Limit int    // at least 1
	Only  TaskID // if set, no other record is taken; such a QueueClaim is alone in its Claim
}

// Claimed is the result of [Store.Claim].
type Claimed struct {
	// Records have their payloads and checkpoints. Those of each queue are in the order of the claim.
	Records []Record

	// Truncated reports that MaxBytes may have kept records from being taken.
	Truncated bool

	// Gated lists the queues whose gates allowed fewer records than their Limit, and that gave all
	// that was allowed.
	Gated []Gated

	// HasRate is true for each of the claim's queues whose gate has a Rate. It is nil if there is none.
	HasRate map[string]bool
}

// NoteRate adds a queue to HasRate, unless its gate's rate is zero.
func (c *Claimed) NoteRate(queue string, rate Rate) {
	if rate.Interval == 0 {
		return
	}
	if c.HasRate == nil {
		c.HasRate = map[string]bool{}
	}
	c.HasRate[queue] = true
}

// Gated is a queue that a claim found paused or at its limit.
type Gated struct {
	Queue string
	Until time.Time // when the rate next allows a start, if after this claim it allows none; otherwise zero
}

// Gate limits the claims on a queue, in the whole fleet. It is a part of the queue's [Entry], and binds
// every claim that begins after the entry was written. The zero Gate allows everything.
type Gate struct {
	Closed bool

	// Concurrency, unless it is zero, is the most records of the queue that a claim may leave Running.
	// It is checked against the records themselves, one claim at a time.
	Concurrency int

	// Rate limits the records that are claimed. The store keeps the time until which the starts so far
	// are paid for, and advances it in the claim's own commit, without changing the entry's version. When
	// the entry is written with another Rate, that time goes through [Rate.CarryOver].
	Rate Rate
}

// Allows returns how many records a claim may take, given how many are running.
func (g Gate) Allows(running int, paidUntil, now time.Time) int {
	if g.Closed {
		return 0
	}
	allowed := g.Rate.Allows(paidUntil, now)
	if g.Concurrency > 0 {
		allowed = min(allowed, max(g.Concurrency-running, 0))
	}
	return allowed
}

// Rate is a limit by the generic cell rate algorithm, whose whole state is one time: each start costs
// an Interval, and starts may be paid for up to Burst intervals ahead. The zero Rate is no limit.
type Rate struct {
	Interval time.Duration
	Burst    int
}

// Allows returns how many starts there may be now.
func (r Rate) Allows(paidUntil, now time.Time) int {
	if r.Interval == 0 {
		return math.MaxInt
	}
	if !paidUntil.After(now) {
		return r.Burst
	}
	credit := time.Duration(r.Burst)*r.Interval - paidUntil.Sub(now)
	return int(max(credit/r.Interval, 0))
}

// Pay returns paidUntil as it is after so many starts now.
func (r Rate) Pay(starts int, paidUntil, now time.Time) time.Time {
	if paidUntil.Before(now) {
		paidUntil = now
	}
	return paidUntil.Add(time.Duration(starts) * r.Interval)
}

// CarryOver returns paidUntil as it is once r has replaced the old rate. The starts that were allowed stay
// allowed, as far as r's burst goes, and a larger burst has filled up at r since the old one was last full. So a
// change of rate gives a busy queue no extra starts, and a fast rate does not wait out the interval of a slow one.
func (r Rate) CarryOver(old Rate, paidUntil, now time.Time) time.Time {
	switch {
	case r == old:
		return paidUntil
	case r.Interval == 0 || old.Interval == 0 || paidUntil.IsZero():
		return time.Time{}
	}
	used := min(float64(max(paidUntil.Sub(now), 0))/float64(old.Interval), float64(old.Burst))
	owed := max(float64(r.Burst-old.Burst)+used, 0)
	idle := max(now.Sub(paidUntil), 0)
	return now.Add(max(time.Duration(math.Round(owed*float64(r.Interval)))-idle, 0))
}

// Next returns when one more start is allowed.
func (r Rate) Next(paidUntil time.Time) time.Time {
	return paidUntil.Add(-time.Duration(r.Burst-1) * r.Interval)
}
