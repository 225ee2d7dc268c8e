package memstore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/belfry-go/belfry/workload/driver"
)

// The contract is checked in package belfrytest. These tests are for what this store adds to it.

var background = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func ready(id driver.TaskID) driver.Record {
	return driver.Record{ID: id, Kind: "kind", Queue: "queue", Version: 1, State: driver.Queued, Reason: driver.Ready, Spec: &driver.Spec{}}
}

func insert(s driver.Session, id, parent driver.TaskID) {
	r := ready(id)
	r.Parent = parent
	must(s.Insert(background, []driver.Record{r}, nil))
}

// moving returns the change that puts a task in a state, with a result of so many bytes.
func moving(s driver.Session, id driver.TaskID, state driver.State, bytes int) []driver.Change {
	records, _, _ := s.Get(background, []driver.TaskID{id}, 0)
	next := records[0]
	next.State, next.Reason, next.Version, next.Result = state, 0, next.Version+1, make([]byte, bytes)
	if state == driver.Queued {
		next.Reason = driver.Ready
	}
	return []driver.Change{{Writes: []driver.Write{{Record: &next, Expect: records[0].Version, From: records[0].Phase()}}}}
}

func move(s driver.Session, id driver.TaskID, state driver.State, bytes int) {
	must(s.Apply(background, moving(s, id, state, bytes)))
}

func run(s *Store, id driver.TaskID, state driver.State, bytes int) {
	insert(s, id, "")
	move(s, id, state, bytes)
}

// stored returns the IDs in the store, in order.
func stored(s *Store) string {
	var ids []string
	for _, r := range slices.Backward(must(s.List(background, driver.Filter{Limit: 100}))) {
		ids = append(ids, string(r.ID))
	}
	return strings.Join(ids, " ")
}

func TestBoundsDropWhatFinishedFirst(t *testing.T) {
	s := New(nil, Bounds{Records: 2})
	var changed []driver.TaskID
	s.Listen(func(n driver.Notice) { changed = n.Changed })
	insert(s, "a", "")
	insert(s, "waits", "")
	run(s, "b", driver.Completed, 0)
	run(s, "c", driver.Canceled, 0)
	move(s, "b", driver.Completed, 1) // a later write does not move it to the back
	move(s, "a", driver.Completed, 0)
	equal(t, "stored", stored(s), "a c waits")
	equal(t, "announced", changed, []driver.TaskID{"a", "b"})

	move(s, "c", driver.Queued, 0)
	run(s, "d", driver.Completed, 0)
	move(s, "c", driver.Completed, 0)
	equal(t, "stored after a retry", stored(s), "c d waits")
}

func TestSuccessesNeverPushOutFailures(t *testing.T) {
	s := New(nil, Bounds{Records: 2, Bytes: 100})
	run(s, "f1", driver.Failed, 30)
	run(s, "f2", driver.Expired, 30)
	for _, id := range []driver.TaskID{"s1", "s2", "s3"} {
		run(s, id, driver.Completed, 10)
	}
	equal(t, "within the number", stored(s), "f1 f2 s2 s3")
	run(s, "s4", driver.Completed, 35)
	equal(t, "within the bytes", stored(s), "f1 f2 s4")
	run(s, "s5", driver.Completed, 41)
	equal(t, "after a success that does not fit", stored(s), "f1 f2 s4")
	run(s, "s6", driver.Completed, 10)
	run(s, "f3", driver.Failed, 60)
	equal(t, "after a third failure", stored(s), "f2 f3 s6")
	run(s, "f4", driver.Failed, 95)
	equal(t, "after a large failure", stored(s), "f4")
}

func TestEveryPartCountsAgainstTheBytes(t *testing.T) {
	large := make([]byte, 101)
	for name, grow := range map[string]func(*driver.Change){
		"payload":    func(c *driver.Change) { c.Writes[0].Payload = large },
		"checkpoint": func(c *driver.Change) { c.Writes[0].Checkpoint = large },
		"message":    func(c *driver.Change) { c.Writes[0].Notes = &driver.Notes{Message: string(large)} },
		"error": func(c *driver.Change) {
			c.Writes[0].Notes = &driver.Notes{Errors: []driver.AttemptError{{Message: string(large)}}}
		},
		"log": func(c *driver.Change) {
			c.Appends = []driver.LogItem{{LogKey: driver.LogKey{Task: "a", Log: "log"}, Data: large}}
		},
	} {
		s := New(nil, Bounds{Bytes: 100})
		insert(s, "a", "")
		changes := moving(s, "a", driver.Completed, 0)
		grow(&changes[0])
		must(s.Apply(background, changes))
		equal(t, "stored with a large "+name, stored(s), "")
	}
}

