package belfrytest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var dueCases = []storeCase{
	{"DueFindsWhatTimeChanges", "Due returns the records of any state whose WakeAt has come, and the next WakeAt.", checkDue},
	{"DueIsFair", "When too many are due, Running records go first, and then each queue gives its most urgent.", checkDueFairness},
	{"DueEntriesArePaged", "DueEntries returns a space's due entries by WakeAt and name, from any place in that order.", checkDueEntries},
	{"MarksComeOldestFirst", "Marks are written with their call or change, listed oldest first, and deleted by ID.", checkMarks},
	{"PruneTakesTheEarliestOfAClass", "Prune deletes finished records of one class by PruneAt, with their logs and keys.", checkPrune},
	{"PruneOfUnknownRetention", "Prune goes by FinishedAt for KeepUnknown, and never takes an unfinished record.", checkPruneUnknown},
	{"PruneSparesTheLatest", "Prune leaves the latest Spare records of the class, also among some that have the same time.", checkPruneSpare},
	{"PruneOfSuccessesInAWindow", "Prune takes only the successes in a window, and moves a full one on when it has no more.", checkPruneWindow},
	{"LaterFormatIsLeftAlone", "Claim, Due, Prune and Poll pass over a record of a later release, which can still be read.", checkLaterFormat},
	{"EndedContextIsAnError", "A call whose context has already ended returns an error.", checkEndedContext},
	{"OldestDueLooksPastThoseMovedUp", "Ready records that have moved up to the front hide no older one.", checkOldestBehindMovedUp},
}

func (c *storeCheck) due(limit int) driver.Due[driver.Record] {
	c.t.Helper()
	due, err := c.store.Due(c.ctx, limit)
	c.ok(err)
	c.recent("Now", due.Now)
	c.expect(len(due.Items) <= limit, "Due returned %d records, with a limit of %d", len(due.Items), limit)
	return due
}

func checkDue(c *storeCheck) {
	c.same("due in an empty store", c.due(10).Items, nil)
	c.same("Next in an empty store", c.due(10).Next, nil)
	want := []driver.Record{c.addThen(runningUntil(c.ago(1))), c.addThen(func(r *driver.Record) {
		finished(driver.Completed, driver.KeepLinked, time.Time{})(r)
		r.WakeAt = c.ago(2)
	})}
	for i, reason := range queuedReasons {
		want = append(want, c.add(waiting(reason), wakingAt(c.ago(i)), inQueue(fmt.Sprint("q", i/4)), withPriority(i%2)))
	}
	c.add()
	c.addThen(wakingAt(time.Time{}), wakingAt(c.ago(1)))
	c.add(waiting(driver.Scheduled), wakingAt(c.ahead(3)), withPriority(9))
	next := c.add(waiting(driver.Scheduled), wakingAt(c.ahead(2)), inQueue("other"))

	for _, limit := range []int{100, len(want)} {
		due := c.due(limit)
		sameSet(c, "due", bare(due.Items...), bare(want...))
		c.same("Next", due.Next, next.WakeAt)
	}
	c.same("Next when more are due than the limit", c.due(1).Next, next.WakeAt)

	lease := c.take(1)
	c.same("claimed", len(lease), 1)
	c.same("Next after a claim", c.due(100).Next, lease[0].ExpiresAt)
}

