package closures

import (
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// summary is all that there is to say of a closure that simply ran and completed, as nearly all do.
// Keeping whole entries for those would cost more, in cache misses and collection, than running them.
type summary struct {
	ref                        taskid.Ref
	kind, queue                string
	spec                       *driver.Spec
	priority                   int
	created, started, finished int64 // Unix nanoseconds
}

// maxSummaryMetadata keeps the summaries, whose bytes are not counted, small beside those that are.
const maxSummaryMetadata = 256

// isOrdinaryLocked reports whether a summary says all about a finished closure.
func (t *Table) isOrdinaryLocked(c *closure) bool {
	return c.State == driver.Completed && c.Token == 1 && c.Owner == t.config.Host.Instance &&
		c.Key == "" && c.RunAt.IsZero() && c.Notes == nil && c.Checkpoint == nil && c.Result == nil &&
		(c.Spec.Metadata == nil || sizeOfMetadata(c.Spec) <= maxSummaryMetadata)
}

func summarize(c *closure) summary {
	return summary{c.ref, c.Kind, c.Queue, c.Spec, c.Priority, c.CreatedAt.UnixNano(), c.StartedAt.UnixNano(), c.FinishedAt.UnixNano()}
}

func (t *Table) expand(s *summary) driver.Record {
	r := driver.Record{
		ID: t.config.IDs.Closure(s.ref), Kind: s.kind, Queue: s.queue, Priority: s.priority, Spec: s.spec,
		State: driver.Completed, Attempt: 1, Token: 1, Owner: t.config.Host.Instance,
		CreatedAt: time.Unix(0, s.created), StartedAt: time.Unix(0, s.started), FinishedAt: time.Unix(0, s.finished),
	}
	if s.spec.Deadline > 0 {
		r.Deadline = r.CreatedAt.Add(s.spec.Deadline)
	}
	return r
}

func (s *summary) group() driver.Group {
	return driver.Group{Source: driver.Source{Kind: s.kind, Queue: s.queue}, Phase: driver.Phase{State: driver.Completed}}
}

// summaries is a ring, oldest first, that grows when it is full.
type summaries struct {
	ring       []summary
	first, len int
}

func (ss *summaries) at(i int) *summary {
	i += ss.first
	if i >= len(ss.ring) {
		i -= len(ss.ring)
	}
	return &ss.ring[i]
}

// push returns the place of a new summary.
func (ss *summaries) push() *summary {
	if ss.len == len(ss.ring) {
		ss.ring = slices.Concat(ss.ring[ss.first:], ss.ring[:ss.first], make([]summary, ss.len/4+16))
		ss.first = 0
	}
	ss.len++
	return ss.at(ss.len - 1)
}

func (ss *summaries) dropOldest() {
	ss.at(0).spec = nil
	ss.first = (ss.first + 1) % len(ss.ring)
	ss.len--
}

// remove moves the newer summaries down, so it is quickest for the newest.
func (ss *summaries) remove(ref taskid.Ref) {
	i := ss.len - 1
	for ss.at(i).ref != ref {
		i--
	}
	for ; i < ss.len-1; i++ {
		*ss.at(i) = *ss.at(i + 1)
	}
	ss.len--
}

func (ss *summaries) newestFirst(yield func(*summary) bool) {
	for i := ss.len - 1; i >= 0; i-- {
		if !yield(ss.at(i)) {
			return
		}
	}
}
