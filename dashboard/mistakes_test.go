package dashboard_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

func TestBulkActionsNeverWiden(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		submit(t, w, "m", "ok")
		submitOne(t, w, "ok", workload.TaskOptions{Queue: "m", RunAt: time.Now().Add(time.Minute)})
		time.Sleep(time.Second)
		for _, blank := range []string{"key=", "parent=-", "state=+", "since=+", "reason=,", "metadata="} {
			wantText(t, d.post(http.StatusBadRequest, "/delete-all", "queue=m&"+blank), "is blank")
			d.do(http.StatusBadRequest, http.MethodGet, "/api/tasks?"+blank, "")
			d.do(http.StatusBadRequest, http.MethodGet, "/confirm?action=delete-all&"+blank, "")
			wantNoText(t, d.get("/tasks?"+blank), "confirm?")
		}
		d.do(http.StatusBadRequest, http.MethodGet, "/confirm?action=delete-all&state=failed&q=a", "")
		wantText(t, d.get("/confirm?action=delete-all&queue=m"), "Delete 1 task?", "includes children")

		c := getJSON[confirmation](d, "/api/confirm?action=delete-all&queue=m")
		time.Sleep(2 * time.Minute)
		wantText(t, d.post(http.StatusConflict, "/api/delete-all", c.Form.Encode()), "from 1 to 2")
		d.post(http.StatusBadRequest, "/api/delete-all?queue=other", "queue=m")
		wantText(t, d.post(http.StatusOK, "/api/delete-all?queue=m", "queue=m&count=2"), "Deleted 2 tasks")
	})
}

func TestMistypedQueueAndTypedFilters(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		id := submitOne(t, w, "ok", workload.TaskOptions{Queue: "mail", Metadata: map[string]string{"url": "http://x?a=b", "app:tier": "1"}})
		wantText(t, d.post(http.StatusNotFound, "/api/pause-queue", "name=mial"), "new=1")
		d.post(http.StatusOK, "/api/pause-queue", "name=later&new=1")
		d.post(http.StatusOK, "/api/pause-queue", "name=mail+")
		for name, want := range map[string]bool{"mail": true, "later": true, "mial": false} {
			stats, err := w.Queue(name).Stats(t.Context())
			must(t, err)
			equal(t, name+" is paused", stats.Paused, want)
		}
		for _, text := range []string{"url: http://x?a=b", "url=http://x?a=b", "app:tier=1"} {
			wantText(t, d.get("/api/tasks?q="+url.QueryEscape(text)), id)
		}
		wantNoText(t, d.get("/api/tasks?state=cancelled"), id)
		time.Sleep(time.Second)
		wantText(t, d.get("/api/tasks?since=2+hours&until=now"), id)
		wantNoText(t, d.get("/api/tasks?since=now"), id)
		d.post(http.StatusOK, "/api/set-limits", "name=mail&rate=1/2+hours")
		d.post(http.StatusBadRequest, "/api/set-limits", "name=mail&rate=0/1m")
		wantText(t, d.get("/api/queue?name=mail"), `"rate":"1/2h"`)
	})
}

func TestViewerLimitedByAdmitAlone(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{Admit: func(_ context.Context, r workload.Request) error {
			if r.Op != workload.OpStats && r.Partition != "p" {
				return errors.New("not yours")
			}
			return nil
		}})
		d := open(t, dashboard.Options{Tasks: w})
		id := submitOne(t, w, "ok", workload.TaskOptions{Queue: "m", Partition: "p"})
		wantNoText(t, d.get("/api/queue?name=m"), `"failed"`, `"completed"`, `"samples"`)
		d.get("/queue?name=m")
		wantText(t, d.do(http.StatusForbidden, http.MethodGet, "/tasks", "").Body.String(), `name="partition"`)
		wantText(t, d.get("/tasks?queue=&kind=&partition=p&metadata="), id)
	})
}

func TestOnePageSendsSeveralSignals(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{})
		sum, term := workload.NewKind[int, int]("sum", workload.TaskOptions{}), workload.NewSignal[int]("term")
		must(t, sum.Handle(w, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
			x, _, err := term.Receive(ctx, task, 0)
			if err != nil {
				return 0, err
			}
			y, _, err := term.Receive(ctx, task, 0)
			return x + y, err
		}))
		ids, err := sum.SubmitMany(t.Context(), w, []int{0}, workload.TaskOptions{})
		must(t, err)
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		for _, step := range []struct {
			value string
			want  workload.State
		}{{"1", workload.Queued}, {"1", workload.Queued}, {"2", workload.Completed}} {
			d.post(http.StatusOK, "/api/signal", "signal=term&token=T&id="+string(ids[0])+"&value="+step.value)
			time.Sleep(time.Minute)
			status, err := w.Status(t.Context(), ids[0])
			must(t, err)
			equal(t, "state after "+step.value, status.State, step.want)
		}
	})
}
