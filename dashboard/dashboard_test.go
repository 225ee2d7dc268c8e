package dashboard_test

import (
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

var awkwardNames = []string{
	"a/b", "..", "../../x", "trailing/", "100%", "%2F", "a+b c", " padded ", "q?x=1&y#z", `"double" 'single'`, `back\slash`,
	"<script>alert(1)</script>", "{{.}}", "javascript:alert(1)", "1:2", "日本語",
}

// TestEveryLinkWorksUnderAnyPrefix follows every link from each way of reaching the front page.
func TestEveryLinkWorksUnderAnyPrefix(t *testing.T) {
	s, err := belfry.New(belfry.Options{Logger: quiet})
	must(t, err)
	w := startTasks(t, workload.Options{})
	for _, name := range awkwardNames {
		must(t, s.Add(def{Name: name, Group: name, Trigger: belfry.Cron("@daily"), Job: succeed}))
	}
	_, err = workload.NewKind[int, int](awkwardNames[11], workload.TaskOptions{Queue: awkwardNames[8]}).Submit(t.Context(), w, 1, workload.TaskOptions{})
	must(t, err)
	handler := dashboard.New(dashboard.Options{Scheduler: s, Tasks: w})

	link := regexp.MustCompile(`(?:href|src|action)="([^"#][^"]*)"`)
	heading := regexp.MustCompile(`<h1>(.*)</h1>`)
	for _, mount := range []struct{ strip, start, root string }{
		{"", "/", "/"},
		{"/ops/belfry", "/ops/belfry/", "/ops/belfry/"},
		{"/ops/belfry", "/ops/belfry?limit=9", "/ops/belfry/"},
		{"/ops/belfry/", "/ops/belfry/", "/ops/belfry/"},
		{"/a:b c", "/a:b%20c", "/a:b c/"},
		{"/tasks", "/tasks/timeline/", "/tasks/"},
	} {
		server := httptest.NewServer(http.StripPrefix(mount.strip, handler))
		seen, headings := map[string]bool{}, map[string]bool{}
		for queue := []string{server.URL + mount.start}; len(queue) > 0; queue = queue[1:] {
			response, err := server.Client().Get(queue[0])
			must(t, err)
			body, err := io.ReadAll(response.Body)
			must(t, err)
			response.Body.Close()
			at := response.Request.URL
			if response.StatusCode != http.StatusOK || !strings.HasPrefix(at.Path, mount.root) {
				t.Fatalf("from %s: %s led to %s: %s", mount.start, queue[0], at, response.Status)
			}
			wantNoText(t, string(body), "<script>alert", "ZgotmplZ")
			if m := heading.FindSubmatch(body); m != nil {
				headings[html.UnescapeString(string(m[1]))] = true
			}
			for _, m := range link.FindAllSubmatch(body, -1) {
				to, err := at.Parse(html.UnescapeString(string(m[1])))
				must(t, err)
				equal(t, "host of a link", to.Host, at.Host)
				needsInput := strings.HasSuffix(to.String(), "/task")
				if !seen[to.String()] && !needsInput && (!to.Query().Has("group") || len(to.Query()) == 1) {
					seen[to.String()], queue = true, append(queue, to.String())
				}
			}
		}
		server.Close()
		for _, name := range awkwardNames {
			equal(t, "found the page of "+name, headings[name], true)
		}
	}
}

func TestEitherSchedulerIsOptional(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		neither := open(t, dashboard.Options{Title: "Billing <eu>"})
		wantText(t, neither.get("/"), "Nothing to show", "Billing &lt;eu&gt;")
		wantText(t, neither.get("/livez")+neither.get("/readyz"), "ok\nok\n")

		schedules := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{}), Authorize: allow})
		wantText(t, schedules.get("/"), "No schedules yet")
		wantText(t, schedules.get("/api/schedules"), `"schedules":[]`)
		wantNoText(t, schedules.get("/"), `href="tasks"`)
		schedules.do(http.StatusNotFound, http.MethodGet, "/tasks", "")
		schedules.do(http.StatusNotFound, http.MethodPost, "/cancel", "id=1")

		tasks := open(t, dashboard.Options{Tasks: startTasks(t, workload.Options{}), Authorize: allow})
		wantText(t, tasks.get("/"), "No tasks yet")
		wantText(t, tasks.get("/api/tasks/"), `{"counts":[],"tasks":[]}`)
		tasks.do(http.StatusNotFound, http.MethodGet, "/schedules", "")
		wantText(t, tasks.get("/timeline"), "Nothing is due")
		tasks.do(http.StatusNotFound, http.MethodPost, "/pause", "name=a")
	})
}

