//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/workload"
)

const (
	slowLink   = 3_500_000 // bytes a second
	largeBytes = 1<<20 - 2 // with its quotes, the most that the default limits allow
)

var (
	largeKind = workload.NewKind[string, string]("large", workload.TaskOptions{})
	largeText = strings.Repeat("x", largeBytes)
)

// TestSlowLink is described in docs/fault-tests.md.
func TestSlowLink(t *testing.T) {
	runScenarios(t, StartStore(t, Postgres), map[string]scenario{
		"Payloads":      largePayloads,
		"Results":       func(t *testing.T, a Address) { largeWrites(t, a, false) },
		"Checkpoints":   func(t *testing.T, a Address) { largeWrites(t, a, true) },
		"Submissions":   largeSubmissions,
		"Awaits":        largeAwaits,
		"DrainInAClaim": func(t *testing.T, a Address) { endDuringClaim(t, a, 25_000_000, (*workload.Scheduler).Drain) },
		"StopInAClaim":  func(t *testing.T, a Address) { endDuringClaim(t, a, 25_000_000, (*workload.Scheduler).Stop) },
		"StopInASlowClaim": func(t *testing.T, a Address) {
			endDuringClaim(t, a, slowLink, (*workload.Scheduler).Stop)
		},
	})
}

// largeTasks is how many large values take longer than scaledLease to cross the link, in the short form.
func largeTasks() int { return sized(20, 64) }

func wantTraffic(t *testing.T, what string, bytes int64, values int) {
	t.Helper()
	crossings := float64(bytes) / largeBytes
	t.Logf("%s: %.1f MiB for %d values", what, crossings, values)
	if crossings > 1.5*float64(values) {
		t.Errorf("%s crossed the link more than once", what)
	}
}

func largePayloads(t *testing.T, a Address) {
	submitter := newTasks(t, workload.Options{Store: connect(t, a).Tasks})
	must(largeKind.SubmitMany(t.Context(), submitter, slices.Repeat([]string{largeText}, largeTasks()), workload.TaskOptions{}))
	client, proxy := connectOver(t, a, 0, slowLink)
	s := newTasks(t, workload.Options{Store: client.Tasks, Lease: scaledLease()})
	var starts atomic.Int64
	check(t, largeKind.Handle(s, func(_ context.Context, _ *workload.Task, text string) (string, error) {
		if starts.Add(1); text != largeText {
			t.Error("the payload has changed")
		}
		return "", nil
	}))
	check(t, s.Start(t.Context()))
	awaitCompleted(t, submitter, largeTasks())
	wantStarts(t, &starts, largeTasks())
	wantTraffic(t, "the payloads", proxy.Traffic().ToClient, largeTasks())
}

// largeWrites has handlers write so much at once that their leases must be renewed while they wait for the link.
func largeWrites(t *testing.T, a Address, checkpoints bool) {
	tasks, submitter := sized(20, 192), newTasks(t, workload.Options{Store: connect(t, a).Tasks})
	must(largeKind.SubmitMany(t.Context(), submitter, make([]string, tasks), workload.TaskOptions{}))
	client, proxy := connectOver(t, a, 0, slowLink)
	s := newTasks(t, workload.Options{Store: client.Tasks, Lease: sized(9*time.Second, 0)})
	var starts atomic.Int64
	check(t, largeKind.Handle(s, func(ctx context.Context, task *workload.Task, _ string) (string, error) {
		if starts.Add(1); task.Attempt() > 1 {
			t.Errorf("a task ran again, after %+v", must(submitter.Status(ctx, task.ID())).Errors)
		}
		if checkpoints {
			return "", task.Checkpoint(ctx, largeText)
		}
		return largeText, nil
	}))
	check(t, s.Start(t.Context()))
	defer func() { wantTraffic(t, "the writes", proxy.Traffic().ToServer, tasks) }()
	awaitCompleted(t, submitter, tasks)
	wantStarts(t, &starts, tasks)
}