func checkDueFairness(c *storeCheck) {
	byQueue := map[string][]driver.Record{} // each in the order that it should give them
	for priority := 2; priority >= 0; priority-- {
		for minutes := 50; minutes > 30; minutes-- {
			byQueue["crowded"] = append(byQueue["crowded"], c.record(inQueue("crowded"), withPriority(priority), wakingAt(c.ago(minutes-priority))))
		}
	}
	for _, queue := range []string{"a", "z"} {
		byQueue[queue] = []driver.Record{c.record(inQueue(queue), withPriority(-1), wakingAt(c.ago(2))), c.record(inQueue(queue), withPriority(-2), wakingAt(c.ago(3)))}
	}
	all := slices.Concat(byQueue["a"], byQueue["crowded"], byQueue["z"], c.records(1, inQueue("crowded"), withPriority(3), wakingAt(c.ahead(1))))
	for i := range all {
		all[i].Reason = driver.Scheduled
	}
	c.insert(all...)
	var running []driver.TaskID
	for range 3 {
		running = append(running, c.addThen(runningUntil(c.ago(1)), withPriority(-9), inQueue("crowded")).ID)
	}

	sameSet(c, "due with room only for the running", idsOf(c.due(3).Items...), running)
	got := map[string][]driver.TaskID{}
	for _, r := range c.due(15).Items {
		if r.State == driver.Running {
			r.Queue = ""
		}
		got[r.Queue] = append(got[r.Queue], r.ID)
	}
	sameSet(c, "the running records", got[""], running)
	for queue, order := range byQueue {
		c.expect(len(got[queue]) > 0, "queue %s got no share", queue)
		sameSet(c, "the share of queue "+queue, got[queue], idsOf(order[:min(len(got[queue]), len(order))]...))
	}
}

func marksOf(texts ...string) []driver.Mark {
	marks := make([]driver.Mark, len(texts))
	for i, text := range texts {
		marks[i].Data = []byte(text)
	}
	return marks
}

func (c *storeCheck) marks(limit int) (ids []int64, texts []string) {
	c.t.Helper()
	marks, err := c.store.Marks(c.ctx, 0, limit)
	c.ok(err)
	for _, mark := range marks {
		ids, texts = append(ids, mark.ID), append(texts, string(mark.Data))
	}
	return ids, texts
}

func checkMarks(c *storeCheck) {
	expectMarks := func(what string, limit int, want ...string) []int64 {
		c.t.Helper()
		ids, texts := c.marks(limit)
		c.same(what, texts, want)
		return ids
	}
	expectMarks("marks in an empty store", 10)
	large := string(jsonOfSize(3000))
	_, err := c.store.Insert(c.ctx, c.records(1), marksOf("\x00\xff"))
	c.ok(err)
	_, err = c.store.Insert(c.ctx, nil, marksOf("twice"))
	c.ok(err)
	c.applies("a change with a mark", driver.Change{Marks: marksOf("twice", large)})
	expectMarks("the oldest marks", 2, "\x00\xff", "twice")
	ids := expectMarks("all marks", 10, "\x00\xff", "twice", "twice", large)
	later, err := c.store.Marks(c.ctx, ids[1], 1)
	c.ok(err)
	c.same("the marks after the second", later, []driver.Mark{{ID: ids[2], Data: []byte("twice")}})

	refused := writing(writeOf(c.record()))
	refused.Marks, refused.DoneMarks = marksOf("refused"), ids
	c.refuses("a write to an absent record", refused)
	expectMarks("marks after a refused change", 10, "\x00\xff", "twice", "twice", large)

	c.applies("deleting marks", driver.Change{DoneMarks: []int64{ids[1], ids[3]}})
	c.applies("deleting a mark that is gone", driver.Change{DoneMarks: ids[3:], Marks: marksOf("new")})
	c.applies("deleting it once more", driver.Change{DoneMarks: ids[3:]}) // its ID must not have passed to the new one
	expectMarks("the marks that are left", 10, "\x00\xff", "twice", "new")
}

// expectPrune prunes, and checks which of the candidates that deleted.
func (c *storeCheck) expectPrune(p driver.Prune, candidates []driver.Record, want ...driver.Record) {
	c.t.Helper()
	before := c.getAll(idsOf(candidates...), 0)
	n, err := c.store.Prune(c.ctx, p)
	c.ok(err)
	var gone []driver.TaskID
	for i, after := range c.getAll(idsOf(candidates...), 0) {
		if after.ID != before[i].ID {
			gone = append(gone, before[i].ID)
		}
	}
	sameSet(c, "deleted by "+describe(p), gone, idsOf(want...))
	c.same("the number that Prune returned", n, len(want))
}

