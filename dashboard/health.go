package dashboard

import (
	"fmt"
	"net/http"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// healthCheck serves a check. None reads a store: an outage would fail every replica at once.
func healthCheck(healthy func() error) route {
	return route{method: http.MethodGet, serve: func(w http.ResponseWriter, _ *request) error {
		if err := healthy(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
		return nil
	}}
}

// health answers the checks. Either scheduler may be nil.
type health struct {
	scheduler *belfry.Scheduler
	tasks     *workload.Scheduler
}

func (h health) alive() error {
	if h.scheduler == nil {
		return nil
	}
	return h.scheduler.Alive()
}

// ready does not wait for the start of a scheduler that has nothing to run.
func (h health) ready() error {
	if h.tasks != nil {
		if err := h.tasks.Ready(); err != nil {
			return err
		}
	}
	if h.scheduler == nil {
		return nil
	}
	if belfry.Overview(h.scheduler).Phase == "created" && !hostsSchedules(h.scheduler) {
		return nil
	}
	return h.scheduler.Ready()
}

func hostsSchedules(s *belfry.Scheduler) bool {
	for range s.Summaries() {
		return true
	}
	return false
}