func TestHealth(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s, err := belfry.New(h.Options(belfry.Options{}), def{Name: "a", Trigger: belfry.FixedRate(time.Minute), Job: fail})
		must(t, err)
		w := startTasks(t, workload.Options{})
		d := open(t, dashboard.Options{Scheduler: s, Tasks: w})
		want := func(live, ready int) {
			t.Helper()
			d.do(live, http.MethodGet, "/livez", "")
			d.do(ready, http.MethodHead, "/readyz", "")
		}
		want(200, 503)
		wantText(t, d.get("/"), "has not started")
		h.Adopt(s)
		h.Advance(time.Hour)
		want(200, 200) // although the job fails
		must(t, w.Drain(t.Context()))
		want(200, 503)
		must(t, s.Drain(t.Context()))
		want(503, 503)
		wantText(t, d.get("/"), "The scheduler is stopped")
	})
}

func TestProcessThatOnlySubmitsIsReady(t *testing.T) {
	w, err := workload.New(workload.Options{Store: workload.NewMemoryStore(nil)})
	must(t, err)
	d := open(t, dashboard.Options{Tasks: w})
	d.get("/readyz")
	must(t, w.Close())
	d.do(http.StatusServiceUnavailable, http.MethodGet, "/readyz", "")
}

func TestAPIRefusesUnknownParameters(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{}, def{Name: "a", Trigger: belfry.Cron("@daily"), Job: succeed})
		d := open(t, dashboard.Options{Scheduler: s, Tasks: startTasks(t, workload.Options{}), Authorize: allow})
		for page := range strings.FieldsSeq("schedules schedule timeline stored stored-schedule queues queue tasks task failures confirm") {
			wantText(t, d.do(http.StatusBadRequest, http.MethodGet, "/api/"+page+"?stat=failed", "").Body.String(), `no parameter \"stat\"`)
		}
		d.do(http.StatusBadRequest, http.MethodGet, "/api/tasks?state=failed&state=queued", "")
		d.do(http.StatusBadRequest, http.MethodGet, "/api/tasks?queue=100%", "")
		d.post(http.StatusBadRequest, "/api/pause", "name=a&for=1h")
		equal(t, "status", getJSON[schedule](d, "/api/schedule?name=a").Status, "waiting")
		d.get("/tasks?utm_source=alert")
	})
}

func TestBadRequests(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		d := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{}), Tasks: startTasks(t, workload.Options{})})
		for _, test := range []struct {
			target string
			status int
			cause  string
		}{
			{"schedules?limit=0", 400, "from 1 to 500"},
			{"timeline?limit=501", 400, "from 1 to 500"},
			{"tasks?limit=ten", 400, "from 1 to 500"},
			{"schedules?after=x", 400, "after is"},
			{"schedules?show=" + url.QueryEscape("<i>"), 400, "attention, running or paused"},
			{"schedules?q=" + strings.Repeat("a", 1001), 400, "at most 1,000 bytes"},
			{"tasks?state=lost", 400, "queued, running"},
			{"tasks?before=%00", 400, "before is"},
			{"schedule?name=%3Ci%3E", 404, "no such schedule"},
			{"schedule", 404, "no such schedule"},
			{"task?id=%3Ci%3E", 404, "task not found"},
			{"pause?name=a", 405, "POST only"},
		} {
			page := d.do(test.status, http.MethodGet, "/"+test.target, "")
			wantText(t, page.Body.String(), "<h1>", test.cause)
			wantNoText(t, page.Body.String(), "<i>")
			wantText(t, page.Header().Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
			wantText(t, d.do(test.status, http.MethodGet, "/api/"+test.target, "").Body.String(), `{"error":"`, test.cause)
		}
		d.do(http.StatusMethodNotAllowed, http.MethodPost, "/", "")
		d.do(http.StatusNotFound, http.MethodGet, "/static/../templates/frame.html", "")
	})
}

func TestAssetsAreRevalidated(t *testing.T) {
	d := open(t, dashboard.Options{})
	first := d.do(http.StatusOK, http.MethodGet, "/static/live.js", "")
	wantText(t, first.Header().Get("Content-Type"), "text/javascript")
	d.do(http.StatusNotModified, http.MethodGet, "/static/live.js", "", "If-None-Match", first.Header().Get("ETag"))
	d.do(http.StatusOK, http.MethodGet, "/static/style.css", "", "If-None-Match", first.Header().Get("ETag"))
}
