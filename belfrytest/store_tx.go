package belfrytest

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var txCases = []storeCase{
	{"OthersSeeOnlyWhatIsCommitted", "A transaction's writes are seen by others once it has committed, all at once.", checkTxCommit},
	{"RollbackLeavesNothing", "A transaction that is rolled back leaves no record, key, item, entry, mark or count.", checkTxRollback},
	{"CommitIsAnnounced", "Listeners hear of a transaction's writes soon after it commits.", checkTxNotice},
}

var lockCases = []storeCase{
	{"CommitBehindACursorIsFound", "A record or a mark that commits after newer ones have been taken is soon found.", checkTxBehind},
	{"KeyBeingTakenIsBusy", "A key that an open transaction is taking gives ErrKeyBusy, and nothing of the call is written.", checkTxTakingKey},
	{"KeyBeingFreedIsBusy", "A key that an open transaction is freeing gives ErrKeyBusy.", checkTxFreeingKey},
	{"UnstartedHolderCannotBeClaimed", "A holder that a transaction's Insert has found unstarted cannot be claimed until that ends.", checkTxHolder},
	{"LockedTaskRefusesOthers", "A task that a transaction has written or fenced refuses other changes, and holds up nothing else.", checkTxTaskLocks},
	{"LockedEntryRefusesOthers", "An entry that a transaction has written or checked, even an absent one, refuses other writes.", checkTxEntryLocks},
	{"TransactionWaitsForALock", "Apply in a transaction waits for another's lock, and then tests its conditions.", checkTxWaits},
	{"SubmittersDoNotWaitForEachOther", "Transactions that only insert, mark, check and append to an inbox share no lock.", checkTxSubmitters},
}

func newTxCheck(t *testing.T, store TxStore) *storeCheck {
	c := newStoreCheck(t, store.Store)
	c.txStore = store
	return c
}

// openTx is a storeCheck whose session is a transaction.
type openTx struct {
	*storeCheck
	commit, rollback func()
}

// begin starts a transaction, which is rolled back if the subtest leaves it open.
func (c *storeCheck) begin() openTx {
	tx, commit, rollback := c.txStore.Begin()
	open := true
	end := func(how func() error) func() {
		return func() {
			if open {
				open = false
				c.ok(how())
			}
		}
	}
	c.t.Cleanup(func() {
		if open {
			_ = rollback() // the subtest has failed already, or is done with it
		}
	})
	c.expect(tx.Store() == c.store, "the transaction's Store is %T, and not the store that it was begun on", tx.Store())
	inside := *c
	inside.session = tx
	return openTx{&inside, end(commit), end(rollback)}
}

// writeEverything makes every sort of write in a new transaction. made tells which of them others see.
func (c *storeCheck) writeEverything() (tx openTx, made func() []bool) {
	change, changeMade := c.wideChange()
	c.applies("a mark", driver.Change{Marks: marksOf("done")})
	change.Marks = marksOf("applied")
	change.DoneMarks, _ = c.marks(1)
	r := c.record(holding("key"), inQueue("new"))

	tx = c.begin()
	tx.applies("a change", change)
	_, err := tx.session.Insert(c.ctx, []driver.Record{r}, marksOf("inserted"))
	c.ok(err)
	return tx, func() []bool {
		_, marks := c.marks(10)
		return append(changeMade(), c.get(r.ID).ID != "", c.holder("key") != "", len(c.list(driver.Filter{Queue: "new", Limit: 1})) > 0,
			slices.Contains(marks, "inserted"), slices.Contains(marks, "applied"), !slices.Contains(marks, "done"))
	}
}

func checkTxCommit(c *storeCheck) {
	tx, made := c.writeEverything()
	c.expect(!slices.Contains(made(), true), "some writes are seen before the commit: %v", made())
	tx.commit()
	c.eventually("every write to be seen", func() bool { return !slices.Contains(made(), false) })
	c.expectCounts(c.list(driver.Filter{Limit: 100}))
}

func checkTxRollback(c *storeCheck) {
	tx, made := c.writeEverything()
	tx.rollback()
	c.expect(!slices.Contains(made(), true), "some writes are seen after the rollback: %v", made())
	c.expectCounts(c.list(driver.Filter{Limit: 100}))
	c.add(holding("key"))
}

