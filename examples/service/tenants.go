package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// tenantAPI lets each tenant schedule its own digests, through any replica:
//
//	GET     /tenants/{tenant}/digests
//	PUT     /tenants/{tenant}/digests/{name}        {"trigger": "CRON_TZ=Europe/Paris 0 7 * * MON-FRI"}
//	GET     /tenants/{tenant}/digests/{name}
//	DELETE  /tenants/{tenant}/digests/{name}
//	GET     /tenants/{tenant}/digests/{name}/runs
//	POST    /tenants/{tenant}/digests/{name}/pause  and resume, and run
//
// It trusts the tenant in the path. Behind a sign-in, take that from the session.
type tenantAPI struct{ tasks *workload.Scheduler }

// Options.MinScheduleGap bounds the tasks of one schedule, and this the schedules of one tenant.
const maxDigests = 20

func newTenantAPI(tasks *workload.Scheduler) http.Handler {
	api, schedules, mux := tenantAPI{tasks}, tasks.Schedules(), http.NewServeMux()
	const one = " /tenants/{tenant}/digests/{name}"
	mux.Handle("GET /tenants/{tenant}/digests", endpoint(api.list))
	mux.Handle("PUT"+one, endpoint(api.put))
	mux.Handle("GET"+one, endpoint(api.get))
	mux.Handle("DELETE"+one, action(schedules.Delete))
	mux.Handle("GET"+one+"/runs", endpoint(api.runs))
	mux.Handle("POST"+one+"/pause", action(schedules.Pause))
	mux.Handle("POST"+one+"/resume", action(schedules.Resume))
	mux.Handle("POST"+one+"/run", action(schedules.RunNow))
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, 16<<10))
}

// digestID is what the path names.
type digestID struct{ tenant, name string }

// word has no slash, so that no tenant can spell the name of another's schedule.
var word = regexp.MustCompile(`^[a-z0-9-]{1,60}$`)

func (id digestID) prefix() string   { return "digest/" + id.tenant + "/" }
func (id digestID) schedule() string { return id.prefix() + id.name }

// digestView is what a tenant sees of a schedule.
type digestView struct {
	Name    string    `json:"name"`
	Trigger string    `json:"trigger"`
	Paused  bool      `json:"paused"`
	Next    time.Time `json:"next,omitzero"`
}

func (id digestID) view(s workload.StoredSchedule) digestView {
	return digestView{Name: s.Name[len(id.prefix()):], Trigger: s.Trigger, Paused: s.Paused, Next: s.NextDue}
}

func (api tenantAPI) put(r *http.Request, id digestID) (any, error) {
	var body struct{ Trigger string }
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return nil, refusal{errors.New(`send JSON such as {"trigger": "0 7 * * *"}`)}
	}
	trigger, err := belfry.ParseTrigger(body.Trigger)
	if err != nil {
		return nil, refusal{err}
	}
	if err := api.checkQuota(r.Context(), id); err != nil {
		return nil, err
	}
	err = digest.Schedule(r.Context(), api.tasks, id.schedule(), trigger, id.tenant, workload.ScheduleOptions{
		Group:       id.tenant,
		Task:        workload.TaskOptions{Partition: id.tenant}, // so that tenants take turns
		MaxLateness: time.Hour,                                  // after a long outage, a stale digest is worse than none
	})
	if err != nil {
		return nil, err
	}
	return api.get(r, id)
}

// checkQuota is not exact, since requests that come at once all find room. To be exact, count in a table of
// your own, and pass its transaction as ScheduleOptions.Tx.
func (api tenantAPI) checkQuota(ctx context.Context, id digestID) error {
	page, err := api.tasks.Schedules().List(ctx, workload.ScheduleFilter{Group: id.tenant})
	if err != nil || len(page.Schedules) < maxDigests {
		return err
	}
	_, err = api.tasks.Schedules().Get(ctx, id.schedule())
	if errors.Is(err, workload.ErrNotFound) {
		return refusal{fmt.Errorf("a tenant can have %d digests: delete one first", maxDigests)}
	}
	return err
}

func (api tenantAPI) get(r *http.Request, id digestID) (any, error) {
	s, err := api.tasks.Schedules().Get(r.Context(), id.schedule())
	if err != nil {
		return nil, err
	}
	return id.view(s), nil
}

// list needs only one page, because of the quota.
func (api tenantAPI) list(r *http.Request, id digestID) (any, error) {
	page, err := api.tasks.Schedules().List(r.Context(), workload.ScheduleFilter{Group: id.tenant, Prefix: id.prefix()})
	views := []digestView{}
	for _, s := range page.Schedules {
		views = append(views, id.view(s))
	}
	return views, err
}

// runs leaves out the errors and the instances, which are not the tenant's business.
func (api tenantAPI) runs(r *http.Request, id digestID) (any, error) {
	runs, err := api.tasks.Schedules().Runs(r.Context(), id.schedule(), 20)
	views := []belfry.RunRecord{}
	for _, run := range runs {
		views = append(views, belfry.RunRecord{DueAt: run.DueAt, CompletedAt: run.CompletedAt, Outcome: run.Outcome})
	}
	return views, err
}

// refusal is a mistake of the tenant's, which it is told about.
type refusal struct{ error }

// endpoint answers with its result or its error, as JSON.
type endpoint func(*http.Request, digestID) (any, error)

func action(do func(ctx context.Context, schedule string) error) endpoint {
	return func(r *http.Request, id digestID) (any, error) { return struct{}{}, do(r.Context(), id.schedule()) }
}

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := digestID{r.PathValue("tenant"), r.PathValue("name")}
	if !word.MatchString(id.tenant) || id.name != "" && !word.MatchString(id.name) {
		replyError(w, http.StatusBadRequest, "a name has up to 60 small letters, digits and hyphens")
		return
	}
	result, err := e(r, id)
	switch {
	case err == nil:
		reply(w, http.StatusOK, result)
	case errors.As(err, new(refusal)), errors.As(err, new(*workload.TriggerError)):
		replyError(w, http.StatusBadRequest, err.Error())
	case errors.Is(err, workload.ErrNotFound):
		replyError(w, http.StatusNotFound, "there is no such digest")
	default:
		slog.ErrorContext(r.Context(), "a tenant's request failed", "tenant", id.tenant, "error", err)
		replyError(w, http.StatusServiceUnavailable, "try again later")
	}
}

func replyError(w http.ResponseWriter, status int, message string) {
	reply(w, status, map[string]string{"error": message})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}
