package sqlite

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// queueTest lines writes up behind one that it holds, and records the transaction that each ran in.
type queueTest struct {
	*testing.T
	db      *DB
	release func()
	callers sync.WaitGroup

	mu           sync.Mutex
	last         *txn
	transactions []string // the names of the writes in each
	errs         map[string]error
}

func newQueueTest(t *testing.T) *queueTest {
	db, err := Open(t.Context(), filepath.Join(t.TempDir(), "belfry.db"), Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	begun, released := make(chan struct{}), make(chan struct{})
	q := &queueTest{T: t, db: db, errs: map[string]error{}, release: sync.OnceFunc(func() { close(released) })}
	t.Cleanup(q.release)
	q.start(t.Context(), "h", func() error {
		select {
		case begun <- struct{}{}:
		case <-released: // it is being repeated
		}
		<-released
		time.Sleep(sharingTime)
		return nil
	})
	<-begun
	return q
}

// start makes a write that stores its name and then calls fn.
func (q *queueTest) start(ctx context.Context, name string, fn func() error) {
	q.callers.Go(func() {
		err := q.db.write(ctx, func(tx *txn) error {
			q.mu.Lock()
			if tx != q.last {
				q.last, q.transactions = tx, append(q.transactions, "")
			}
			q.transactions[len(q.transactions)-1] += name
			q.mu.Unlock()
			return errors.Join(tx.run(upsertGuardRecord, name, 1, nil), fn())
		})
		q.mu.Lock()
		defer q.mu.Unlock()
		q.errs[name] = err
	})
}

// enqueue is start, and returns once the write is waiting.
func (q *queueTest) enqueue(ctx context.Context, name string, fn func() error) {
	before := q.waiting()
	q.start(ctx, name, fn)
	for q.waiting() == before {
		time.Sleep(time.Millisecond)
	}
}

func (q *queueTest) waiting() int {
	q.db.writes.mu.Lock()
	defer q.db.writes.mu.Unlock()
	return len(q.db.writes.urgent) + len(q.db.writes.ordinary)
}

// finish lets the writes run, and returns the names that they stored.
func (q *queueTest) finish() (names string) {
	q.release()
	q.callers.Wait()
	err := q.db.read(q.Context(), func(tx *txn) error {
		return tx.each(`SELECT name FROM "{prefix}guard" ORDER BY name`, nil, func(row row) { names += row.string() })
	})
	if err != nil {
		q.Fatal(err)
	}
	return names
}

func succeed() error { return nil }

func slowly() error {
	time.Sleep(sharingTime)
	return nil
}

func TestUrgentWritesShareTheCommitUnderWay(t *testing.T) {
	q := newQueueTest(t)
	q.enqueue(t.Context(), "a", slowly)
	q.enqueue(t.Context(), "b", slowly)
	q.enqueue(driver.Urgent(t.Context()), "U", slowly)
	q.enqueue(driver.Urgent(t.Context()), "V", succeed)
	q.finish()
	if want := []string{"hUV", "a", "b"}; !slices.Equal(q.transactions, want) {
		t.Errorf("the transactions were %q, want %q", q.transactions, want)
	}
}

func TestFailedWriteHarmsNoOther(t *testing.T) {
	q, urgent, broken := newQueueTest(t), driver.Urgent(t.Context()), errors.New("broken")
	q.enqueue(urgent, "a", succeed)
	q.enqueue(urgent, "b", func() error { return broken })
	q.enqueue(urgent, "c", func() error { panic("a bug") })
	q.enqueue(urgent, "d", succeed)
	if stored := q.finish(); stored != "adh" {
		t.Errorf("the writes %q were stored", stored)
	}
	if errors.Join(q.errs["h"], q.errs["a"], q.errs["d"]) != nil || !errors.Is(q.errs["b"], broken) ||
		q.errs["c"] == nil || !strings.Contains(q.errs["c"].Error(), "a bug") {
		t.Errorf("the errors are %v", q.errs)
	}
}

func TestWriteThatIsGivenUpIsNotMade(t *testing.T) {
	q := newQueueTest(t)
	ctx, cancel := context.WithCancel(t.Context())
	q.enqueue(ctx, "a", succeed)
	cancel()
	for q.waiting() > 0 {
		time.Sleep(time.Millisecond)
	}
	if stored := q.finish(); stored != "h" || !errors.Is(q.errs["a"], context.Canceled) {
		t.Errorf("the writes %q were stored, with the errors %v", stored, q.errs)
	}
}

func TestUrgentReadsWaitForNoOtherReads(t *testing.T) {
	q := newQueueTest(t)
	for _, p := range []*pool{q.db.readers, q.db.searchers} {
		for range p.Stats().MaxOpenConnections {
			conn, err := p.Conn(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, guardErr := q.db.Guard().Load(ctx, []string{"a"})
	_, _, getErr := q.db.Tasks().Get(driver.Urgent(ctx), nil, 0)
	if err := errors.Join(guardErr, getErr); err != nil {
		t.Error(err)
	}
}

func TestWriterRestsOnlyAfterAnUnbrokenStretch(t *testing.T) {
	for gap, want := range map[time.Duration]time.Duration{0: 2 * restTime, restTime: 0} {
		synctest.Test(t, func(t *testing.T) {
			var p pacer
			var rested time.Duration
			for range 25 {
				began := time.Now()
				p.restIfDue()
				rested += time.Since(began)
				time.Sleep(longestStretch / 10)
				p.lastHeld = time.Now()
				time.Sleep(gap)
			}
			if rested != want {
				t.Errorf("with gaps of %v it rested for %v, want %v", gap, rested, want)
			}
		})
	}
}
