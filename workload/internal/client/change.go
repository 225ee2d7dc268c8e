package client

import (
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
)

// Merge adds one change to another, so that both are made or neither.
func Merge(into *driver.Change, other driver.Change) {
	into.Writes = append(into.Writes, other.Writes...)
	into.Deletes = append(into.Deletes, other.Deletes...)
	into.Inserts = append(into.Inserts, other.Inserts...)
	into.Appends = append(into.Appends, other.Appends...)
	into.Removes = append(into.Removes, other.Removes...)
	into.Entries = append(into.Entries, other.Entries...)
	into.Checks = append(into.Checks, other.Checks...)
	into.Marks = append(into.Marks, other.Marks...)
	into.DoneMarks = append(into.DoneMarks, other.DoneMarks...)
	if other.Fence != (driver.Fence{}) {
		into.Fence = other.Fence
	}
}

func sizeOfChange(change *driver.Change) (bytes int) {
	for _, w := range change.Writes {
		bytes += len(w.Payload) + len(w.Checkpoint) + len(w.Result)
	}
	for i := range change.Appends {
		bytes += len(change.Appends[i].Data)
	}
	for i := range change.Entries {
		bytes += len(change.Entries[i].Data)
	}
	return bytes + sizeOfRecords(change.Inserts)
}

// sizeOfRecords counts each new record as a kilobyte more than its payload, for the time that it takes.
func sizeOfRecords(records []driver.Record) (bytes int) {
	for i := range records {
		bytes += len(records[i].Payload) + 1<<10
	}
	return bytes
}

// splitOverlapping returns the places of the changes that can share a call to a store, and of those that
// overlap one of them and must wait for a later call: see [driver.Session.Apply].
func splitOverlapping(changes []driver.Change) (first, later []int) {
	if len(changes) == 1 {
		return nil, nil
	}
	var (
		tasks   = make(map[driver.TaskID]bool, len(changes))
		keys    = map[driver.Key]bool{}
		written = map[driver.EntryKey]bool{}
		checked = map[driver.EntryKey]bool{}
		ids     []driver.TaskID
	)
	first = make([]int, 0, len(changes))
	for i := range changes {
		change := &changes[i]
		ids = appendTasksOf(ids[:0], change)
		taken := keysTakenBy(change)
		if slices.ContainsFunc(ids, func(id driver.TaskID) bool { return tasks[id] }) ||
			slices.ContainsFunc(taken, func(key driver.Key) bool { return keys[key] }) ||
			slices.ContainsFunc(change.Entries, func(e driver.EntryWrite) bool { return written[e.EntryKey] || checked[e.EntryKey] }) ||
			slices.ContainsFunc(change.Checks, func(e driver.EntryCheck) bool { return written[e.EntryKey] }) {
			later = append(later, i)
			continue
		}
		first = append(first, i)
		for _, id := range ids {
			tasks[id] = true
		}
		for _, key := range taken {
			keys[key] = true
		}
		for j := range change.Entries {
			written[change.Entries[j].EntryKey] = true
		}
		for _, check := range change.Checks {
			checked[check.EntryKey] = true
		}
	}
	return first, later
}

// appendTasksOf appends the tasks that a change writes, deletes or fences.
func appendTasksOf(ids []driver.TaskID, change *driver.Change) []driver.TaskID {
	for _, w := range change.Writes {
		ids = append(ids, w.ID)
	}
	for _, d := range change.Deletes {
		ids = append(ids, d.ID)
	}
	if change.Fence.Task != "" {
		ids = append(ids, change.Fence.Task)
	}
	return ids
}

func keysTakenBy(change *driver.Change) (keys []driver.Key) {
	for _, w := range change.Writes {
		if w.TakesKey {
			keys = append(keys, keyOf(w.Record))
		}
	}
	for i := range change.Inserts {
		if change.Inserts[i].KeyHold != driver.KeyFree {
			keys = append(keys, keyOf(&change.Inserts[i]))
		}
	}
	return keys
}

func keyOf(r *driver.Record) driver.Key { return driver.Key{Kind: r.Kind, Key: r.Key} }
