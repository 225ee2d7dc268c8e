package browsertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

var quiet = slog.New(slog.DiscardHandler)

func allow(*http.Request, dashboard.Action) (string, error) { return "ada", nil }

// scenes returns, by name, pages of an idle service and of one that has been busy for ten days of
// fake time.
func scenes(t *testing.T) map[string][]byte {
	pages := map[string][]byte{}
	record := func(o dashboard.Options, paths map[string]string) {
		for name, path := range paths {
			w := httptest.NewRecorder()
			dashboard.New(o).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
			pages[name] = w.Body.Bytes()
		}
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2026, 11, 7, 9, 0, 0, 0, time.UTC)))
		h := belfrytest.New(t, nil)
		o := dashboard.Options{Scheduler: h.Start(belfry.Options{}), Tasks: startTasks(t)}
		record(o, map[string]string{"empty-schedules": "/", "empty-timeline": "/timeline", "empty-tasks": "/tasks", "error": "/task?id=1"})

		o = dashboard.Options{Scheduler: busySchedules(t, h), Tasks: startTasks(t), Authorize: allow, ShowContents: true}
		failed := busyTasks(t, o.Tasks)
		record(o, map[string]string{
			"schedules": "/", "timeline": "/timeline", "tasks": "/tasks", "task": "/task?id=" + string(failed),
			"schedule": "/schedule?name=billing:invoices", "schedule-running": "/schedule?name=search:reindex",
			"schedule-stuck": "/schedule?name=exports:warehouse",
		})

		o, task := longNames(t, h)
		record(o, map[string]string{
			"long-schedules": "/?group=" + long, "long-timeline": "/timeline", "long-tasks": "/tasks",
			"long-schedule": "/schedule?name=" + long, "long-task": "/task?id=" + string(task),
		})
	})
	return pages
}

var long = strings.Repeat("W", 200)

// longNames gives everything a name of the greatest length, with nowhere to break it.
func longNames(t *testing.T, h *belfrytest.Harness) (dashboard.Options, workload.TaskID) {
	s := h.Start(belfry.Options{Instance: long, Logger: quiet}, belfry.ScheduleDefinition{
		Name: long, Group: long, Trigger: belfry.FixedRate(time.Hour), Exclusive: true,
		Job: func(context.Context, belfry.ScheduledRun) error { return errors.New(long) },
	})
	w := startTasks(t)
	task, err := workload.SubmitOneWay(t.Context(), w, long, func(ctx context.Context, task *workload.Task) error {
		return errors.Join(task.ReportProgress(ctx, 0.5, long), errors.New(long))
	}, workload.TaskOptions{Queue: long, Key: long, Metadata: map[string]string{long: long}})
	must(t, err)
	h.Advance(time.Second)
	return dashboard.Options{Scheduler: s, Tasks: w, Authorize: allow}, task
}

