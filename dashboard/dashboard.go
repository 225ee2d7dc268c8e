// Package dashboard shows a fleet's schedules, queues and tasks over HTTP: as pages, as JSON, and as
// liveness and readiness checks.
//
// It does not authenticate. Whoever can reach the handler sees every name, error and stack, so put
// it behind your own middleware or on a private port. It changes nothing unless
// [Options].Authorize is set, and loads nothing from elsewhere.
//
// Its links are relative, so it works under any prefix:
//
//	mux.Handle("/belfry/", http.StripPrefix("/belfry", dashboard.New(dashboard.Options{Scheduler: s})))
package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// Options configure a dashboard. Every field is optional.
type Options struct {
	// Scheduler gives its own schedules, and the exclusive ones in its guard. It need not be started.
	Scheduler *belfry.Scheduler

	// Tasks gives the tasks, queues and stored schedules of its store. It need not be started. It is
	// called with the request's context, so its Admit can decide by who is asking.
	Tasks *workload.Scheduler

	// Scope returns the part of Tasks that Admit lets a viewer see, so that the dashboard asks for no
	// more than that. Without it the dashboard asks for everything.
	Scope func(r *http.Request) Scope

	// Authorize is asked before each action. It returns who is acting, for the log, or an error,
	// which refuses the action and is shown to them. Without it the dashboard is read-only.
	//
	// It is also asked about each button while a page is made, with [Action].Preview set.
	Authorize func(r *http.Request, a Action) (user string, err error)

	// ShowContents shows the data of tasks: their payloads, checkpoints, results, the results of
	// their steps, and their signals, output and logs.
	ShowContents bool

	Title    string         // "Belfry" by default
	Location *time.Location // in which times are shown and read; UTC by default
	Logger   *slog.Logger   // of actions; slog.Default() by default
}

// Scope is added to every search that a viewer makes. A zero field matches all. A scope only
// narrows what is asked for: it is Admit that keeps a viewer from the rest.
type Scope struct {
	Kind, Queue, Partition string
	Metadata               map[string]string
	Group                  string // of stored schedules
}

// New returns the dashboard's handler. Within a minute of the last request it does nothing more, so it
// needs no closing.
func New(o Options) http.Handler {
	o.Title = cmp.Or(o.Title, "Belfry")
	o.Location = cmp.Or(o.Location, time.UTC)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	d := &dashboard{Options: o, routes: map[string]route{}}

	d.addPage(newPageLock(), "blank", func(*request) (any, error) { return struct{}{}, nil })
	home := "blank"
	var timeline timelinePage
	if o.Tasks != nil {
		timeline.stored = &storedPages{tasks: o.Tasks, showContents: o.ShowContents}
		d.addTaskRoutes(timeline.stored)
		home = "tasks"
	}
	if o.Scheduler != nil {
		timeline.schedules = &schedulePages{scheduler: o.Scheduler, stored: timeline.stored}
		d.addScheduleRoutes(timeline.schedules)
		home = "schedules"
	}
	if home != "blank" {
		d.addPage(newPageLock(), "timeline", timeline.load, "q", "group", "limit", "after")
	}
	d.routes[""] = d.routes[home]
	checks := health{o.Scheduler, o.Tasks}
	d.routes["livez"] = healthCheck(checks.alive)
	d.routes["readyz"] = healthCheck(checks.ready)
	for name, a := range assets {
		d.routes[name] = route{method: http.MethodGet, serve: a.serve}
	}
	return d
}

// dashboard routes requests. Each group of pages has a type of its own, with what it remembers between requests.
type dashboard struct {
	Options
	routes  map[string]route // by path, without a slash at either end
	presses recentPresses
}

// route is an endpoint. Pages are all one level deep and take names from the query, so one relative
// link works from each, and nothing that cleans a path can damage a name.
type route struct {
	method   string
	hasLinks bool
	serve    func(http.ResponseWriter, *request) error
}

