package dashboard

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/belfry-go/belfry/workload"
)

// filterParamsAnd returns the names of the parameters that select tasks, and some more.
func filterParamsAnd(more ...string) []string {
	return append([]string{"state", "reason", "queue", "kind", "key", "partition", "metadata", "parent", "since", "until"}, more...)
}

var (
	taskID       = regexp.MustCompile(`^[0-9a-f]{32}(c[0-9]+)?$`)
	taskIDPrefix = regexp.MustCompile(`^[0-9a-f]{8,32}(c[0-9]+)?$`)
)

// cleanID undoes what copying an ID from a page or a database may do to it.
func cleanID(text string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimRight(strings.TrimSpace(text), ".…"), "-", ""))
}

// isBlank reports whether a value of a filter's parameter selects nothing in particular, once it is cleaned.
func isBlank(name, value string) bool {
	switch name {
	case "parent":
		value = cleanID(value)
	case "state", "reason":
		value = strings.Trim(strings.Join(strings.Fields(value), ""), ",-_")
	case "since", "until":
		value = strings.TrimSpace(value)
	}
	return value == ""
}

// checkNoBlankFilter refuses a filter that was given without a value, as by a script's unset variable.
// To ignore it would select more tasks than were meant.
func (r *request) checkNoBlankFilter() error {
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
func (r *request) filledFilter() url.Values {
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

// taskFilter reads the filter's parameters, and narrows it to the viewer's scope.
func (r *request) taskFilter() (f workload.Filter, err error) {
	if r.wantsJSON {
		if err := r.checkNoBlankFilter(); err != nil {
			return f, err
		}
	}
	f = workload.Filter{
		Kind: r.params.Get("kind"), Queue: r.params.Get("queue"), Key: r.params.Get("key"), Partition: r.params.Get("partition"),
		Parent: workload.TaskID(cleanID(r.params.Get("parent"))), Metadata: map[string]string{},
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
	if f.Parent != "" && !taskID.MatchString(string(f.Parent)) {
		return f, badParam("parent", string(f.Parent), "a task's ID")
	}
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

	f, ok := narrow(f, r.scope.filter())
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

// narrow adds the names and metadata of by to a filter. It reports false if they contradict it.
func narrow(f, by workload.Filter) (_ workload.Filter, ok bool) {
	ok = true
	both := func(a, b string) string {
		ok = ok && (a == "" || b == "" || a == b)
		return cmp.Or(a, b)
	}
	f.Kind, f.Queue = both(f.Kind, by.Kind), both(f.Queue, by.Queue)
	f.Key, f.Partition = both(f.Key, by.Key), both(f.Partition, by.Partition)

	metadata := map[string]string{}
	maps.Copy(metadata, f.Metadata)
	for name, value := range by.Metadata {
		if other, set := metadata[name]; set && other != value {
			ok = false
		}
		metadata[name] = value
	}
	f.Metadata = metadata
	return f, ok
}

// meaning is one way to read what was typed into the search box.
type meaning struct {
	Param string `json:"param"` // "key", "partition" or "metadata": the filter that has this meaning alone
	Value string `json:"value"`

	filter workload.Filter
}

func meaningsOf(text string) []meaning {
	meanings := []meaning{
		{"key", text, workload.Filter{Key: text}},
		{"partition", text, workload.Filter{Partition: text}},
	}
	separator := strings.IndexAny(text, "=:") // a task's page shows metadata with a colon
	if separator < 0 {
		return meanings
	}
	meanings = append(meanings, metadataMeaning(text, separator))
	if equals := strings.Index(text, "="); equals > separator { // the colon may be part of the name
		meanings = append(meanings, metadataMeaning(text, equals))
	}
	return meanings
}

func metadataMeaning(text string, separator int) meaning {
	name, value := strings.TrimSpace(text[:separator]), strings.TrimSpace(text[separator+1:])
	return meaning{"metadata", name + "=" + value, workload.Filter{Metadata: map[string]string{name: value}}}
}

// searchTasks returns the tasks that match f and have text as their key, their partition, an item of
// their metadata or the beginning of their ID. It also says which of the first three found any.
func (d *dashboard) searchTasks(ctx context.Context, f workload.Filter, text string) (workload.Page, []meaning, error) {
	found, err := d.listByIDPrefix(ctx, f, cleanID(text))
	if err != nil {
		return found, nil, err
	}
	more := found.Next != ""
	var matched []meaning
	for _, m := range meaningsOf(text) {
		narrowed, ok := narrow(f, m.filter)
		if !ok {
			continue
		}
		page, err := d.Tasks.List(ctx, narrowed)
		if err != nil {
			return found, nil, err
		}
		if len(page.Tasks) > 0 {
			matched = append(matched, m)
		}
		found.Tasks, more = append(found.Tasks, page.Tasks...), more || page.Next != ""
	}

	slices.SortFunc(found.Tasks, func(a, b workload.Status) int { return cmp.Compare(b.ID, a.ID) })
	found.Tasks = slices.CompactFunc(found.Tasks, func(a, b workload.Status) bool { return a.ID == b.ID })
	if more || len(found.Tasks) > f.Limit {
		found.Tasks = found.Tasks[:f.Limit]
		found.Next = found.Tasks[f.Limit-1].ID
	}
	return found, matched, nil
}

// listByIDPrefix relies on the order of a list: those with the prefix come just below the highest ID that
// could have it.
func (d *dashboard) listByIDPrefix(ctx context.Context, f workload.Filter, prefix string) (workload.Page, error) {
	if !taskIDPrefix.MatchString(prefix) {
		return workload.Page{}, nil
	}
	head := prefix[:min(len(prefix), 24)] // so that the bound is above a whole ID too, and a closure's longer one
	bound := workload.TaskID(head + strings.Repeat("f", 32-len(head)))
	f.Before = min(cmp.Or(f.Before, bound), bound)
	page, err := d.Tasks.List(ctx, f)
	listed := len(page.Tasks)
	page.Tasks = slices.DeleteFunc(page.Tasks, func(s workload.Status) bool { return !strings.HasPrefix(string(s.ID), prefix) })
	if len(page.Tasks) < listed {
		page.Next = ""
	}
	return page, err
}
