package telemetry

import "context"

// ScheduleSkipped reports the occurrences of a stored schedule that made no task: those that a late one has
// passed over, and that one itself if it was missed.
func (t *Telemetry) ScheduleSkipped(name, kind, queue string, passedOver int, missed bool) {
	if passedOver > 0 {
		t.countSkipped(kind, queue, "passed_over", passedOver)
		t.Log.Warn("stored schedule is late, and has passed over earlier occurrences", "schedule", name, "passed_over", passedOver)
	}
	if missed {
		t.countSkipped(kind, queue, "missed", 1)
		t.Log.Warn("stored schedule has missed an occurrence, by MaxLateness", "schedule", name)
	}
}

func (t *Telemetry) countSkipped(kind, queue, reason string, n int) {
	if m := t.metrics; m != nil {
		m.skipped.Add(context.Background(), int64(n), m.labels(kind, queue).With("reason", reason).Add...)
	}
}

// ScheduleUnreadable reports a stored schedule that is due, and that this process cannot plan.
func (t *Telemetry) ScheduleUnreadable(name string, err error) {
	t.Log.Warn("stored schedule cannot be read here, and is left to other processes", "schedule", name, "error", err)
}
