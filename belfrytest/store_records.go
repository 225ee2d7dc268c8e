package belfrytest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var recordCases = []storeCase{
	{"EmptyCalls", "A call may be given nothing, and a read of what is absent gives a zero value.", checkEmptyCalls},
	{"EveryFieldIsKept", "Insert and Write store each field as it is, and times to the microsecond.", checkFields},
	{"NotesKeepUnknownMembers", "Notes keep what a later release has added, so that a deploy loses nothing.", checkUnknownNotes},
	{"PartsAreReadOnRequest", "Get returns only the parts asked for, and always the size of the result.", checkParts},
	{"BriefReadsHaveTheResult", "With BriefIfCompleted, Get returns the result of a completed record, and the whole of any other.", checkBriefReads},
	{"NilPartsAreLeftAlone", "A write replaces a payload, checkpoint or result unless that is nil.", checkPartWrites},
	{"InsertReturnsTheHolder", "A record whose key is held, also within the call, is left out for the holder's ID.", checkKeyHolder},
	{"KeysAreAnyBytes", "Keys are compared byte for byte, within a kind.", checkKeyBytes},
	{"FreedKeyCanBeTaken", "A key is held until a write or a delete frees it, and stays on the record that gave it up.", checkFreedKey},
	{"PositionsRise", "A record with a Partition and Position 0 gets a higher position than any before.", checkPositions},
	{"LargeBatchesKeepTheirOrder", "Each answer stands at the index of its question, however many there are.", checkLargeBatch},
}

// oddText has what a store might take for syntax, or normalize.
const oddText = `'"\ %_?{,}$1 é` + "e\u0301\t\n😀"

func checkEmptyCalls(c *storeCheck) {
	c.same("IDs", c.insert(), nil)
	c.same("answers", c.apply(), nil)
	c.applies("a change with nothing in it", driver.Change{})
	c.same("an absent record", c.get(c.record().ID), driver.Record{})
	c.same("the holder of a free key", c.holder("key"), "")

	holders, err := c.session.Holders(c.ctx, nil)
	c.ok(err)
	c.same("holders", holders, nil)
	entries, now, err := c.session.Entries(c.ctx, nil)
	c.ok(err)
	c.same("entries", entries, nil)
	c.recent("the time from Entries", now)
	pages, err := c.session.Logs(c.ctx, nil)
	c.ok(err)
	c.same("pages", pages, nil)
	c.eventually("the store's clock to advance", func() bool { return c.storeTime().After(now) })
}

func checkFields(c *storeCheck) {
	want := c.record(holding("\x00\xff'"), waiting(driver.Scheduled), func(r *driver.Record) {
		r.Kind, r.Queue, r.Partition, r.Parent = "k"+oddText, "q"+oddText, "p"+oddText, c.record().ID
		r.Priority, r.Version, r.Rank, r.Position = math.MinInt, math.MaxInt64, math.MaxInt64, 77
		r.Spec = &driver.Spec{
			AtMostOnce: true, MaxAttempts: -1, Backoff: 1, MaxBackoff: 2, Deadline: 3, Timeout: math.MaxInt64,
			Metadata: map[string]string{"\x00": "<é>", oddText: ""}, Span: "span", Unique: driver.UntilFinished,
			Retention: driver.Retention{Finished: -1, Failed: 5}, SubmitterRetention: driver.Retention{Failed: 6},
			Occurrence: json.RawMessage(`{"a":1}`),
		}
		r.RunAt, r.Deadline = time.Date(1, 1, 2, 0, 0, 0, 0, time.UTC), time.Date(9999, 1, 1, 0, 0, 0, 1000, time.UTC)
		r.WakeAt, r.Payload = r.Deadline, []byte(`{"b":"\u0000", "a":1.0}`)
	})
	c.insert(want)
	c.same("inserted", c.get(want.ID), want)

	write := func(what string, change edit) {
		c.t.Helper()
		w := writeOf(want, change)
		c.applies(what, writing(w))
		change(&want)
		want.Version, want.ResultSize = w.Version, len(want.Result)
		c.same(what, c.get(want.ID), want)
	}
	write("every field set", func(r *driver.Record) {
		r.State, r.Reason, r.KeyHold, r.Keep = driver.Failed, 0, driver.KeyFree, driver.KeepFailed
		r.Attempt, r.Token, r.Owner, r.Rank, r.Position, r.Version = 1<<30, 1<<62, oddText, -5, 1<<62, math.MinInt64
		r.Notes = &driver.Notes{
			CancelRequested: true, Progress: 0.1, Message: "\x00", Retries: 1, Forgiven: 2, Steps: 3, HasChildren: true,
			Errors:        []driver.AttemptError{{Attempt: 1, At: c.now, Message: "\x00", Cause: "lost"}},
			EarlierErrors: []driver.AttemptError{{Attempt: 2, At: c.now, Message: oddText}},
			Suspension: &driver.Suspension{
				Since: c.now, Signals: []string{"go"}, Calls: []driver.Children{{Name: "call", First: r.ID, Count: 2, FailFast: true}},
			},
		}
		for i, t := range timesOf(r) {
			*t = c.now.Add(time.Duration(i) * time.Microsecond)
		}
		r.RunAt = time.Unix(0, 0)
		r.Checkpoint, r.Result = []byte("[2]"), []byte("null")
	})
	write("every field cleared", func(r *driver.Record) {
		r.State, r.Reason, r.KeyHold, r.Keep = driver.Queued, driver.Ready, driver.KeyHeldUntilClaim, driver.KeepUnknown
		r.Attempt, r.Owner, r.Notes, r.Rank = 0, "", nil, 0
		for _, t := range timesOf(r) {
			*t = time.Time{}
		}
	})
	for _, reason := range queuedReasons {
		write("reason "+reason.String(), waiting(reason))
	}
	write("a later format", ofLaterRelease)
}

