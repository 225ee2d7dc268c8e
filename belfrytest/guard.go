package belfrytest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

// TestGuard checks the contract of [belfry.Guard], one subtest for each rule. Every subtest calls
// open once and uses names of its own, so open may return the same guard each time. The records
// are left behind: point it at a store that you can throw away.
func TestGuard(t *testing.T, open func(t *testing.T) belfry.Guard) {
	for _, c := range []struct {
		name  string
		check func(guardCheck)
	}{
		{"AbsentRecordHasVersionZero", guardCheck.absent},
		{"EmptyBatch", guardCheck.emptyBatch},
		{"CreateNeedsAbsence", guardCheck.create},
		{"UpdateNeedsTheVersion", guardCheck.update},
		{"VersionZeroDeletes", guardCheck.remove},
		{"VersionsKeepAllTheirBits", guardCheck.versions},
		{"RepeatedWriteShowsItself", guardCheck.repeat},
		{"NotBeforeHoldsWritesBack", guardCheck.notBefore},
		{"NowIsNotBeforeAnAppliedWrite", guardCheck.boundary},
		{"DataIsOpaque", guardCheck.data},
		{"DataIsNotShared", guardCheck.aliasing},
		{"NamesAreExact", guardCheck.names},
		{"WritesInABatchAreIndependent", guardCheck.mixedBatch},
		{"LargeBatchKeepsItsOrder", guardCheck.largeBatch},
		{"EndedContextIsAnError", guardCheck.canceled},
		{"ListNamesEveryRecord", guardCheck.list},
		{"RacingWritesHaveOneWinner", guardCheck.race},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.check(guardCheck{t: t, guard: open(t), prefix: rand.Text()[:10]})
		})
	}
}

// guardCheck is one subtest. Its methods put prefix before every name.
type guardCheck struct {
	t      *testing.T
	guard  belfry.Guard
	prefix string
}

// step is a write, and the record that must stand after it.
type step struct {
	write belfry.GuardWrite
	want  belfry.GuardRecord
}

func applied(name string, expect, version int64, data string) step {
	s := step{write: belfry.GuardWrite{Name: name, Expect: expect, Version: version, Data: []byte(data)}}
	if version != 0 {
		s.want = belfry.GuardRecord{Version: version, Data: []byte(data)}
	}
	return s
}

// refusedBy turns s into a write that must leave the record as the earlier step did.
func (s step) refusedBy(earlier step) step {
	s.want = earlier.want
	return s
}

func (s step) at(notBefore time.Time) step {
	s.write.NotBefore = notBefore
	return s
}

// swap sends the steps as one batch, and checks both the reply and a Load after it.
func (c guardCheck) swap(steps ...step) {
	c.t.Helper()
	writes, names := make([]belfry.GuardWrite, len(steps)), make([]string, len(steps))
	for i, s := range steps {
		names[i] = c.prefix + s.write.Name
		writes[i] = s.write
		writes[i].Name = names[i]
	}
	records, err := c.guard.Swap(c.t.Context(), writes)
	c.compare("Swap", steps, records, err)
	records, err = c.guard.Load(c.t.Context(), names)
	c.compare("Load after Swap", steps, records, err)
}

func (c guardCheck) compare(call string, steps []step, records []belfry.GuardRecord, err error) {
	c.t.Helper()
	c.wellFormed(call, len(steps), records, err)
	for i, got := range records {
		if w, want := steps[i].write, steps[i].want; got.Version != want.Version || !bytes.Equal(got.Data, want.Data) {
			c.t.Fatalf("%s of %q from version %d to %d, not before %v:\n got version %d, data %.40q\nwant version %d, data %.40q",
				call, w.Name, w.Expect, w.Version, w.NotBefore, got.Version, got.Data, want.Version, want.Data)
		}
	}
}

func (c guardCheck) wellFormed(call string, n int, records []belfry.GuardRecord, err error) {
	c.t.Helper()
	if err != nil || len(records) != n {
		c.t.Fatalf("%s of %d names returned %d records and the error %v", call, n, len(records), err)
	}
	for i, r := range records {
		if r.Err != nil || r.Now.IsZero() {
			c.t.Fatalf("%s: record %d has the error %v and the time %v", call, i, r.Err, r.Now)
		}
	}
}

func (c guardCheck) load(name string) belfry.GuardRecord {
	c.t.Helper()
	records, err := c.guard.Load(c.t.Context(), []string{c.prefix + name})
	c.wellFormed("Load", 1, records, err)
	return records[0]
}

func (c guardCheck) swapOne(w belfry.GuardWrite) belfry.GuardRecord {
	c.t.Helper()
	w.Name = c.prefix + w.Name
	records, err := c.guard.Swap(c.t.Context(), []belfry.GuardWrite{w})
	c.wellFormed("Swap", 1, records, err)
	return records[0]
}

func (c guardCheck) absent() {
	if r := c.load("a"); r.Version != 0 || len(r.Data) != 0 {
		c.t.Fatalf("a name that was never written has version %d and data %q", r.Version, r.Data)
	}
}

func (c guardCheck) emptyBatch() { c.swap() }

func (c guardCheck) create() {
	first := applied("a", 0, 1, "first")
	c.swap(first)
	c.swap(applied("a", 0, 2, "second").refusedBy(first))
}

func (c guardCheck) update() {
	c.swap(applied("a", 7, 8, "no record yet").refusedBy(step{}))
	c.swap(applied("a", 0, 7, "first"))
	second := applied("a", 7, 3, "versions need not rise")
	c.swap(second)
	c.swap(applied("a", 7, 9, "stale").refusedBy(second))
}

