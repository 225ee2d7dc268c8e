package dashboard

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/timetext"
)

// request is an HTTP request, with what all parts of its answer share.
type request struct {
	*http.Request
	options   *Options
	params    url.Values // the query, and for an action its form too
	wantsJSON bool

	scope    Scope
	overview *belfry.Probe // nil without a scheduler
	now      time.Time     // in the dashboard's location
	warnings []string      // about what the answer lacks
}

// begin fixes the moment that an answer shows, and the viewer's scope.
func (r *request) begin() {
	r.now = time.Now()
	if r.options.Scheduler != nil {
		overview := belfry.Overview(r.options.Scheduler)
		r.overview, r.now = &overview, overview.Time
	}
	r.now = r.now.In(r.options.Location)
	if r.options.Scope != nil {
		r.scope = r.options.Scope(r.Request)
	}
}

// warn notes that a part of the answer could not be read.
func (r *request) warn(what string, err error) {
	warning := fmt.Sprintf("%s: %v", what, err)
	if !slices.Contains(r.warnings, warning) {
		r.warnings = append(r.warnings, warning)
	}
}

// checkParams refuses a parameter that would be ignored, since a mistyped filter would otherwise
// match too much.
func (r *request) checkParams(known []string) error {
	if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
		return badRequest("the query cannot be read: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(r.params)) {
		if !slices.Contains(known, name) {
			return badRequest("there is no parameter %.64q: this address takes %s", name, strings.Join(known, ", "))
		}
		if name != "metadata" && len(slices.Compact(slices.Clone(r.params[name]))) > 1 {
			return badRequest("%s is given more than once, with different values", name)
		}
	}
	return nil
}

// typed returns a parameter that a person may have typed, without the space around it.
func (r *request) typed(name string) string { return strings.TrimSpace(r.params.Get(name)) }

// heldRow returns the key of the row that the page's script holds still under the pointer, or "". A
// list includes that row even if it no longer belongs there, so that the row shows its new state.
func (r *request) heldRow() string {
	key, _ := url.PathUnescape(r.Header.Get("Belfry-Held-Row"))
	return key
}

// pageSize reads how many rows a list is to have.
func (r *request) pageSize() (int, error) {
	const usual, most = 50, 500
	text := r.typed("limit")
	if text == "" {
		return usual, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		return 0, badParam("limit", text, fmt.Sprint("a number from 1 to ", most))
	}
	return n, nil
}

// timeParam reads a time in RFC 3339, a date with or without a time of day in the dashboard's zone,
// or how long ago. It returns the zero time for an empty parameter.
func (r *request) timeParam(name string) (time.Time, error) {
	text := r.typed(name)
	if text == "" {
		return time.Time{}, nil
	}
	at, err := timetext.ParseTime(text, r.now)
	if err != nil {
		return at, badRequest("%s %.64q %v", name, text, err)
	}
	return at, nil
}

// at returns a time as the answer shows it.
func (r *request) at(t time.Time) moment {
	if t.IsZero() {
		return moment{}
	}
	return moment{t.In(r.now.Location()), t.Sub(r.now)}
}
