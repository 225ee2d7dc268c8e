package driver

import (
	"slices"
	"time"
)

// Filter selects records. A zero field matches all.
type Filter struct {
	// Phases lists those that match. Each Queued phase has its reason.
	Phases []Phase

	Kind, Queue    string
	Key, Partition string            // a key matches whether or not it is still held
	Metadata       map[string]string // all of these
	Parent         TaskID
	After, Before  TaskID    // only IDs between these, which are not included
	Since, Until   time.Time // of CreatedAt; Until is not included. The scheduler bounds the IDs to match.
	Limit          int
}

// Matches reports whether f selects r.
func (f *Filter) Matches(r *Record) bool {
	for key, want := range f.Metadata {
		if got, ok := r.Spec.Metadata[key]; !ok || got != want {
			return false
		}
	}
	return f.MatchesGroup(r.Group()) &&
		(f.Key == "" || f.Key == r.Key) &&
		(f.Partition == "" || f.Partition == r.Partition) &&
		(f.Parent == "" || f.Parent == r.Parent) &&
		r.ID > f.After && (f.Before == "" || r.ID < f.Before) &&
		!r.CreatedAt.Before(f.Since) && (f.Until.IsZero() || r.CreatedAt.Before(f.Until))
}

// MatchesGroup reports whether f may select records of g.
func (f *Filter) MatchesGroup(g Group) bool {
	return (len(f.Phases) == 0 || slices.Contains(f.Phases, g.Phase)) &&
		(f.Kind == "" || f.Kind == g.Kind) &&
		(f.Queue == "" || f.Queue == g.Queue)
}

// SelectsGroups reports whether f selects whole groups, so that their counts answer [Store.Count].
func (f *Filter) SelectsGroups() bool {
	return f.Key == "" && f.Partition == "" && len(f.Metadata) == 0 && f.Parent == "" &&
		f.After == "" && f.Before == "" && f.Since.IsZero() && f.Until.IsZero()
}

// Source is a kind of task in a queue.
type Source struct{ Kind, Queue string }

// Group is the records of one source that are in one phase.
type Group struct {
	Source
	Phase
}

// Group returns the group that r is in.
func (r *Record) Group() Group { return Group{Source{r.Kind, r.Queue}, r.Phase()} }

// Count is the number of records in a group.
type Count struct {
	Group
	Tasks int
}
