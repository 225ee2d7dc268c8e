package postgres_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload/driver"
)

func (s *taskTables) poll() driver.Notice {
	s.t.Helper()
	n, _, err := s.Poll(s.t.Context(), []string{"kind"})
	check(s.t, err)
	return n
}

// The reader is behind a pooler, so no notice helps it.
func TestWhatCommitsBehindTheCursorsIsFoundAtOnce(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	reader, ctx := s.anotherProcess(bouncerURL(t)), t.Context()
	past := time.Now().Add(-time.Hour).Truncate(time.Second)

	tx := s.begin()
	late := readyTasks(2)
	late[1].Reason, late[1].WakeAt = driver.Scheduled, past
	_, err := s.db.Tx(tx).Insert(ctx, late, []driver.Mark{{Data: []byte("late")}})
	check(t, err)
	entry := driver.Entry{EntryKey: driver.EntryKey{Space: "space", Name: "late"}, Version: 1, WakeAt: past}
	applyAll(t, s.db.Tx(tx), driver.Change{Entries: []driver.EntryWrite{{Entry: entry}}})

	s.insert(readyTasks(10), driver.Mark{})
	for range 3 {
		reader.claim(1)
		reader.poll()
	}
	check(t, tx.Commit(ctx))

	due, err := reader.Due(ctx, 10)
	check(t, err)
	wantEqual(t, "the task that is due", due.Items[0].ID, late[1].ID)
	marks, err := reader.Marks(ctx, 0, 10)
	check(t, err)
	wantEqual(t, "the oldest mark", string(marks[0].Data), "late")
	entries, err := reader.DueEntries(ctx, driver.DueEntries{Space: "space", Limit: 10})
	check(t, err)
	wantEqual(t, "the entries that are due", len(entries.Items), 1)
	wantEqual(t, "the first in the queue", reader.claim(1)[0].ID, late[0].ID)
}

// Ranks and priorities are random, and transactions commit out of order or not at all, while two
// processes claim, poll and fold.
func TestEveryTaskIsClaimedOnceAndCounted(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	ctx := t.Context()
	var mu sync.Mutex
	claims := map[driver.TaskID]int{}
	var submitted atomic.Int64

	var submitters, workers sync.WaitGroup
	for seed := range uint64(3) {
		submitters.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 40 {
				records := readyTasks(1+random.IntN(3), func(_ int, r *driver.Record) {
					r.Kind = []string{"kind", "other"}[random.IntN(2)]
					r.Rank, r.Priority = random.Int64N(20), []int{0, 0, 0, 1, -3, 100, random.IntN(1000)}[random.IntN(7)]
				})
				tx := s.begin()
				_, err := s.db.Tx(tx).Insert(ctx, records, nil)
				check(t, err)
				time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
				if random.IntN(5) > 0 {
					check(t, tx.Commit(ctx))
					submitted.Add(int64(len(records)))
				}
				_ = tx.Rollback(ctx)
			}
		})
	}
	work := func(process *taskTables) (claimed int) {
		process.db.AgeCursors()
		records := process.claim(2, "other")
		applyAll(t, process, completions(records)...)
		mu.Lock()
		defer mu.Unlock()
		for _, r := range records {
			claims[r.ID]++
		}
		return len(records)
	}
	var done atomic.Bool
	other := s.anotherProcess(serverURL(t))
	for _, process := range []*taskTables{s, other} {
		workers.Go(func() {
			for !done.Load() {
				work(process)
				process.poll()
				check(t, process.db.Fold(ctx))
			}
		})
	}
	submitters.Wait()
	done.Store(true)
	workers.Wait()
	for work(other) > 0 {
		continue
	}

	wantEqual(t, "tasks claimed", len(claims), int(submitted.Load()))
	for id, n := range claims {
		wantEqual(t, "claims of "+string(id), n, 1)
	}
	wantEqual(t, "the view's count", s.number("SELECT sum(tasks) FROM belfry_task_counts WHERE state = 3"), len(claims))
	s.wantTrueCounts()
}

func TestClaimLooksBeyondLockedTasksAndComesBackToThem(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	first := s.insert(readyTasks(3))
	later := s.insert(readyTasks(3, func(_ int, r *driver.Record) { r.Kind = "later" }))
	tx := s.begin()
	_, err := tx.Exec(t.Context(), "SELECT FROM belfry_tasks WHERE kind = 'kind' FOR UPDATE")
	check(t, err)
	wantEqual(t, "claimed", idsOf(s.claim(2, "later")), later[:2])
	s.poll()
	check(t, tx.Rollback(t.Context()))
	wantEqual(t, "claimed", idsOf(s.claim(3, "later")), first)
}

