package browsertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

// awkward breaks any page or address that does not treat it as text.
const awkward = `../a/b.c 100% "x" 'y' &amp; ?#<img src=x onerror=alert(1)>`

// service has a schedule and a running task, both with the awkward name, under a prefix.
type service struct {
	url         string // of the dashboard, without the last slash
	scheduler   *belfry.Scheduler
	tasks       *workload.Scheduler
	kind        workload.Kind[int, int]
	task        workload.TaskID
	progress    chan float64 // for the task to report
	down        atomic.Bool
	loseReplies atomic.Bool // a proxy gives up on each action, which is carried out all the same
	actions     actionLog
}

func startService(t *testing.T, authorize func(*http.Request, dashboard.Action) (string, error)) *service {
	s := &service{tasks: startTasks(t), progress: make(chan float64, 1), kind: workload.NewKind[int, int](awkward, workload.TaskOptions{})}
	var err error
	s.scheduler, err = belfry.New(belfry.Options{Logger: quiet}, belfry.ScheduleDefinition{
		Name: awkward, Trigger: belfry.Once(time.Now().Add(time.Hour)),
		Job: func(context.Context, belfry.ScheduledRun) error { return errors.New("error " + awkward) },
	})
	must(t, err)
	must(t, s.scheduler.Start(t.Context()))
	t.Cleanup(func() { must(t, s.scheduler.Close()) })

	must(t, s.kind.Handle(s.tasks, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
		for {
			select {
			case fraction := <-s.progress:
				if err := task.ReportProgress(ctx, fraction, "message "+awkward); err != nil || fraction == 1 {
					return 0, err
				}
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		}
	}))
	s.task = s.submit(t)

	handler := http.StripPrefix("/ops/belfry", dashboard.New(dashboard.Options{Scheduler: s.scheduler, Tasks: s.tasks, Authorize: authorize, ShowContents: true,
		Logger: slog.New(slog.NewTextHandler(&s.actions, nil))}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		if s.loseReplies.Load() && r.Method == http.MethodPost {
			handler.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL + "/ops/belfry"
	return s
}

func (s *service) submit(t *testing.T) workload.TaskID { return s.submitAt(t, time.Time{}) }

func (s *service) submitAt(t *testing.T, at time.Time) workload.TaskID {
	result, err := s.kind.Submit(t.Context(), s.tasks, 0, workload.TaskOptions{RunAt: at})
	must(t, err)
	return result.ID()
}

// wantUntouched checks that no action has had an effect.
func (s *service) wantUntouched(t *testing.T) {
	t.Helper()
	state, _ := s.scheduler.State(awkward)
	status, err := s.tasks.Status(t.Context(), s.task)
	must(t, err)
	if state.Paused || !state.LastStartedAt.IsZero() || status.CancelRequested || status.State.Terminal() {
		t.Errorf("something changed: %+v, %+v", state, status)
	}
}

func TestScheduleActions(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	b.open(s.url)
	b.see("td.what", awkward)
	b.await(`getComputedStyle(document.querySelector("header")).display`, "flex")

	b.click("[formaction=pause]")
	b.see("#notice", "Paused "+awkward)
	b.see("td.status", "Paused")
	b.click("[formaction=resume]")
	b.see("td.status", "Waiting")
	b.click("[formaction=run]")
	b.see("td.what", "error "+awkward)

	b.follow("a.name")
	b.see("h1", awkward)
	b.see("pre", "error "+awkward)
	b.await("document.images.length === 0", "true")
	b.follow("nav a[href=timeline]")
	b.see("td.next", "in 59m")
}

func TestTaskProgressAndActions(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	b.open(s.url + "/tasks/")
	for _, percent := range []int{25, 70} {
		s.progress <- float64(percent) / 100
		b.await(`document.querySelector("progress")?.value`, fmt.Sprint(percent))
	}
	b.see("td.progress", "message "+awkward)
	b.click("[formaction=cancel]")
	b.see("td.status", "Canceled")

	b.follow("td.what a")
	b.click("[formaction=retry]")
	b.see(".heading", "Running")
	s.progress <- 1
	b.see(".heading", "Completed")
	b.await("document.images.length === 0", "true")
}

func TestRowsHoldStillUnderThePointer(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	b.open(s.url + "/tasks")
	at := eval[struct{ X, Y float64 }](b, `document.querySelector("[formaction=cancel]").getBoundingClientRect().toJSON()`)
	run(b, chromedp.MouseEvent("mouseMoved", at.X+5, at.Y+5))
	b.await(`document.querySelector("td.do:hover") !== null`, "true")

	newer := s.submit(t)
	const first = `document.querySelector(".tasks tbody tr").dataset.key`
	b.see(".counts", "All 2")
	b.see("#live", "Holding")
	b.await(first, string(s.task))
	run(b, chromedp.MouseEvent("mouseMoved", 1, 1))
	b.await(first, string(newer))
}

func TestKeyboard(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	const focused = "document.activeElement.ariaLabel ?? document.activeElement.innerText"
	b.open(s.url + "/")
	b.press(kb.Tab)
	b.await(focused, "Skip to the content")
	b.slash()
	b.press("100%")
	b.navigate(chromedp.KeyEvent(kb.Enter))
	b.await("location.search", "?q=100%25")

	b.await(`document.querySelector("#live").hidden`, "false")
	b.slash()
	b.press(kb.Tab + kb.Tab + kb.Tab + kb.Tab)
	b.await(focused, "Pause: "+awkward)
	b.press(kb.Enter)
	b.await(focused, "Resume: "+awkward)

	// The focus stays with its schedule when another comes before it.
	must(t, s.scheduler.Add(belfry.ScheduleDefinition{Name: "!100%", Trigger: belfry.FixedRate(time.Hour), Job: about(time.Millisecond)}))
	b.see("td.what", "!100%")
	b.press(kb.Enter)
	b.see("#notice", "Resumed "+awkward)
}

func TestPageSaysWhenItIsOutOfDate(t *testing.T) {
	b, s := newTab(t), startService(t, nil)
	b.open(s.url + "/")
	s.down.Store(true)
	b.see("#stale", "out of date: the server answered 502")
	b.see("td.what", awkward)
	s.down.Store(false)
	b.await(`document.querySelector("#stale").hidden`, "true")
}

func TestActionsWithoutScripts(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	must(t, err)
	b.open(s.url)
	b.follow("[formaction=pause]")
	b.see("h1", awkward)
	b.see(".heading", "Paused")
	b.see("#notice", "Paused "+awkward)
}

// forge adds a form to the page, and submits it.
func (b *tab) forge(s *service, verb string) (status int) {
	b.t.Helper()
	action := s.url + "/" + verb + "?" + url.Values{"name": {awkward}, "id": {string(s.task)}}.Encode()
	eval[bool](b, fmt.Sprintf(`document.body.innerHTML = '<form method="post" action="%s"><button id="forged">Go</button></form>'; true`, action))
	return b.follow("#forged")
}

var verbs = []string{"run", "resume", "pause", "retry", "cancel"}

func TestReadOnlyByDefault(t *testing.T) {
	b, s := newTab(t), startService(t, nil)
	b.open(s.url + "/")
	b.see("header", "Read-only")
	b.await(`document.querySelector("[formaction]") === null`, "true")
	b.click("#live")
	for _, verb := range verbs {
		if status := b.forge(s, verb); status != http.StatusForbidden {
			t.Errorf("%s: status %d", verb, status)
		}
		b.see("main", "this dashboard is read-only")
	}
	s.wantUntouched(t)
}

func TestRefusedByTheHost(t *testing.T) {
	b, s := newTab(t), startService(t, func(_ *http.Request, a dashboard.Action) (string, error) {
		if a.Preview { // as if they lost the right after the page was made
			return "bob", nil
		}
		return "bob", errors.New("you may not " + string(a.Verb))
	})
	for _, step := range [][2]string{{"/", "run"}, {"/", "pause"}, {"/tasks", "cancel"}} {
		b.open(s.url + step[0])
		b.click("[formaction=" + step[1] + "]")
		b.see("#notice", "Not done: you may not "+step[1])
	}
	s.wantUntouched(t)
}

func TestRefusedFromAnotherOrigin(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><body>") }))
	defer other.Close()
	for _, verb := range verbs {
		b.open(other.URL)
		if status := b.forge(s, verb); status != http.StatusForbidden {
			t.Errorf("%s: status %d", verb, status)
		}
		b.see("main", "cross-origin")
	}
	s.wantUntouched(t)
}
