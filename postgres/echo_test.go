package postgres_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload"
)

var echoKind = workload.NewKind[string, string]("écho", workload.TaskOptions{})

func echoText(_ context.Context, _ *workload.Task, text string) (string, error) { return text, nil }

// newWorkload returns a scheduler of tasks that has not started. A poll of 0 is the default.
func newWorkload(t *testing.T, db *postgres.DB, poll time.Duration) *workload.Scheduler {
	t.Helper()
	s, err := workload.New(workload.Options{Store: db.Tasks(), PollInterval: poll, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// wantEcho submits a task, and waits until some worker has run it.
func wantEcho(t *testing.T, s *workload.Scheduler, text string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	task, err := echoKind.Submit(ctx, s, text, workload.TaskOptions{})
	check(t, err)
	if got, err := task.Await(ctx); err != nil || got != text {
		t.Fatalf("the task gave %q, %v; want %q", got, err, text)
	}
}

// startProxy returns a proxy for the shared server.
func startProxy(t *testing.T) *testserver.Proxy {
	server, err := startServer()
	testserver.Check(t, err)
	return proxyFor(t, server)
}

func proxyFor(t *testing.T, server *testserver.Server) *testserver.Proxy {
	proxy, err := testserver.StartProxy(server.Addr)
	check(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}
