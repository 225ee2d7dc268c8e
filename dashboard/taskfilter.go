package dashboard

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// filterParamsAnd returns the names of the parameters that select tasks, and some more.
func filterParamsAnd(more ...string) []string {
	return append([]string{"state", "reason", "queue", "kind", "key", "partition", "metadata", "parent", "since", "until"}, more...)
}

// isBlank reports whether a value of a filter's parameter selects nothing in particular, once it is cleaned.
func isBlank(name, value string) bool {
	switch name {
	case "parent":
		value, _ = operate.ParseID(value)
	case "state", "reason":
		value = strings.Trim(strings.Join(strings.Fields(value), ""), ",-_")
	case "since", "until":
		value = strings.TrimSpace(value)
	}
	return value == ""
}

// checkNoBlankFilter refuses a filter that was given without a value, as by a script's unset variable.
// To ignore it would select more tasks than were meant.
func checkNoBlankFilter(r *request) error {
	for _, name := range filterParamsAnd("error") {
		for _, value := range r.params[name] {
			if isBlank(name, value) {
				return badRequest("%s is blank: give it a value, or leave it out", name)
			}
		}
	}
	return nil
}

// filledFilter returns the filter's parameters, without the fields that a search form left blank.
func filledFilter(r *request) url.Values {
	filled := url.Values{}
	for _, name := range filterParamsAnd() {
		for _, value := range r.params[name] {
			if !isBlank(name, value) {
				filled.Add(name, value)
			}
		}
	}
	return filled
}

// readTaskFilter reads the filter's parameters, and narrows it to the viewer's scope.
func readTaskFilter(r *request) (f workload.Filter, err error) {
	if r.wantsJSON {
		if err := checkNoBlankFilter(r); err != nil {
			return f, err
		}
	}
	f = workload.Filter{
		Kind: r.params.Get("kind"), Queue: r.params.Get("queue"), Key: r.params.Get("key"), Partition: r.params.Get("partition"),
		Metadata: map[string]string{},
	}
	state := strings.ReplaceAll(strings.ToLower(r.typed("state")), "cancelled", "canceled")
	if f.State.UnmarshalText([]byte(state)) != nil {
		return f, badParam("state", r.typed("state"), "queued, running, completed, failed, canceled or expired")
	}
	for name := range strings.SplitSeq(r.typed("reason"), ",") {
		var reason workload.Reason
		if reason.UnmarshalText([]byte(strings.TrimSpace(name))) != nil {
			return f, badParam("reason", name, "ready, scheduled, backing off, held or suspended")
		}
		if reason != 0 {
			f.Reasons = append(f.Reasons, reason)
		}
	}
	parent, ok := operate.ParseWholeID(r.params.Get("parent"))
	if parent != "" && !ok {
		return f, badParam("parent", r.typed("parent"), "a task's ID")
	}
	f.Parent = parent
	for _, item := range nonEmpty(r.params, []string{"metadata"})["metadata"] {
		name, value, ok := strings.Cut(item, "=")
		if _, repeated := f.Metadata[name]; !ok || repeated {
			return f, badParam("metadata", item, "name=value, with each name once")
		}
		f.Metadata[name] = value
	}

	f.Since, err = r.timeParam("since")
	if err != nil {
		return f, err
	}
	f.Until, err = r.timeParam("until")
	if err != nil {
		return f, err
	}
	if !f.Until.IsZero() && f.Until.Before(f.Since) {
		return f, badRequest("until is before since")
	}

	f, ok = operate.Narrow(f, r.scope.filter())
	if !ok {
		return f, withStatus(http.StatusForbidden, errors.New("that is outside what you may see"))
	}
	return f, nil
}

func (s Scope) filter() workload.Filter {
	return workload.Filter{Kind: s.Kind, Queue: s.Queue, Partition: s.Partition, Metadata: s.Metadata}
}

func (s Scope) limitsTasks() bool {
	return s.Kind != "" || s.Queue != "" || s.Partition != "" || len(s.Metadata) > 0
}
