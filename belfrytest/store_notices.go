package belfrytest

import (
	"slices"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var noticeCases = []storeCase{
	{"PollFindsReadySources", "Poll lists the sources of the given kinds that have a Ready record, unless their gate is closed.", checkPollReady},
	{"PollFindsTimesAndMarks", "Poll gives the earliest WakeAt of the records and of each space, and whether there are marks.", checkPollTimes},
	{"ListenersHearWrites", "A listener hears what a write amounts to, or Missed. One notice may be lost, but not all.", checkListen},
	{"StoppedListenerHearsNothing", "A listener hears of no write that is made after it has stopped, and others still do.", checkListenStop},
}

func (c *storeCheck) poll(kinds ...string) driver.Notice {
	c.t.Helper()
	notice, now, err := c.store.Poll(c.ctx, kinds)
	c.ok(err)
	c.recent("the time from Poll", now)
	return notice
}

func checkPollReady(c *storeCheck) {
	c.same("a poll of an empty store", c.poll(testKind), nil)
	c.insert(slices.Concat(c.records(2), c.records(1, inQueue(oddText), ofKind(oddText)), c.records(1, ofKind("unwanted")),
		c.records(1, inQueue("paused")), c.records(1, inQueue("limited")), c.records(1, inQueue("held"), waiting(driver.Held)))...)
	c.setGate("paused", driver.Gate{Closed: true})
	c.setGate("limited", driver.Gate{Concurrency: 1})
	c.addThen(runningUntil(time.Time{}), inQueue("limited"))

	want := []driver.Source{{Kind: testKind, Queue: testQueue}, {Kind: oddText, Queue: oddText}, {Kind: testKind, Queue: "limited"}}
	sameSet(c, "Ready", c.poll(testKind, oddText, "absent").Ready, want)
	c.same("Ready for no kinds", c.poll().Ready, nil)
	c.take(2)
	sameSet(c, "Ready after a claim", c.poll(testKind, oddText).Ready, want[1:])
}

func checkPollTimes(c *storeCheck) {
	c.add(waiting(driver.Scheduled), wakingAt(c.ahead(2)))
	c.add(waiting(driver.Scheduled), wakingAt(c.ahead(1)), withPriority(-1), inQueue("other"))
	c.same("a poll with records to wake", c.poll(), driver.Notice{WakeAt: c.ahead(1)})
	c.addThen(runningUntil(c.ago(1)))

	entries := []driver.Entry{newEntry("a"), newEntry("b"), newEntry("c"), newEntry("d"), newEntry("e")}
	entries[0].WakeAt, entries[1].WakeAt = c.ahead(4), c.ahead(3)
	entries[3].Space, entries[3].WakeAt, entries[4].Space = oddText, c.ago(2), "asleep"
	c.addEntries(entries...)
	c.applies("a mark", driver.Change{Marks: marksOf("mark")})
	c.same("a poll with everything", c.poll(), driver.Notice{
		WakeAt: c.ago(1), Marked: true, EntryWakeAt: map[string]time.Time{testSpace: c.ahead(3), oddText: c.ago(2)},
	})
	ids, _ := c.marks(10)
	c.applies("deleting the mark", driver.Change{DoneMarks: ids})
	c.same("Marked after that", c.poll().Marked, false)
}

// listener collects a store's notices.
type listener struct {
	stop    func()
	mu      sync.Mutex
	notices []driver.Notice
}

func (c *storeCheck) listen() *listener {
	l := new(listener)
	l.stop = sync.OnceFunc(c.store.Listen(func(n driver.Notice) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.notices = append(l.notices, n)
	}))
	c.t.Cleanup(l.stop)
	return l
}

// take returns the notices since the last call.
func (l *listener) take() []driver.Notice {
	l.mu.Lock()
	defer l.mu.Unlock()
	notices := l.notices
	l.notices = nil
	return notices
}

// expectNotice repeats write until the listener hears Missed, or a notice for which tells is true.
func (c *storeCheck) expectNotice(l *listener, what string, write func(), tells func(driver.Notice) bool) {
	c.t.Helper()
	l.take()
	c.eventually("a notice of "+what, func() bool {
		write()
		return slices.ContainsFunc(l.take(), func(n driver.Notice) bool { return n.Missed || tells(n) })
	})
}

func tellsReady(kind string) func(driver.Notice) bool {
	return func(n driver.Notice) bool {
		return slices.Contains(n.Ready, driver.Source{Kind: kind, Queue: testQueue})
	}
}

func checkListen(c *storeCheck) {
	l := c.listen()
	c.expectNotice(l, "an insert", func() { c.add(ofKind("inserted")) }, tellsReady("inserted"))
	c.expectNotice(l, "a release", func() { c.addThen(waiting(driver.Ready), ofKind("released"), waiting(driver.Held)) }, tellsReady("released"))
	c.expectNotice(l, "a time to wake", func() { c.add(waiting(driver.Scheduled), wakingAt(c.ahead(1))) },
		func(n driver.Notice) bool { return n.WakeAt.Equal(c.ahead(1)) })
	c.expectNotice(l, "a mark", func() { c.applies("a mark", driver.Change{Marks: marksOf("mark")}) },
		func(n driver.Notice) bool { return n.Marked })
	c.expectNotice(l, "an entry's time", func() {
		c.putEntry(driver.Entry{EntryKey: entryKey("name"), Version: newVersion(), WakeAt: c.ahead(2)})
	},
		func(n driver.Notice) bool { return n.EntryWakeAt[testSpace].Equal(c.ahead(2)) })

	written, logged := c.add(), c.add()
	tellsChanged := func(id driver.TaskID) func(driver.Notice) bool {
		return func(n driver.Notice) bool { return n.ManyChanged || slices.Contains(n.Changed, id) }
	}
	c.expectNotice(l, "a write", func() { c.update(&written) }, tellsChanged(written.ID))
	c.expectNotice(l, "an append", func() { c.append(logItem(logged.ID, "log", driver.NextIndex)) }, tellsChanged(logged.ID))

	running := c.addThen(runningUntil(c.ahead(9)))
	c.expectNotice(l, "a request to cancel", func() { c.update(&running, func(r *driver.Record) { r.Notes = &driver.Notes{CancelRequested: true} }) },
		func(n driver.Notice) bool { return slices.Contains(n.Canceled, running.ID) })
	c.expectNotice(l, "a lease's end", func() {
		r := c.addThen(runningUntil(c.ahead(9)))
		c.update(&r, c.completed())
	}, func(n driver.Notice) bool { return slices.Contains(n.Freed, testQueue) })
	c.expectNotice(l, "a gate's change", func() { c.setGate(testQueue, driver.Gate{}) }, func(n driver.Notice) bool { return n.Missed })
}

func checkListenStop(c *storeCheck) {
	stopped, other := c.listen(), c.listen()
	c.expectNotice(stopped, "an insert", func() { c.add() }, tellsReady(testKind))
	stopped.stop()
	c.expectNotice(other, "an insert", func() { c.add(ofKind("later")) }, tellsReady("later"))
	c.expect(!slices.ContainsFunc(stopped.take(), tellsReady("later")), "a listener was called after it had stopped")
}
