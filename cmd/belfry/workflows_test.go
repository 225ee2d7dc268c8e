package main_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

var (
	order    = workload.NewKind[int, int64]("order", workload.TaskOptions{})
	approval = workload.NewSignal[int64]("approval")
)

// placeOrder waits for an approval, and returns its amount or fails if that is zero.
func placeOrder(ctx context.Context, t *workload.Task, _ int) (int64, error) {
	_, err := workload.Step(ctx, t, "charge", func(context.Context) (string, error) {
		t.Logger().Info("charged "+unruly, "card", unruly)
		return "receipt-7", nil
	})
	if err != nil {
		return 0, err
	}
	if _, err := mail.Call(ctx, t, "notify", "hello", workload.TaskOptions{}); err != nil {
		return 0, err
	}
	amount, _, err := approval.Receive(ctx, t, time.Hour)
	if err != nil {
		return 0, err
	}
	t.Logger().Warn("answered")
	if amount == 0 {
		return 0, belfry.Permanent(errors.New("not approved"))
	}
	return amount, nil
}

func TestWorkflows(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		must(t, order.Handle(f.tasks, placeOrder))
		must(t, mail.Handle(f.tasks, func(context.Context, *workload.Task, string) (string, error) { return "sent", nil }))
		must(t, f.tasks.Start(t.Context()))
		startOrder := func() (*workload.AsyncResult[int64], string) {
			task, err := order.Submit(t.Context(), f.tasks, 1, workload.TaskOptions{})
			must(t, err)
			id := string(task.ID())
			eventually(t, "the order waits for its approval", func() bool { return len(f.status(id).WaitingForSignals) > 0 })
			return task, id
		}
		task, id := startOrder()

		shown := f.ok("tasks", "show", id)
		contains(t, shown, "queued (suspended)", "Waits for signal approval", "Children 1", "charge step", "notify children (1)", "waiting until")
		lacks(t, shown, "receipt-7")
		dashboard := loopbackURL.FindString(f.start("dashboard").await("http://"))
		_, served := visit(t, dashboard+"api/task?id="+id, "", nil)
		var fromDashboard map[string]any
		must(t, json.Unmarshal([]byte(served), &fromDashboard))
		for field, value := range decode[map[string]any](f.shell, "tasks", "show", id) {
			if field != "childCount" {
				equal(t, "the dashboard's "+field, fmt.Sprint(fromDashboard[field]), fmt.Sprint(value))
			}
		}
		contains(t, f.ok("tasks", "show", id, "--show-contents"), `Result of charge: "receipt-7"`)
		contains(t, f.ok("tasks", "--parent", id), "send-mail mail - completed")
		contains(t, f.ok("tasks", "log", id), "INFO charged "+unrulyEscaped, `{"card":`)
		equal(t, "the message in JSON", decode[struct{ Msg string }](f.shell, "tasks", "log", id).Msg, "charged "+unruly)

		f.fails("VALUE is not JSON", "tasks", "signal", id, "approval", "yes")
		f.fails(`did you mean "approval"?`, "tasks", "signal", id, "Approval", "1")
		contains(t, f.run("", "tasks", "signal", id, "refund", "1").stderr, `waits for ["approval"], not for "refund"`)
		contains(t, f.ok("tasks", "show", id, "--show-contents"), "SIGNAL NOT RECEIVED SENT refund 20", "Value of refund: 1")
		lacks(t, f.ok("tasks", "show", id, "--json"), `"value"`)

		follower, leaver := f.start("tasks", "log", id, "--follow"), f.start("tasks", "log", id, "-f")
		follower.await("charged")
		leaver.await("charged")
		must(t, leaver.Process.Signal(os.Interrupt))
		equal(t, "the exit code after Ctrl-C", leaver.exitCode(), 0)

		signal := strings.Fields("tasks signal " + id + " approval 9007199254740993 --key ticket-7")
		f.ok(signal...)
		follower.await("answered")
		equal(t, "the follower's exit code", follower.exitCode(), 0)
		amount, err := task.Await(t.Context())
		must(t, err)
		equal(t, "the amount", amount, 9007199254740993)
		f.ok(signal...)
		f.fails("has finished", "tasks", "signal", id, "approval", "1")

		_, refused := startOrder()
		f.ok("tasks", "signal", refused, "approval", "0")
		f.fails("not approved", "tasks", "log", refused, "--follow")
	})
}

func TestBulkRetryPassesOverChildren(t *testing.T) {
	t.Parallel()
	f := sqliteFleet(t)
	must(t, order.Handle(f.tasks, placeOrder))
	must(t, mail.Handle(f.tasks, func(context.Context, *workload.Task, string) (string, error) {
		return "", belfry.Permanent(errors.New("no"))
	}))
	must(t, f.tasks.Start(t.Context()))
	parent, err := order.Submit(t.Context(), f.tasks, 1, workload.TaskOptions{})
	must(t, err)
	eventually(t, "the child has failed", func() bool { return f.count(workload.Filter{Kind: "send-mail", State: workload.Failed}) == 1 })

	r := f.run("", "tasks", "retry", "--kind", "send-mail", "--yes")
	contains(t, r.stderr, "This will retry up to 1 task.", "Passed over 1 task", "--parent")
	contains(t, r.stdout, "Retried 0 tasks.")
	r = f.run("", "tasks", "retry", "--parent", string(parent.ID()), "--yes")
	contains(t, r.stderr, "This will retry 1 task.")
	contains(t, r.stdout, "Retried 1 task.")
}
