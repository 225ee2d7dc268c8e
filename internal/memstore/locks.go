package memstore

import (
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
)

// lockName is what a transaction can lock. Exactly one field is set.
type lockName struct {
	task  driver.TaskID
	entry driver.EntryKey
	key   driver.Key
}

type lockMode bool

const (
	shared    lockMode = false // keeps others from writing
	exclusive lockMode = true  // also keeps them from relying on what they read
)

// lockTable holds the locks of the open transactions. It is empty while there are none, and its
// methods then do no work. A nil *Tx stands for a call that is made outside any transaction.
type lockTable map[lockName][]heldLock

type heldLock struct {
	owner *Tx
	mode  lockMode
}

// take gives tx a lock that nothing blocks, and reports whether it had none of that name before.
func (t lockTable) take(tx *Tx, name lockName, mode lockMode) (isNew bool) {
	held := t[name]
	for i := range held {
		if held[i].owner == tx {
			held[i].mode = held[i].mode || mode
			return false
		}
	}
	t[name] = append(held, heldLock{tx, mode})
	return true
}

func (t lockTable) release(tx *Tx, name lockName) {
	t[name] = slices.DeleteFunc(t[name], func(held heldLock) bool { return held.owner == tx })
	if len(t[name]) == 0 {
		delete(t, name)
	}
}

// blocker returns another transaction whose lock keeps tx from taking this one, or nil.
func (t lockTable) blocker(tx *Tx, name lockName, mode lockMode) *Tx {
	for _, held := range t[name] {
		if held.owner != tx && (held.mode == exclusive || mode == exclusive) {
			return held.owner
		}
	}
	return nil
}

func (t lockTable) holdsTask(id driver.TaskID) bool {
	return len(t) > 0 && t[lockName{task: id}] != nil
}

// blockerOfChange returns another transaction that has locked a task or an entry of c, or nil.
func (t lockTable) blockerOfChange(tx *Tx, c *driver.Change) *Tx {
	if len(t) == 0 {
		return nil
	}
	var blocker *Tx
	forEachLock(c, func(name lockName, mode lockMode) {
		if blocker == nil {
			blocker = t.blocker(tx, name, mode)
		}
	})
	return blocker
}

// forEachLock visits the locks on tasks and entries that a change needs.
func forEachLock(c *driver.Change, visit func(lockName, lockMode)) {
	for _, w := range c.Writes {
		visit(lockName{task: w.ID}, exclusive)
	}
	for _, d := range c.Deletes {
		visit(lockName{task: d.ID}, exclusive)
	}
	for i := range c.Inserts {
		visit(lockName{task: c.Inserts[i].ID}, exclusive)
	}
	if c.Fence != (driver.Fence{}) {
		visit(lockName{task: c.Fence.Task}, shared)
	}
	for i := range c.Entries {
		visit(lockName{entry: c.Entries[i].EntryKey}, exclusive)
	}
	for _, check := range c.Checks {
		visit(lockName{entry: check.EntryKey}, shared)
	}
}

// keyBusy reports whether r would hold a key that another transaction is taking or freeing.
func (t lockTable) keyBusy(tx *Tx, r *driver.Record) bool {
	return holdsKey(r) && t.blocker(tx, lockName{key: keyOf(r)}, exclusive) != nil
}

func (t lockTable) anyKeyBusy(tx *Tx, records []driver.Record) bool {
	for i := 0; len(t) > 0 && i < len(records); i++ {
		if t.keyBusy(tx, &records[i]) {
			return true
		}
	}
	return false
}

func (t lockTable) anyChangeKeyBusy(tx *Tx, changes []driver.Change) bool {
	takesBusyKey := func(w driver.Write) bool { return w.TakesKey && t.keyBusy(tx, w.Record) }
	for i := 0; len(t) > 0 && i < len(changes); i++ {
		if t.anyKeyBusy(tx, changes[i].Inserts) || slices.ContainsFunc(changes[i].Writes, takesBusyKey) {
			return true
		}
	}
	return false
}
