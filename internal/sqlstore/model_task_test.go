package sqlstore_test

import "github.com/belfry-go/belfry/workload"

// modelAttempts is how many attempts each task of the model has.
const modelAttempts = 2

// modelTask is what a task should be. No time passes for it: whatever waits, waits for an hour.
type modelTask struct {
	id        workload.TaskID
	args      int
	key, team string // the second is its metadata
	unique    workload.Unique

	state       workload.State
	waits       bool // if it is queued: for its RunAt, or a backoff
	attempt     int
	askedToStop bool
	leases      []workload.Lease // all that it was ever granted
}

func (m *modelTask) started() bool { return len(m.leases) > 0 }

func (m *modelTask) ready() bool { return m.state == workload.Queued && !m.waits }

func (m *modelTask) holdsKey() bool {
	switch {
	case m.key == "":
		return false
	case m.unique == workload.UnlessFailed:
		return !m.state.Terminal() || m.state == workload.Completed
	case m.unique == workload.UntilStarted:
		return !m.state.Terminal() && !m.started()
	case m.unique == workload.UntilFinished:
		return !m.state.Terminal()
	}
	return true
}

// matches knows only the parts of a filter that the model uses.
func (m *modelTask) matches(f workload.Filter) bool {
	return (f.State == 0 || f.State == m.state) && (f.Key == "" || f.Key == m.key) && (f.Metadata == nil || f.Metadata["team"] == m.team)
}

// cancel reports whether it changed the task.
func (m *modelTask) cancel() bool {
	switch {
	case m.state == workload.Queued:
		m.state = workload.Canceled
	case m.state == workload.Running && !m.askedToStop:
		m.askedToStop = true
	default:
		return false
	}
	return true
}

func (m *modelTask) retry() {
	m.state, m.waits, m.attempt, m.askedToStop = workload.Queued, false, 0, false
}

func (m *modelTask) fail() {
	switch {
	case m.askedToStop:
		m.state = workload.Canceled
	case m.attempt == modelAttempts:
		m.state = workload.Failed
	default:
		m.state, m.waits = workload.Queued, true
	}
}

func (m *modelTask) release() {
	if m.askedToStop {
		m.state = workload.Canceled
		return
	}
	m.state, m.waits = workload.Queued, false
	m.attempt--
}
