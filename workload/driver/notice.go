package driver

import "time"

// Notice tells the schedulers on a [Store] what is worth reading again. It is fit to send as JSON.
type Notice struct {
	Ready    []Source `json:"ready,omitempty"`    // have tasks to claim
	Freed    []string `json:"freed,omitempty"`    // queues in which a lease has ended
	Changed  []TaskID `json:"changed,omitempty"`  // were written or deleted, or a log other than StepLog was
	Canceled []TaskID `json:"canceled,omitempty"` // are running, and asked to stop
	Marked   bool     `json:"marked,omitempty"`   // marks were added

	// OnlyMark may be set if just one mark was added. That saves the scheduler a round trip before it acts.
	OnlyMark Mark `json:"only_mark,omitzero"`

	WakeAt      time.Time            `json:"wake,omitzero"`        // the earliest that was written to a record
	EntryWakeAt map[string]time.Time `json:"entry_wake,omitempty"` // and to an entry, by space

	ManyChanged bool `json:"many,omitempty"`   // Changed would be too long to send
	Missed      bool `json:"missed,omitempty"` // anything may have happened
}

// IsEmpty reports whether the notice tells nothing.
func (n *Notice) IsEmpty() bool {
	return len(n.Ready)+len(n.Freed)+len(n.Changed)+len(n.Canceled)+len(n.EntryWakeAt) == 0 &&
		n.WakeAt.IsZero() && !n.Marked && !n.ManyChanged && !n.Missed
}

// InsertNotice returns the notice of an insert.
func InsertNotice(records []Record, marks []Mark) Notice {
	n := noticeBuilder{Notice: Notice{Marked: len(marks) > 0}}
	for i := range records {
		n.addRecord(&records[i])
	}
	return n.Notice
}

// ChangeNotice returns the notice of those changes that were applied, or of all if applied is nil.
func ChangeNotice(changes []Change, applied []bool) Notice {
	var n noticeBuilder
	for i := range changes {
		if applied == nil || applied[i] {
			n.addChange(&changes[i])
		}
	}
	return n.Notice
}

type noticeBuilder struct {
	Notice
	ready set[Source]
	freed set[string]
}

func (n *noticeBuilder) addChange(c *Change) {
	for _, w := range c.Writes {
		n.addRecord(w.Record)
		n.Changed = append(n.Changed, w.ID)
		switch {
		case w.State == Running && w.CancelRequested():
			n.Canceled = append(n.Canceled, w.ID)
		case w.State != Running && w.From.State == Running:
			n.freed.add(&n.Freed, w.Queue)
		}
	}
	for _, d := range c.Deletes {
		n.Changed = append(n.Changed, d.ID)
	}
	for i := range c.Inserts {
		n.addRecord(&c.Inserts[i])
	}
	for _, item := range c.Appends {
		if item.Log != StepLog && (len(n.Changed) == 0 || n.Changed[len(n.Changed)-1] != item.Task) {
			n.Changed = append(n.Changed, item.Task)
		}
	}
	for i := range c.Entries {
		n.addEntry(&c.Entries[i].Entry)
	}
	n.Marked = n.Marked || len(c.Marks) > 0
}

func (n *noticeBuilder) addRecord(r *Record) {
	if r.Reason == Ready {
		n.ready.add(&n.Ready, Source{r.Kind, r.Queue})
	}
	n.WakeAt = Earliest(n.WakeAt, r.WakeAt)
}

func (n *noticeBuilder) addEntry(e *Entry) {
	if e.Space == QueueSpace {
		n.Missed = true // its gate may have opened, on tasks of any kind
	}
	if e.WakeAt.IsZero() {
		return
	}
	if n.EntryWakeAt == nil {
		n.EntryWakeAt = map[string]time.Time{}
	}
	n.EntryWakeAt[e.Space] = Earliest(n.EntryWakeAt[e.Space], e.WakeAt)
}

// set keeps repeats out of a list. It makes its map only for a second item, which most lists lack.
type set[T comparable] map[T]bool

func (s *set[T]) add(list *[]T, item T) {
	switch {
	case len(*list) == 0:
	case (*list)[0] == item || (*s)[item]:
		return
	case *s == nil:
		*s = set[T]{item: true}
	default:
		(*s)[item] = true
	}
	*list = append(*list, item)
}

// Earliest returns the earlier of two times, where zero means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Reached reports whether t has come, where zero means never.
func Reached(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }
