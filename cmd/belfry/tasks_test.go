package main_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

type taskJSON struct {
	ID, Key, State, Payload, Result string
	Metadata                        map[string]string
	Errors                          []struct{ Message string }
}

type taskPage struct {
	Tasks []taskJSON
	Next  string
}

func (f fleet) finds(want []string, args ...string) taskPage {
	f.t.Helper()
	page := decode[taskPage](f.shell, append([]string{"tasks"}, args...)...)
	var got []string
	for _, task := range page.Tasks {
		got = append(got, task.ID)
	}
	equal(f.t, fmt.Sprint("what is found by ", args), fmt.Sprint(got), fmt.Sprint(want))
	return page
}

func TestListAndSearch(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		byKey := f.submitFailed("mailbox full", workload.TaskOptions{Key: "acme"})
		byPartition := f.submit(workload.TaskOptions{Partition: "acme", RunAt: time.Now().Add(time.Hour)})
		byMetadata := f.submit(workload.TaskOptions{Queue: "Bulk", Metadata: map[string]string{"to": "a=b,c"}})

		contains(t, f.ok("tasks"), byKey+" send-mail mail acme failed 1 of 10", "mailbox full", "queued (scheduled)", "queued (ready)")
		f.finds([]string{byPartition, byKey}, "list", " acme ")
		f.finds([]string{byMetadata}, "search", "to=a=b,c")
		f.finds([]string{byKey}, "list", strings.ToUpper(byKey[:31]))
		f.finds([]string{byKey}, "list", "acme", "--state", "FAILED, cancelled", "--since", "2 days ago")
		f.finds([]string{byPartition}, "--reason", "scheduled", "--kind", "send-mail ")
		f.finds([]string{byMetadata}, "--queue", "Bulk", "--metadata", "to=a=b,c")
		f.finds(nil, "--until", "2020-01-31 14:00")

		first := f.finds([]string{byMetadata, byPartition}, "--limit", "2")
		last := f.finds([]string{byKey}, "--limit", "2", "--before", first.Next)
		equal(t, "the last page's next", last.Next, "")
		equal(t, "the count", f.ok("tasks", "count", "--state", "queued"), "2\n")
	})
}

func TestWrongFiltersAndIDs(t *testing.T) {
	t.Parallel()
	f := sqliteFleet(t)
	ids, err := mail.SubmitMany(t.Context(), f.tasks, []string{"a", "b"}, workload.TaskOptions{})
	must(t, err)
	id := string(ids[0])

	message := f.fails(`--state "faild" is not one of queued`, "tasks", "--state", "faild", "--reason", ",", "--queue", "MAIL",
		"--kind", "post", "--metadata", "to", "--since", "3/4/2030", "--parent", "xyz")
	contains(t, message, `--reason ""`, `no queue "MAIL": did you mean "mail"?`, `kind "post": the store has ["send-mail"]`,
		"write name=value", `--since "3/4/2030" is not a time`, `"xyz" is not a task's ID`)
	contains(t, f.ok("__complete", "tasks", "--queue", ""), "default mail :4")
	f.fails("is before --since", "tasks", "--since", "1h", "--until", "2h")
	f.fails("several tasks begin with", "tasks", "cancel", id[:8])
	f.fails("there is no task ffffffff", "tasks", "cancel", id, "ffffffff")
	f.fails("--key is empty", "tasks", "cancel", "--state", "queued", "--key", "", "--yes")
	f.fails("say which tasks to cancel", "tasks", "cancel", "--yes")
	f.fails("not both", "tasks", "cancel", id, "--state", "queued")
	f.fails("--state names none of those", "tasks", "delete", "--state", "queued", "--yes")
	equal(t, "the number of queued tasks", f.count(workload.Filter{State: workload.Queued}), 2)
}