var queuedReasons = []driver.Reason{driver.Ready, driver.Scheduled, driver.BackingOff, driver.Held, driver.Suspended}

func timesOf(r *driver.Record) []*time.Time {
	return []*time.Time{&r.RunAt, &r.Deadline, &r.StartedAt, &r.FinishedAt, &r.ExpiresAt, &r.WakeAt, &r.PruneAt}
}

func checkUnknownNotes(c *storeCheck) {
	notes := &driver.Notes{Message: "known", Unknown: map[string]json.RawMessage{"later": json.RawMessage(`{"a":[1,"b"]}`)}}
	r := c.addThen(func(r *driver.Record) { r.Notes = notes })
	c.same("notes", r.Notes, notes)
}

// jsonOfSize returns a JSON string of so many bytes, which is new each time.
func jsonOfSize(size int) []byte {
	text := rand.Text()
	return []byte(`"` + strings.Repeat(text, size/len(text)+1)[:size-2] + `"`)
}

func checkParts(c *storeCheck) {
	for _, size := range []int{2, driver.SmallBytes, driver.SmallBytes + 1, 200_000} {
		payload, checkpoint, result := jsonOfSize(size), jsonOfSize(size), jsonOfSize(size)
		want := c.addThen(
			func(r *driver.Record) { r.Checkpoint, r.Result, r.ResultSize = checkpoint, result, 1 },
			func(r *driver.Record) { r.Payload = payload },
		)
		want.Payload, want.Checkpoint, want.Result, want.ResultSize = payload, checkpoint, result, size
		for parts := range driver.WithSmallResult << 1 {
			c.same(fmt.Sprintf("parts %04b of size %d", parts, size), c.getAll(idsOf(want), parts)[0], want.With(parts))
		}
	}
}

func checkBriefReads(c *storeCheck) {
	complete := func(size int) driver.Record {
		result := jsonOfSize(size)
		r := c.addThen(func(r *driver.Record) {
			r.State, r.Reason, r.FinishedAt, r.Result = driver.Completed, 0, c.ago(1), result
		})
		r.Result, r.ResultSize = result, size
		return r
	}
	waiting := c.add()
	want := []driver.Record{complete(10), {}, c.getAll(idsOf(waiting), 0)[0], complete(driver.SmallBytes + 1)}
	ids := []driver.TaskID{want[0].ID, c.records(1)[0].ID, waiting.ID, want[3].ID}
	for _, absent := range c.records(300) { // a store may read many in another way than few
		ids, want = append(ids, absent.ID), append(want, driver.Record{})
	}
	brief := func(r driver.Record) driver.Record {
		if r.State != driver.Completed {
			return r
		}
		return driver.Record{ID: r.ID, State: r.State, Result: r.Result, ResultSize: r.ResultSize}
	}
	for _, parts := range []driver.Parts{0, driver.WithSmallResult, driver.WithResult} {
		for i, got := range c.getAll(ids, parts|driver.BriefIfCompleted) {
			c.same(fmt.Sprintf("record %d with parts %04b", i, parts), brief(got), brief(want[i].With(parts)))
		}
	}
}

func checkPartWrites(c *storeCheck) {
	r := c.add()
	for _, size := range []int{10, 100_000, 50_000, 20} {
		want := [][]byte{jsonOfSize(size), jsonOfSize(size), jsonOfSize(size)}
		c.update(&r, func(r *driver.Record) { r.Payload = want[0] })
		c.update(&r, func(r *driver.Record) { r.Checkpoint = want[1] })
		c.update(&r, func(r *driver.Record) { r.Result = want[2] })
		c.update(&r)
		c.same(fmt.Sprint("parts of size ", size), [][]byte{r.Payload, r.Checkpoint, r.Result}, want)
		c.same("ResultSize", r.ResultSize, size)
	}
}

