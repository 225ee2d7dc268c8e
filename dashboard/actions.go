package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// Action is a change that someone asks for.
type Action struct {
	Verb   Verb
	Target string // a schedule's name, or for Cancel and Retry a task's ID, as the request gave it
}

// Verb names an action, and is also its path.
type Verb string

// The verbs.
const (
	RunNow Verb = "run"
	Pause  Verb = "pause"
	Resume Verb = "resume"
	Cancel Verb = "cancel"
	Retry  Verb = "retry"
)

// verbs has, for each, the page that shows its target, the parameter that names that, and what to
// say afterwards.
var verbs = map[Verb]struct{ page, param, done string }{
	RunNow: {"schedule", "name", "Asked for a run of %s"},
	Pause:  {"schedule", "name", "Paused %s"},
	Resume: {"schedule", "name", "Resumed %s"},
	Cancel: {"task", "id", "Asked task %s to stop"},
	Retry:  {"task", "id", "Queued task %s again"},
}

type effect func(ctx context.Context, target string) error

func onTask(do func(context.Context, workload.TaskID) error) effect {
	return func(ctx context.Context, id string) error { return do(ctx, workload.TaskID(id)) }
}

func (d *dashboard) runNow(ctx context.Context, name string) error {
	err := d.Scheduler.RunNow(ctx, name)
	if err != nil && !belfry.Overview(d.Scheduler).Enabled {
		return withStatus(http.StatusConflict, err)
	}
	return err
}

// addAction serves an action as JSON, and for a plain form, which then goes to the target's page.
func (d *dashboard) addAction(verb Verb, do effect) {
	v := verbs[verb]
	rt := route{method: http.MethodPost, serve: func(w http.ResponseWriter, r *request) error {
		const maxForm = 4 << 10
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		if err := r.ParseForm(); err != nil {
			return withStatus(http.StatusBadRequest, err)
		}
		a := Action{verb, r.Form.Get(v.param)}
		if a.Target == "" {
			return withStatus(http.StatusBadRequest, fmt.Errorf("the form has no %s", v.param))
		}
		if err := d.act(r.Request, a, do); err != nil {
			return err
		}
		if r.json {
			return d.respond(w, r, http.StatusOK, "", map[string]string{"message": fmt.Sprintf(v.done, a.Target)})
		}
		redirect(w, v.page+"?"+url.Values{v.param: {a.Target}}.Encode(), http.StatusSeeOther)
		return nil
	}}
	d.routes["api/"+string(verb)] = rt
	rt.page = true
	d.routes[string(verb)] = rt
}

// act does an action if it is allowed, and logs it either way.
func (d *dashboard) act(r *http.Request, a Action, do effect) error {
	user, err := d.authorize(r, a)
	log := d.Logger.With("action", string(a.Verb), "target", clip(a.Target, 200), "user", user, "remote", r.RemoteAddr)
	if err != nil {
		log.WarnContext(r.Context(), "dashboard.action.refused", "error", err)
		return withStatus(http.StatusForbidden, err)
	}
	if err := do(r.Context(), a.Target); err != nil {
		log.WarnContext(r.Context(), "dashboard.action.failed", "error", err)
		return err
	}
	log.InfoContext(r.Context(), "dashboard.action")
	return nil
}

func (d *dashboard) authorize(r *http.Request, a Action) (user string, err error) {
	if err := d.origins.Check(r); err != nil {
		return "", err
	}
	if d.Authorize == nil {
		return "", errors.New("this dashboard is read-only")
	}
	return d.Authorize(r, a)
}