func TestShowKeepsTextAsText(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		id := f.submitFailed(unruly, workload.TaskOptions{Key: unruly + "\xff", Metadata: map[string]string{unruly: unruly}})
		contains(t, f.ok("tasks"), unrulyEscaped+`\xff failed`)

		shown := f.ok("tasks", "show", " "+id[:8]+"-"+id[8:])
		contains(t, shown, "State failed", "Metadata "+unrulyEscaped+"="+unrulyEscaped, "Attempt 1 failed at")
		lacks(t, shown, "private words", "\nb")
		contains(t, f.ok("tasks", "show", id, "--show-contents"), `Payload: "private words"`)

		task := decode[taskJSON](f.shell, "tasks", "show", id)
		equal(t, "the metadata", task.Metadata[unruly], unruly)
		equal(t, "the error", task.Errors[0].Message, unruly)
		equal(t, "the payload", task.Payload, "")
	})
}

func TestChangeNamedTasks(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		failed := f.submitFailed("no", workload.TaskOptions{})
		later := f.submit(workload.TaskOptions{RunAt: time.Now().Add(time.Hour)})
		running, completed := f.submit(workload.TaskOptions{}), f.submit(workload.TaskOptions{})
		f.acquire(running)
		must(t, f.tasks.Complete(t.Context(), f.acquire(completed), "sent"))

		contains(t, f.ok("tasks", "retry", failed, failed), "queued (ready)")
		equal(t, "the number of retries", f.status(failed).Retries, 1)
		f.ok("tasks", "run", later)
		equal(t, "why the task waits", f.status(later).Reason, workload.Ready)

		r := f.run("", "tasks", "cancel", completed, running, later)
		equal(t, "the exit code", r.code, 1)
		contains(t, r.stderr, "cannot cancel task "+completed+": it is already completed")
		contains(t, r.stdout, "running (asked to stop)", "canceled")
		equal(t, "the state", f.status(later).State, workload.Canceled)
		equal(t, "the request to stop", f.status(running).CancelRequested, true)
	})
}

func TestBulkChanges(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		const many = 30
		_, err := mail.SubmitMany(t.Context(), f.tasks, make([]string, many), workload.TaskOptions{})
		must(t, err)
		f.submitFailed("no", workload.TaskOptions{})
		elsewhere := f.submit(workload.TaskOptions{Queue: "other"})
		canceled := workload.Filter{State: workload.Canceled}

		for _, answer := range []string{"", "no\n"} {
			r := f.run(answer, "tasks", "cancel", "--queue", "mail")
			contains(t, r.stderr, "This will cancel 30 tasks.", "nothing was changed")
			equal(t, "the exit code", r.code, 1)
		}
		equal(t, "the number canceled without consent", f.count(canceled), 0)

		p := f.start("tasks", "cancel", "--queue", "mail")
		p.await("This will cancel 30 tasks.")
		meanwhile := f.submit(workload.TaskOptions{})
		fmt.Fprintln(p.input, " Y ")
		p.await("Canceled or asked to stop 30 tasks.")
		equal(t, "the exit code", p.exitCode(), 0)
		equal(t, "the state of a task submitted during the question", f.status(meanwhile).State, workload.Queued)
		equal(t, "the state of a task in another queue", f.status(elsewhere).State, workload.Queued)

		contains(t, f.ok("tasks", "retry", "--state", "failed", "-y"), "Retried 1 task.")
		deleted := decode[struct{ Matched, Changed int }](f.shell, "tasks", "delete", "--kind", "send-mail", "--yes")
		equal(t, "the result", fmt.Sprint(deleted), "{30 30}")
		equal(t, "the number of tasks left", f.count(workload.Filter{}), 3)
	})
}

func TestBulkChangeCountsAgainAfterTheAnswer(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		failsLater := f.acquire(f.submit(workload.TaskOptions{}))
		first := f.submitFailed("no", workload.TaskOptions{})
		f.submitFailed("no", workload.TaskOptions{})
		failed := workload.Filter{State: workload.Failed}

		grown := f.start("tasks", "delete", "--state", "failed")
		grown.await("This will delete 2 tasks.")
		must(t, f.tasks.Fail(t.Context(), failsLater, belfry.Permanent(errors.New("no"))))
		fmt.Fprintln(grown.input, "y")
		grown.await("nothing was changed, since the matching tasks have grown from 2 to 3")
		equal(t, "the exit code", grown.exitCode(), 1)
		equal(t, "the number of failed tasks", f.count(failed), 3)

		shrunk := f.start("tasks", "delete", "--state", "failed")
		shrunk.await("This will delete 3 tasks.")
		must(t, f.tasks.Retry(t.Context(), workload.TaskID(first)))
		fmt.Fprintln(shrunk.input, "y")
		shrunk.await("Passed over 1 task that no longer matched")
		shrunk.await("Deleted 2 tasks.")
		equal(t, "the exit code", shrunk.exitCode(), 0)
		equal(t, "the state of the task that was retried", f.status(first).State, workload.Queued)
	})
}

