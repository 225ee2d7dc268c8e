// Package mark gives meaning to the bytes of a store's marks.
//
// A write that should lead to another, on a record that it does not want to lock, leaves a mark in its
// own commit. Any scheduler later looks at the mark's subject, does what the present state calls for,
// and deletes the mark in the same change. So no wake-up is lost, and a mark too many does no harm.
package mark

import (
	"bytes"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// Topic says what sort of thing a mark is about. Stores keep these bytes.
type Topic byte

// The topics.
const (
	Partition Topic = 'p' // the subject is the name of its entry
	Task      Topic = 't' // the subject is its ID
	Run       Topic = 'r' // of a stored schedule; the subject is the ID of its task, if it has one
)

// Mark is a decoded [driver.Mark].
type Mark struct {
	ID      int64
	Topic   Topic
	Subject string // without NUL
	Detail  []byte

	// FromNotice says that a notice has brought the mark. Another process may have dealt with it since.
	FromNotice bool
}

// Encode returns the mark as a store takes it.
func (m Mark) Encode() driver.Mark {
	data := make([]byte, 0, 2+len(m.Subject)+len(m.Detail))
	data = append(data, byte(m.Topic))
	data = append(data, m.Subject...)
	data = append(data, 0)
	return driver.Mark{Data: append(data, m.Detail...)}
}

// Decode is the inverse of Encode. Bytes that are no mark get the zero Topic.
func Decode(stored driver.Mark) Mark {
	head, detail, _ := bytes.Cut(stored.Data, []byte{0})
	if len(head) == 0 {
		return Mark{ID: stored.ID}
	}
	return Mark{ID: stored.ID, Topic: Topic(head[0]), Subject: string(head[1:]), Detail: detail}
}

// ForPartition returns the mark for a change to one of a partition's tasks. If heldUntil is set, a task
// has asked for the whole partition to wait until then.
func ForPartition(r *driver.Record, heldUntil time.Time) driver.Mark {
	m := Mark{Topic: Partition, Subject: driver.PartitionKey(r.Queue, r.Partition).Name}
	if !heldUntil.IsZero() {
		m.Detail, _ = heldUntil.UTC().MarshalBinary() // it fails only for odd zones
	}
	return m.Encode()
}

// HeldUntil returns the time that [ForPartition] was given.
func (m Mark) HeldUntil() (t time.Time) {
	if len(m.Detail) > 0 {
		_ = t.UnmarshalBinary(m.Detail) // damage leaves it zero
	}
	return t
}

// withdrawn begins the detail of a mark from [ForWithdrawal]. No encoded time begins with it.
const withdrawn = "w"

// ForWithdrawal returns the mark for one of a partition's tasks that has stopped being ready without a start.
func ForWithdrawal(r *driver.Record, at time.Time) driver.Mark {
	m := Mark{Topic: Partition, Subject: driver.PartitionKey(r.Queue, r.Partition).Name}
	// These marks are counted, and without the ID a store could keep one for many tasks.
	m.Detail, _ = at.UTC().AppendBinary([]byte(withdrawn + string(r.ID) + " "))
	return m.Encode()
}

// WithdrawnAt returns the time that [ForWithdrawal] was given, or zero for any other mark.
func (m Mark) WithdrawnAt() (t time.Time) {
	if bytes.HasPrefix(m.Detail, []byte(withdrawn)) {
		_, encoded, _ := bytes.Cut(m.Detail, []byte(" "))
		_ = t.UnmarshalBinary(encoded) // damage leaves it zero
	}
	return t
}

// The details of a mark about a task.
const (
	childFailed = "failed"
	ended       = "ended"
)

// ForTask returns the mark for a task that may have something to wake up for, or has been deleted.
// Looking for a failure among many children is dear, so it is done only when a mark says that there may
// be one.
func ForTask(id driver.TaskID, childMayHaveFailed bool) driver.Mark {
	m := Mark{Topic: Task, Subject: string(id)}
	if childMayHaveFailed {
		m.Detail = []byte(childFailed)
	}
	return m.Encode()
}

// ChildMayHaveFailed returns what [ForTask] was given.
func (m Mark) ChildMayHaveFailed() bool { return string(m.Detail) == childFailed }

// ForRun returns the mark for a run of a stored schedule, which the JSON describes. ending is a line of
// package runlog, or empty if the task has been retried by hand.
func ForRun(task driver.TaskID, occurrence []byte, ending string) driver.Mark {
	return Mark{Topic: Run, Subject: string(task), Detail: append([]byte(ending+"\n"), occurrence...)}.Encode()
}

// Run returns what [ForRun] was given.
func (m Mark) Run() (occurrence []byte, ending string) {
	line, occurrence, _ := bytes.Cut(m.Detail, []byte("\n"))
	return occurrence, string(line)
}

// ForEnd returns the mark for a task that has ended, and may have children to cancel.
func ForEnd(id driver.TaskID) driver.Mark {
	return Mark{Topic: Task, Subject: string(id), Detail: []byte(ended)}.Encode()
}

// IsEnd reports whether the mark comes from [ForEnd].
func (m Mark) IsEnd() bool { return string(m.Detail) == ended }
