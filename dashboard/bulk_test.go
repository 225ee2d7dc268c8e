package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

func TestSearchForTasks(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		names, ids := map[workload.TaskID]string{}, map[string]string{}
		add := func(name string, o workload.TaskOptions) {
			ids[name] = submitOne(t, w, "ok", o)
			names[workload.TaskID(ids[name])] = name
			time.Sleep(time.Hour)
		}
		add("keyed", workload.TaskOptions{Key: "acme"})
		add("partitioned", workload.TaskOptions{Partition: "acme"})
		add("tagged", workload.TaskOptions{Key: "a=b", Metadata: map[string]string{"order": "17"}})
		add("later", workload.TaskOptions{RunAt: time.Now().Add(48 * time.Hour)})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})

		for query, want := range map[string]string{
			"q=+acme": "partitioned keyed", "q=acme&limit=1": "partitioned", "q=acme&before=" + ids["partitioned"]: "keyed",
			"q=order%3D17": "tagged", "q=order:+17": "tagged", "q=a%3Db": "tagged", "q=nothing": "", "q=%00%ff": "",
			"q=" + ids["keyed"]: "keyed", "q=" + strings.ToUpper(ids["tagged"][:16]) + "%E2%80%A6": "tagged", "q=" + ids["later"][:10]: "later",
			"key=acme": "keyed", "partition=acme": "partitioned", "metadata=order%3D17": "tagged",
			"reason=Scheduled,backing_off": "later", "since=150m": "later tagged", "until=2000-01-01+00:30": "keyed",
		} {
			var found []string
			for _, task := range getJSON[taskList](d, "/api/tasks?"+query).Tasks {
				found = append(found, names[task.ID])
			}
			equal(t, query, strings.Join(found, " "), want)
			d.get("/tasks?" + query)
		}
		wantText(t, d.get("/tasks"), "Key <bdi>acme")
		wantText(t, d.get("/tasks?q=order:17"), "confirm?action=delete-all&amp;metadata=order%3D17")
		wantNoText(t, d.get("/tasks?q=acme")+d.get("/tasks"), "confirm?") // no one filter selects these
	})
}

type confirmation struct {
	Count int
	Form  url.Values
}

func TestBulkActionsTouchWhatWasCounted(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		must(t, w.Queue("q").Pause(t.Context()))
		submit(t, w, "other", "wait")
		_, err := echo.SubmitMany(t.Context(), w, slices.Repeat([]string{"ok"}, 500), workload.TaskOptions{Queue: "q"})
		must(t, err)

		for i, step := range []struct {
			verb  string
			count int
		}{{"cancel-all", 500}, {"retry-all", 500}, {"delete-all", 0}, {"cancel-all", 503}, {"delete-all", 503}} {
			c := getJSON[confirmation](d, "/api/confirm?queue=q&action="+step.verb)
			equal(t, fmt.Sprint("count at step ", i), c.Count, step.count)
			d.get("/confirm?queue=q&action=" + step.verb)
			time.Sleep(time.Second)
			submit(t, w, "q", "ok") // too late to have been counted
			wantText(t, d.post(http.StatusOK, "/api/"+step.verb, c.Form.Encode()), fmt.Sprintf(`"count":%d}`, step.count))
		}
		for _, form := range []string{"", "queue=", "qeue=q&state=running", "state=running&error=1"} {
			d.post(http.StatusBadRequest, "/api/cancel-all", form)
		}
		equal(t, "the other queue's task", getJSON[taskList](d, "/api/tasks?queue=other").Tasks[0].State, "running")
	})
}

func TestBulkRetryPassesOverChildren(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{})
		ship, trip := workload.NewKind[int, int]("ship", workload.TaskOptions{}), workload.NewKind[int, bool]("trip", workload.TaskOptions{})
		must(t, ship.Handle(w, func(context.Context, *workload.Task, int) (int, error) {
			return 0, belfry.Permanent(errors.New("no stock"))
		}))
		must(t, trip.Handle(w, func(ctx context.Context, task *workload.Task, _ int) (bool, error) {
			_, err := ship.Call(ctx, task, "ship", 0, workload.TaskOptions{})
			return err == nil, nil
		}))
		parent, err := trip.Submit(t.Context(), w, 0, workload.TaskOptions{})
		must(t, err)
		_, err = ship.Submit(t.Context(), w, 0, workload.TaskOptions{})
		must(t, err)
		time.Sleep(time.Minute)
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		group := "error=" + getJSON[struct{ Groups []struct{ ID string } }](d, "/api/failures").Groups[0].ID
		ofParent := "parent=" + string(parent.ID())

		for _, c := range []struct{ filter, question string }{
			{"state=failed", "Retry up to 2 tasks?"},
			{group, "Retry 1 task?"},
			{ofParent, "Retry 1 task?"},
			{ofParent + "&" + group, "Retry 1 task?"},
		} {
			wantText(t, d.get("/confirm?action=retry-all&"+c.filter), c.question)
			wantText(t, d.post(http.StatusOK, "/api/retry-all", c.filter), "Retried 1 task")
			time.Sleep(time.Minute)
		}
	})
}

func TestFailuresByError(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{MaxTasks: 2000})
		call := workload.NewKind[int, int]("call", workload.TaskOptions{})
		must(t, call.Handle(w, func(_ context.Context, task *workload.Task, status int) (int, error) {
			return 0, belfry.Permanent(fmt.Errorf("request %s to %q: status %d", task.ID(), time.Now(), status))
		}))
		_, err := call.SubmitMany(t.Context(), w, slices.Concat(slices.Repeat([]int{503}, 1000), []int{404, 404, 404}), workload.TaskOptions{})
		must(t, err)
		time.Sleep(time.Minute)
		must(t, w.Queue("").Pause(t.Context()))
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})

		groups := getJSON[struct {
			Groups []struct {
				ID    string
				Count int
			}
		}](d, "/api/failures").Groups
		equal(t, "groups", fmt.Sprint(len(groups), groups[0].Count, groups[1].Count), "2 997 3")
		wantText(t, d.get("/failures"), "The newest 1,000 failures", "status 404", "error="+groups[1].ID)
		c := getJSON[confirmation](d, "/api/confirm?action=retry-all&error="+groups[1].ID)
		equal(t, "count", c.Count, 3)
		wantText(t, d.post(http.StatusOK, "/api/retry-all", c.Form.Encode()), "Retried 3 tasks")
		wantNoText(t, d.get("/failures"), "status 404")
	})
}
