package belfrytest

import (
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var changeCases = []storeCase{
	{"WriteNeedsTheVersion", "A write applies only to a record that has the expected version.", checkWriteVersion},
	{"DeleteNeedsTheVersion", "A delete applies only to a record that has the expected version, and takes its logs.", checkDelete},
	{"LeasedWriteNeedsALiveLease", "Leased refuses a write once the stored ExpiresAt has come.", checkLeased},
	{"TakingAKeyNeedsItFree", "TakesKey refuses a write while another record holds the key.", checkTakesKey},
	{"ChangeInsertsOnlyWhatIsNew", "A key that is held or an ID that exists refuses a change that inserts it.", checkChangeInserts},
	{"FenceNeedsTheLease", "A fence holds while the task is Running, with the token and a live lease, and writes nothing.", checkFence},
	{"ChangeIsAllOrNone", "One condition that fails refuses all of its change, and no other change of the call.", checkAllOrNone},
}

func checkWriteVersion(c *storeCheck) {
	r := c.add()
	write := writeOf(r, waiting(driver.Suspended))
	wrong := write
	wrong.Expect = newVersion()
	c.refuses("a write with another version", writing(wrong))
	c.same("the record after that", c.get(r.ID), r)
	c.applies("a write with the version", writing(write))
	c.refuses("the same write again", writing(write))

	absent := c.record()
	c.refuses("a write to an absent record", writing(writeOf(absent)))
	c.same("the absent record", c.get(absent.ID), driver.Record{})
}

func checkDelete(c *storeCheck) {
	large := func(r *driver.Record) { r.Payload = jsonOfSize(100_000) }
	r, other := c.addThen(c.completed(), large), c.add()
	c.append(logItem(r.ID, "a", 0), logItem(r.ID, "b", driver.NextIndex), logItem(other.ID, "a", 0))

	c.refuses("a delete with another version", driver.Change{Deletes: []driver.Delete{{ID: r.ID, Expect: newVersion()}}})
	c.same("the record after that", c.get(r.ID), r)
	c.same("its log", c.logIndexes(r.ID, "a"), []int64{0})
	c.applies("a delete with the version", deleting(r))
	c.refuses("the same delete again", deleting(r))
	c.same("the deleted record", c.get(r.ID), driver.Record{})
	c.same("its logs", slices.Concat(c.logIndexes(r.ID, "a"), c.logIndexes(r.ID, "b")), nil)
	c.same("another task's log", c.logIndexes(other.ID, "a"), []int64{0})
}

func checkLeased(c *storeCheck) {
	renewal := func(r driver.Record) driver.Change {
		w := writeOf(r, func(r *driver.Record) { r.ExpiresAt, r.WakeAt = c.ahead(2), c.ahead(2) })
		w.Leased = true
		return writing(w)
	}
	c.applies("the renewal of a live lease", renewal(c.addThen(runningUntil(c.ahead(1)))))
	c.applies("the renewal of a lease without an end", renewal(c.addThen(runningUntil(time.Time{}))))
	lapsed := c.addThen(runningUntil(c.storeTime()))
	c.refuses("the renewal of a lease that has just ended", renewal(lapsed))
	c.applies("a write without Leased", writing(writeOf(lapsed, waiting(driver.Ready))))
}

func checkTakesKey(c *storeCheck) {
	first := c.addThen(freeingKey, holding("key"))
	second := c.add(holding("key"))
	c.add(holding("key"), ofKind("other"))
	c.refuses("taking a key that is held", writing(writeOf(first, holding("key"))))
	c.same("the record after that", c.get(first.ID), first)
	c.update(&second, freeingKey)
	c.applies("taking a key that is free", writing(writeOf(first, holding("key"))))
	c.same("the holder", c.holder("key"), first.ID)
}

func checkChangeInserts(c *storeCheck) {
	inserting := func(records ...driver.Record) driver.Change { return driver.Change{Inserts: records} }
	plain, keyed := c.record(func(r *driver.Record) { r.Payload = jsonOfSize(100_000) }), c.record(holding("key"))
	c.applies("new records", inserting(plain, keyed))
	c.same("the new records", c.getAll(idsOf(plain, keyed), allParts), []driver.Record{plain, keyed})
	c.same("the holder", c.holder("key"), keyed.ID)

	bystander := c.record()
	c.refuses("an ID that exists", inserting(bystander, plain))
	c.refuses("a key that is held", inserting(bystander, c.record(holding("key"))))
	c.refuses("one key twice", inserting(bystander, c.record(holding("twice")), c.record(holding("twice"))))
	c.same("the other record of those changes", c.get(bystander.ID), driver.Record{})
	c.same("the holder of the repeated key", c.holder("twice"), "")
}

func checkFence(c *storeCheck) {
	fenced := func(fence driver.Fence) driver.Change {
		return driver.Change{Fence: fence, Appends: []driver.LogItem{logItem(fence.Task, "log", driver.NextIndex)}}
	}
	r := c.addThen(runningUntil(c.ahead(1)))
	c.applies("the fence of a live lease", fenced(fenceOf(r)))
	c.same("the fenced record", c.get(r.ID), r)
	c.applies("the fence of a lease without an end", fenced(fenceOf(c.addThen(runningUntil(time.Time{})))))
	c.refuses("the fence of a lease that has just ended", fenced(fenceOf(c.addThen(runningUntil(c.storeTime())))))
	c.refuses("the fence of an absent task", fenced(driver.Fence{Task: c.record().ID, Token: 1}))

	old := fenceOf(r)
	c.update(&r, func(r *driver.Record) { r.Notes = &driver.Notes{Progress: 0.5} })
	c.applies("a fence after another write under the lease", fenced(old))
	c.update(&r, waiting(driver.Ready))
	c.refuses("the fence of a task that is queued again", fenced(old))
	c.update(&r, runningUntil(c.ahead(1)))
	c.refuses("a fence with the token before", fenced(old))
	c.same("the items appended", len(c.logIndexes(r.ID, "log")), 2)
}

// wideChange has a part of every sort, and returns with it a function that tells which were made.
func (c *storeCheck) wideChange() (change driver.Change, made func() []bool) {
	name := string(c.record().ID)
	written, deleted, inserted := c.add(), c.add(), c.record(holding(name))
	keyless := c.addThen(freeingKey, holding(name+" again"))
	leased, fenced := c.addThen(runningUntil(c.ahead(1))), c.addThen(runningUntil(c.ahead(1)))
	entry, checked := c.putEntry(newEntry(name)), c.putEntry(newEntry(name+" checked"))
	c.append(logItem(fenced.ID, "log", 0))

	completion := writeOf(leased, c.completed())
	completion.Leased = true
	change = driver.Change{
		Writes:  []driver.Write{writeOf(written, waiting(driver.Suspended)), completion, writeOf(keyless, holding(keyless.Key))},
		Deletes: deleting(deleted).Deletes,
		Inserts: []driver.Record{inserted},
		Fence:   fenceOf(fenced),
		Appends: []driver.LogItem{logItem(fenced.ID, "log", 1)},
		Removes: []driver.LogKey{{Task: fenced.ID, Log: "log"}},
		Entries: []driver.EntryWrite{{Entry: newEntry(name), Expect: entry.Version}, {Entry: newEntry(name + " new")}},
		Checks:  []driver.EntryCheck{{EntryKey: checked.EntryKey, Expect: checked.Version}, {EntryKey: entryKey(name + " absent")}},
	}
	return change, func() []bool {
		log := c.logIndexes(fenced.ID, "log")
		return []bool{
			c.get(written.ID).Reason == driver.Suspended, c.get(leased.ID).State == driver.Completed, c.holder(keyless.Key) == keyless.ID,
			c.get(deleted.ID).ID == "", c.get(inserted.ID).ID != "", slices.Contains(log, 1), !slices.Contains(log, 0),
			c.entry(entry.EntryKey).Version != entry.Version, c.entry(entryKey(name+" new")).Version != 0,
		}
	}
}

func checkAllOrNone(c *storeCheck) {
	spoilers := []struct {
		what  string
		spoil func(*driver.Change)
	}{
		{"a write's version", func(change *driver.Change) { change.Writes[0].Expect = newVersion() }},
		{"a lease", func(change *driver.Change) {
			r := c.get(change.Writes[1].ID)
			c.update(&r, runningUntil(c.ago(1)))
			change.Writes[1].Expect = r.Version
		}},
		{"a key to take", func(change *driver.Change) { c.add(holding(change.Writes[2].Key)) }},
		{"a delete's version", func(change *driver.Change) { change.Deletes[0].Expect = newVersion() }},
		{"", func(*driver.Change) {}},
		{"an insert's key", func(change *driver.Change) { c.add(holding(change.Inserts[0].Key)) }},
		{"an insert's ID", func(change *driver.Change) { change.Inserts = append(change.Inserts, c.add()) }},
		{"the fence", func(change *driver.Change) { change.Fence.Token++ }},
		{"an entry's version", func(change *driver.Change) { change.Entries[0].Expect = newVersion() }},
		{"a new entry", func(change *driver.Change) { change.Entries[0].Expect = 0 }},
		{"a check's version", func(change *driver.Change) { change.Checks[0].Expect = newVersion() }},
		{"a check for absence", func(change *driver.Change) { change.Checks[0].Expect = 0 }},
		{"", func(*driver.Change) {}},
	}
	changes, made := make([]driver.Change, len(spoilers)), make([]func() []bool, len(spoilers))
	for i, spoiler := range spoilers {
		changes[i], made[i] = c.wideChange()
		spoiler.spoil(&changes[i])
	}
	for i, applied := range c.apply(changes...) {
		what, want := "the change that fails by "+spoilers[i].what, spoilers[i].what == ""
		if want {
			what = "a change whose conditions hold"
		}
		c.same(what, applied, want)
		parts := made[i]()
		c.same("which parts were made of "+what, parts, slices.Repeat([]bool{want}, len(parts)))
	}
}
