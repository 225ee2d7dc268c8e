package belfrytest

import (
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var entryCases = []storeCase{
	{"EntriesAreKept", "An entry keeps its fields and any bytes under its exact key, and a write ignores PaidUntil.", checkEntryFields},
	{"EntryWriteNeedsTheVersion", "An entry is made, replaced and deleted only from the expected version, which is 0 for none.", checkEntryVersions},
	{"CheckNeedsTheVersion", "A check refuses its change unless the entry has the expected version, and writes nothing.", checkEntryChecks},
}

const testSpace = "space"

func entryKey(name string) driver.EntryKey { return driver.EntryKey{Space: testSpace, Name: name} }

func newEntry(name string) driver.Entry {
	return driver.Entry{EntryKey: entryKey(name), Version: newVersion(), Data: []byte("data")}
}

func writingEntry(e driver.Entry, expect int64) driver.Change {
	return driver.Change{Entries: []driver.EntryWrite{{Entry: e, Expect: expect}}}
}

func checking(key driver.EntryKey, expect int64) driver.Change {
	return driver.Change{Checks: []driver.EntryCheck{{EntryKey: key, Expect: expect}}}
}

func (c *storeCheck) entry(key driver.EntryKey) driver.Entry {
	c.t.Helper()
	entries, _, err := c.session.Entries(c.ctx, []driver.EntryKey{key})
	c.ok(err)
	c.same("the number of entries", len(entries), 1)
	return entries[0]
}

// putEntry writes e over whatever is there, and returns it.
func (c *storeCheck) putEntry(e driver.Entry) driver.Entry {
	c.t.Helper()
	c.applies("an entry's write with the right version", writingEntry(e, c.entry(e.EntryKey).Version))
	return e
}

func (c *storeCheck) addEntries(entries ...driver.Entry) {
	c.t.Helper()
	var change driver.Change
	for _, e := range entries {
		change.Entries = append(change.Entries, driver.EntryWrite{Entry: e})
	}
	c.applies("new entries", change)
}

func checkEntryFields(c *storeCheck) {
	var entries []driver.Entry
	var keys []driver.EntryKey
	for _, space := range []string{testSpace, "Space", oddText, strings.Repeat("é", 250)} {
		for i, name := range []string{"name", "Name", "name ", "1", "1.0", oddText, "a\x1fb", strings.Repeat("é", 250)} {
			key := driver.EntryKey{Space: space, Name: name}
			keys = append(keys, key)
			entries = append(entries, driver.Entry{EntryKey: key, Version: -newVersion(), Group: oddText, WakeAt: c.ago(i), Data: []byte("\x00\xff" + name)})
		}
	}
	entries[0].Data, entries[1].Data = nil, jsonOfSize(100_000)
	c.addEntries(entries...)
	got, _, err := c.session.Entries(c.ctx, append(keys, keys[3]))
	c.ok(err)
	c.same("entries", got, append(entries, entries[3]))

	cleared := c.putEntry(driver.Entry{EntryKey: keys[2], Version: newVersion()})
	c.same("an entry with every field cleared", c.entry(keys[2]), cleared)

	queue := gateEntry(testQueue, driver.Gate{Closed: true, Concurrency: 7, Rate: driver.Rate{Interval: 1500 * time.Nanosecond, Burst: 3}})
	queue.PaidUntil = c.ahead(1)
	c.putEntry(queue)
	queue.PaidUntil = time.Time{}
	c.same("a queue's entry", c.entry(queue.EntryKey), queue)
}

func checkEntryVersions(c *storeCheck) {
	key := entryKey("name")
	first, second, deletion := newEntry(key.Name), newEntry(key.Name), driver.Entry{EntryKey: key}
	c.same("the version of an absent entry", c.entry(key).Version, 0)
	c.refuses("replacing an absent entry", writingEntry(first, newVersion()))
	c.refuses("deleting an absent entry by a version", writingEntry(deletion, newVersion()))
	c.applies("deleting an entry that is expected to be absent", writingEntry(deletion, 0))
	c.applies("making an entry", writingEntry(first, 0))
	c.refuses("making it again", writingEntry(second, 0))
	c.refuses("replacing it from another version", writingEntry(second, newVersion()))
	c.refuses("deleting it as absent", writingEntry(deletion, 0))
	c.same("the entry after those", c.entry(key), first)
	c.applies("replacing it", writingEntry(second, first.Version))
	c.refuses("deleting it from the version before", writingEntry(deletion, first.Version))
	c.same("the replaced entry", c.entry(key), second)
	c.applies("deleting it", writingEntry(deletion, second.Version))
	c.same("the version of a deleted entry", c.entry(key).Version, 0)
	c.applies("making it anew", writingEntry(newEntry(key.Name), 0))
}

func checkEntryChecks(c *storeCheck) {
	e, absent := c.putEntry(newEntry("present")), entryKey("absent")
	c.same("checks",
		c.apply(checking(e.EntryKey, e.Version), checking(e.EntryKey, 0), checking(e.EntryKey, newVersion()), checking(e.EntryKey, e.Version),
			checking(absent, 0), checking(absent, e.Version), checking(absent, 0)),
		[]bool{true, false, false, true, true, false, true})
	c.same("the checked entry", c.entry(e.EntryKey), e)
	c.same("the version of the absent entry", c.entry(absent).Version, 0)
	c.applies("making the entry that was checked as absent", writingEntry(newEntry(absent.Name), 0))
}

func checkListEntries(c *storeCheck) {
	names := []string{"B", "a", "a b", "a%", "a%b", "a/1", "a/2", "a0", "a_", "ab", "aé", "a\U0010FFFF", "a\U0010FFFFz", "b", "é", "\uffff", "😀"}
	slices.Sort(names)
	var entries []driver.Entry
	for i, name := range names {
		e := newEntry(name)
		e.Group = []string{"", "g", "G"}[i%3]
		entries = append(entries, e)
	}
	elsewhere := newEntry("a")
	elsewhere.Space, elsewhere.Group = testSpace+"2", "g"
	c.addEntries(append(slices.Clone(entries), elsewhere)...)
	c.applies("a check of an absent entry", checking(entryKey("absent"), 0))
	entries[1].Group, entries[1].Version = "G", newVersion()
	c.putEntry(entries[1])
	c.putEntry(driver.Entry{EntryKey: entries[4].EntryKey})
	entries = slices.Delete(entries, 4, 5)

	for _, group := range []string{"", "g", "G", "none"} {
		for _, prefix := range []string{"", "a", "A", "a%", "a_", "a/", "a\U0010FFFF"} {
			for i, after := range []string{"", "B", "a", "a/1", "a0"} {
				f := driver.EntryFilter{Space: testSpace, Group: group, Prefix: prefix, After: after, Limit: []int{100, 2}[i%2]}
				want := slices.DeleteFunc(slices.Clone(entries), func(e driver.Entry) bool {
					return group != "" && e.Group != group || !strings.HasPrefix(e.Name, prefix) || e.Name <= after
				})
				got, err := c.store.ListEntries(c.ctx, f)
				c.ok(err)
				c.same("the entries for "+describe(f), got, want[:min(len(want), f.Limit)])
			}
		}
	}
}

func checkDueEntries(c *storeCheck) {
	waking := func(name string, at time.Time) driver.Entry {
		e := newEntry(name)
		e.WakeAt = at
		return e
	}
	want := []driver.Entry{waking("z", c.ago(3)), waking("B", c.ago(2)), waking("a", c.ago(2)), waking("é", c.ago(2)), waking("c", c.ago(1))}
	elsewhere := []driver.Entry{waking("due", c.ago(9)), waking("later", c.ahead(1))}
	for i := range elsewhere {
		elsewhere[i].Space = "other"
	}
	c.addEntries(slices.Concat(want, elsewhere, []driver.Entry{newEntry("never"), waking("next", c.ahead(2)), waking("last", c.ahead(3)), waking("moved", c.ago(5))})...)
	c.putEntry(newEntry("moved"))

	q := driver.DueEntries{Space: testSpace, Limit: 2}
	for _, page := range [][]driver.Entry{want[:2], want[2:4], want[4:], nil} {
		due, err := c.store.DueEntries(c.ctx, q)
		c.ok(err)
		c.same("the entries for "+describe(q), due.Items, page)
		c.same("Next", due.Next, c.ahead(2))
		c.recent("Now", due.Now)
		if len(page) > 0 {
			q.AfterWakeAt, q.AfterName = page[len(page)-1].WakeAt, page[len(page)-1].Name
		}
	}
}