func checkTxNotice(c *storeCheck) {
	c.expectNotice(c.listen(), "a committed insert", func() {
		tx := c.begin()
		tx.add()
		tx.commit()
	}, tellsReady(testKind))
}

func checkTxBehind(c *storeCheck) {
	tx := c.begin()
	late := c.record()
	_, err := tx.session.Insert(c.ctx, []driver.Record{late}, marksOf("late"))
	c.ok(err)

	_, err = c.store.Insert(c.ctx, c.records(3), marksOf("a", "b"))
	c.ok(err)
	c.same("claimed while the transaction is open", len(c.take(10)), 3)
	ids, texts := c.marks(10)
	c.same("marks while the transaction is open", texts, []string{"a", "b"})
	c.applies("deleting marks", driver.Change{DoneMarks: ids})
	c.marks(10)

	tx.commit()
	c.takeSoon("the transaction's record", late)
	c.eventually("the transaction's mark", func() bool {
		_, texts := c.marks(10)
		return slices.Equal(texts, []string{"late"})
	})
}

// expectKeyBusy checks each way of taking a key, given a record that has given it up.
func (c *storeCheck) expectKeyBusy(former driver.Record) {
	c.t.Helper()
	bystander := c.record()
	_, err := c.session.Insert(c.ctx, []driver.Record{bystander, c.record(holding(former.Key))}, nil)
	c.expect(errors.Is(err, driver.ErrKeyBusy), "Insert returned %v, want ErrKeyBusy", err)
	for what, change := range map[string]driver.Change{
		"inserts": {Inserts: c.records(1, holding(former.Key))},
		"takes":   writing(writeOf(former, holding(former.Key))),
	} {
		_, err = c.session.Apply(c.ctx, []driver.Change{{Inserts: []driver.Record{bystander}}, change})
		c.expect(errors.Is(err, driver.ErrKeyBusy), "a change that %s the key returned %v, want ErrKeyBusy", what, err)
	}
	c.same("the other record of those calls", c.get(bystander.ID), driver.Record{})
}

func checkTxTakingKey(c *storeCheck) {
	former := c.add(holding("key"), freeingKey)
	tx := c.begin()
	tx.add(holding("key"))
	c.expectKeyBusy(former)
	c.add(holding("other"))
	tx.rollback()

	tx = c.begin()
	holder := tx.add(holding("key"))
	tx.commit()
	c.same("the ID for the key after the commit", c.insert(c.record(holding("key"))), idsOf(holder))
}

func checkTxFreeingKey(c *storeCheck) {
	holder := c.addThen(runningUntil(c.ahead(1)), holding("key"))
	completion := writing(writeOf(holder, c.completed(), freeingKey))
	tx := c.begin()
	tx.applies("freeing the key", completion)
	_, err := c.store.Insert(c.ctx, c.records(1, holding("key")), nil)
	c.expect(errors.Is(err, driver.ErrKeyBusy), "Insert returned %v, want ErrKeyBusy", err)
	tx.rollback()
	c.same("the ID for the key after the rollback", c.insert(c.record(holding("key"))), idsOf(holder))

	tx = c.begin()
	tx.applies("freeing the key", completion)
	tx.commit()
	c.add(holding("key"))
}

func checkTxHolder(c *storeCheck) {
	started := c.addThen(runningUntil(c.ahead(1)), holding("started"))
	for _, commit := range []bool{true, false} {
		key := describe(commit)
		holder := c.add(holding(key))
		if commit { // as after a claim that was handed back
			c.update(&holder, func(r *driver.Record) { r.Token++ })
		}
		behind := c.add()
		tx := c.begin()
		c.same("the IDs in the transaction", tx.insert(c.record(holding(key)), c.record(holding("started"))), idsOf(holder, started))
		c.takeSoon("the record behind the holder", behind)
		c.same("claimed while the transaction is open", c.take(10), nil)
		c.update(&started) // a holder that has started is not locked

		if commit {
			tx.commit()
		} else {
			tx.rollback()
		}
		c.takeSoon("the holder", holder)
	}
}