func TestFamilyIsDroppedWhole(t *testing.T) {
	s := New(nil, Bounds{Records: 3})
	insert(s, "p", "")
	insert(s, "p1", "p")
	insert(s, "p11", "p1")
	move(s, "p1", driver.Failed, 0)
	move(s, "p", driver.Completed, 0)
	for _, id := range []driver.TaskID{"a", "b", "c", "d"} {
		run(s, id, driver.Completed, 0)
	}
	equal(t, "while a grandchild runs", stored(s), "b c d p p1 p11")
	move(s, "p11", driver.Canceled, 0)
	equal(t, "once all have finished", stored(s), "c d p p1 p11")
	run(s, "e", driver.Completed, 0)
	run(s, "f", driver.Completed, 0)
	equal(t, "while it is among the latest three", stored(s), "e f p p1 p11")
	run(s, "g", driver.Completed, 0)
	equal(t, "after another task", stored(s), "e f g")
}

// runFamily finishes a root with so many children, none of which has any data.
func runFamily(s *Store, root driver.TaskID, state driver.State, children int) {
	insert(s, root, "")
	for i := range children {
		child := root + driver.TaskID(fmt.Sprint(i))
		insert(s, child, root)
		move(s, child, driver.Completed, 0)
	}
	move(s, root, state, 0)
}

func TestBytesBoundTheNumberOfDescendants(t *testing.T) {
	s := New(nil, Bounds{Records: 10, Bytes: 3 * recordBytes})
	runFamily(s, "a", driver.Completed, 2)
	runFamily(s, "b", driver.Completed, 1)
	equal(t, "at the bound", stored(s), "a a0 a1 b b0")
	runFamily(s, "c", driver.Completed, 1)
	equal(t, "past it", stored(s), "b b0 c c0")
}

func TestWhatCannotFitPushesNothingOut(t *testing.T) {
	s := New(nil, Bounds{Records: 1, Bytes: 3 * recordBytes})
	run(s, "f", driver.Failed, 1)
	run(s, "s", driver.Completed, 1)
	runFamily(s, "a", driver.Failed, 4)
	equal(t, "after a failure larger than the bound", stored(s), "f s")
	runFamily(s, "b", driver.Completed, 3)
	equal(t, "after a success larger than what the failures leave", stored(s), "f s")

	s = New(nil, Bounds{Bytes: 3 * recordBytes, SparesChosen: true})
	chosen := ready("chosen")
	chosen.Spec.Retention.Finished = time.Hour
	must(s.Insert(background, []driver.Record{chosen}, nil))
	move(s, "chosen", driver.Completed, 1)
	run(s, "s", driver.Completed, 1)
	runFamily(s, "a", driver.Completed, 2)
	equal(t, "after one larger than what the spared leave", stored(s), "chosen s")
}

func TestSuccessFitsInTheRoomThatItsOwnWriteFrees(t *testing.T) {
	s := New(nil, Bounds{Bytes: 100})
	run(s, "f1", driver.Failed, 60)
	insert(s, "f2", "")
	insert(s, "s", "")
	must(s.Apply(background, slices.Concat(moving(s, "f2", driver.Failed, 60), moving(s, "s", driver.Completed, 10))))
	equal(t, "stored", stored(s), "f2 s")
}

func TestChildrenOfADeletedRootAreStillBounded(t *testing.T) {
	s := New(nil, Bounds{Records: 1})
	insert(s, "p", "")
	insert(s, "p1", "p")
	must(s.Apply(background, []driver.Change{{Deletes: []driver.Delete{{ID: "p", Expect: 1}}}}))
	move(s, "p1", driver.Completed, 0)
	run(s, "a", driver.Completed, 0)
	equal(t, "stored", stored(s), "a")
}

func TestPinOutlivesItsRecord(t *testing.T) {
	s := New(nil, Bounds{Records: 1})
	equal(t, "the pin of an absent record", s.Pin("a"), (*Pinned)(nil))
	insert(s, "a", "")
	pin := s.Pin("a")
	move(s, "a", driver.Completed, 3)
	equal(t, "Last while it is stored", pin.Last(), (*driver.Record)(nil))
	run(s, "b", driver.Completed, 0)
	equal(t, "the last state", pin.Last().State, driver.Completed)
	equal(t, "the last result", pin.Last().Result, make([]byte, 3))

	reference := weak.Make(pin)
	runtime.GC()
	equal(t, "the pin once nobody holds it", reference.Value(), (*Pinned)(nil))
	runtime.KeepAlive(s)
}

func TestNothingIsLeftBehind(t *testing.T) {
	s := New(nil, Bounds{})
	var deletion driver.Change
	for i := range 300 {
		name := fmt.Sprint(i)
		r := ready(driver.TaskID(name))
		r.Kind, r.Queue, r.Key, r.KeyHold, r.Partition, r.Parent = name, name[:1], name, driver.KeyHeld, name, "0"
		r.Spec, r.WakeAt = &driver.Spec{Metadata: map[string]string{name: name}}, time.Now()
		entry := driver.Entry{EntryKey: driver.PartitionKey(r.Queue, name), Version: 1, Group: name, WakeAt: r.WakeAt}
		must(s.Apply(background, []driver.Change{{
			Inserts: []driver.Record{r}, Entries: []driver.EntryWrite{{Entry: entry}},
			Appends: []driver.LogItem{{LogKey: driver.LogKey{Task: r.ID, Log: "log"}}},
		}}))
		move(s, r.ID, []driver.State{driver.Queued, driver.Running, driver.Failed}[i%3], 1)
		deletion.Deletes = append(deletion.Deletes, driver.Delete{ID: r.ID, Expect: 2})
		deletion.Entries = append(deletion.Entries, driver.EntryWrite{Entry: driver.Entry{EntryKey: entry.EntryKey}, Expect: 1})
	}
	tx := s.Begin()
	must(tx.Apply(background, []driver.Change{deletion}))
	equal(t, "commit", tx.Commit(), nil)

	sizes := []int{
		len(s.records.rows), len(s.records.holders), len(s.records.queues), len(s.records.partitions), len(s.records.terms), s.records.waking.size,
		len(s.entries.byKey), len(s.entries.spaces), len(s.logs), len(s.locks), s.retention.failures.ordinary.queue.Len(), s.retention.failures.ordinary.usage.bytes,
	}
	equal(t, "the sizes of the tables", sizes, make([]int, len(sizes)))
}

