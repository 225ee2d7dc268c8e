package scaletest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

var large = flag.Bool("large", false, "use a million tasks, a million stored schedules and 1,000 queues, and report times")

// size is how much a store holds.
type size struct{ tasks, failures, schedules, queues int }

// TestLargeStores checks that what a page reads is bounded, by less than the small form stores, and that a
// page writes nothing.
func TestLargeStores(t *testing.T) {
	n := size{tasks: 3200, failures: 40, schedules: 700, queues: 20}
	if *large {
		n = size{tasks: 1_000_000, failures: 2000, schedules: 1_000_000, queues: 1000}
	}
	for name, openStore := range map[string]func(*testing.T) workload.Store{"sqlite": openSQLite, "postgres": openPostgres} {
		t.Run(name, func(t *testing.T) {
			store := openStore(t)
			worker := newScheduler(t, store)
			failed := fill(t, worker, n)

			// As in the command, neither of the dashboard's schedulers is started.
			metered := &meteredStore{Store: store}
			root, err := belfry.New(belfry.Options{})
			must(t, err)
			defer root.Close()
			board := open(dashboard.Options{Scheduler: root, Tasks: newScheduler(t, metered), ShowContents: true})
			pages := pagesOf(n, failed)
			if *large {
				awaitIndex(t, board)
			}
			for _, p := range pages {
				metered.checkReads(t, p.name, func() { p.get(t, board) })
				if *large {
					t.Logf("%-16s %s", p.name, spread(repeat(15, func() { p.get(t, board) })))
				}
			}
			if writes := metered.writes.Load(); writes > 0 {
				t.Errorf("the pages made %d writes", writes)
			}
			if *large {
				timeStartsOfTasks(t, worker, board, pages)
			}
		})
	}
}