func checkKeyHolder(c *storeCheck) {
	first := c.addThen(c.completed(), holding("taken"))
	batch := []driver.Record{
		c.record(holding("taken")), c.record(holding("new")), c.record(), c.record(), c.record(holding("new")),
		c.record(holding("taken"), freeingKey),
		c.record(holding("new"), func(r *driver.Record) { r.KeyHold = driver.KeyHeldUntilClaim }),
	}
	want := idsOf(batch...)
	want[0], want[4], want[6] = first.ID, batch[1].ID, batch[1].ID
	c.same("IDs", c.insert(batch...), want)
	c.same("stored", c.getAll(idsOf(batch...), allParts), []driver.Record{{}, batch[1], batch[2], batch[3], {}, batch[5], {}})

	holders, err := c.session.Holders(c.ctx, []driver.Key{
		{Kind: testKind, Key: "new"}, {Kind: testKind, Key: "free"}, {Kind: testKind, Key: "taken"},
		{Kind: "other", Key: "new"}, {Kind: testKind, Key: "new"},
	})
	c.ok(err)
	c.same("holders", holders, bare(batch[1], driver.Record{}, first, driver.Record{}, batch[1]))
}

func checkKeyBytes(c *storeCheck) {
	records := []driver.Record{c.record(ofKind("a"), holding("bc")), c.record(ofKind("ab"), holding("c")), c.record(ofKind("A"), holding("bc"))}
	for _, key := range []string{"bc", "k", "K", "k ", "k\x00", "k\x00x", "\x00", "\xff", "\xfe", "é", "e\u0301", "1", "1.0", `\x6b`, oddText} {
		records = append(records, c.record(holding(key)))
	}
	c.same("IDs", c.insert(records...), idsOf(records...))
	keys, rivals := make([]driver.Key, len(records)), make([]driver.Record, len(records))
	for i, r := range records {
		keys[i], rivals[i] = driver.Key{Kind: r.Kind, Key: r.Key}, c.record(ofKind(r.Kind), holding(r.Key))
	}
	holders, err := c.session.Holders(c.ctx, keys)
	c.ok(err)
	c.same("holders", holders, bare(records...))
	c.same("IDs for the same keys", c.insert(rivals...), idsOf(records...))
}

func checkFreedKey(c *storeCheck) {
	first := c.addThen(freeingKey, holding("key"))
	c.same("the key of the record that gave it up", first.Key, "key")
	c.same("the holder once it is free", c.holder("key"), "")

	second := c.add(holding("key"))
	c.update(&first, c.completed())
	c.same("the holder after a write to the first", c.holder("key"), second.ID)
	c.applies("a delete", deleting(first))
	c.same("the holder after the first is deleted", c.holder("key"), second.ID)
	c.applies("a delete", deleting(second))
	c.same("the holder after its deletion", c.holder("key"), "")
	c.add(holding("key"))
}

func checkPositions(c *storeCheck) {
	var last int64
	rising := func(what string, records ...driver.Record) {
		c.t.Helper()
		for i, r := range c.getAll(idsOf(records...), 0) {
			c.expect(r.Position > last, "%s: record %d has position %d, after %d", what, i, r.Position, last)
			last = r.Position
		}
	}
	batch := c.records(600, inPartition("p"), waiting(driver.Held))
	slices.Reverse(batch) // the order of the call, not that of the IDs
	c.insert(batch...)
	rising("one Insert", batch...)

	keyed := []driver.Record{c.record(inPartition("p"), holding("z")), c.record(inPartition("p")), c.record(inPartition("p"), holding("a"))}
	c.insert(keyed...)
	rising("an Insert with keys", keyed...)

	children := c.records(4, inPartition("p"))
	slices.Reverse(children)
	c.applies("inserts", driver.Change{Inserts: children[:2]}, driver.Change{Inserts: children[2:]})
	rising("one Apply", children...)

	stored := c.getAll(idsOf(batch[:3]...), 0)
	toBack := func(r *driver.Record) { r.Position = 0 }
	c.applies("writes", writing(writeOf(stored[0], toBack)), writing(writeOf(stored[1], toBack)), writing(writeOf(stored[2])))
	rising("writes with Position 0", stored[:2]...)
	c.same("the position after a write that has it", c.get(stored[2].ID).Position, stored[2].Position)
	c.same("the position without a partition", c.addThen(toBack).Position, 0)
}

func checkLargeBatch(c *storeCheck) {
	records := make([]driver.Record, 2500)
	for n := range records {
		records[n*7%len(records)] = c.record()
	}
	c.same("inserted", c.insert(records...), idsOf(records...))

	changes, want := make([]driver.Change, len(records)), make([]bool, len(records))
	for i := range records {
		w := writeOf(records[i], waiting(driver.Suspended))
		want[i] = i%3 == 1
		if want[i] {
			records[i] = *w.Record
		} else {
			w.Expect = newVersion()
		}
		changes[i] = writing(w)
	}
	c.same("applied", c.apply(changes...), want)

	records = append(records, records[0]) // one ID is asked for twice
	for i, got := range c.getAll(idsOf(records...), 0) {
		c.expect(got.ID == records[i].ID && got.Version == records[i].Version, "record %d is %s, want %s", i, got.ID, records[i].ID)
	}
}