func startTasks(t *testing.T) *workload.Scheduler {
	w, err := workload.New(workload.Options{Logger: quiet, Instance: "web-1", Queues: map[string]int{"reports": 3}})
	must(t, err)
	must(t, w.Start(t.Context()))
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

func pass(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// about returns a job that takes between half and one and a half times d.
func about(d time.Duration) belfry.Job {
	return func(ctx context.Context, run belfry.ScheduledRun) error {
		random := rand.New(rand.NewPCG(uint64(run.DueAt.Unix()), uint64(len(run.Name))))
		return pass(ctx, d/2+time.Duration(random.Int64N(int64(d))))
	}
}

func busySchedules(t *testing.T, h *belfrytest.Harness) *belfry.Scheduler {
	const minute, hour = time.Minute, time.Hour
	end := time.Now().Add(10*24*hour + 42*minute + 7*time.Second)
	invoices := func(ctx context.Context, run belfry.ScheduledRun) error {
		if err := about(4*minute)(ctx, run); err != nil || end.Sub(run.DueAt) > 36*hour {
			return err
		}
		panic("no tax rate for region \"NO-21\"")
	}
	rates := func(ctx context.Context, run belfry.ScheduledRun) error {
		if end.Sub(run.DueAt)/hour == 2 && run.DueAt.Minute() == 0 {
			return pass(ctx, hour)
		}
		return about(8*time.Second)(ctx, run)
	}
	warehouse := func(ctx context.Context, run belfry.ScheduledRun) error {
		if end.Sub(run.DueAt) < 4*hour {
			<-t.Context().Done()
		}
		return about(20*minute)(ctx, run)
	}
	defs := []belfry.ScheduleDefinition{
		{Name: "billing:invoices", Trigger: belfry.Cron("CRON_TZ=Europe/Paris 0 2 * * MON-FRI"), Job: invoices, Exclusive: true, Recover: true, Timeout: 30 * minute, Lease: 5 * minute},
		{Name: "exports:warehouse", Trigger: belfry.Cron("0 */4 * * *"), Job: warehouse, Timeout: hour},
		{Name: "rates:refresh", Trigger: belfry.Cron("*/30 * * * *"), Job: rates, Timeout: 20 * time.Second},
		{Name: "reports:month-end", Trigger: belfry.Cron("0 18 LW * *"), Job: about(hour), Exclusive: true},
		{Name: "sessions:prune", Trigger: belfry.FixedDelay(5 * minute), Job: about(300 * time.Millisecond)},
		{Name: "newsletter:send", Trigger: belfry.Cron("30 8 * * MON,THU"), Job: about(12 * minute), Exclusive: true, Lease: 5 * minute},
		{Name: "tenant:acme:digest", Group: "tenants", Trigger: belfry.Cron("CRON_TZ=America/New_York 0 7 * * *"), Job: about(3 * time.Second)},
		{Name: "tenant:globex:digest", Group: "tenants", Trigger: belfry.Cron("CRON_TZ=Asia/Tokyo 15 9-17 * * MON-FRI"), Job: about(2 * time.Second)},
	}
	s := h.Start(belfry.Options{Instance: "web-1", Logger: quiet}, defs...)
	h.Advance(time.Until(end) - 12*hour)

	reindex := belfry.ScheduleDefinition{Name: "search:reindex", Trigger: belfry.Cron("40 * * * *"), Job: about(9 * minute), Exclusive: true}
	must(t, s.Add(reindex))
	must(t, s.Pause(t.Context(), "newsletter:send"))
	h.Advance(time.Until(end) - 3*hour)
	h.Start(belfry.Options{Instance: "web-2", Logger: quiet}, reindex)
	h.Advance(time.Until(end))
	return s
}

// busyTasks leaves tasks in every state, and returns one that has failed.
func busyTasks(t *testing.T, w *workload.Scheduler) workload.TaskID {
	type args struct {
		Customer string `json:"customer"`
		Pages    int    `json:"pages"`
	}
	statement := workload.NewKind[args, int]("statement.render", workload.TaskOptions{Queue: "reports"})
	must(t, statement.Handle(w, func(ctx context.Context, task *workload.Task, a args) (int, error) {
		for page := range a.Pages {
			if err := errors.Join(task.ReportProgress(ctx, float64(page)/float64(a.Pages), fmt.Sprintf("page %d of %d", page+1, a.Pages)), pass(ctx, time.Second)); err != nil {
				return 0, err
			}
		}
		return a.Pages, nil
	}))
	mail := workload.NewKind[args, int]("mail.send", workload.TaskOptions{Queue: "mail", Retry: belfry.RetryPolicy{MaxAttempts: 3, Backoff: 5 * time.Second}})
	must(t, mail.Handle(w, func(ctx context.Context, _ *workload.Task, a args) (int, error) {
		if a.Pages == 0 {
			return 0, errors.New("smtp: 451 4.7.1 greylisted, try again later")
		}
		return 1, pass(ctx, 340*time.Millisecond)
	}))
	submit := func(kind workload.Kind[args, int], pages int, o workload.TaskOptions) workload.TaskID {
		result, err := kind.Submit(t.Context(), w, args{"acme", pages}, o)
		must(t, err)
		time.Sleep(2 * time.Second)
		return result.ID()
	}
	_, err := mail.SubmitMany(t.Context(), w, slices.Repeat([]args{{"globex", 1}}, 60), workload.TaskOptions{})
	must(t, err)
	submit(statement, 90, workload.TaskOptions{Deadline: 3 * time.Second})
	failed := submit(mail, 0, workload.TaskOptions{Key: "welcome/acme", Metadata: map[string]string{"tenant": "acme"}})
	must(t, w.Cancel(t.Context(), submit(statement, 9, workload.TaskOptions{})))
	submit(statement, 1, workload.TaskOptions{})
	for _, pages := range []int{18, 30, 75, 10} {
		submit(statement, pages, workload.TaskOptions{})
	}
	submit(mail, 1, workload.TaskOptions{RunAt: time.Now().Add(time.Hour)})
	submit(mail, 1, workload.TaskOptions{})
	submit(mail, 0, workload.TaskOptions{})
	return failed
}