func checkTxTaskLocks(c *storeCheck) {
	written, free := c.add(), c.add()
	fenced := c.addThen(runningUntil(c.ahead(1)))
	old := c.addThen(finished(driver.Failed, driver.KeepFailed, c.ago(1)))
	tx := c.begin()
	tx.applies("changes", writing(writeOf(written)), writing(writeOf(old)), driver.Change{Fence: fenceOf(fenced)})

	c.same("writes to a written, a free and a fenced task",
		c.apply(writing(writeOf(written)), writing(writeOf(free)), writing(writeOf(fenced))), []bool{false, true, false})
	c.same("deletes", c.apply(deleting(written), deleting(fenced)), []bool{false, false})
	c.takeSoon("the record that is not locked", free)
	c.expectPrune(driver.Prune{Keep: driver.KeepFailed, Before: c.now, Limit: 9}, []driver.Record{old})
	tx.rollback()
	c.applies("the writes after the rollback", writing(writeOf(written)), writing(writeOf(fenced)))

	fenced = c.get(fenced.ID)
	tx = c.begin()
	tx.applies("a completion", writing(writeOf(fenced, c.completed())))
	c.refuses("the fence of a task that a transaction is completing", driver.Change{Fence: fenceOf(fenced)})
}

func checkTxEntryLocks(c *storeCheck) {
	written, checked := c.putEntry(newEntry("written")), c.putEntry(newEntry("checked"))
	writes := []driver.Change{
		writingEntry(newEntry("written"), written.Version), writingEntry(newEntry("made"), 0),
		writingEntry(newEntry("checked"), checked.Version), writingEntry(newEntry("absent"), 0),
	}
	tx := c.begin()
	tx.applies("changes", writes[0], writes[1], checking(checked.EntryKey, checked.Version), checking(entryKey("absent"), 0))

	c.same("writes to a written, a new, a checked, an absent and a free entry",
		c.apply(append(writes, writingEntry(newEntry("free"), 0))...), []bool{false, false, false, false, true})
	c.same("checks of a written and a new entry", c.apply(checking(written.EntryKey, written.Version), checking(entryKey("made"), 0)), []bool{false, false})
	tx.rollback()
	c.applies("the writes after the rollback", writes...)
}

func checkTxWaits(c *storeCheck) {
	for _, commit := range []bool{true, false} {
		r, e := c.add(), c.putEntry(newEntry("name"))
		for what, changeOf := range map[string]func() driver.Change{
			"a record": func() driver.Change { return writing(writeOf(r)) },
			"an entry": func() driver.Change { return writingEntry(newEntry(e.Name), e.Version) },
		} {
			first, second := c.begin(), c.begin()
			first.applies("the first write to "+what, changeOf())
			applied, done := false, make(chan error, 1)
			go func() {
				var err error
				applied, err = second.try(changeOf())
				done <- err
			}()
			select {
			case err := <-done:
				c.t.Fatalf("the second write to %s did not wait, and returned %v, %v", what, applied, err)
			case <-time.After(50 * time.Millisecond):
			}

			if commit {
				first.commit()
			} else {
				first.rollback()
			}
			c.ok(<-done)
			c.same("whether the second write to "+what+" applied", applied, !commit)
			second.commit()
		}
	}
}

func checkTxSubmitters(c *storeCheck) {
	task, queue := c.add(inQueue("other")).ID, c.setGate(testQueue, driver.Gate{Concurrency: 5, Rate: driver.Rate{Interval: 1000, Burst: 5}})
	ready := c.add()
	txs := []openTx{c.begin(), c.begin()}
	for _, tx := range txs {
		_, err := tx.session.Insert(c.ctx, c.records(1, inPartition("p"), waiting(driver.Held)), marksOf("mark"))
		c.ok(err)
		change := checking(queue.EntryKey, queue.Version)
		change.Appends, change.Marks = []driver.LogItem{logItem(task, "inbox", driver.NextIndex)}, marksOf("mark")
		tx.applies("a change", change)
	}
	c.takeSoon("a record of the queue whose entry is checked", ready)
	txs[1].commit()
	txs[0].commit()
	c.same("items in the inbox", len(c.logIndexes(task, "inbox")), 2)
	c.same("records in the partition", len(c.list(driver.Filter{Partition: "p", Limit: 9})), 2)
}