// Another service's kind passes through ever new queues. This process neither polls for it nor claims it.
func TestCursorsForgetQueuesThatOthersHaveEmptied(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	const rounds, queuesAtOnce = 20, 50
	s.poll()
	for range rounds {
		s.insert(readyTasks(queuesAtOnce, func(_ int, r *driver.Record) { r.Kind, r.Queue = "other", fmt.Sprint("queue ", r.Rank) }))
		wantEqual(t, "the sources that a poll reports", len(s.poll().Ready), 0)
		execute(t, s.pool, "DELETE FROM belfry_tasks")
	}
	if n := s.db.RememberedSources(); n > 6*queuesAtOnce {
		t.Errorf("the cursors remember %d queues, of which %d had tasks at once", n, queuesAtOnce)
	}
}

func idsOf(records []driver.Record) []driver.TaskID {
	var ids []driver.TaskID
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids
}

// freezingConn stops reading, as a frozen process does, when the reply that has a marker arrives.
type freezingConn struct {
	net.Conn
	marker []byte
	thawed <-chan struct{}
}

func (c freezingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], c.marker) {
		<-c.thawed
	}
	return n, err
}

func TestAFrozenProcessHoldsNoLocks(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	marker, thawed := []byte("freeze here "), make(chan struct{})
	config, err := pgxpool.ParseConfig(serverURL(t))
	check(t, err)
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return freezingConn{conn, marker, thawed}, err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	check(t, err)
	t.Cleanup(pool.Close)
	worker := openDB(t, pool, postgres.Options{Schema: s.schema}).Tasks()

	const tasks = 200 // of 120 KB, which is far more than sockets hold
	payload := bytes.Repeat(marker, 10_000)
	s.insert(readyTasks(tasks, func(_ int, r *driver.Record) { r.Payload = payload }))
	claimed := make(chan int, 1)
	go func() {
		c, _ := worker.Claim(t.Context(), claimOf(tasks))
		claimed <- len(c.Records)
	}()
	func() {
		defer close(thawed)
		waitUntil(t, "the claim has committed", func() bool {
			return s.number("SELECT count(*) FROM (SELECT FROM belfry_tasks WHERE state = 2 FOR UPDATE SKIP LOCKED) t") == tasks
		})
	}()
	wantEqual(t, "claimed", <-claimed, tasks)
}

func TestListFindsATaskThatIsChangingPhase(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	task := readyTasks(1)[0]
	s.insert([]driver.Record{task})
	var writer sync.WaitGroup
	var done atomic.Bool
	defer writer.Wait()
	defer done.Store(true)
	writer.Go(func() {
		for !done.Load() {
			running := s.claim(1)[0]
			applyAll(t, s, driver.Change{Writes: []driver.Write{{Record: &task, Expect: running.Version, From: running.Phase()}}})
		}
	})
	for range 200 {
		found, err := s.List(t.Context(), driver.Filter{Kind: "kind", Limit: 5})
		check(t, err)
		wantEqual(t, "tasks found", len(found), 1)
	}
}

func TestATaskThatMovesUpIsClaimedFirstAndHidesNoOlderOne(t *testing.T) {
	t.Parallel()
	s := newTaskTables(t, serverURL(t), postgres.Options{})
	past := time.Now().Add(-time.Hour).Truncate(time.Second)
	records := readyTasks(10, func(_ int, r *driver.Record) { r.CreatedAt = past })
	newcomer := readyTasks(1, func(_ int, r *driver.Record) { r.Partition = "new" })
	s.insert(append(records, newcomer...))
	for range 3 {
		s.db.AgeCursors()
		s.claim(1)
		s.poll()
	}

	stored, _, err := s.Get(t.Context(), []driver.TaskID{newcomer[0].ID}, 0)
	check(t, err)
	before := &stored[0]
	moved := before.With(0)
	moved.Version, moved.Row, moved.Rank = before.Version+1, 0, records[1].Rank
	applyAll(t, s, driver.Change{Writes: []driver.Write{{Record: &moved, Expect: before.Version, From: before.Phase(), Before: before}}})
	s.db.AgeCursors()
	s.poll() // which moves the cursor back to it

	oldest, _, err := s.OldestDue(t.Context(), []string{"queue"})
	check(t, err)
	wantEqual(t, "the oldest", oldest[0].Unix(), past.Unix())
	wantEqual(t, "the first in the queue", s.claim(1)[0].ID, moved.ID)
}
