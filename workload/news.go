package workload

import (
	"context"
	"log/slog"
	"time"
)

// news is a change of state that is worth reporting.
type news struct {
	Record
	before *Notes
	role   role
}

// cares is asked of every change, and so is cheap.
func (t *telemetry) cares(from State, r *Record, notes *Notes) bool {
	if r.State == Completed || r.State == Canceled && r.Notes == notes {
		return t.metrics != nil
	}
	return r.State.Terminal() || from == Running && r.State == Queued && r.Notes != notes
}

func (t *telemetry) written(before, r *Record) {
	if t.cares(before.State, r, before.Notes) {
		t.changed(&news{Record: *r, before: before.Notes})
	}
}

func (t *telemetry) changed(n *news) {
	if m := t.metrics; m != nil && n.State.Terminal() {
		m.finished.Add(context.Background(), 1, m.of(labels{n.Kind, n.Queue, n.State.String()}).add...)
	}
	last, _ := n.lastError()
	level, text := slog.LevelDebug, "task canceled"
	switch n.State {
	case Completed:
		return
	case Queued:
		level, text = slog.LevelWarn, "task attempt failed, and will be retried"
	case Failed:
		level, text = slog.LevelError, "task failed"
	case Expired:
		level, text = slog.LevelWarn, "task expired"
	case Canceled:
		if last.Cause == "stopped" && n.Notes != n.before {
			level, text = slog.LevelWarn, "task canceled by a stop"
		}
	}
	switch {
	case n.Notes != n.before && panicked(last.err):
		level = slog.LevelError
	case n.role != unattended:
		level = slog.LevelDebug // its submitter gets the error
	}
	if t.log.Enabled(context.Background(), level) {
		t.log.Log(context.Background(), level, text, "task", n.ID, "kind", n.Kind, "queue", n.Queue, "attempt", n.Attempt, "error", last.Message)
	}
}

func (t *telemetry) stuck(task *Task) {
	t.log.Warn("task is stuck: its handler ignores its context, and keeps its slot",
		"task", task.ID(), "kind", task.kind, "queue", task.Queue(), "attempt", task.attempt)
}

func (t *telemetry) unrecorded(task *Task, err error) {
	t.log.Warn("task attempt's outcome was not recorded",
		"task", task.ID(), "kind", task.kind, "queue", task.Queue(), "attempt", task.attempt, "error", err)
}

// storeCall logs the first failure of the store in an outage, and the end of it. Reads may succeed
// while writes fail, so the end is a while without any failure.
func (t *telemetry) storeCall(ctx context.Context, err error) {
	const calm = 3 * time.Second
	switch last := t.failedAt.Load(); {
	case ctx.Err() != nil:
	case err != nil:
		if now := time.Now(); t.failedAt.Swap(&now) == nil {
			t.log.Warn("task store is failing", "error", err)
		}
	case last != nil && time.Since(*last) > calm && t.failedAt.CompareAndSwap(last, nil):
		t.log.Info("task store has recovered")
	}
}
