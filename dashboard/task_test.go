package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

func TestCancelSaysWhatBecameOfTheTask(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		ids := submit(t, w, "", "ok", "fail")
		wantText(t, d.post(http.StatusOK, "/api/cancel", "id="+string(ids[0])), "has already completed")
		wantText(t, d.post(http.StatusOK, "/api/cancel", "id="+string(ids[1])), "has already failed")

		// Without scripts, the message reaches the next page in a cookie.
		cookie := d.do(http.StatusSeeOther, http.MethodPost, "/cancel", "id="+string(ids[0])).Header().Get("Set-Cookie")
		cookie, _, _ = strings.Cut(cookie, ";")
		wantText(t, d.do(http.StatusOK, http.MethodGet, "/tasks", "", "Cookie", cookie).Body.String(), "has already completed")
	})
}

func TestRunATaskNow(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, Authorize: allow})
		id := submitOne(t, w, "ok", workload.TaskOptions{RunAt: time.Now().Add(24 * time.Hour)})
		wantText(t, d.get("/tasks"), `formaction="run-task"`, "Due <time", "in 1d")
		d.post(http.StatusOK, "/api/run-task", "id="+id)
		time.Sleep(time.Second)
		equal(t, "state", getJSON[task](d, "/api/task?id="+id).State, "completed")
		d.post(http.StatusConflict, "/api/run-task", "id="+id)
	})
}

func TestSilentOwner(t *testing.T) {
	for _, lease := range []time.Duration{3 * time.Second, 30 * time.Second, 10 * time.Minute} {
		inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
			w := startEcho(t, workload.Options{Store: workload.NewMemoryStore(nil), Lease: lease})
			d := open(t, dashboard.Options{Tasks: w})
			submitOne(t, w, "wait", workload.TaskOptions{})
			for range 40 {
				time.Sleep(lease / 17)
				wantNoText(t, d.get("/tasks"), "silent")
			}

			// A lease that is taken by hand and then left alone is like that of a worker that was killed. Each page is
			// the first of its dashboard.
			orphan := workload.NewKind[int, int]("orphan", workload.TaskOptions{})
			firstView := func() string { return open(t, dashboard.Options{Tasks: w}).get("/tasks?kind=orphan") }
			_, err := orphan.Submit(t.Context(), w, 0, workload.TaskOptions{})
			must(t, err)
			taken, err := orphan.Acquire(t.Context(), w, "killed", lease/2)
			must(t, err)
			for _, length := range []time.Duration{lease / 2, lease * 2, lease / 2} {
				time.Sleep(length * 39 / 100)
				wantText(t, firstView(), "killed</bdi>, lease ends <time")
				time.Sleep(length * 2 / 100)
				wantText(t, firstView(), "Owner silent", "killed is silent. Its lease ends <time")
				_, err = w.RenewLease(t.Context(), taken.Lease, lease*5/2-length)
				must(t, err)
			}
		})
	}
}

func TestTookIsTheAttemptsTime(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w})
		brief := workload.NewKind[bool, int]("brief", workload.TaskOptions{})
		must(t, brief.Handle(w, func(_ context.Context, _ *workload.Task, snooze bool) (int, error) {
			time.Sleep(50 * time.Millisecond)
			if snooze {
				return 0, workload.Snooze(time.Hour)
			}
			return 0, belfry.RetryAfter(errors.New("busy"), time.Hour)
		}))
		ids, err := brief.SubmitMany(t.Context(), w, []bool{false, true}, workload.TaskOptions{})
		must(t, err)
		time.Sleep(104 * time.Second)
		_, err = w.CancelAll(t.Context(), workload.Filter{Kind: "brief"})
		must(t, err)
		wantText(t, d.get("/task?id="+string(ids[0])), "Ran for 50ms")
		wantNoText(t, d.get("/task?id="+string(ids[1])), "Ran for") // nothing says when it snoozed
	})
}

func TestContentsAreReadableInFull(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{})
		d := open(t, dashboard.Options{Tasks: w, ShowContents: true})
		kind := workload.NewKind[[]string, int]("k", workload.TaskOptions{})
		must(t, kind.Handle(w, func(ctx context.Context, task *workload.Task, _ []string) (int, error) {
			return 0, task.ReportProgress(ctx, 0.5, "first line\nsecond line")
		}))
		for size, cut := range map[int]bool{63_000: false, 900_000: true} {
			items := append(strings.Fields(strings.Repeat("x ", size/4)), "<last> & least")
			result, err := kind.Submit(t.Context(), w, items, workload.TaskOptions{})
			must(t, err)
			time.Sleep(time.Second)
			page := d.get("/task?id=" + string(result.ID()))
			equal(t, "the page has the end", strings.Contains(page, html.EscapeString("<last> & least")), !cut)
			equal(t, "the page says that it is cut", strings.Contains(page, "only the beginning"), cut)
			equal(t, "the page has the message", strings.Contains(page, "first line\nsecond line"), true)

			whole := "/contents?part=payload&id=" + string(result.ID())
			equal(t, "the link has the end", strings.HasSuffix(d.get(whole), "\"<last> & least\"\n]"), true)
			open(t, dashboard.Options{Tasks: w}).do(http.StatusForbidden, http.MethodGet, whole, "")
		}
	})
}

