package memstore

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// Prune implements [driver.Store].
func (s *Store) Prune(ctx context.Context, p driver.Prune) (int, error) {
	if err := s.lock(ctx); err != nil {
		return 0, err
	}
	class := s.records.prunableOf(p.Keep)
	var from, windowEnd time.Time
	if p.Successes != nil {
		from, windowEnd = p.Successes.From, endOfWindow(class, p)
		p.Before = driver.Earliest(p.Before, windowEnd)
	}
	spared := firstSpared(class, p.Spare)

	var ids []driver.TaskID
	for r := range class.from(prunableFrom(from)) {
		if len(ids) >= p.Limit || compareTimes(r.pruneAt(), p.Before) >= 0 || spared != nil && byPruneAt(r, spared) >= 0 {
			break
		}
		isSuccess := r.State == driver.Completed || r.State == driver.Canceled
		if !s.locks.holdsTask(r.ID) && (isSuccess || p.Successes == nil) {
			ids = append(ids, r.ID)
		}
	}
	if !windowEnd.IsZero() && len(ids) < p.Limit {
		p.Successes.From = windowEnd
	}
	if len(ids) == 0 {
		s.mu.Unlock()
		return 0, nil
	}
	for _, id := range ids {
		s.deleteLocked(s.records.rows[id])
	}
	s.finishWrite(driver.Notice{Changed: ids})
	return len(ids), nil
}

func prunableFrom(t time.Time) func(*row) bool {
	return func(r *row) bool { return !r.pruneAt().Before(t) }
}

// endOfWindow returns the time just after the last row of p's window, or zero if that is not full.
func endOfWindow(class *sortedSet[row], p driver.Prune) time.Time {
	rows := 0
	for r := range class.from(prunableFrom(p.Successes.From)) {
		if !r.pruneAt().Before(p.Before) {
			break
		}
		rows++
		if rows == p.Successes.Size {
			return r.pruneAt().Add(time.Nanosecond)
		}
	}
	return time.Time{}
}

// firstSpared returns the earliest of the class's latest n rows, or nil if there are none.
func firstSpared(class *sortedSet[row], n int) (first *row) {
	for r := range class.before(func(*row) bool { return false }) {
		if n <= 0 {
			break
		}
		first = r
		n--
	}
	return first
}
