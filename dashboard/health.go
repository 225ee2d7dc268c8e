package dashboard

import (
	"fmt"
	"net/http"

	"github.com/belfry-go/belfry"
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

func (d *dashboard) alive() error {
	if d.Scheduler == nil {
		return nil
	}
	return d.Scheduler.Alive()
}

// ready does not wait for the start of a scheduler that has nothing to run.
func (d *dashboard) ready() error {
	if d.Tasks != nil {
		if err := d.Tasks.Ready(); err != nil {
			return err
		}
	}
	if d.Scheduler == nil {
		return nil
	}
	if belfry.Overview(d.Scheduler).Phase == "created" && !d.hostsSchedules() {
		return nil
	}
	return d.Scheduler.Ready()
}

func (d *dashboard) hostsSchedules() bool {
	for range d.Scheduler.Summaries() {
		return true
	}
	return false
}