func TestWorkflow(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		flow := workload.NewKind[int, string]("flow", workload.TaskOptions{})
		must(t, flow.Handle(w, func(ctx context.Context, task *workload.Task, _ int) (string, error) {
			_, err := workload.Step(ctx, task, "<charge>", func(ctx context.Context) (string, error) {
				for i := range 250 {
					task.Logger().Info(fmt.Sprint("secret line ", i, "."))
				}
				time.Sleep(2 * time.Second)
				return "secret result", workload.NewOutput[string]("rows").Write(ctx, task, "secret row")
			})
			if err == nil {
				_, err = echo.Call(ctx, task, "child", "secret argument", workload.TaskOptions{})
			}
			if err != nil {
				return "", err
			}
			note, _, err := workload.NewSignal[string]("approval").Receive(ctx, task, time.Hour)
			return note, err
		}))
		started, err := flow.Submit(t.Context(), w, 0, workload.TaskOptions{})
		must(t, err)
		time.Sleep(time.Minute)
		id := "id=" + string(started.ID())
		hidden, shown := open(t, dashboard.Options{Tasks: w, Authorize: allow}), open(t, dashboard.Options{Tasks: w, ShowContents: true})

		child := getJSON[struct{ Children []task }](hidden, "/api/task?"+id).Children[0].ID
		wantText(t, hidden.get("/task?"+id), "3 steps", "&lt;charge&gt;", "<td>2s</td>", "Waits for the signal <bdi>approval", string(child))
		wantText(t, hidden.get("/task?id="+string(child)), `href="task?`+id)
		wantText(t, shown.get("/task?"+id), "secret result", "secret row", "secret line 150.", "secret line 249.", "logFrom=50")
		wantText(t, shown.get("/api/task?logFrom=0&"+id), "secret line 99.", `"next":100,"more":true`)

		wantText(t, hidden.post(http.StatusBadRequest, "/api/signal", id+"&signal=approval&value=yes"), "must be JSON")
		hidden.post(http.StatusOK, "/api/signal", id+`&signal=approval&value="secret signal"`)
		time.Sleep(time.Second)
		wantText(t, shown.get("/api/task?"+id), `"state":"completed"`, `"result":"secret signal"`)
		wantNoText(t, hidden.get("/task?output=rows&"+id)+hidden.get("/api/task?output=rows&"+id), "secret")
		hidden.post(http.StatusConflict, "/api/signal", id+"&signal=approval&value=1")
	})
}

func TestSignalsNotReceived(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startTasks(t, workload.Options{})
		flow := workload.NewKind[int, int]("flow", workload.TaskOptions{})
		must(t, flow.Handle(w, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
			if _, _, err := workload.NewSignal[string]("go").Receive(ctx, task, 0); err != nil {
				return 0, err
			}
			return 0, task.Sleep(ctx, "rest", time.Hour)
		}))
		started, err := flow.Submit(t.Context(), w, 0, workload.TaskOptions{})
		must(t, err)
		send := func(name, value, key string) {
			must(t, workload.NewSignal[string](name).Send(t.Context(), w, started.ID(), value, workload.SignalOptions{Key: key}))
			time.Sleep(time.Second)
		}
		send("go", "received", "a")
		send("go", "repeats the key of one that was received", "a")
		send("go", "secret 1", "b")
		send("go", "repeats the key of one that waits", "b")
		send("<og>", "secret 2", "")
		send("<og>", "secret 3", "")

		type detail struct {
			PendingSignals     []struct{ Name, Value string }
			MorePendingSignals bool
		}
		page := "task?id=" + string(started.ID())
		hidden, shown := open(t, dashboard.Options{Tasks: w}), open(t, dashboard.Options{Tasks: w, ShowContents: true})
		equal(t, "signals", fmt.Sprint(getJSON[detail](shown, "/api/"+page)), "{[{<og> secret 2} {<og> secret 3} {go secret 1}] false}")
		wantText(t, shown.get("/"+page), "secret 3")
		wantText(t, hidden.get("/"+page), "Signals not received", "&lt;og&gt;")
		wantNoText(t, hidden.get("/"+page)+hidden.get("/api/"+page), "secret")

		for range 100 {
			send("many", "", "")
		}
		many := getJSON[detail](hidden, "/api/"+page)
		equal(t, "how many are listed, and whether more follow", fmt.Sprint(len(many.PendingSignals), many.MorePendingSignals), "100 true")
	})
}

func TestExpiredFailuresLinkToTheirTasks(t *testing.T) {
	inFakeTime(t, func(t *testing.T, _ *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		submitOne(t, w, "wait", workload.TaskOptions{Deadline: time.Second})
		time.Sleep(time.Minute)
		wantText(t, open(t, dashboard.Options{Tasks: w}).get("/failures?kind=echo"), "tasks?kind=echo&amp;state=expired", "Kind <bdi>echo")
	})
}
