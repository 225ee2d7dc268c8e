package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/workload/driver"
)

// Poll is a refresh of the cursors. If that shows them to be out of date, it begins again from the start
// of each index.
func (s *taskStore) Poll(ctx context.Context, kinds []string) (driver.Notice, time.Time, error) {
	wanted := make(map[string]bool, len(kinds))
	for _, kind := range kinds {
		wanted[kind] = true
	}
	for range 3 {
		c, err := s.currentCursors(ctx)
		if err != nil {
			return driver.Notice{}, time.Time{}, err
		}
		r := newRefresh(c, c.sourcesWhere(func(source driver.Source) bool { return wanted[source.Kind] }))
		if err := s.read(ctx, r.statements()...); err != nil {
			return driver.Notice{}, time.Time{}, err
		}
		next := r.result()
		s.cursors.Store(next)
		if next != nil {
			return r.notice(wanted), next.takenAt, nil
		}
	}
	return driver.Notice{}, time.Time{}, wrap(errors.New("belfry_tasks keeps being updated by hand, or the server keeps changing"))
}

func (r *refresh) notice(kinds map[string]bool) driver.Notice {
	n := driver.Notice{WakeAt: r.wakeAt, Marked: r.next.mark.Valid}
	n.Ready = r.next.sourcesWhere(func(source driver.Source) bool { return kinds[source.Kind] && !r.closed[source.Queue] })
	for space, wake := range r.next.entryWake {
		if n.EntryWakeAt == nil {
			n.EntryWakeAt = map[string]time.Time{}
		}
		n.EntryWakeAt[space] = wake.Time
	}
	return n
}

// The parameters are the cursors' snapshot, and the cursor of the marks.
const fromMarkCursor = ` FROM {schema}.belfry_task_marks
	WHERE id >= (SELECT least($2::int8, min(first_mark)) FROM ` + unseenChanges + `)`

func (s *taskStore) Marks(ctx context.Context, after int64, limit int) ([]driver.Mark, error) {
	c, err := s.currentCursors(ctx)
	if err != nil {
		return nil, err
	}
	var marks []driver.Mark
	err = s.readAndRefresh(ctx, c, statement{
		sql:  `SELECT id, data` + fromMarkCursor + ` AND id > $3 ORDER BY id LIMIT $4`,
		args: []any{c.snapshot, c.mark, after, limit},
		each: func(row pgx.Row) error {
			var m driver.Mark
			err := row.Scan(&m.ID, &m.Data)
			marks = append(marks, m)
			return err
		},
	})
	return marks, err
}
