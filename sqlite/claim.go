package sqlite

import (
	"context"
	"encoding/json"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

const (
	// The parameters are the queue, the kinds as JSON, the version, the time, the expiry, the owner
	// and the limit.
	readyTasks = `SELECT n FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_ready"
		WHERE ready AND queue = ?1 AND (wake_at IS NULL OR wake_at > ?4) AND kind = `
	first      = ` ORDER BY priority DESC, id LIMIT ?7`
	grantLease = `UPDATE OR FAIL "{prefix}tasks" SET state = 2, ready = 0, attempt = attempt + 1, token = token + 1,
		version = ?3, started_at = ?4, expires_at = ?5, wake_at = min(coalesce(wake_at, ?5), ?5), owner = ?6 WHERE n IN `
	claimOneKind   = grantLease + `(` + readyTasks + `?2 ->> 0` + first + `) RETURNING ` + columns
	claimManyKinds = grantLease + `(SELECT n FROM (SELECT value FROM json_each(?2)) CROSS JOIN "{prefix}tasks"
		WHERE n IN (` + readyTasks + `value` + first + `)` + first + `) RETURNING ` + columns

	// Large ones are read afterwards, which does not hold up the writers.
	smallPayload = `(SELECT payload FROM "{prefix}task_payloads" WHERE task = n AND length(payload) <= ` + sqlstore.SmallBytes + `)`

	claimAgain = `UPDATE ` + waking + ` SET expires_at = ?5 WHERE ` + running + ` AND version = ?3 RETURNING ` + columns
)

func (s *taskStore) Claim(ctx context.Context, c workload.Claim) ([]workload.Record, error) {
	query := claimManyKinds
	if c.Again {
		query = claimAgain
	} else if len(c.Kinds) == 1 {
		query = claimOneKind
	}
	kinds, _ := json.Marshal(c.Kinds) // strings
	var claimed scanner
	err := s.write(ctx, func(st *txn) error {
		claimed.records = nil
		at := now()
		err := claimed.all(st.query(sqlstore.Parts(query, smallPayload, workload.WithPayload|workload.WithCheckpoint),
			c.Queue, string(kinds), c.Version, micros(at), micros(at.Add(c.Lease)), c.Owner, c.Limit))
		if err != nil || c.Again {
			return err
		}
		counts := tally{}
		for i := range claimed.records {
			counts.add(&claimed.records[i], workload.Queued, -1)
			counts.add(&claimed.records[i], workload.Running, 1)
		}
		return counts.store(st)
	})
	if err != nil {
		return nil, s.db.wrap(err)
	}
	return sqlstore.Claimed(ctx, s, claimed.records)
}