// awaitIndex times the page of stored schedules until the dashboard has read them all.
func awaitIndex(t *testing.T, board http.Handler) {
	began := time.Now()
	var times []time.Duration
	for whole := false; !whole; time.Sleep(time.Second) {
		w := httptest.NewRecorder()
		times = append(times, repeat(1, func() { board.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/stored", nil)) })...)
		whole = !strings.Contains(w.Body.String(), "Still reading")
	}
	t.Logf("read all stored schedules in %v; their page meanwhile: %s", time.Since(began).Round(time.Second), spread(times))
}

func pagesOf(n size, failed workload.TaskID) []page {
	return []page{
		{"tasks", "/tasks", "export"},
		{"rare state", "/tasks?state=failed", "boom"},
		{"no match", "/tasks?state=failed&queue=queue-1", "No tasks match"},
		{"by reason", "/tasks?reason=scheduled", "Scheduled"},
		{"by time", "/tasks?since=1d&queue=queue-1", "export"},
		{"find a key", "/tasks?q=key-7", "boom"},
		{"find a partition", "/tasks?q=customer-3", "customer-3"},
		{"find metadata", "/tasks?q=order%3D7", "boom"},
		{"find an ID", "/tasks?q=" + string(failed[:16]), "boom"},
		{"one task", "/task?id=" + string(failed), "boom"},
		{"failures", "/failures", "boom"},
		{"confirm", "/confirm?action=cancel-all&state=queued", "Cancel "},
		{"queues", "/queues", "queue-1"},
		{"one queue", "/queue?name=queue-0", "customer-"},
		{"stored", "/stored", "digest-"},
		{"find stored", fmt.Sprintf("/stored?q=digest-%07d", n.schedules-1), "every day"},
		{"stored words", "/stored?q=DIGEST+3+customer", "every day"},
		{"stored attention", "/stored?show=attention", "No stored schedules match"},
		{"front page", "/schedules", "No schedules yet"},
		{"stored group", "/stored?group=customer-3", "every day"},
		{"one stored", "/stored-schedule?name=digest-0000001", "every day"},
		{"timeline", "/timeline", "digest-"},
	}
}

func openSQLite(t *testing.T) workload.Store {
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "tasks.db"), sqlite.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db.Tasks()
}

func openPostgres(t *testing.T) workload.Store {
	server, err := testserver.StartPostgres()
	testserver.Check(t, err)
	t.Cleanup(server.Close)
	pool, err := pgxpool.New(t.Context(), testserver.PostgresURL(server.Addr))
	must(t, err)
	t.Cleanup(pool.Close)
	db, err := postgres.Open(t.Context(), pool, postgres.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db.Tasks()
}

func newScheduler(t *testing.T, store workload.Store) *workload.Scheduler {
	w, err := workload.New(workload.Options{Store: store, Logger: quiet})
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

// fill stores failures, which are the oldest tasks, and then a backlog that nobody works on. It returns
// the first failure, and leaves w started.
func fill(t *testing.T, w *workload.Scheduler, n size) (failed workload.TaskID) {
	began := time.Now()
	doomed, export := workload.NewKind[int, int]("doomed", workload.TaskOptions{}), workload.NewKind[int, int]("export", workload.TaskOptions{})
	must(t, doomed.Handle(w, func(context.Context, *workload.Task, int) (int, error) {
		return 0, belfry.Permanent(errors.New("boom"))
	}))
	failures := make([]workload.Submission[int], n.failures)
	for i := range failures {
		failures[i].Options = workload.TaskOptions{Key: fmt.Sprint("key-", i), Metadata: map[string]string{"order": fmt.Sprint(i)}}
	}
	ids, err := doomed.SubmitEach(t.Context(), w, failures)
	must(t, err)

	// The first queue has half of the backlog, in partitions. The last has only tasks for tomorrow.
	for round := range n.queues {
		own := workload.TaskOptions{Queue: fmt.Sprint("queue-", round)}
		if round == n.queues-1 {
			own.RunAt = time.Now().Add(24 * time.Hour)
		}
		for _, o := range []workload.TaskOptions{own, {Queue: "queue-0", Partition: fmt.Sprint("customer-", round)}} {
			_, err := export.SubmitMany(t.Context(), w, make([]int, n.tasks/n.queues/2), o)
			must(t, err)
		}
	}

	// Their hour is half a day away, so that none is due during the test.
	hour := time.Now().UTC().Add(12 * time.Hour).Hour()
	var writers errgroup.Group
	writers.SetLimit(500)
	for i := range n.schedules {
		writers.Go(func() error {
			return export.Schedule(t.Context(), w, fmt.Sprintf("digest-%07d", i), belfry.Cron(fmt.Sprintf("%d %d * * *", i%60, hour)), i,
				workload.ScheduleOptions{Group: fmt.Sprint("customer-", i/10)})
		})
	}
	must(t, writers.Wait())

	must(t, w.Start(t.Context()))
	for done := 0; done < n.failures; time.Sleep(20 * time.Millisecond) {
		done, err = w.Count(t.Context(), workload.Filter{State: workload.Failed})
		must(t, err)
	}
	t.Logf("stored %+v in %v", n, time.Since(began).Round(time.Second))
	return ids[0]
}

// meteredStore counts what is asked of a store.
type meteredStore struct {
	workload.Store
	tasks, entries, scans, writes atomic.Int64
}

// The index of stored schedules asks for these numbers. It reads at its own pace, which TestManyStoredSchedules
// checks, so its reads are not charged to a page.
const backgroundTasks, backgroundEntries = 201, 501

func (m *meteredStore) checkReads(t *testing.T, page string, get func()) {
	m.tasks.Store(0)
	m.entries.Store(0)
	m.scans.Store(0)
	get()
	tasks, entries, scans := m.tasks.Load(), m.entries.Load(), m.scans.Load()
	if tasks > 1510 || entries > 570 || scans > 0 {
		t.Errorf("%s listed %d tasks and %d entries, and made %d counts that read every match", page, tasks, entries, scans)
	}
}

func (m *meteredStore) List(ctx context.Context, f driver.Filter) ([]driver.Record, error) {
	records, err := m.Store.List(ctx, f)
	if f.Limit != backgroundTasks {
		m.tasks.Add(int64(len(records)))
	}
	return records, err
}

func (m *meteredStore) ListEntries(ctx context.Context, f driver.EntryFilter) ([]driver.Entry, error) {
	entries, err := m.Store.ListEntries(ctx, f)
	if f.Limit != backgroundEntries {
		m.entries.Add(int64(len(entries)))
	}
	return entries, err
}

func (m *meteredStore) Count(ctx context.Context, f driver.Filter) (int, error) {
	if !f.SelectsGroups() {
		m.scans.Add(1)
	}
	return m.Store.Count(ctx, f)
}

func (m *meteredStore) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	m.writes.Add(1)
	return m.Store.Apply(ctx, changes)
}

// timeStartsOfTasks reports the time from a submission to its start: first with nobody looking, and then
// while four viewers go through the pages without a pause.
func timeStartsOfTasks(t *testing.T, w *workload.Scheduler, board http.Handler, pages []page) {
	tick, started := workload.NewKind[int, int]("tick", workload.TaskOptions{}), make(chan struct{}, 1)
	must(t, tick.Handle(w, func(context.Context, *workload.Task, int) (int, error) {
		started <- struct{}{}
		return 0, nil
	}))
	pages = pages[1:] // the ticks would push the backlog off the first
	for _, audience := range []int{0, 4} {
		var viewers sync.WaitGroup
		var over atomic.Bool
		for viewer := range audience {
			viewers.Go(func() {
				for i := viewer * 4; !over.Load(); i++ {
					pages[i%len(pages)].get(t, board)
				}
			})
		}
		times := repeat(300, func() {
			_, err := tick.Submit(t.Context(), w, 0, workload.TaskOptions{})
			must(t, err)
			<-started
		})
		over.Store(true)
		viewers.Wait()
		t.Logf("submission to start with %d viewers: %s", audience, spread(times))
	}
}

func repeat(n int, do func()) (times []time.Duration) {
	for range n {
		time.Sleep(10 * time.Millisecond)
		began := time.Now()
		do()
		times = append(times, time.Since(began))
	}
	return times
}

func spread(times []time.Duration) string {
	slices.Sort(times)
	ms := func(i int) float64 { return times[i].Seconds() * 1000 }
	return fmt.Sprintf("least %.1f ms, median %.1f ms, 99th percentile %.1f ms", ms(0), ms(len(times)/2), ms(len(times)*99/100))
}