func (d *dashboard) addScheduleRoutes(schedules *schedulePages) {
	lock := newPageLock()
	d.addPage(lock, "schedules", schedules.list, "q", "group", "show", "limit", "after")
	d.addPage(lock, "schedule", schedules.detail, "name")
	for _, e := range schedules.endpoints() {
		d.addAction(e)
	}
}

// addTaskRoutes gives these pages a lock of their own, so that a store that hangs holds up no other.
func (d *dashboard) addTaskRoutes(stored *storedPages) {
	list, one := taskListPage{d.Tasks}, taskPage{d.Tasks, d.ShowContents}
	failures, bulk, queues := failuresPage{d.Tasks}, bulkChanges{d.Tasks}, &queuePages{tasks: d.Tasks}

	lock := newPageLock()
	d.addPage(lock, "tasks", list.load, filterParamsAnd("q", "limit", "before")...)
	d.addPage(lock, "task", one.load, "id", "stepsFrom", "logFrom", "output", "outputFrom")
	d.addPage(lock, "failures", failures.load, filterParamsAnd()...)
	d.addPage(lock, "queues", queues.list, "q", "limit", "after")
	d.addPage(lock, "queue", queues.detail, "name")
	d.addPage(lock, "stored", stored.list, "q", "group", "show", "limit", "after")
	d.addPage(lock, "stored-schedule", stored.detail, "name")
	d.addPage(newPageLock(), "confirm", bulk.confirm, filterParamsAnd("action", "error")...) // a count may be slow
	d.routes["contents"] = route{method: http.MethodGet, hasLinks: true, serve: one.serveContents}
	for _, e := range slices.Concat(one.endpoints(), bulk.endpoints(), queues.endpoints(), stored.endpoints()) {
		d.addAction(e)
	}
}

// requestTimeout keeps a store that hangs from collecting the polls of every open page.
const requestTimeout = 10 * time.Second

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func (d *dashboard) ServeHTTP(w http.ResponseWriter, plain *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin") // no-referrer would blank the Origin of our own forms
	header.Set("Cache-Control", "no-store")

	ctx, cancel := context.WithTimeout(plain.Context(), requestTimeout)
	defer cancel()
	name := strings.Trim(plain.URL.Path, "/")
	r := &request{Request: plain.WithContext(ctx), options: &d.Options, params: plain.URL.Query(), wantsJSON: strings.HasPrefix(name, "api/")}

	rt, found := d.routes[name]
	better := canonical(plain, name)
	switch {
	case !found:
		http.NotFound(w, plain) // plain text, since links would not work from an unknown depth
	case r.Method != rt.method && (r.Method != http.MethodHead || rt.method != http.MethodGet):
		header.Set("Allow", rt.method)
		fail(w, r, withStatus(http.StatusMethodNotAllowed, fmt.Errorf("this address takes %s only", rt.method)))
	case rt.hasLinks && better != "":
		redirect(w, better, http.StatusTemporaryRedirect)
	default:
		if err := rt.serve(w, r); err != nil {
			fail(w, r, err)
		}
	}
}

// canonical returns where to send a browser from whose address relative links would go astray, or
// "". That is the bare prefix, which only the unstripped URI shows, or a page with a slash after it.
func canonical(r *http.Request, name string) (to string) {
	asked, _, _ := strings.Cut(r.RequestURI, "?")
	switch {
	case name == "" && r.URL.Path == "" && asked != "" && !strings.HasSuffix(asked, "/"):
		to = "./" + path.Base(asked) + "/"
	case name != "" && strings.HasSuffix(r.URL.Path, "/"):
		to = "../" + name
	default:
		return ""
	}
	if r.URL.RawQuery != "" {
		to += "?" + r.URL.RawQuery
	}
	return to
}

// redirect leaves the address relative. http.Redirect would resolve it against the stripped path.
func redirect(w http.ResponseWriter, to string, status int) {
	w.Header().Set("Location", to)
	w.WriteHeader(status)
}
