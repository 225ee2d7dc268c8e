package dashboard

import (
	"errors"
	"fmt"
	"net/http"
)

// check serves a health check. None reads a store: an outage would fail every replica at once.
func check(healthy func() error) route {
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

func (d *dashboard) ready() error {
	if d.Tasks != nil && !d.Tasks.Running() {
		return errors.New("workload: scheduler not running")
	}
	if d.Scheduler == nil {
		return nil
	}
	return d.Scheduler.Ready()
}
