package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

type queue struct {
	Name, Status                            string
	Ready, Held, Running, Scheduled, Failed int
	OldestWaitSeconds                       float64
}

func TestQueues(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		d.post(http.StatusOK, "/api/set-limits", "name=z&new=1&concurrency=1")
		d.post(http.StatusOK, "/api/pause-queue", "name=p&new=1")
		submit(t, w, "a", "fail")
		for _, partition := range []string{"x", "y", "y", "y"} {
			submitOne(t, w, "wait", workload.TaskOptions{Queue: "z", Partition: partition})
			time.Sleep(time.Second)
		}
		submitOne(t, w, "", workload.TaskOptions{Queue: "z", RunAt: time.Now().Add(time.Hour)})
		submit(t, w, "p", "ok")

		equal(t, "queues", fmt.Sprint(getJSON[struct{ Queues []queue }](d, "/api/queues").Queues),
			"[{p paused 1 0 0 0 0 60} {z behind 0 3 1 1 0 63} {a idle 0 0 0 0 1 0}]")
		wantText(t, d.get("/api/queue?name=z"), `[{"partition":"y","waiting":3,"running":0},{"partition":"x","waiting":0,"running":1}]`)
		wantText(t, d.get("/tasks?queue=z&reason=held"), "Held by the queue&#39;s concurrency")
		d.post(http.StatusOK, "/api/resume-queue", "name=p")
		time.Sleep(time.Second)
		equal(t, "after a resume", getJSON[queue](d, "/api/queue?name=p").Status, "idle")
	})
}

func TestLimitsAsTyped(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		d.post(http.StatusOK, "/api/set-limits", "name=q&new=1&concurrency=+1,000&rate=100+per+Minute&burst=5&partitionRate=2/90s&ordered=true")
		want := workload.Limits{
			Concurrency: 1000, Rate: workload.Rate{Starts: 100, Per: time.Minute, Burst: 5},
			PartitionRate: workload.Rate{Starts: 2, Per: 90 * time.Second}, Ordered: true,
		}
		for _, bad := range []string{"concurrency=1,5", "concurrency=-1", "rate=100", "burst=3", "concurency=1", "ordered=true&partitionConcurrency=2"} {
			wantNoText(t, d.post(http.StatusBadRequest, "/api/set-limits", "name=q&new=1&"+bad), "may have been done")
		}
		stats, err := w.Queue("q").Stats(t.Context())
		must(t, err)
		equal(t, "limits", stats.Limits, want)
		wantText(t, d.get("/queue?name=q"), `value="100/m"`, `value="2/1m30s"`, " checked")
	})
}

func TestChartCountsOutcomesWhileOldTasksAreDropped(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{MaxRetained: 10})
		d := open(t, dashboard.Options{Tasks: w})
		type samples struct{ Samples []struct{ Completed int } }
		var got samples
		for range 4 {
			time.Sleep(time.Second)
			submit(t, w, "q", slices.Repeat([]string{"ok"}, 10)...)
			got = getJSON[samples](d, "/api/queue?name=q")
		}
		equal(t, "outcomes", fmt.Sprint(got.Samples), "[{0} {10} {10} {10}]")
		wantText(t, d.get("/queue?name=q"), "30 completed")
	})
}

type tenantKey struct{}

// as makes each request to a site on behalf of a tenant.
func as(tenant string, d site) site {
	return site{d.t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), tenantKey{}, tenant)))
	})}
}