func TestClaimWithoutALease(t *testing.T) {
	s := New(nil, Bounds{})
	insert(s, "a", "")
	r := must(s.Claim(background, driver.Claim{Queues: []driver.QueueClaim{{Queue: "queue", Kinds: []string{"kind"}, Limit: 1}}, Version: 2})).Records[0]
	equal(t, "ExpiresAt and WakeAt", []time.Time{r.ExpiresAt, r.WakeAt}, make([]time.Time, 2))
}

func TestBoundsWaitForATransaction(t *testing.T) {
	s := New(nil, Bounds{Records: 1})
	run(s, "a", driver.Completed, 0)
	tx := s.Begin()
	move(tx, "a", driver.Completed, 1)
	run(s, "b", driver.Completed, 0)
	equal(t, "while it is open", stored(s), "a b")

	var notice driver.Notice
	s.Listen(func(n driver.Notice) { notice = n })
	equal(t, "rollback", tx.Rollback(), nil)
	equal(t, "after it", stored(s), "b")
	equal(t, "announced", notice, driver.Notice{Changed: []driver.TaskID{"a"}, Missed: true})
	equal(t, "a second end", tx.Commit(), ErrTxDone)
	_, err := tx.Insert(background, nil, nil)
	equal(t, "a call after the end", err, ErrTxDone)
}

func TestWaitsOfATransactionEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(nil, Bounds{})
		insert(s, "a", "")
		insert(s, "b", "")
		first, second := s.Begin(), s.Begin()
		move(first, "a", driver.Completed, 0)
		move(second, "b", driver.Completed, 0)

		ctx, cancel := context.WithTimeout(background, time.Hour)
		defer cancel()
		_, err := first.Apply(ctx, moving(first, "b", driver.Failed, 0))
		equal(t, "timed out", errors.Is(err, context.DeadlineExceeded), true)

		applied := make(chan []bool)
		go func() { applied <- must(first.Apply(background, moving(first, "b", driver.Failed, 0))) }()
		synctest.Wait()
		_, err = second.Apply(background, moving(second, "a", driver.Failed, 0))
		equal(t, "the wait that closes the circle", err, ErrDeadlock)
		equal(t, "rollback", second.Rollback(), nil)
		equal(t, "the other wait", <-applied, []bool{true})
	})
}

// BenchmarkPlainTask takes tasks through their life, behind backlogs that should make little difference.
func BenchmarkPlainTask(b *testing.B) {
	for _, backlog := range []int{0, 1_000_000} {
		b.Run(fmt.Sprint("backlog=", backlog), func(b *testing.B) {
			s := New(nil, Bounds{Records: 1000})
			records, serial := []driver.Record{ready("")}, 0
			submit := func() {
				serial++
				records[0].ID, records[0].Rank = driver.TaskID(fmt.Sprintf("%032x", serial)), int64(serial)
				must(s.Insert(background, records, nil))
			}
			for range backlog {
				submit()
			}
			claim := driver.Claim{Queues: []driver.QueueClaim{{Queue: "queue", Kinds: []string{"kind"}, Limit: 1}}, Version: 2}
			changes := []driver.Change{{Writes: make([]driver.Write, 1)}}
			b.ReportAllocs()
			for b.Loop() {
				submit()
				r := &must(s.Claim(background, claim)).Records[0]
				r.State, r.Version = driver.Completed, 3
				changes[0].Writes[0] = driver.Write{Record: r, Expect: 2}
				must(s.Apply(background, changes))
			}
		})
	}
}

// Nothing polls this store, so other schedulers would otherwise never learn that a lease has run out.
func TestClaimWithALeaseIsAnnounced(t *testing.T) {
	s := New(nil, Bounds{})
	insert(s, "a", "")
	var notices []driver.Notice
	s.Listen(func(n driver.Notice) { notices = append(notices, n) })
	claim := driver.Claim{Queues: []driver.QueueClaim{{Queue: "queue", Kinds: []string{"kind"}, Limit: 1}}, Version: 2, Lease: time.Hour}
	r := must(s.Claim(background, claim)).Records[0]
	must(s.Claim(background, claim))
	equal(t, "notices", notices, []driver.Notice{{Changed: []driver.TaskID{"a"}, WakeAt: r.ExpiresAt}})
}
