package dashboard

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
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

// turns lets one page be made at a time, so that any number of viewers keep one core busy at most,
// and take one connection.
type turns chan struct{}

func newTurns() turns { return make(turns, 1) }

func (t turns) take(ctx context.Context, do func() (reply, error)) (reply, error) {
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		return do()
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
}

// addView serves what load returns: through the named template, and as JSON under api/.
func (d *dashboard) addView(t turns, path, name string, load func(*request) (any, error)) {
	serve := func(w http.ResponseWriter, r *request) error {
		answer, err := t.take(r.Context(), func() (reply, error) {
			d.readClock(r)
			data, err := load(r)
			if err != nil {
				return reply{}, err
			}
			return d.render(r, name, data)
		})
		if err == nil {
			answer.send(w, http.StatusOK) // after the turn, so that a slow client holds up nobody
		}
		return err
	}
	d.routes[path] = route{method: http.MethodGet, page: true, serve: serve}
	d.routes["api/"+path] = route{method: http.MethodGet, serve: serve}
}

// page is what a template gets.
type page struct {
	Options
	Name     string
	Overview *belfry.Probe
	Now      moment
	Data     any

	query url.Values
}

// Heading returns the first part of the title.
func (p page) Heading() string {
	switch data := p.Data.(type) {
	case scheduleDetail:
		return data.Name
	case taskDetail:
		return data.Kind
	}
	return badgeOf(p.Name).Label
}

// Param returns a query parameter.
func (p page) Param(name string) string { return p.query.Get(name) }

// Link returns the address of this list's first page, with the given names and values in its query.
func (p page) Link(pairs ...any) string {
	query := url.Values{}
	for _, name := range []string{"q", "group", "show", "state", "queue", "kind", "limit"} {
		if value := p.Param(name); value != "" {
			query.Set(name, value)
		}
	}
	for ; len(pairs) > 1; pairs = pairs[2:] {
		name, value := fmt.Sprint(pairs[0]), fmt.Sprint(pairs[1])
		if query.Set(name, value); value == "" {
			query.Del(name)
		}
	}
	return strings.TrimSuffix(p.Name+"?"+query.Encode(), "?")
}

// reply is a whole body, so that a failure to make one can still change the status.
type reply struct {
	contentType string
	body        []byte
}

// render returns data as JSON if that was asked for, and otherwise through the named template.
func (d *dashboard) render(r *request, name string, data any) (reply, error) {
	var body bytes.Buffer
	if r.json {
		err := json.NewEncoder(&body).Encode(data)
		return reply{"application/json", body.Bytes()}, err
	}
	err := templates().ExecuteTemplate(&body, name+".html", page{d.Options, name, r.overview, r.at(r.now), data, r.query})
	return reply{"text/html; charset=utf-8", body.Bytes()}, err
}

func (d *dashboard) respond(w http.ResponseWriter, r *request, status int, name string, data any) error {
	answer, err := d.render(r, name, data)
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

func (d *dashboard) fail(w http.ResponseWriter, r *request, err error) {
	status := statusOf(err)
	data := struct {
		Heading string `json:"-"`
		Error   string `json:"error"`
	}{http.StatusText(status), err.Error()}
	if d.readClock(r); d.respond(w, r, status, "error", data) != nil {
		http.Error(w, data.Error, status)
	}
}

type statusError struct {
	error
	status int
}

func withStatus(status int, err error) error { return statusError{err, status} }

func statusOf(err error) int {
	var known statusError
	switch {
	case errors.As(err, &known):
		return known.status
	case errors.Is(err, belfry.ErrNotFound), errors.Is(err, workload.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, fs.ErrPermission):
		return http.StatusForbidden
	case errors.Is(err, workload.ErrNotRetryable):
		return http.StatusConflict
	case errors.Is(err, belfry.ErrStopped), errors.Is(err, workload.ErrOverloaded), errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}