func checkPrune(c *storeCheck) {
	all := []driver.Record{
		c.addThen(finished(driver.Completed, driver.KeepDefault, c.ago(1))),
		c.addThen(finished(driver.Canceled, driver.KeepDefault, c.ago(3)), holding("key")),
		c.addThen(finished(driver.Completed, driver.KeepDefault, c.ago(2))),
		c.addThen(finished(driver.Completed, driver.KeepDefault, c.ahead(1))),
		c.addThen(finished(driver.Completed, driver.KeepChosen, c.ago(9))),
		c.addThen(finished(driver.Failed, driver.KeepFailed, c.ago(9))),
		c.addThen(finished(driver.Completed, driver.KeepChosen, time.Time{})), // for ever
		c.addThen(finished(driver.Expired, driver.KeepFailed, time.Time{})),
		c.addThen(finished(driver.Completed, driver.KeepLinked, time.Time{})),
		c.add(),
	}
	c.append(logItem(all[1].ID, "log", 0), logItem(all[0].ID, "log", 0))

	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.now, Limit: 1}, all, all[1])
	c.same("the log of the pruned record", c.logIndexes(all[1].ID, "log"), nil)
	c.same("the log of another", c.logIndexes(all[0].ID, "log"), []int64{0})
	c.same("the holder of its key", c.holder("key"), "")
	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.ago(1), Limit: 9}, all, all[2])
	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.ahead(2), Limit: 9}, all, all[0], all[3])
	c.expectPrune(driver.Prune{Keep: driver.KeepChosen, Before: c.ahead(2), Limit: 9}, all, all[4])
	c.expectPrune(driver.Prune{Keep: driver.KeepFailed, Before: c.ahead(2), Limit: 9}, all, all[5])
	c.expectPrune(driver.Prune{Keep: driver.KeepUnknown, Before: c.ahead(2), Limit: 9}, all)
	c.expectCounts(all[6:])
}

// addUnknown adds a finished record of the class KeepUnknown.
func (c *storeCheck) addUnknown(state driver.State, finishedAt time.Time) driver.Record {
	return c.addThen(func(r *driver.Record) { r.State, r.Reason, r.FinishedAt = state, 0, finishedAt })
}

func checkPruneUnknown(c *storeCheck) {
	all := []driver.Record{
		c.addUnknown(driver.Completed, c.ago(2)), c.addUnknown(driver.Failed, c.ago(3)), c.addUnknown(driver.Completed, c.ago(1)),
		c.add(), c.addThen(runningUntil(c.ago(9))),
	}
	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.now, Limit: 9}, all)
	c.expectPrune(driver.Prune{Keep: driver.KeepUnknown, Before: c.now, Limit: 1}, all, all[1])
	c.expectPrune(driver.Prune{Keep: driver.KeepUnknown, Before: c.ago(1), Limit: 9}, all, all[0])
	c.expectPrune(driver.Prune{Keep: driver.KeepUnknown, Before: c.ahead(1), Limit: 9}, all, all[2])
}

func checkPruneSpare(c *storeCheck) {
	var all []driver.Record
	for _, minutes := range []int{5, 4, 3, 2, 2, 2} {
		all = append(all, c.addThen(finished(driver.Completed, driver.KeepDefault, c.ago(minutes))))
	}
	all = append(all, c.addThen(finished(driver.Completed, driver.KeepChosen, c.ago(1))))
	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.now, Limit: 9, Spare: 6}, all)
	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.now, Limit: 1, Spare: 2}, all, all[0])
	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.ago(3), Limit: 9, Spare: 2}, all, all[1])
	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.now, Limit: 9, Spare: 3}, all, all[2])

	n, err := c.store.Prune(c.ctx, driver.Prune{Keep: driver.KeepDefault, Before: c.now, Limit: 9, Spare: 1})
	c.ok(err)
	c.same("deleted among three with the same time", n, 2)
}

