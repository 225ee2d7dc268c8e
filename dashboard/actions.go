package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Action is a change that someone asks for.
type Action struct {
	Verb Verb

	// Target is the name of a schedule or a queue, or a task's ID, as the request gave it, but with no
	// space around a queue's name. For a change to all the tasks that match, it is the filter as a URL's
	// query, such as "queue=mail&state=failed".
	Target string

	// Preview is set when nothing is about to be done. The request is for a page, which leaves out the
	// action's button if Authorize refuses.
	Preview bool
}

// Verb names an action, and is also its path.
type Verb string

// The verbs for a schedule of Options.Scheduler.
const (
	RunNow         Verb = "run"
	Pause          Verb = "pause"
	Resume         Verb = "resume"
	Backfill       Verb = "backfill"
	CancelBackfill Verb = "cancel-backfill"
)

// The verbs for a stored schedule.
const (
	RunStored            Verb = "run-stored"
	PauseStored          Verb = "pause-stored"
	ResumeStored         Verb = "resume-stored"
	BackfillStored       Verb = "backfill-stored"
	CancelBackfillStored Verb = "cancel-backfill-stored"
	DeleteStored         Verb = "delete-stored"
)

// The verbs for a task, and for all the tasks that match a filter.
const (
	Cancel    Verb = "cancel"
	Retry     Verb = "retry"
	RunTask   Verb = "run-task"
	Signal    Verb = "signal"
	RetryAll  Verb = "retry-all"
	CancelAll Verb = "cancel-all"
	DeleteAll Verb = "delete-all"
)

// The verbs for a queue.
const (
	PauseQueue  Verb = "pause-queue"
	ResumeQueue Verb = "resume-queue"
	SetLimits   Verb = "set-limits"
)

// endpoint says how the requests for one verb are read and carried out.
type endpoint struct {
	verb    Verb
	field   string        // the parameter that names the target; "" if that is a filter
	trim    bool          // whether space around the target is dropped
	params  []string      // the others
	page    string        // to which a plain form goes afterwards
	timeout time.Duration // requestTimeout by default
	do      actionFunc
}

// actionFunc carries out an action that has been allowed.
type actionFunc func(ctx context.Context, r *request, target string) (result, error)

// result says what an action did.
type result struct {
	Message string `json:"message"`
	Count   *int   `json:"count,omitzero"` // of the tasks that a bulk action changed
}

// callAction returns the function of an action that only has to call one method.
func callAction(call func(ctx context.Context, target string) error, done string) actionFunc {
	return func(ctx context.Context, _ *request, target string) (result, error) {
		return result{Message: done + " " + target}, call(ctx, target)
	}
}

// addAction serves an action as JSON, and for a plain form.
func (d *dashboard) addAction(e endpoint) {
	serve := func(w http.ResponseWriter, r *request) error {
		const maxForm = 128 << 10
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		if err := r.ParseForm(); err != nil {
			return withStatus(http.StatusBadRequest, err)
		}
		r.params = r.Form
		target, next, err := e.target(r)
		if err != nil {
			return err
		}
		done, err := d.act(r, &e, Action{Verb: e.verb, Target: target})
		if err != nil {
			return err
		}
		if r.wantsJSON {
			return respond(w, r, http.StatusOK, "", done)
		}
		setNotice(w, done.Message)
		redirect(w, next, http.StatusSeeOther)
		return nil
	}
	d.routes[string(e.verb)] = route{method: http.MethodPost, hasLinks: true, serve: serve}
	d.routes["api/"+string(e.verb)] = route{method: http.MethodPost, serve: serve}
}

// target returns what a request acts on, and the address of the page that shows it.
func (e *endpoint) target(r *request) (target, next string, err error) {
	if e.field == "" {
		return bulkTarget(r.params), address(e.page, nonEmpty(r.params, []string{"queue", "kind"})), nil
	}
	const longest = 1 << 10
	target = r.params.Get(e.field)
	if e.trim {
		target = strings.TrimSpace(target)
	}
	if target == "" {
		return "", "", badRequest("the form has no %s", e.field)
	}
	if len(target) > longest {
		return "", "", badParam(e.field, target, "shorter")
	}
	return target, address(e.page, url.Values{e.field: {target}}), nil
}

// act does an action if it is allowed, and logs it either way.
func (d *dashboard) act(r *request, e *endpoint, a Action) (result, error) {
	user, err := authorize(r, a)
	log := d.Logger.With("action", string(a.Verb), "target", clip(a.Target, 200), "user", user, "remote", r.RemoteAddr)
	if err != nil {
		log.WarnContext(r.Context(), "dashboard.action.refused", "error", err)
		return result{}, withStatus(http.StatusForbidden, err)
	}
	known := slices.DeleteFunc(slices.Concat([]string{e.field}, e.params, []string{"token"}), func(name string) bool { return name == "" })
	if err := r.checkParams(known); err != nil {
		return result{}, err
	}
	r.begin()

	return d.presses.once(r.params.Get("token"), user+"\x00"+string(a.Verb)+"\x00"+r.params.Encode(), func() (result, error) {
		// A browser drops its first request at a second click. The action goes on, or nobody would learn how it ended.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), cmp.Or(e.timeout, requestTimeout))
		defer cancel()
		done, err := e.do(ctx, r, a.Target)
		err = markIfUncertain(err)
		if err != nil {
			log.WarnContext(ctx, "dashboard.action.failed", "error", err)
		} else {
			log.InfoContext(ctx, "dashboard.action", "result", done.Message)
		}
		return done, err
	})
}

var origins http.CrossOriginProtection

func authorize(r *request, a Action) (user string, err error) {
	if err := origins.Check(r.Request); err != nil {
		return "", err
	}
	if r.options.Authorize == nil {
		return "", errors.New("this dashboard is read-only")
	}
	return r.options.Authorize(r.Request, a)
}
