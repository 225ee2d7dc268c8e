package workload_test

import (
	"time"

	"github.com/belfry-go/belfry/workload"
)

// modelTask is what a task should be, worked out apart from the rules under test.
type modelTask struct {
	tokenAtRetry               uint64 // by hand
	result                     *workload.AsyncResult[int]
	state                      workload.State
	attempt, attempts          int // the second is negative for no limit
	once, cancel               bool
	lease                      workload.Lease
	notBefore, expires         time.Time // the second is the deadline
	deadline                   time.Duration
	checkpoint                 string
	value                      int
	key                        string
	unique                     workload.Unique
	replace                    bool
	team                       string           // its metadata
	leases                     []workload.Lease // all that it was ever granted
	retention, failedRetention time.Duration    // zero for longer than the test
	finishedAt                 time.Time
}

func (m *modelTask) started() bool { return m.lease.Token > 0 }

func (m *modelTask) due() bool { return m.state == workload.Queued && !time.Now().Before(m.notBefore) }

func (m *modelTask) holdsKey() bool {
	switch {
	case m.key == "":
		return false
	case m.unique == workload.UnlessFailed:
		return !m.state.Terminal() || m.state == workload.Completed || m.once && m.started()
	case m.unique == workload.UntilStarted:
		return !m.state.Terminal() && !m.started()
	case m.unique == workload.UntilFinished:
		return !m.state.Terminal()
	}
	return true
}

func holderOf(key string, tasks []*modelTask) *modelTask {
	for _, m := range tasks {
		if m.key == key && m.holdsKey() {
			return m
		}
	}
	return nil
}

// reschedule moves a queued task, and its deadline too if it has not started since it was submitted or retried.
func (m *modelTask) reschedule(at time.Time) {
	if m.due() && !at.After(time.Now()) {
		return
	}
	m.notBefore = at
	if m.lease.Token == m.tokenAtRetry {
		m.expires = at.Add(m.deadline)
	}
}

// handBack ends an attempt that does not count, unless the task runs at most once.
func (m *modelTask) handBack(notBefore time.Time) {
	if !m.once && !m.cancel {
		m.attempt--
	}
	m.attemptOver(!m.once)
	m.notBefore = notBefore
}

func (m *modelTask) live(l workload.Lease) bool {
	return m.state == workload.Running && l.Token == m.lease.Token && l.Owner == m.lease.Owner
}

func (m *modelTask) late(by time.Duration) bool {
	return m.deadline > 0 && !time.Now().Before(m.expires.Add(by))
}

func (m *modelTask) attemptOver(retry bool) {
	switch {
	case m.cancel:
		m.state = workload.Canceled
	case m.late(0):
		m.state = workload.Expired
	case retry && (m.attempts < 0 || m.attempt < m.attempts):
		m.state = workload.Queued
	default:
		m.state = workload.Failed
	}
}

func (m *modelTask) passTime() {
	if m.state == workload.Running && (!time.Now().Before(m.lease.ExpiresAt) || m.late(5*time.Second)) {
		m.attemptOver(true)
	}
	if m.state == workload.Queued && m.late(0) {
		m.state = workload.Expired
	}
	if m.state.Terminal() && m.finishedAt.IsZero() {
		m.finishedAt = time.Now()
	}
}

// retentionEnded reports whether the task's retention ended at least so long ago.
func (m *modelTask) retentionEnded(ago time.Duration) bool {
	retention := m.retention
	if m.state == workload.Failed || m.state == workload.Expired {
		retention = m.failedRetention
	}
	return m.state.Terminal() && retention > 0 && time.Since(m.finishedAt) >= retention+ago
}

// askToStop cancels the task, and reports whether that changed it.
func (m *modelTask) askToStop() bool {
	switch {
	case m.state == workload.Queued:
		m.state = workload.Canceled
	case m.state == workload.Running && !m.cancel:
		m.cancel = true
	default:
		return false
	}
	return true
}

func (m *modelTask) retryable(tasks []*modelTask) bool {
	holder := holderOf(m.key, tasks)
	return m.state.Terminal() && m.state != workload.Completed && (holder == nil || holder == m)
}

func (m *modelTask) retry() {
	m.tokenAtRetry, m.finishedAt = m.lease.Token, time.Time{}
	m.state, m.attempt, m.cancel, m.notBefore, m.expires = workload.Queued, 0, false, time.Now(), time.Now().Add(m.deadline)
}

// matches knows only the parts of a filter that the model uses.
func (m *modelTask) matches(f workload.Filter) bool {
	return (f.State == 0 || f.State == m.state) && (f.Key == "" || f.Key == m.key) && (f.Metadata == nil || f.Metadata["team"] == m.team)
}
