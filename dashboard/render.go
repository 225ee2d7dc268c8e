package dashboard

import (
	"bytes"
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

//go:embed templates
var templateFiles embed.FS

// templates has one template for each page, named after its file.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(formats).ParseFS(templateFiles, "templates/*.html"))
})

// pageLock lets one page be made at a time, so that any number of viewers keep one core busy at most,
// and take one connection. Unlike a mutex, it can be waited for with a context.
type pageLock chan struct{}

func newPageLock() pageLock { return make(pageLock, 1) }

func (l pageLock) with(ctx context.Context, makePage func() (reply, error)) (reply, error) {
	select {
	case l <- struct{}{}:
		defer func() { <-l }()
		return makePage()
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
}

// addPage serves what load returns: through the template of that name, and as JSON under api/.
func (d *dashboard) addPage(lock pageLock, name string, load func(*request) (any, error), params ...string) {
	serve := func(w http.ResponseWriter, r *request) error {
		if r.wantsJSON { // a page's address may have been given more by whatever linked to it
			if err := r.checkParams(params); err != nil {
				return err
			}
		}
		answer, err := lock.with(r.Context(), func() (reply, error) {
			r.begin()
			data, err := load(r)
			if err != nil {
				return reply{}, err
			}
			return render(r, name, data)
		})
		if err != nil {
			return err
		}
		clearNotice(w, r)
		answer.send(w, http.StatusOK) // without the lock, so that a slow client holds up nobody
		return nil
	}
	d.routes[name] = route{method: http.MethodGet, hasLinks: true, serve: serve}
	d.routes["api/"+name] = route{method: http.MethodGet, serve: serve}
}

// reply is a whole body, so that a failure to make one can still change the status.
type reply struct {
	contentType string
	body        []byte
}

// render returns data as JSON if that was asked for, and otherwise through the named template.
func render(r *request, name string, data any) (reply, error) {
	var body bytes.Buffer
	if r.wantsJSON {
		err := json.NewEncoder(&body).Encode(data)
		return reply{"application/json", body.Bytes()}, err
	}
	p := page{
		Options: *r.options, Name: name, Data: data, Overview: r.overview, Now: r.at(r.now), Warnings: r.warnings,
		Notice: readNotice(r), Token: rand.Text(), r: r,
	}
	err := templates().ExecuteTemplate(&body, name+".html", p)
	return reply{"text/html; charset=utf-8", body.Bytes()}, err
}

func respond(w http.ResponseWriter, r *request, status int, name string, data any) error {
	answer, err := render(r, name, data)
	if err == nil {
		answer.send(w, status)
	}
	return err
}

func (a reply) send(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", a.contentType)
	w.WriteHeader(status)
	_, _ = w.Write(a.body) // the client has gone
}

// page is what a template gets.
type page struct {
	Options
	Name     string
	Data     any
	Overview *belfry.Probe
	Now      moment
	Warnings []string
	Notice   string // what the action that led here did
	Token    string // goes into each form: see recentPresses

	r *request
}

// Heading returns the first part of the title.
func (p page) Heading() string {
	if data, ok := p.Data.(interface{ heading() string }); ok {
		return data.heading()
	}
	return badgeOf(p.Name).Label
}

// HostsSchedules reports whether it matters to anyone that the scheduler is not running.
func (p page) HostsSchedules() bool { return hostsSchedules(p.Scheduler) }

// MaySeeQueues reports whether the viewer would be let into the page of queues.
func (p page) MaySeeQueues() bool {
	return p.Tasks.Admit(p.r.Context(), workload.Request{Op: workload.OpStats, Queue: p.r.scope.Queue}) == nil
}

// MaySeeStored reports whether the viewer would be let into the page of stored schedules.
func (p page) MaySeeStored() bool {
	return p.Tasks.Admit(p.r.Context(), workload.Request{Op: workload.OpListSchedules, Group: p.r.scope.Group}) == nil
}

// Param returns a parameter of the request.
func (p page) Param(name string) string { return p.r.params.Get(name) }

// Link returns the address of this list's first page, with the given names and values in its query.
func (p page) Link(pairs ...any) string { return p.LinkTo(p.Name, pairs...) }

// LinkTo is Link for another page that takes the same filters. An empty value removes a parameter.
func (p page) LinkTo(name string, pairs ...any) string {
	query := nonEmpty(p.r.params, filterParamsAnd("q", "group", "show", "limit", "id", "output"))
	for ; len(pairs) > 1; pairs = pairs[2:] {
		param, value := fmt.Sprint(pairs[0]), fmt.Sprint(pairs[1])
		query.Del(param)
		if value != "" {
			query.Set(param, value)
		}
	}
	return address(name, query)
}

// nonEmpty returns those of the named parameters that have a value.
func nonEmpty(params url.Values, names []string) url.Values {
	chosen := url.Values{}
	for _, name := range names {
		for _, value := range params[name] {
			if value != "" {
				chosen.Add(name, value)
			}
		}
	}
	return chosen
}

func address(page string, query url.Values) string {
	return strings.TrimSuffix(page+"?"+query.Encode(), "?")
}

// chip shows a filter that is in use and has no field in a form.
type chip struct{ Param, Value string }

// Chips returns one for each value of the named parameters.
func (p page) Chips(params ...string) (chips []chip) {
	for _, param := range params {
		for _, value := range nonEmpty(p.r.params, []string{param})[param] {
			chips = append(chips, chip{param, value})
		}
	}
	return chips
}
