package dashboard_test

import (
	"errors"
	"log/slog"
	"net/http"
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

func TestScheduleActions(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		var log strings.Builder
		s := h.Start(belfry.Options{})
		d := open(t, dashboard.Options{Scheduler: s, Authorize: allow, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for _, name := range awkwardNames {
			must(t, s.Add(def{Name: name, Trigger: belfry.Cron("@daily"), Job: succeed, Exclusive: true}))
			form := url.Values{"name": {name}}.Encode()
			paused := func() bool {
				state, _ := s.State(name)
				return state.Paused
			}

			page := d.do(http.StatusSeeOther, http.MethodPost, "/pause", form).Header().Get("Location")
			equal(t, "paused "+name, paused(), true)
			wantText(t, d.get("/"+page), `formaction="resume"`)
			wantText(t, d.do(http.StatusOK, http.MethodPost, "/api/resume?"+form, "").Body.String(), `{"message":"Resumed `)
			equal(t, "resumed "+name, paused(), false)
			d.do(http.StatusOK, http.MethodPost, "/api/run", form)
			equal(t, "manual run of "+name, h.NextRun(name).Manual, true)
		}
		wantText(t, log.String(), "level=INFO msg=dashboard.action action=pause target=a/b user=ada remote=192.0.2.1:1234")

		d.do(http.StatusNotFound, http.MethodPost, "/api/pause", "name=x%0Alevel=ERROR")
		wantText(t, log.String(), `level=WARN msg=dashboard.action.failed action=pause target="x\nlevel=ERROR"`)
		d.do(http.StatusBadRequest, http.MethodPost, "/api/pause", "")
		d.do(http.StatusBadRequest, http.MethodPost, "/api/pause", "name="+strings.Repeat("x", 5000))
		must(t, s.Stop(t.Context()))
		d.do(http.StatusServiceUnavailable, http.MethodPost, "/api/run", "name=a/b")
	})
}

func TestFormSentTwiceActsOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{}, def{Name: "a", Trigger: belfry.Cron("@daily"), Job: succeed})
		d := open(t, dashboard.Options{Scheduler: s, Authorize: allow})
		token := regexp.MustCompile(`name="token" value="(\w+)"`)
		for page := 1; page <= 2; page++ {
			form := "name=a&token=" + token.FindStringSubmatch(d.get("/"))[1]
			for range 2 {
				d.post(http.StatusSeeOther, "/run", form)
				h.Advance(200 * time.Millisecond)
			}
			equal(t, "runs", len(h.Runs("a")), page)
		}
	})
}

func TestOnlyAllowedButtonsShow(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{}, def{Name: "a", Trigger: belfry.Cron("@daily"), Job: succeed}, def{Name: "b", Trigger: belfry.Cron("@daily"), Job: succeed})
		w := startEcho(t, workload.Options{})
		id := submit(t, w, "q", "wait", "fail")[0]
		d := open(t, dashboard.Options{Scheduler: s, Tasks: w, Authorize: func(_ *http.Request, a dashboard.Action) (string, error) {
			if a != (dashboard.Action{Verb: dashboard.Pause, Target: "b", Preview: true}) {
				return "bob", errors.New("no")
			}
			return "bob", nil
		}})
		var all strings.Builder
		for _, page := range []string{"", "schedule?name=a", "tasks?queue=q", "task?id=" + string(id), "failures", "queues", "queue?name=q", "confirm?action=retry-all&queue=q"} {
			all.WriteString(d.get("/" + page))
		}
		pages := all.String()
		equal(t, "buttons", strings.Count(pages, "formaction")+strings.Count(pages, "confirm?"), 1)
		wantText(t, pages, `aria-label="Pause: b"`)
	})
}

func TestADisabledSchedulerCannotRunNow(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{Disabled: true}, def{Name: "a", Trigger: belfry.Cron("@daily"), Job: succeed})
		d := open(t, dashboard.Options{Scheduler: s, Authorize: allow, Logger: slog.New(slog.DiscardHandler)})
		wantText(t, d.do(http.StatusConflict, http.MethodPost, "/api/run", "name=a").Body.String(), "the scheduler is disabled")
	})
}

func TestActionsAreRefused(t *testing.T) {
	deny := func(_ *http.Request, a dashboard.Action) (string, error) {
		return "bob", errors.New("bob may not " + string(a.Verb) + " " + a.Target)
	}
	for name, test := range map[string]struct {
		authorize func(*http.Request, dashboard.Action) (string, error)
		header    []string
		cause     string
	}{
		"by default":                 {nil, nil, "read-only"},
		"by the host":                {deny, nil, "bob may not"},
		"from another site":          {allow, []string{"Sec-Fetch-Site", "cross-site"}, "cross-origin"},
		"from a sibling origin":      {allow, []string{"Sec-Fetch-Site", "same-site"}, "cross-origin"},
		"from an old browser's page": {allow, []string{"Origin", "https://other.example"}, "cross-origin"},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
				s := h.Start(belfry.Options{}, def{Name: "a", Trigger: belfry.Cron("@daily"), Job: succeed})
				w := startTasks(t, workload.Options{})
				task, err := workload.NewKind[int, int]("k", workload.TaskOptions{}).Submit(t.Context(), w, 1, workload.TaskOptions{})
				must(t, err)
				var log strings.Builder
				d := open(t, dashboard.Options{Scheduler: s, Tasks: w, Authorize: test.authorize, Logger: slog.New(slog.NewTextHandler(&log, nil))})

				for _, verb := range []string{"run", "resume", "pause", "retry", "cancel"} {
					for _, path := range []string{"/", "/api/"} {
						reply := d.do(http.StatusForbidden, http.MethodPost, path+verb, "name=a&id="+string(task.ID()), test.header...)
						wantText(t, reply.Body.String(), test.cause)
					}
				}
				h.Advance(0)
				state, _ := s.State("a")
				status, err := w.Status(t.Context(), task.ID())
				must(t, err)
				equal(t, "paused", state.Paused, false)
				equal(t, "runs", len(h.Runs("a")), 0)
				equal(t, "task", status.State, workload.Queued)
				equal(t, "refusals logged", strings.Count(log.String(), "level=WARN msg=dashboard.action.refused"), 10)
				equal(t, "buttons", strings.Contains(d.get("/")+d.get("/tasks"), "formaction"), test.header != nil)
			})
		})
	}
}
