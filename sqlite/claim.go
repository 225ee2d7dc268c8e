package sqlite

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	tasksByRank  = `"{prefix}tasks" INDEXED BY "{prefix}tasks_by_rank"`
	runningTasks = `"{prefix}tasks" INDEXED BY "{prefix}tasks_running"`

	freeKey = `UPDATE OR FAIL "{prefix}tasks" SET freed_key = key, key = NULL, key_until_claim = 0 WHERE id = ?`

	// selectSize is what a task counts against Claim.MaxBytes.
	selectSize = `SELECT n, coalesce(length(checkpoint), 0) +
		coalesce(length(short_payload), (SELECT length(payload) FROM "{prefix}task_long_payloads" WHERE task = n), 0)`
)

var (
	claimable = ` WHERE reason = 1 AND queue = ? AND kind IN (SELECT value FROM json_each(?))
		AND coalesce(wake_at > ?, 1) AND ` + knownFormat

	// The index is in the wanted order for each value of the two lists. SQLite sees that, and leaves
	// each such run of tasks at the first that is too late for the limit.
	selectClaimable = selectSize + ` FROM ` + tasksByRank + claimable + ` AND in_id_order IN (0, 1)
		ORDER BY priority DESC, rank, id LIMIT ?`
	selectOneClaimable = selectSize + ` FROM "{prefix}tasks"` + claimable + ` AND id = ?`

	// Large payloads are left for readLargePayloads.
	returningClaimed = ` RETURNING ` + recordColumns + `, coalesce(short_payload,
		(SELECT payload FROM "{prefix}task_long_payloads" WHERE task = n AND length(payload) <= ` + smallBytes + `)), checkpoint`

	grantLeases = `UPDATE OR FAIL "{prefix}tasks" SET state = 2, reason = 0, ready = 0, in_id_order = 0, attempt = attempt + 1, token = token + 1,
		version = ?1, started_at = ?2, leased_until = ?3, wake_at = coalesce(min(wake_at, ?3), wake_at, ?3), owner = ?4
		WHERE n IN (SELECT value FROM json_each(?5))` + returningClaimed
	grantLeasesAgain = `UPDATE ` + runningTasks + ` SET leased_until = ?3
		WHERE state = 2 AND version = ?1 AND coalesce(leased_until > ?2, 1)` + returningClaimed
)

func (s *taskStore) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	claimed, err := fetch(ctx, s.db, s.write, func(tx *txn) (driver.Claimed, error) {
		run := claim{Claim: c, tx: tx, now: now()}
		if c.Again {
			return run.repeat()
		}
		return run.take()
	})
	if err != nil {
		return claimed, err
	}
	sortClaimed(claimed.Records, c.Queues)
	claimed.Records, err = s.readLargePayloads(ctx, claimed.Records)
	return claimed, err
}

// claim is a [driver.Claim] on its way through a transaction. It first picks the tasks of each queue,
// and then leases them all with one statement.
type claim struct {
	driver.Claim
	tx  *txn
	now time.Time

	picked []int64 // rows
	bytes  int     // of the picked tasks
	result driver.Claimed
}

func (c *claim) take() (driver.Claimed, error) {
	gates, err := readGates(c.tx, c.Queues, c.now)
	if err != nil {
		return c.result, err
	}
	for _, q := range c.Queues {
		if err := c.pickThroughGate(q, gates[q.Queue]); err != nil {
			return c.result, err
		}
	}
	if len(c.picked) == 0 {
		return c.result, nil
	}
	err = c.lease()
	return c.result, err
}

// pickThroughGate picks as many tasks as the gate allows, which is nil if the queue has none.
func (c *claim) pickThroughGate(q driver.QueueClaim, g *gate) error {
	if g == nil {
		_, err := c.pick(q, q.Limit)
		return err
	}
	allowed := g.allows()
	n, err := c.pick(q, min(q.Limit, allowed))
	if err != nil {
		return err
	}
	if err := g.pay(c.tx, n); err != nil {
		return err
	}
	if allowed < q.Limit && n == allowed {
		c.result.Gated = append(c.result.Gated, driver.Gated{Queue: q.Queue, Until: g.nextStart()})
	}
	return nil
}

// pick adds up to limit tasks of a queue to those picked, and returns how many.
func (c *claim) pick(q driver.QueueClaim, limit int) (n int, err error) {
	if limit <= 0 || c.result.Truncated {
		return 0, nil
	}
	query, last := selectClaimable, any(limit)
	if q.Only != "" {
		query, last = selectOneClaimable, idParam(q.Only)
	}
	err = c.tx.while(query, []any{q.Queue, listParam(q.Kinds), timeParam(c.now), last}, func(row row) bool {
		if c.MaxBytes > 0 && c.bytes >= c.MaxBytes {
			c.result.Truncated = true
			return false
		}
		c.picked = append(c.picked, row.int64())
		c.bytes += row.int()
		n++
		return true
	})
	return n, err
}

func (c *claim) lease() error {
	leased := recordReader{records: make([]driver.Record, 0, len(c.picked))}
	err := leased.read(c.tx, grantLeases, c.Version, timeParam(c.now), c.expiry(), c.Owner, listParam(c.picked))
	if err != nil {
		return err
	}
	c.result.Records = leased.records
	counts := countChanges{}
	for i := range c.result.Records {
		r := &c.result.Records[i]
		counts.move(r, driver.Phase{State: driver.Queued, Reason: driver.Ready})
		if r.KeyHold != driver.KeyHeldUntilClaim {
			continue
		}
		r.KeyHold = driver.KeyFree
		if err := c.tx.run(freeKey, idParam(r.ID)); err != nil {
			return err
		}
	}
	return counts.store(c.tx)
}

// repeat answers a claim that has Again set.
func (c *claim) repeat() (driver.Claimed, error) {
	var leased recordReader
	err := leased.read(c.tx, grantLeasesAgain, c.Version, timeParam(c.now), c.expiry())
	return driver.Claimed{Records: leased.records}, err
}

func (c *claim) expiry() any {
	if c.Lease == 0 {
		return nil
	}
	return timeParam(c.now.Add(c.Lease))
}

// sortClaimed puts records in the order of the claim, which RETURNING does not keep.
func sortClaimed(records []driver.Record, queues []driver.QueueClaim) {
	place := make(map[string]int, len(queues))
	for i, q := range queues {
		place[q.Queue] = i
	}
	slices.SortFunc(records, func(a, b driver.Record) int {
		if a.Queue != b.Queue {
			return cmp.Or(cmp.Compare(place[a.Queue], place[b.Queue]), cmp.Compare(a.Queue, b.Queue))
		}
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.ID, b.ID))
	})
}

// readLargePayloads completes the records of a claim that has committed, so that other writes do not
// wait for this. It leaves out a task that has been deleted in between.
func (s *taskStore) readLargePayloads(ctx context.Context, records []driver.Record) ([]driver.Record, error) {
	lacksPayload := func(r driver.Record) bool { return r.Payload == nil }
	if !slices.ContainsFunc(records, lacksPayload) {
		return records, nil
	}
	// The leases have been granted, so a caller who gives up now would only make them run out.
	return fetch(context.WithoutCancel(ctx), s.db, s.read, func(tx *txn) (whole []driver.Record, err error) {
		for _, r := range records {
			if lacksPayload(r) {
				found, err := tx.first(`SELECT `+anyPayload+byID, idParam(r.ID))
				if err != nil {
					return nil, err
				}
				if found == nil {
					continue
				}
				r.Payload = found.bytes()
			}
			whole = append(whole, r)
		}
		return whole, nil
	})
}
