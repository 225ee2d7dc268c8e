package dashboard

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

//go:embed templates
var templateFiles embed.FS

// templates has one template for each page, named after its file.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(formats).ParseFS(templateFiles, "templates/*.html"))
})

// addView serves what load returns: through the named template, and as JSON under api/.
func (d *dashboard) addView(path, name string, load func(*request) (any, error)) {
	serve := func(w http.ResponseWriter, r *request) error {
		data, err := load(r)
		if err != nil {
			return err
		}
		return d.respond(w, r, http.StatusOK, name, data)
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

func (d *dashboard) respond(w http.ResponseWriter, r *request, status int, name string, data any) error {
	if r.json {
		return writeJSON(w, status, data)
	}
	var body bytes.Buffer
	if err := templates().ExecuteTemplate(&body, name+".html", page{d.Options, name, r.overview, r.at(r.now), data, r.query}); err != nil {
		return err
	}
	write(w, status, "text/html; charset=utf-8", body.Bytes())
	return nil
}

func writeJSON(w http.ResponseWriter, status int, data any) error {
	body, err := json.Marshal(data)
	if err == nil {
		write(w, status, "application/json", append(body, '\n'))
	}
	return err
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client has gone
}

func (d *dashboard) fail(w http.ResponseWriter, r *request, err error) {
	status := statusOf(err)
	data := struct {
		Heading string `json:"-"`
		Error   string `json:"error"`
	}{http.StatusText(status), err.Error()}
	if d.respond(w, r, status, "error", data) != nil {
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

var (
	//go:embed static/style.css
	style []byte
	//go:embed static/live.js
	script []byte
	//go:embed static/icon.svg
	icon []byte

	assets = map[string]asset{
		"static/style.css": {"text/css; charset=utf-8", style},
		"static/live.js":   {"text/javascript; charset=utf-8", script},
		"static/icon.svg":  {"image/svg+xml", icon},
	}
)

type asset struct {
	contentType string
	content     []byte
}

func (a asset) serve(w http.ResponseWriter, r *request) error {
	w.Header().Set("Content-Type", a.contentType)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%08x"`, crc32.ChecksumIEEE(a.content)))
	http.ServeContent(w, r.Request, "", time.Time{}, bytes.NewReader(a.content))
	return nil
}