func (c guardCheck) remove() {
	c.swap(applied("a", 0, 0, "nothing to delete"))
	first := applied("a", 0, 1, "first")
	c.swap(first)
	c.swap(applied("a", 2, 0, "").refusedBy(first))
	c.swap(applied("a", 0, 0, "").refusedBy(first))
	c.swap(applied("a", 1, 0, "not kept"))
	c.swap(applied("a", 1, 2, "stale").refusedBy(step{}))
	c.swap(applied("a", 0, 3, "again"))
}

// versions catches a store that compares numbers as floats, as Lua and JSON do.
func (c guardCheck) versions() {
	first := applied("a", 0, math.MaxInt64, "first")
	c.swap(first)
	c.swap(applied("a", math.MaxInt64-1, 1, "near miss").refusedBy(first))
	c.swap(applied("a", math.MaxInt64, 1<<53+1, "second"))
}

// repeat is what a scheduler relies on when only the reply was lost.
func (c guardCheck) repeat() {
	for _, s := range []step{applied("a", 0, 1, "first"), applied("a", 1, 2, "second")} {
		c.swap(s)
		c.swap(s)
	}
}

func (c guardCheck) notBefore() {
	now := c.load("a").Now
	for _, later := range []time.Time{now.Add(time.Hour), now.AddDate(500, 0, 0)} {
		c.swap(applied("a", 0, 1, "early").at(later).refusedBy(step{}))
	}
	first := applied("a", 0, 2, "on time").at(now)
	c.swap(first)
	c.swap(applied("a", 2, 3, "early").at(now.Add(time.Hour)).refusedBy(first))
	c.swap(applied("a", 2, 0, "").at(now.Add(time.Hour)).refusedBy(first))
	c.swap(applied("a", 2, 4, "late").at(now.Add(-time.Hour).In(time.FixedZone("east", 5*3600))))
}

// boundary writes across the moment of NotBefore, which falls between two microseconds.
func (c guardCheck) boundary() {
	for i := range 20 {
		w := belfry.GuardWrite{Name: fmt.Sprint(i), Version: 1}
		r := c.load(w.Name)
		w.NotBefore = r.Now.Add(time.Duration(i)*100*time.Microsecond + 999)
		for tries := 0; r.Version == 0 && tries < 200; tries++ { // a fake clock may never get there
			before := r.Now
			r = c.swapOne(w)
			if r.Version == 0 && before.Sub(w.NotBefore) >= time.Microsecond {
				c.t.Fatalf("a write not before %v was refused after %v", w.NotBefore, before)
			}
		}
		if r.Version != 0 && r.Now.Before(w.NotBefore) {
			c.t.Fatalf("a write not before %v was applied at %v", w.NotBefore, r.Now)
		}
	}
}

func (c guardCheck) data() {
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(i)
	}
	for i, data := range []string{"", string(every), "\x00", "007", `\x41`, "NULL", strings.Repeat("large", 20_000), ""} {
		c.swap(applied("a", int64(i), int64(i+1), data))
	}
	c.swap(step{belfry.GuardWrite{Name: "nil", Version: 1}, belfry.GuardRecord{Version: 1}})
}

func (c guardCheck) aliasing() {
	data := []byte("kept")
	reply := c.swapOne(belfry.GuardWrite{Name: "a", Version: 1, Data: data})
	clear(data)
	clear(reply.Data)
	clear(c.load("a").Data)
	if got := c.load("a").Data; string(got) != "kept" {
		c.t.Fatalf("changing the caller's slices changed the record to %q", got)
	}
}

func (c guardCheck) names() {
	var steps []step
	for i, name := range []string{
		"a", "A", "a ", " a", "e", "\u00e9", "e\u0301", "日本語", "🔔", "it's", `"quoted"`, `back\slash`, "{a}", "{a}b", "{}", "}{",
		"what?", "$1", "%", "_", "*", "a,b", "a:b", "a/b", "';--", strings.Repeat("n", 200-len(c.prefix)),
	} {
		steps = append(steps, applied(name, 0, int64(i+1), name))
	}
	c.swap(steps...)

	c.prefix = "\x01" + c.prefix // as the pages of a schedule's history have
	c.swap(applied("a", 0, 1, "history"))
}

func (c guardCheck) mixedBatch() {
	stale, early := applied("stale", 0, 1, "kept"), applied("early", 0, 2, "kept too")
	c.swap(stale, early, applied("update", 0, 3, "old"), applied("delete", 0, 4, "old"))
	c.swap(
		applied("update", 3, 5, "new"),
		applied("stale", 9, 6, "new").refusedBy(stale),
		applied("create", 0, 7, "new"),
		applied("early", 2, 8, "new").at(c.load("early").Now.Add(time.Hour)).refusedBy(early),
		applied("delete", 4, 0, ""),
		applied("absent", 1, 9, "new").refusedBy(step{}),
	)
}

func (c guardCheck) largeBatch() {
	const n = 20_000
	steps := make([]step, n)
	for i := range steps {
		name := fmt.Sprint(i * 7919 % n) // in no order that a store would keep
		steps[i] = applied(name, 0, int64(i+1), name)
		if i%3 == 0 {
			steps[i] = applied(name, 1, 2, name).refusedBy(step{})
		}
	}
	c.swap(steps...)
}

func (c guardCheck) canceled() {
	ctx, cancel := context.WithCancel(c.t.Context())
	cancel()
	if r, err := c.guard.Load(ctx, []string{c.prefix}); err == nil && (len(r) == 0 || r[0].Err == nil) {
		c.t.Error("Load succeeded under a context that had ended")
	}
	if r, err := c.guard.Swap(ctx, []belfry.GuardWrite{{Name: c.prefix, Version: 1}}); err == nil && (len(r) == 0 || r[0].Err == nil) {
		c.t.Error("Swap succeeded under a context that had ended")
	}
	c.swap(applied("a", 0, 1, "the guard still works"))
}