func TestTenantSeesTheirOwn(t *testing.T) {
	for name, test := range map[string]struct {
		owner   func(workload.Request) string
		options func(tenant string) workload.TaskOptions
		query   string
	}{
		"by queue": {
			func(r workload.Request) string { return r.Queue }, func(tenant string) workload.TaskOptions { return workload.TaskOptions{Queue: tenant} }, "queue=acme",
		},
		"by metadata": {
			func(r workload.Request) string { return r.Metadata["tenant"] },
			func(tenant string) workload.TaskOptions {
				return workload.TaskOptions{Metadata: map[string]string{"tenant": tenant}}
			}, "metadata=tenant%3Dacme",
		},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
				w := startEcho(t, workload.Options{Admit: func(ctx context.Context, r workload.Request) error {
					tenant := ctx.Value(tenantKey{})
					if tenant != nil && (test.owner(r) != tenant && r.Group != tenant || r.Op == workload.OpDelete) {
						return errors.New("not yours")
					}
					return nil
				}})
				ids := map[string]string{}
				for _, tenant := range []string{"acme", "globex", "globex"} {
					ids[tenant] = submitOne(t, w, "fail", test.options(tenant))
					must(t, echo.Schedule(t.Context(), w, tenant, belfry.Cron("@daily"), "", workload.ScheduleOptions{Group: tenant}))
				}
				time.Sleep(time.Minute)
				wantOwn := func(d site, query string) {
					list := getJSON[taskList](d, "/api/tasks?"+query)
					equal(t, "tasks and counts", fmt.Sprint(len(list.Tasks), len(list.Counts), list.Counts[0].Tasks), "1 1 1")
				}
				wantOwn(as("acme", open(t, dashboard.Options{Tasks: w})), test.query)

				own := test.options("acme")
				d := as("acme", open(t, dashboard.Options{Tasks: w, Authorize: allow, Scope: func(*http.Request) dashboard.Scope {
					return dashboard.Scope{Queue: own.Queue, Metadata: own.Metadata, Group: "acme"}
				}}))
				wantOwn(d, "")
				pages := d.get("/?state=failed") + d.get("/failures") + d.get("/stored") + d.get("/task?id="+ids["acme"]) + d.get("/?q="+ids["globex"][:8])
				if own.Queue != "" {
					pages += d.get("/queues") + d.get("/queue?name=acme")
				}
				wantText(t, pages, "Retry all")
				wantNoText(t, pages, "globex", ids["globex"], "Delete all")
				equal(t, "link to the queues", strings.Contains(pages, `href="queues"`), own.Queue != "")
				d.do(http.StatusForbidden, http.MethodGet, "/task?id="+ids["globex"], "")
				wantNoText(t, d.post(http.StatusForbidden, "/api/retry", "id="+ids["globex"]), "may have been done")
				wantText(t, d.post(http.StatusOK, "/api/retry-all", "state=failed"), `"count":1`)
			})
		})
	}
}

func TestButtonsWorkOnAnEmptyQueue(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		for _, verb := range []string{"pause-queue", "set-limits"} {
			page := d.get("/queue?name=for-" + verb)
			wantText(t, page, "This queue has no tasks, limits or pause")
			d.post(http.StatusSeeOther, "/"+verb, hiddenFields(page, verb).Encode())
		}
		equal(t, "status", getJSON[queue](d, "/api/queue?name=for-pause-queue").Status, "paused")
		d.post(http.StatusSeeOther, "/resume-queue", hiddenFields(d.get("/queues?q=pause"), "resume-queue").Encode())

		submit(t, w, "used", "ok")
		wantNoText(t, d.get("/queue?name=used"), "This queue has no tasks")
	})
}

var hiddenField = regexp.MustCompile(`<input type="hidden" name="(\w+)" value="([^"]*)">`)

// hiddenFields returns what a browser would send for the first button of a verb, if nothing were typed.
func hiddenFields(page, verb string) url.Values {
	before, _, _ := strings.Cut(page, `formaction="`+verb+`"`)
	fields := url.Values{}
	for _, match := range hiddenField.FindAllStringSubmatch(before[strings.LastIndex(before, "<form"):], -1) {
		fields.Add(match[1], match[2])
	}
	return fields
}

func TestQueueThatNobodyServesIsNotWorking(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{})
		submitOne(t, w, "ok", workload.TaskOptions{})
		equal(t, "status", getJSON[queue](open(t, dashboard.Options{Tasks: w}), "/api/queue?name=default").Status, "waiting")
	})
}
