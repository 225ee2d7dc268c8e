package belfry

import (
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Alive is a liveness check: it fails if the scheduler has stopped, or its timer has not fired
// for a minute past its time. It takes constant time. Jobs and the guard do not affect it, since
// restarting every instance cures neither.
func (s *Scheduler) Alive() error {
	if s.life.Phase() == lifecycle.Stopped {
		return ErrStopped
	}
	if behind := s.alarms.Behind(); behind > overdueAfter {
		return fmt.Errorf("belfry: the timer is %v behind", behind.Truncate(time.Second))
	}
	return nil
}

// Ready is a readiness check: it fails unless the scheduler is alive, has started and is not
// stopping.
func (s *Scheduler) Ready() error {
	switch s.life.Phase() {
	case lifecycle.Created:
		return errors.New("belfry: scheduler not started")
	case lifecycle.Running:
		return s.Alive()
	}
	return ErrStopped
}
