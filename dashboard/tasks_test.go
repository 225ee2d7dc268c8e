package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

type task struct {
	ID       workload.TaskID
	State    string
	Progress float64
	Errors   []struct{ Message string }
}

type taskList struct {
	Counts []struct {
		Queue, Kind, State string
		Tasks              int
	}
	Tasks []task
	Next  string
}

// echo does what its argument says.
var echo = workload.NewKind[string, string]("echo", workload.TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 2}})

func startEcho(t *testing.T, o workload.Options) *workload.Scheduler {
	w := startTasks(t, o)
	must(t, echo.Handle(w, func(ctx context.Context, task *workload.Task, arg string) (string, error) {
		switch arg {
		case "fail":
			return "", fmt.Errorf("<i>attempt %d</i>", task.Attempt())
		case "wait":
			must(t, task.ReportProgress(ctx, 0.29, "<i>nearly</i>"))
			<-ctx.Done()
			return "", ctx.Err()
		}
		return arg + " result", task.Checkpoint(ctx, arg+" checkpoint")
	}))
	return w
}

func submit(t *testing.T, w *workload.Scheduler, queue string, args ...string) []workload.TaskID {
	ids, err := echo.SubmitMany(t.Context(), w, args, workload.TaskOptions{Queue: queue})
	must(t, err)
	time.Sleep(time.Minute)
	return ids
}

func submitOne(t *testing.T, w *workload.Scheduler, arg string, o workload.TaskOptions) (id string) {
	result, err := echo.Submit(t.Context(), w, arg, o)
	must(t, err)
	return string(result.ID())
}

func TestTaskList(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		_, err := workload.SubmitOneWay(t.Context(), w, "closure", func(context.Context, *workload.Task) error { return nil }, workload.TaskOptions{})
		must(t, err)
		bulk := submit(t, w, "bulk", slices.Repeat([]string{"ok"}, 1000)...)
		submit(t, w, "", "fail", "wait")
		d := open(t, dashboard.Options{Tasks: w})

		equal(t, "counts", fmt.Sprint(getJSON[taskList](d, "/api/tasks").Counts),
			"[{bulk echo completed 1000} {default closure completed 1} {default echo running 1} {default echo failed 1}]")
		page := d.get("/tasks")
		wantText(t, d.get("/tasks?queue=bulk"), ">1,000<")
		wantText(t, page, ">1,001<", `value="29"`, "&lt;i&gt;nearly", "&lt;i&gt;attempt 2", "2 <span class=\"dim\">of 2", `rel="next"`)
		wantNoText(t, page, "<i>")
		wantNoText(t, d.get("/tasks?kind=closure"), ">1,000<")
		wantText(t, d.get("/tasks?state=expired"), "No tasks match")
		for query, want := range map[string]int{"state=+FAILED": 1, "queue=default": 3, "kind=closure": 1, "queue=bulk&state=running": 0, "": 50} {
			equal(t, query, len(getJSON[taskList](d, "/api/tasks?"+query).Tasks), want)
		}

		var ids []workload.TaskID
		for before, more := "", true; more; more = before != "" {
			list := getJSON[taskList](d, "/api/tasks?queue=bulk&limit=300&before="+before)
			for _, task := range list.Tasks {
				ids = append(ids, task.ID)
			}
			before = list.Next
		}
		slices.Reverse(ids)
		equal(t, "every task once, newest first", slices.Equal(ids, bulk), true)
		closure := getJSON[taskList](d, "/api/tasks?kind=closure").Tasks[0].ID
		d.get("/task?id=" + string(closure))
		d.get("/tasks?before=" + string(closure))
	})
}

func TestTaskActions(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		id := string(submit(t, w, "", "wait")[0])
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		state := func() string {
			time.Sleep(time.Second)
			return getJSON[task](d, "/api/task?id="+id).State
		}
		d.do(http.StatusConflict, http.MethodPost, "/api/retry", "id="+id)
		equal(t, "page afterwards", d.do(http.StatusSeeOther, http.MethodPost, "/cancel", "id="+id).Header().Get("Location"), "task?id="+id)
		equal(t, "after cancel", state(), "canceled")
		d.do(http.StatusOK, http.MethodPost, "/api/retry", "id="+id)
		equal(t, "after retry", state(), "running")
		d.do(http.StatusNotFound, http.MethodPost, "/api/cancel", "id=0")
	})
}

type guestKey struct{}

func TestContentsAreHiddenUnlessAllowed(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{Admit: func(ctx context.Context, r workload.Request) error {
			if r.Op == workload.OpContents && ctx.Value(guestKey{}) != nil {
				return errors.New("not for guests")
			}
			return nil
		}})
		id := string(submit(t, w, "", "secret")[0])
		everything := func(d site) string {
			return d.get("/tasks") + d.get("/api/tasks") + d.get("/task?id="+id) + d.get("/api/task?id="+id)
		}
		wantNoText(t, everything(open(t, dashboard.Options{Tasks: w})), "secret")

		shown := open(t, dashboard.Options{Tasks: w, ShowContents: true})
		wantText(t, everything(shown), `"payload":"secret"`, `"result":"secret result"`, "&#34;secret result&#34;")
		guest := everything(site{t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			shown.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), guestKey{}, true)))
		})})
		wantNoText(t, guest, "secret")
		wantText(t, guest, "not for guests")
	})
}

func TestAdmitCanRefuseWithAStatus(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{Admit: func(context.Context, workload.Request) error { return fs.ErrPermission }})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		d.do(http.StatusForbidden, http.MethodGet, "/tasks", "")
		d.do(http.StatusForbidden, http.MethodPost, "/api/cancel", "id=0")
	})
}

// hungStore never answers a listing.
type hungStore struct {
	workload.Store
	listings *atomic.Int32
}

func (s hungStore) List(ctx context.Context, _ driver.Filter) ([]driver.Record, error) {
	s.listings.Add(1)
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestHungStore(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		store := hungStore{workload.NewMemoryStore(nil), new(atomic.Int32)}
		d := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{}), Tasks: startTasks(t, workload.Options{Store: store})})
		var viewers sync.WaitGroup
		for range 3 {
			viewers.Go(func() {
				wantText(t, d.do(http.StatusServiceUnavailable, http.MethodGet, "/tasks", "").Body.String(), "deadline exceeded")
			})
		}
		synctest.Wait()
		equal(t, "listings in flight", store.listings.Load(), 1)
		began := time.Now()
		d.get("/readyz")
		d.get("/schedules")
		equal(t, "wait for the other pages", time.Since(began), 0)
		viewers.Wait()
	})
}