// largeSubmissions makes one call with many payloads, and as many calls with one.
func largeSubmissions(t *testing.T, a Address) {
	half := largeTasks() / sized(2, 1)
	client, proxy := connectOver(t, a, 0, slowLink)
	s := newTasks(t, workload.Options{Store: client.Tasks})
	var callers errgroup.Group
	callers.Go(func() error {
		_, err := largeKind.SubmitMany(t.Context(), s, slices.Repeat([]string{largeText}, half), workload.TaskOptions{})
		return err
	})
	for i := range half {
		callers.Go(func() error {
			_, err := largeKind.Submit(t.Context(), s, largeText, workload.TaskOptions{Key: fmt.Sprint(i)})
			return err
		})
	}
	check(t, callers.Wait())
	if counts := must(s.Counts(t.Context())); len(counts) != 1 || counts[0].Tasks != 2*half {
		t.Errorf("%d submissions left %+v", 2*half, counts)
	}
	wantTraffic(t, "the submissions", proxy.Traffic().ToServer, 2*half)
}

func largeAwaits(t *testing.T, a Address) {
	near := newTasks(t, workload.Options{Store: connect(t, a).Tasks})
	ids := must(largeKind.SubmitMany(t.Context(), near, make([]string, sized(10, 100)), workload.TaskOptions{}))
	check(t, largeKind.Handle(near, func(context.Context, *workload.Task, string) (string, error) { return largeText, nil }))
	check(t, near.Start(t.Context()))
	awaitCompleted(t, near, len(ids))

	client, proxy := connectOver(t, a, 0, slowLink)
	s := newTasks(t, workload.Options{Store: client.Tasks})
	awaitAll := func(ids []workload.TaskID) (bytes int64) {
		before, ctx := proxy.Traffic().ToClient, patient(t)
		var callers errgroup.Group
		for _, id := range ids {
			callers.Go(func() error {
				text, err := largeKind.Result(s, id).Await(ctx)
				if err == nil && text != largeText {
					return errors.New("the result has changed")
				}
				return err
			})
		}
		check(t, callers.Wait())
		return proxy.Traffic().ToClient - before
	}
	wantTraffic(t, "the results", awaitAll(ids), len(ids))
	wantTraffic(t, "the one result", awaitAll(slices.Repeat(ids[:1], sized(20, 1000))), 1)
}

// endDuringClaim ends a scheduler while at-most-once tasks are on their way to it.
func endDuringClaim(t *testing.T, a Address, bytesPerSecond int, end func(*workload.Scheduler, context.Context) error) {
	tasks, submitter := sized(12, 64), newTasks(t, workload.Options{Store: connect(t, a).Tasks})
	ids := must(largeKind.SubmitMany(t.Context(), submitter, slices.Repeat([]string{largeText}, tasks), workload.TaskOptions{Delivery: workload.AtMostOnce}))
	client, proxy := connectOver(t, a, 0, bytesPerSecond)
	s := newTasks(t, workload.Options{Store: client.Tasks})
	var started sync.Map
	check(t, largeKind.Handle(s, func(_ context.Context, task *workload.Task, _ string) (string, error) {
		started.Store(task.ID(), true)
		return "", nil
	}))
	check(t, s.Start(t.Context()))
	awaitBytes(t, proxy, int64(tasks)*largeBytes*3/10)
	check(t, end(s, patient(t)))

	left := 0
	for _, id := range ids {
		status := must(submitter.Status(t.Context(), id))
		_, hasStarted := started.Load(id)
		switch {
		case !hasStarted && status.State == workload.Queued && status.Attempt == 0:
			left++
		case !hasStarted || !status.State.Terminal():
			t.Errorf("started: %v, and yet %v at attempt %d, with %+v", hasStarted, status.State, status.Attempt, status.Errors)
		}
	}
	t.Logf("%d of %d tasks are left for another worker", left, tasks)
}

func awaitBytes(t *testing.T, proxy *testserver.Proxy, bytes int64) {
	for ctx := patient(t); proxy.Traffic().ToClient < bytes; time.Sleep(time.Millisecond) {
		check(t, ctx.Err())
	}
}
