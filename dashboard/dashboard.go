// Package dashboard shows a service's schedules and tasks over HTTP: as pages, as JSON, and as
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
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// Options configure a dashboard. Every field is optional.
type Options struct {
	Scheduler *belfry.Scheduler

	// Tasks is called with the request's context, so its Admit can decide by who is asking. An error
	// that wraps fs.ErrPermission is answered with 403.
	Tasks *workload.Scheduler

	// Authorize is asked before each action. It returns who is acting, for the log, or an error,
	// which refuses the action and is shown to them. Without it the dashboard is read-only.
	Authorize func(r *http.Request, a Action) (user string, err error)

	// ShowContents shows the payloads, checkpoints and results of tasks.
	ShowContents bool

	Title    string         // "Belfry" by default
	Location *time.Location // in which times are shown; UTC by default
	Logger   *slog.Logger   // of actions; slog.Default() by default
}

// New returns the dashboard's handler. It starts no goroutine, and needs no closing.
func New(o Options) http.Handler {
	o.Title = cmp.Or(o.Title, "Belfry")
	o.Location = cmp.Or(o.Location, time.UTC)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	d := &dashboard{Options: o, routes: map[string]route{}}

	forTasks, forSchedules := newTurns(), newTurns() // apart, since the tasks' store may hang
	d.addView(forSchedules, "", "blank", func(*request) (any, error) { return struct{}{}, nil })
	if o.Tasks != nil {
		d.addView(forTasks, "tasks", "tasks", d.tasks)
		d.addView(forTasks, "task", "task", d.taskDetail)
		d.addAction(Cancel, onTask(o.Tasks.Cancel))
		d.addAction(Retry, onTask(o.Tasks.Retry))
		d.routes[""] = d.routes["tasks"]
	}
	if o.Scheduler != nil {
		d.addView(forSchedules, "schedules", "schedules", d.schedules)
		d.addView(forSchedules, "schedule", "schedule", d.scheduleDetail)
		d.addView(forSchedules, "timeline", "timeline", d.timeline)
		d.addAction(RunNow, d.runNow)
		d.addAction(Pause, o.Scheduler.Pause)
		d.addAction(Resume, o.Scheduler.Resume)
		d.routes[""] = d.routes["schedules"]
	}
	d.routes["livez"] = check(d.alive)
	d.routes["readyz"] = check(d.ready)
	for name, a := range assets {
		d.routes[name] = route{method: http.MethodGet, serve: a.serve}
	}
	return d
}

type dashboard struct {
	Options
	routes  map[string]route // by path, without a slash at either end
	origins http.CrossOriginProtection
}

// route is an endpoint. Pages are all one level deep and take names from the query, so one relative
// link works from each, and nothing that cleans a path can damage a name.
type route struct {
	method string
	page   bool // it has links
	serve  func(http.ResponseWriter, *request) error
}

// request is an HTTP request, with what all parts of its answer share.
type request struct {
	*http.Request
	query    url.Values
	json     bool
	overview *belfry.Probe // nil without a scheduler
	now      time.Time     // in the dashboard's location
}

// readClock fixes the moment that a page shows.
func (d *dashboard) readClock(r *request) {
	r.now = time.Now()
	if d.Scheduler != nil {
		overview := belfry.Overview(d.Scheduler)
		r.overview, r.now = &overview, overview.Time
	}
	r.now = r.now.In(d.Location)
}

// param returns a query parameter that a person may have typed.
func (r *request) param(name string) string { return strings.TrimSpace(r.query.Get(name)) }

// pageSize reads how many rows a list is to have.
func (r *request) pageSize() (int, error) {
	const usual, most = 50, 500
	text := r.param("limit")
	if text == "" {
		return usual, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		return 0, badParam("limit", text, fmt.Sprint("a number from 1 to ", most))
	}
	return n, nil
}

func badParam(name, value, want string) error {
	return withStatus(http.StatusBadRequest, fmt.Errorf("%s is %.64q, but must be %s", name, value, want))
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
	r := &request{Request: plain.WithContext(ctx), query: plain.URL.Query(), json: strings.HasPrefix(name, "api/")}

	rt, ok := d.routes[name]
	switch to := canonical(plain, name); {
	case !ok:
		http.NotFound(w, plain) // plain text, since links would not work from an unknown depth
	case r.Method != rt.method && (r.Method != http.MethodHead || rt.method != http.MethodGet):
		header.Set("Allow", rt.method)
		d.fail(w, r, withStatus(http.StatusMethodNotAllowed, fmt.Errorf("this address takes %s only", rt.method)))
	case rt.page && to != "":
		redirect(w, to, http.StatusTemporaryRedirect)
	default:
		if err := rt.serve(w, r); err != nil {
			d.fail(w, r, err)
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
