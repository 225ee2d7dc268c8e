package sqlite

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// The queries that find tasks. They name their indexes, so that no statistics can change the plans.
const (
	waking  = `"{prefix}tasks" INDEXED BY "{prefix}tasks_wake"`
	running = `state = 2 AND wake_at IS NOT NULL`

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

	anyReady       = `SELECT 1 FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_ready" WHERE ready AND queue = ? AND kind = ? LIMIT 1`
	selectCounts   = `SELECT queue, kind, state, tasks FROM "{prefix}task_counts" WHERE tasks <> 0`
	deleteNoCounts = `DELETE FROM "{prefix}task_counts" WHERE tasks = 0`
	deleteFinished = `DELETE FROM "{prefix}tasks" WHERE n IN (
		SELECT n FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_finished" WHERE finished_at < ? ORDER BY finished_at LIMIT ?)`
)

func (s *taskStore) Due(ctx context.Context, limit int) (due workload.Due, err error) {
	err = s.read(ctx, func(st *txn) error {
		var found scanner
		var next any
		at := now()
		if err := found.all(st.query(selecting(selectDue, 0), micros(at), limit)); err != nil {
			return err
		}
		err := st.row([]any{&next}, selectNext, micros(at))
		due = workload.Due{Records: found.records, Now: at, Next: moment(next)}
		return err
	})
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
	err := s.read(ctx, func(st *txn) error {
		found.records = nil
		return found.all(st.query(selecting(query, 0), before, f.Limit, int(f.State), f.Queue, f.Kind))
	})
	return found.records, s.db.wrap(err)
}

func (s *taskStore) Count(ctx context.Context) (counts []workload.Count, err error) {
	err = s.read(ctx, func(st *txn) error {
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
	})
	return counts, s.db.wrap(err)
}

func (s *taskStore) Ready(ctx context.Context, among []workload.Source) (ready []workload.Source, err error) {
	err = s.read(ctx, func(st *txn) error {
		ready = nil
		for _, source := range among {
			var found bool
			if err := st.row([]any{&found}, anyReady, source.Queue, source.Kind); err != nil {
				return err
			}
			if found {
				ready = append(ready, source)
			}
		}
		return nil
	})
	return ready, s.db.wrap(err)
}

func (s *taskStore) Prune(ctx context.Context, before time.Time, limit int) (int, error) {
	var n int64
	err := s.write(ctx, func(st *txn) (err error) {
		if n, err = st.exec(deleteFinished, before.UnixMicro(), limit); n > 0 {
			_, err = st.exec(deleteNoCounts)
		}
		return err
	})
	return int(n), s.db.wrap(err)
}
