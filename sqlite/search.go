package sqlite

import (
	"context"
	"encoding/json"
	"time"

	"github.com/belfry-go/belfry/internal/sqltask"
	"github.com/belfry-go/belfry/workload"
)

// The queries that find tasks. They name their indexes, so that no statistics can change the plans.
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
	smallPayload = `(SELECT payload FROM "{prefix}task_payloads" WHERE task = n AND length(payload) <= 2000)`

	waking     = `"{prefix}tasks" INDEXED BY "{prefix}tasks_wake"`
	running    = `state = 2 AND wake_at IS NOT NULL`
	claimAgain = `UPDATE ` + waking + ` SET expires_at = ?5 WHERE ` + running + ` AND version = ?3 RETURNING ` + columns

	selectDue = `SELECT ` + columns + ` FROM ` + waking + ` WHERE state = 1 AND wake_at <= ?1 UNION ALL
		SELECT ` + columns + ` FROM ` + waking + ` WHERE state = 2 AND wake_at <= ?1 ORDER BY wake_at LIMIT ?2`
	selectNext = `SELECT wake_at FROM ` + waking + ` WHERE state = 1 AND wake_at > ?1 UNION ALL
		SELECT wake_at FROM ` + waking + ` WHERE state = 2 AND wake_at > ?1 ORDER BY wake_at LIMIT 1`

	// A filter is the newest of each group that it matches, from the index that has the group in order.
	// Only running tasks are sorted, and there are no more of those than workers.
	newest   = ` id < ?1 ORDER BY id DESC LIMIT ?2`
	matches  = ` ?3 IN (0, state) AND ?4 IN ('', queue) AND ?5 IN ('', kind)`
	listAll  = `SELECT ` + columns + ` FROM "{prefix}tasks" WHERE` + newest
	listSome = `WITH g (s, q, k) AS (SELECT state, queue, kind FROM "{prefix}task_counts" WHERE tasks <> 0 AND` + matches + `)
		SELECT ` + columns + ` FROM "{prefix}tasks" WHERE id IN (
			SELECT id FROM g CROSS JOIN "{prefix}tasks" WHERE n IN (SELECT n FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_list"
				WHERE state <> 2 AND (NOT ready OR priority <> 0) AND state = s AND queue = q AND kind = k AND` + newest + `)
			UNION ALL
			SELECT id FROM g CROSS JOIN "{prefix}tasks" WHERE s = 1 AND n IN (SELECT n FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_ready"
				WHERE ready AND queue = q AND kind = k AND priority = 0 AND` + newest + `)
			UNION ALL
			SELECT id FROM ` + waking + ` WHERE ` + running + ` AND` + matches + ` AND` + newest + `)
		ORDER BY id DESC`

	selectCounts   = `SELECT queue, kind, state, tasks FROM "{prefix}task_counts" WHERE tasks <> 0`
	deleteNoCounts = `DELETE FROM "{prefix}task_counts" WHERE tasks = 0`
	deleteFinished = `DELETE FROM "{prefix}tasks" WHERE n IN (
		SELECT n FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_finished" WHERE finished_at < ? ORDER BY finished_at LIMIT ?)`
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
	err := s.write(ctx, s.db.with(func(st *statements) error {
		claimed.records = nil
		at := now()
		err := claimed.all(st.query(sqltask.Parts(query, smallPayload, workload.WithPayload|workload.WithCheckpoint),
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
	}))
	if err != nil {
		return nil, s.db.wrap(err)
	}
	return sqltask.Claimed(ctx, s, claimed.records)
}

func (s *taskStore) Due(ctx context.Context, limit int) (due workload.Due, err error) {
	err = s.read(ctx, s.db.with(func(st *statements) error {
		var found scanner
		var next any
		at := now()
		if err := found.all(st.query(selecting(selectDue, 0), micros(at), limit)); err != nil {
			return err
		}
		err := st.value(&next, selectNext, micros(at))
		due = workload.Due{Records: found.records, Now: at, Next: moment(next)}
		return err
	}))
	return due, s.db.wrap(err)
}

func (s *taskStore) List(ctx context.Context, f workload.Filter) ([]workload.Record, error) {
	query, before := listSome, []byte{0xff}
	if f.State == 0 && f.Queue == "" && f.Kind == "" {
		query = listAll
	}
	if f.Before != "" {
		before = idOf(f.Before)
	}
	var found scanner
	err := s.read(ctx, s.db.with(func(st *statements) error {
		found.records = nil
		return found.all(st.query(selecting(query, 0), before, f.Limit, int(f.State), f.Queue, f.Kind))
	}))
	return found.records, s.db.wrap(err)
}

func (s *taskStore) Count(ctx context.Context) (counts []workload.Count, err error) {
	err = s.read(ctx, s.db.with(func(st *statements) error {
		rows, err := st.query(selectCounts)
		if err != nil {
			return err
		}
		defer rows.Close()
		for counts = nil; rows.Next(); {
			var c workload.Count
			if err := rows.Scan(&c.Queue, &c.Kind, &c.State, &c.Tasks); err != nil {
				return err
			}
			counts = append(counts, c)
		}
		return rows.Err()
	}))
	return counts, s.db.wrap(err)
}

func (s *taskStore) Prune(ctx context.Context, before time.Time, limit int) (int, error) {
	var n int64
	err := s.write(ctx, s.db.with(func(st *statements) (err error) {
		if n, err = st.exec(deleteFinished, before.UnixMicro(), limit); n > 0 {
			_, err = st.exec(deleteNoCounts)
		}
		return err
	}))
	return int(n), s.db.wrap(err)
}
