package sqlite

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

// records is [workload.Records], in any session.
type records struct {
	db *DB
	session
}

// OR FAIL spares each statement a journal of its own. An error undoes the whole batch in any case.
const (
	insertTask = `INSERT OR FAIL INTO "{prefix}tasks" (id, kind, queue, key, priority, created_at, spec, version, ready, run_at, deadline, wake_at)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (kind, key) WHERE key IS NOT NULL DO NOTHING`
	insertPayload = `INSERT OR FAIL INTO "{prefix}task_payloads" VALUES (last_insert_rowid(), ?)`
	selectHolder  = `SELECT id FROM "{prefix}tasks" WHERE kind = ? AND key = ?`

	selectTask  = `SELECT ` + columns + ` FROM "{prefix}tasks" WHERE id = ?`
	selectState = `SELECT state FROM "{prefix}tasks" WHERE id = ? AND version = ?`
	updateTask  = `UPDATE OR FAIL "{prefix}tasks" SET version = ?, state = ?, ready = ?, attempt = ?, token = ?, owner = ?, notes = ?,
		run_at = ?, deadline = ?, started_at = ?, finished_at = ?, expires_at = ?, wake_at = ?,
		checkpoint = coalesce(?, checkpoint), result = coalesce(?, result) WHERE id = ? AND version = ? AND state = ?`

	addToCount = `INSERT INTO "{prefix}task_counts" VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks`
)

// tally is what a batch does to the counts.
type tally map[workload.Count]int

func (t tally) add(r *workload.Record, state workload.State, n int) {
	t[workload.Count{Queue: r.Queue, Kind: r.Kind, State: state}] += n
}

func (t tally) store(s *txn) error {
	for c, n := range t {
		if _, err := s.exec(addToCount, c.Queue, c.Kind, int64(c.State), int64(n)); err != nil {
			return err
		}
	}
	return nil
}

func (rs records) Insert(ctx context.Context, all []workload.Record) ([]workload.TaskID, error) {
	ids := make([]workload.TaskID, len(all))
	return ids, rs.db.wrap(rs.write(ctx, func(s *txn) error {
		var codec sqlstore.Codec
		counts := tally{}
		for i := range all {
			r := &all[i]
			n, err := s.exec(insertTask, idOf(r.ID), r.Kind, r.Queue, orNull(sqlstore.Key(r)), int64(r.Priority), micros(r.CreatedAt),
				codec.Spec(r), r.Version, r.Ready, micros(r.RunAt), micros(r.Deadline), micros(r.WakeAt))
			switch {
			case err != nil:
			case n == 0:
				var holder []byte
				err = s.row([]any{&holder}, selectHolder, r.Kind, sqlstore.Key(r))
				ids[i] = sqlstore.TaskID(holder)
			default:
				_, err = s.exec(insertPayload, orNull(r.Payload))
				ids[i] = r.ID
				counts.add(r, workload.Queued, 1)
			}
			if err != nil {
				return err
			}
		}
		return counts.store(s)
	}))
}

func (rs records) Get(ctx context.Context, ids []workload.TaskID, parts workload.Parts) ([]workload.Record, time.Time, error) {
	var found scanner
	query := selecting(selectTask, parts)
	err := rs.read(ctx, func(s *txn) error {
		found.records = make([]workload.Record, 0, len(ids))
		for i, id := range ids {
			if err := found.all(s.query(query, idOf(id))); err != nil {
				return err
			}
			found.records = found.records[:i+1] // the zero Record, if none was found
		}
		return nil
	})
	return found.records, now(), rs.db.wrap(err)
}

func (rs records) Update(ctx context.Context, writes []workload.Write) ([]bool, error) {
	applied := make([]bool, len(writes))
	return applied, rs.db.wrap(rs.write(ctx, func(s *txn) error {
		counts := tally{}
		for i, w := range writes {
			from, err := update(s, w)
			if err != nil {
				return err
			}
			if applied[i] = from != 0; applied[i] && from != w.State {
				counts.add(w.Record, from, -1)
				counts.add(w.Record, w.State, 1)
			}
		}
		return counts.store(s)
	}))
}

// update returns the state that the record had, which the counts need, or 0 if w does not apply.
// Most writes are to running tasks, so it tries that before it asks.
func update(s *txn, w workload.Write) (from workload.State, err error) {
	id := idOf(w.ID)
	ifIn := func(state workload.State) (int64, error) {
		return s.exec(updateTask, w.Version, int64(w.State), w.Ready, int64(w.Attempt), int64(w.Token), w.Owner, orNull(sqlstore.Notes(w.Record)),
			micros(w.RunAt), micros(w.Deadline), micros(w.StartedAt), micros(w.FinishedAt), micros(w.ExpiresAt), micros(w.WakeAt),
			orNull(w.Checkpoint), orNull(w.Result), id, w.Expect, int64(state))
	}
	if n, err := ifIn(workload.Running); n > 0 || err != nil {
		return workload.Running, err
	}
	if err := s.row([]any{&from}, selectState, id, w.Expect); err != nil || from == 0 {
		return 0, err
	}
	_, err = ifIn(from)
	return from, err
}

// now is the store's time, as precise as it is kept.
func now() time.Time { return time.Now().Truncate(time.Microsecond) }