func checkPruneWindow(c *storeCheck) {
	all := []driver.Record{
		0: c.addUnknown(driver.Failed, c.ago(9)),
		1: c.addUnknown(driver.Expired, c.ago(8)),
		2: c.addUnknown(driver.Canceled, c.ago(7)),
		3: c.addUnknown(driver.Failed, c.ago(6)),
		4: c.addUnknown(driver.Completed, c.ago(5)),
		5: c.addUnknown(driver.Completed, c.ago(5)),
		6: c.addUnknown(driver.Completed, c.ago(4)),
		7: c.add(),
	}
	window := &driver.PruneWindow{Size: 2}
	step := func(limit int, last time.Time, want ...driver.Record) {
		c.t.Helper()
		c.expectPrune(driver.Prune{Keep: driver.KeepUnknown, Before: c.now, Limit: limit, Successes: window}, all, want...)
		c.expect(window.From.After(last) && window.From.Sub(last) < time.Second, "the window begins at %v, want just after %v", window.From, last)
	}
	step(9, c.ago(8))
	step(1, c.ago(8), all[2]) // it may have more
	step(9, c.ago(5), all[4], all[5])
	step(9, c.ago(5), all[6]) // it is not full
}

func checkLaterFormat(c *storeCheck) {
	later := []driver.Record{
		c.add(ofLaterRelease),
		c.add(ofLaterRelease, waiting(driver.Scheduled), wakingAt(c.ago(9))),
		c.add(ofLaterRelease, waiting(driver.Scheduled), wakingAt(c.ahead(1))),
		c.addThen(runningUntil(c.ago(9)), ofLaterRelease),
		c.addThen(finished(driver.Completed, driver.KeepDefault, c.ago(9)), ofLaterRelease),
	}
	c.same("claimed", c.take(10), nil)
	c.same("polled", c.poll(testKind), nil)
	c.same("Next", c.due(10).Next, nil)
	c.same("listed", len(c.list(driver.Filter{Limit: 10})), len(later))
	c.expectCounts(later)

	// With a limit of one, they must not take the place of a record that this release understands.
	due := c.add(waiting(driver.Scheduled), wakingAt(c.ago(1)))
	c.same("due", idsOf(c.due(1).Items...), idsOf(due))
	old := c.addThen(finished(driver.Completed, driver.KeepDefault, c.ago(1)))
	c.expectPrune(driver.Prune{Keep: driver.KeepDefault, Before: c.now, Limit: 1}, append(later, old), old)
	c.same("the records of the later release", c.getAll(idsOf(later...), allParts), later)
}

func checkEndedContext(c *storeCheck) {
	r := c.add()
	ctx, cancel := context.WithCancel(c.ctx)
	cancel()
	_, _, err := c.store.Get(ctx, idsOf(r), 0)
	c.expect(err != nil, "Get returned no error")
	_, err = c.store.Insert(ctx, c.records(1), nil)
	c.expect(err != nil, "Insert returned no error")
	_, err = c.store.Apply(ctx, []driver.Change{writing(writeOf(r))})
	c.expect(err != nil, "Apply returned no error")
	_, err = c.store.Claim(ctx, claimOf(from(testQueue, 1)))
	c.expect(err != nil, "Claim returned no error")
}

func checkOldestBehindMovedUp(c *storeCheck) {
	oldest := c.add(withPriority(1))
	for places := range int64(3) {
		c.add(withPriority(1), inPartition("p"), func(r *driver.Record) { r.CreatedAt, r.Rank = c.ago(1), oldest.Rank-1-places })
	}
	due, _, err := c.store.OldestDue(c.ctx, []string{testQueue})
	c.ok(err)
	c.same("the oldest", due, []time.Time{oldest.CreatedAt})
}
