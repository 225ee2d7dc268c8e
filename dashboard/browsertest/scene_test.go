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

	"github.com/jonboulle/clockwork"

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
	record := func(board http.Handler, paths map[string]string) {
		for name, path := range paths {
			w := httptest.NewRecorder()
			board.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
			pages[name] = w.Body.Bytes()
			if w.Code != http.StatusOK && name != "error" {
				t.Errorf("%s: status %d\n%s", path, w.Code, w.Body)
			}
		}
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2026, 11, 7, 9, 0, 0, 0, time.UTC)))
		h := belfrytest.New(t, nil)
		board := dashboard.New(dashboard.Options{Scheduler: h.Start(belfry.Options{}), Tasks: startTasks(t)})
		record(board, map[string]string{"empty-tasks": "/tasks", "error": "/task?id=1"})

		s, w := busySchedules(t, h), startTasks(t)
		board = dashboard.New(dashboard.Options{Scheduler: s, Tasks: w, Authorize: allow, ShowContents: true})
		record(board, map[string]string{
			"schedules": "/", "schedule": "/schedule?name=billing:invoices", "schedule-running": "/schedule?name=reports:month-end",
		})
		storedSchedules(t, w)
		busyQueue(t, w, func() { record(board, map[string]string{"queue": "/queue?name=webhooks"}) })
		failed, order := busyTasks(t, w), startOrder(t, w)
		record(board, map[string]string{
			"front": "/?show=attention", "timeline": "/timeline", "tasks": "/tasks?limit=16", "task": "/task?id=" + string(failed), "workflow": "/task?id=" + string(order),
			"queues": "/queues", "queue": "/queue?name=webhooks", "failures": "/failures", "confirm": "/confirm?action=retry-all&state=failed&queue=webhooks",
			"stored": "/stored", "stored-schedule": "/stored-schedule?name=acme/usage",
		})

		record(killedWorker(t), map[string]string{"tasks-silent": "/tasks", "queue-unused": "/queue?name=mial"})

		board, task := longNames(t, h)
		record(board, map[string]string{
			"long-schedules": "/?group=" + long, "long-timeline": "/timeline", "long-tasks": "/tasks?limit=4", "long-queues": "/queues?limit=5",
			"long-schedule": "/schedule?name=" + long, "long-task": "/task?id=" + string(task), "long-failures": "/failures",
		})

		// In Paris the clock goes back during this day.
		paris, err := time.LoadLocation("Europe/Paris")
		must(t, err)
		record(clockChange(t, paris), map[string]string{"clock-change": "/timeline"})
		record(manyStored(t), map[string]string{"stored-many": "/stored?q=societe&limit=3"})
	})
	return pages
}

// manyStored has so many stored schedules that they are read in the background.
func manyStored(t *testing.T) http.Handler {
	w := startTasks(t)
	digest := workload.NewKind[int, int]("digest.send", workload.TaskOptions{})
	for i := range 2000 {
		customer := []string{"Société Générale", "Initech"}[i%2]
		must(t, digest.Schedule(t.Context(), w, fmt.Sprint(customer, "/", i), belfry.Cron("0 7 * * *"), i, workload.ScheduleOptions{Group: customer}))
	}
	return dashboard.New(dashboard.Options{Tasks: w, Authorize: allow})
}

// killedWorker has a task on each of two replicas, one of which has stopped renewing its lease.
func killedWorker(t *testing.T) http.Handler {
	w, err := workload.New(workload.Options{Logger: quiet, Store: workload.NewMemoryStore(nil)})
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	export := workload.NewKind[int, int]("export.csv", workload.TaskOptions{})
	for _, owner := range []string{"web-2", "web-1"} {
		_, err := export.Submit(t.Context(), w, 0, workload.TaskOptions{})
		must(t, err)
		_, err = export.Acquire(t.Context(), w, owner, 0)
		must(t, err)
		time.Sleep(8 * time.Second)
	}
	return dashboard.New(dashboard.Options{Tasks: w, Authorize: allow})
}

func clockChange(t *testing.T, zone *time.Location) http.Handler {
	clock := clockwork.NewFakeClockAt(time.Date(2026, 10, 24, 20, 10, 0, 0, zone))
	s := belfrytest.New(t, clock).Start(belfry.Options{},
		belfry.ScheduleDefinition{Name: "nightly", Trigger: belfry.Cron("CRON_TZ=Europe/Paris 0 6 * * *"), Job: about(time.Second)},
		belfry.ScheduleDefinition{Name: "often", Trigger: belfry.Cron("*/7 * * * *"), Job: about(time.Second)})
	return dashboard.New(dashboard.Options{Scheduler: s, Location: zone})
}

var (
	long    = strings.Repeat("W", 200)
	stacked = "e" + strings.Repeat("\u0301", 90) // accents that would tower over the row above
)

// longNames gives everything a name of the greatest length, with nowhere to break it.
func longNames(t *testing.T, h *belfrytest.Harness) (http.Handler, workload.TaskID) {
	s := h.Start(belfry.Options{Instance: long, Logger: quiet}, belfry.ScheduleDefinition{
		Name: long, Group: long, Trigger: belfry.FixedRate(time.Hour), Exclusive: true,
		Job: func(context.Context, belfry.ScheduledRun) error { return errors.New(long) },
	})
	w := startTasks(t)
	for i := range 130 {
		_, err := workload.NewKind[int, int](stacked, workload.TaskOptions{}).Submit(t.Context(), w, 0, workload.TaskOptions{Queue: fmt.Sprint("queue-", i), Key: fmt.Sprint(stacked, i)})
		must(t, err)
	}
	task, err := workload.SubmitOneWay(t.Context(), w, long, func(ctx context.Context, task *workload.Task) error {
		return errors.Join(task.ReportProgress(ctx, 0.5, long), errors.New(long))
	}, workload.TaskOptions{Queue: long, Key: long, Metadata: map[string]string{long: strings.Repeat(long, 20), "note": stacked}})
	must(t, err)
	h.Advance(time.Second)
	return dashboard.New(dashboard.Options{Scheduler: s, Tasks: w, Authorize: allow}), task
}

