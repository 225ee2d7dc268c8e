package sqlite

import (
	"context"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

const (
	tasksByRank  = `"{prefix}tasks" INDEXED BY "{prefix}tasks_by_rank"`
	runningTasks = `"{prefix}tasks" INDEXED BY "{prefix}tasks_running"`

	freeKey = `UPDATE OR FAIL "{prefix}tasks" SET freed_key = key, key = NULL, key_until_claim = 0 WHERE id = ?`

	grantLeases = `UPDATE OR FAIL "{prefix}tasks" SET state = 2, reason = 0, ready = 0, in_id_order = 0,
		attempt = attempt + 1, token = token + 1, version = ?1, started_at = ?2, expires_at = ?3,
		wake_at = coalesce(min(wake_at, ?3), wake_at, ?3), owner = ?4 WHERE n IN (SELECT value FROM json_each(?5))`
	grantLeasesAgain = `UPDATE ` + runningTasks + ` SET expires_at = ?3
		WHERE state = 2 AND version = ?1 AND coalesce(expires_at > ?2, 1) RETURNING ` + recordColumns + `, short_payload, checkpoint`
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
	claimed.Records, err = s.readLargePayloads(ctx, claimed.Records)
	return claimed, err
}

// claim is a [driver.Claim] on its way through a transaction. It first picks the tasks of each queue,
// and then leases them all with one statement.
type claim struct {
	driver.Claim
	tx  *txn
	now time.Time

	rows     []int64 // of the picked tasks
	bytes    int     // of their payloads and checkpoints
	readsAll bool    // columns; see pick
	reader   recordReader
	result   driver.Claimed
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
	if len(c.rows) == 0 {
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
	c.result.NoteRate(q.Queue, g.Gate.Rate)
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

// mostRecordsAhead bounds the room that is made for records which may not come.
const mostRecordsAhead = 2048

// pick adds up to limit tasks of a queue to the result, and returns how many. Until the claim meets a task that
// is not plain, it reads only the columns that plain ones have.
func (c *claim) pick(q driver.QueueClaim, limit int) (n int, err error) {
	if limit <= 0 || len(q.Kinds) == 0 || c.result.Truncated {
		return 0, nil
	}
	visit := func(row row) bool {
		switch {
		case c.MaxBytes > 0 && c.bytes >= c.MaxBytes:
			c.result.Truncated = true
			return false
		case !c.readsAll && row[0] == nil:
			c.readsAll = true
			return false
		case n == 1: // a queue that has two tasks is likely to have a backlog, and records are large to copy
			c.result.Records = slices.Grow(c.result.Records, min(limit, mostRecordsAhead)-n)
		}
		c.add(q.Queue, row)
		n++
		return true
	}
	if !c.readsAll {
		query, args := pickQuery(q, c.now, true, 0, limit)
		err = c.tx.while(query, args, visit)
	}
	if err == nil && c.readsAll {
		query, args := pickQuery(q, c.now, false, n, limit-n)
		err = c.tx.while(query, args, visit)
	}
	return n, err
}

// add takes a row of a pickQuery, and makes its record what grantLeases will make the row.
func (c *claim) add(queue string, row row) {
	payloadOrSize, checkpoint := row.next(), row.bytes()
	r := c.reader.decode(row)
	r.Queue, r.Checkpoint = queue, checkpoint
	c.rows = append(c.rows, int64(r.Row))
	if size, large := payloadOrSize.(int64); large {
		c.bytes += int(size)
	} else {
		r.Payload = asBytes(payloadOrSize)
	}
	c.bytes += len(r.Payload) + len(r.Checkpoint)

	r.State, r.Owner, r.Version = driver.Running, c.Owner, c.Version
	r.Attempt++
	r.Token++
	r.StartedAt, r.ExpiresAt = c.now, c.expiry()
	r.WakeAt = driver.Earliest(r.WakeAt, r.ExpiresAt)
	c.result.Records = append(c.result.Records, r)
}

func (c *claim) lease() error {
	err := c.tx.run(grantLeases, c.Version, timeParam(c.now), timeParam(c.expiry()), c.Owner, listParam(c.rows))
	if err != nil {
		return err
	}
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
	err := c.reader.read(c.tx, grantLeasesAgain, c.Version, timeParam(c.now), timeParam(c.expiry()))
	sqlstore.SortClaimed(c.reader.records)
	return driver.Claimed{Records: c.reader.records}, err
}

func (c *claim) expiry() time.Time {
	if c.Lease == 0 {
		return time.Time{}
	}
	return c.now.Add(c.Lease).Truncate(time.Microsecond)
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