func TestSilentOwner(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		alive, killed := f.submit(workload.TaskOptions{}), f.submit(workload.TaskOptions{})
		_, err := f.tasks.RenewLease(t.Context(), f.acquire(alive), time.Hour)
		must(t, err)
		_, err = f.tasks.RenewLease(t.Context(), f.acquire(killed), time.Millisecond)
		must(t, err)
		lacks(t, f.ok("tasks", "show", alive), "silent")
		contains(t, f.ok("tasks", "show", killed), "running (owner silent)", "Lease ends")
	})
}

func TestBulkChangeShowsProgressAndCanBeInterrupted(t *testing.T) {
	t.Parallel()
	f := sqliteFleet(t)
	const many = 1_001 // over a page
	_, err := mail.SubmitMany(t.Context(), f.tasks, make([]string, many), workload.TaskOptions{})
	must(t, err)
	equal(t, "the number listed", len(decode[taskPage](f.shell, "tasks", "--limit", "0").Tasks), many)

	asking := f.start("tasks", "cancel", "--state", "queued")
	asking.await("This will cancel")
	must(t, asking.Process.Signal(os.Interrupt))
	asking.await("nothing was changed")

	// Holding the file's write lock makes the change slow.
	db, err := sql.Open("sqlite", f.db+"?_txlock=immediate&_pragma=busy_timeout(60000)")
	must(t, err)
	defer db.Close()
	lock, err := db.Begin()
	must(t, err)
	slow := f.start("tasks", "cancel", "--state", "queued", "--yes")
	slow.await("1001 of 1001 left")
	must(t, slow.Process.Signal(os.Interrupt))
	contains(t, slow.await("stopped after 0 of 1001 tasks"), "interrupted")
	must(t, lock.Rollback())
	equal(t, "the exit code", slow.exitCode(), 1)
}

func TestQueues(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		f.acquire(f.submit(workload.TaskOptions{}))
		f.submit(workload.TaskOptions{})
		f.submit(workload.TaskOptions{})
		stats := func(name string) workload.QueueStats {
			stats, err := f.tasks.Queue(name).Stats(t.Context())
			must(t, err)
			return stats
		}
		contains(t, f.ok("queues"), "mail working 2 1 0 0 0")

		f.fails("add --new", "queues", "pause", "mail", "mial")
		equal(t, "the pause after a wrong name", stats("mail").Paused || stats("mial").Paused, false)
		contains(t, f.ok("queues", "pause", " mail"), "mail paused")
		equal(t, "the pause", stats("mail").Paused, true)
		f.ok("queues", "resume", "mail")
		equal(t, "the pause after resume", stats("mail").Paused, false)

		f.ok("queues", "limit", "sync", "--new", "--concurrency", "5", "--rate", "100/S", "--burst", "7")
		shown := f.ok("queues", "limit", "sync", "--partition-rate", "10 per 5 minutes", "--ordered", "--rate", "3/min")
		contains(t, shown, "concurrency 5, rate 3/m, burst 7, partition-rate 10/5m, ordered")
		equal(t, "the limits", stats("sync").Limits, workload.Limits{
			Concurrency: 5, Rate: workload.Rate{Starts: 3, Per: time.Minute, Burst: 7},
			PartitionRate: workload.Rate{Starts: 10, Per: 5 * time.Minute}, Ordered: true,
		})
		contains(t, f.ok("queues", "limit", "sync", "--rate", "0", "--ordered=false", "--json"), `"limits":{"concurrency":5,"partitionRate":"10/5m"}`)
		f.fails("--burst needs a --rate", "queues", "limit", "sync", "--burst", "2")
		f.ok("queues", "limit", "sync", "--clear", "--partition-concurrency", "2")
		equal(t, "the limits after --clear", stats("sync").Limits, workload.Limits{PartitionConcurrency: 2})
	})
}
