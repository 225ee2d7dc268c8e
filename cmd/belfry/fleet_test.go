package main_test

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/redisguard"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// fleet is a store as a service sees it, with a shell whose commands reach the same store.
type fleet struct {
	shell
	guard belfry.Guard
	tasks *workload.Scheduler // not started; nil on Redis
}

func sqliteFleet(t *testing.T) fleet {
	s := newShell(t)
	s.db = filepath.Join(s.folder, "my tasks.db")
	db, err := sqlite.Open(t.Context(), s.db, sqlite.Options{})
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return fleet{s, db.Guard(), newTasks(t, db.Tasks())}
}

// postgresShell returns a shell on a schema that does not exist yet.
func postgresShell(t *testing.T) (s shell, pool *pgxpool.Pool, schema string) {
	server, err := postgresServer()
	testserver.Check(t, err)
	s, schema = newShell(t), "Shop "+rand.Text()
	s.db, s.flags = testserver.PostgresURL(server.Addr), []string{"--schema", schema}
	pool, err = pgxpool.New(t.Context(), s.db)
	must(t, err)
	t.Cleanup(pool.Close)
	return s, pool, schema
}

func postgresFleet(t *testing.T) fleet {
	s, pool, schema := postgresShell(t)
	db, err := postgres.Open(t.Context(), pool, postgres.Options{Schema: schema})
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return fleet{s, db.Guard(), newTasks(t, db.Tasks())}
}

func redisFleet(t *testing.T) fleet {
	server, err := redisServer()
	testserver.Check(t, err)
	s, prefix := newShell(t), rand.Text()+":"
	s.db, s.flags = "redis://"+server.Addr, []string{"--prefix", prefix}
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { client.Close() })
	return fleet{shell: s, guard: redisguard.New(client, redisguard.Options{Prefix: prefix})}
}

type noWeekends struct{}

func (noWeekends) IsWorkday(day time.Time) bool { return day.Weekday()%6 != 0 }

func newTasks(t *testing.T, store workload.Store) *workload.Scheduler {
	w, err := workload.New(workload.Options{
		Store: store, Logger: quiet, PollInterval: 20 * time.Millisecond, Calendars: map[string]belfry.Calendar{"office": noWeekends{}},
	})
	must(t, err)
	t.Cleanup(func() { w.Close() })
	return w
}

var fleets = map[string]func(*testing.T) fleet{"sqlite": sqliteFleet, "postgres": postgresFleet, "redis": redisFleet}

func onStores(t *testing.T, test func(*testing.T, fleet), names ...string) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, fleets[name](t))
		})
	}
}

func onSQLStores(t *testing.T, test func(*testing.T, fleet)) { onStores(t, test, "sqlite", "postgres") }

func onAllStores(t *testing.T, test func(*testing.T, fleet)) {
	onStores(t, test, "sqlite", "postgres", "redis")
}

// unruly would clear a terminal, forge a line and reverse the rest.
const (
	unruly        = "a\x1b[2J\r\nb\u009b\u202e\x7f"
	unrulyEscaped = `a\x1b[2J\r\nb\u009b\u202e\x7f`
)

var mail = workload.NewKind[string, string]("send-mail", workload.TaskOptions{Queue: "mail"})

func (f fleet) submit(o workload.TaskOptions) string {
	f.t.Helper()
	task, err := mail.Submit(f.t.Context(), f.tasks, "private words", o)
	must(f.t, err)
	return string(task.ID())
}

func (f fleet) acquire(id string) workload.Lease {
	f.t.Helper()
	lease, err := f.tasks.AcquireLease(f.t.Context(), workload.TaskID(id), "worker-1", time.Hour)
	must(f.t, err)
	return lease
}

func (f fleet) submitFailed(message string, o workload.TaskOptions) string {
	f.t.Helper()
	id := f.submit(o)
	must(f.t, f.tasks.Fail(f.t.Context(), f.acquire(id), belfry.Permanent(errors.New(message))))
	return id
}

func (f fleet) status(id string) workload.Status {
	f.t.Helper()
	status, err := f.tasks.Status(f.t.Context(), workload.TaskID(id))
	must(f.t, err)
	return status
}

func (f fleet) count(filter workload.Filter) int {
	f.t.Helper()
	n, err := f.tasks.Count(f.t.Context(), filter)
	must(f.t, err)
	return n
}

// yearly is a trigger that does not fire during a test.
var yearly = belfry.Cron("0 0 29 2 *")

// host starts a scheduler with exclusive schedules, and returns once they are in the guard.
func (f fleet) host(job belfry.Job, names ...string) *belfry.Scheduler {
	f.t.Helper()
	s, err := belfry.New(belfry.Options{Guard: f.guard, Logger: quiet, Instance: "web-1"})
	must(f.t, err)
	f.t.Cleanup(func() { s.Close() })
	for _, name := range names {
		must(f.t, s.Add(belfry.ScheduleDefinition{Name: name, Group: "EU West", Trigger: yearly, Job: job, Exclusive: true}))
	}
	must(f.t, s.Start(f.t.Context()))
	eventually(f.t, "the schedules are in the guard", func() bool {
		reports, _ := s.ListExclusive(f.t.Context())
		return len(reports) == len(names)
	})
	return s
}

func succeed(context.Context, belfry.ScheduledRun) error { return nil }