func startTasks(t *testing.T) *workload.Scheduler {
	w, err := workload.New(workload.Options{Logger: quiet, Instance: "web-1", MaxTasks: 10_000, Queues: map[string]int{"reports": 3}})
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
		{Name: "reports:month-end", Trigger: belfry.Cron("0 18 LW * *"), Job: about(15 * minute), Exclusive: true},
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
	backup := belfry.ScheduleDefinition{Name: "db:backup", Trigger: belfry.Cron("15 * * * *"), Job: about(4 * minute), Exclusive: true}
	h.Start(belfry.Options{Instance: "web-2", Logger: quiet}, reindex, backup)
	h.Advance(time.Until(end) - 27*minute)
	must(t, s.Backfill(t.Context(), "reports:month-end", end.AddDate(0, -6, 0), end.AddDate(0, -1, 0)))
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

func storedSchedules(t *testing.T, w *workload.Scheduler) {
	usage := workload.NewKind[string, int]("usage.report", workload.TaskOptions{Queue: "reports"})
	must(t, usage.Handle(w, func(ctx context.Context, _ *workload.Task, customer string) (int, error) {
		if customer == "initech" {
			return 0, belfry.Permanent(errors.New("the customer has no billing address"))
		}
		return 1, pass(ctx, time.Duration(200+time.Now().Minute()%7*90)*time.Millisecond)
	}))
	for customer, trigger := range map[string]string{
		"acme": "*/2 * * * *", "initech": "*/5 * * * *", "globex": "CRON_TZ=Asia/Tokyo 0 9 * * MON-FRI", "umbrella": "@daily",
	} {
		must(t, usage.Schedule(t.Context(), w, customer+"/usage", belfry.Cron(trigger), customer, workload.ScheduleOptions{Group: customer}))
	}
	must(t, w.Schedules().Pause(t.Context(), "umbrella/usage"))
	time.Sleep(15 * time.Minute)
}

// busyQueue fills a limited queue faster than it can be worked off, while someone looks.
func busyQueue(t *testing.T, w *workload.Scheduler, look func()) {
	deliver := workload.NewKind[int, int]("webhook.deliver", workload.TaskOptions{Queue: "webhooks"})
	must(t, deliver.Handle(w, func(ctx context.Context, _ *workload.Task, n int) (int, error) {
		switch err := pass(ctx, 2*time.Second); {
		case n%9 == 0:
			return 0, belfry.Permanent(fmt.Errorf("POST https://hooks.example/%d: status 503", n))
		case n%31 == 0:
			return 0, belfry.Permanent(errors.New("tls: failed to verify certificate: x509: certificate has expired"))
		default:
			return 0, err
		}
	}))
	must(t, w.Queue("webhooks").SetLimits(t.Context(), workload.Limits{Concurrency: 4, PartitionConcurrency: 2}))
	must(t, w.Queue("imports").Pause(t.Context()))
	customers := []string{"acme", "acme", "acme", "globex", "initech"}
	for round, n := 0, 0; round < 24; round++ {
		for range 9 + round*7%11 {
			n++
			_, err := deliver.Submit(t.Context(), w, n, workload.TaskOptions{Partition: customers[n%5], Key: fmt.Sprint("event/", 88000+n)})
			must(t, err)
		}
		time.Sleep(5 * time.Second)
		look()
	}
}

// startOrder returns a workflow that has done some steps, and waits for a signal.
func startOrder(t *testing.T, w *workload.Scheduler) workload.TaskID {
	reserve, order := workload.NewKind[string, bool]("stock.reserve", workload.TaskOptions{}), workload.NewKind[string, bool]("order", workload.TaskOptions{})
	must(t, reserve.Handle(w, func(ctx context.Context, _ *workload.Task, _ string) (bool, error) {
		return true, pass(ctx, 800*time.Millisecond)
	}))
	must(t, order.Handle(w, func(ctx context.Context, task *workload.Task, _ string) (bool, error) {
		_, err := workload.Step(ctx, task, "charge", func(ctx context.Context) (map[string]any, error) {
			task.Logger().Info("charging the card", "cents", 12900)
			task.Logger().Warn("the bank was slow to answer")
			must(t, workload.NewOutput[string]("receipt").Write(ctx, task, "1 lamp, 1 desk"))
			return map[string]any{"charge": "ch_81", "shop": "Smith & Sons"}, pass(ctx, 1400*time.Millisecond)
		})
		if err != nil {
			return false, err
		}
		if _, err := reserve.FanOut(ctx, task, "reserve", []string{"lamp", "desk"}, workload.TaskOptions{}); err != nil {
			return false, err
		}
		approved, _, err := workload.NewSignal[bool]("approval").Receive(ctx, task, 48*time.Hour)
		return approved, err
	}))
	result, err := order.Submit(t.Context(), w, "A-1042", workload.TaskOptions{Key: "order/A-1042"})
	must(t, err)
	must(t, workload.NewSignal[map[string]string]("address").Send(t.Context(), w, result.ID(), map[string]string{"city": "Lyon"}, workload.SignalOptions{}))
	time.Sleep(3 * time.Second)
	return result.ID()
}
