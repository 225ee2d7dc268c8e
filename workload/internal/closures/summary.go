package closures

import (
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// summary is all that there is to say of a closure that simply ran and completed, as nearly all do.
// Keeping whole entries for those would cost more, in cache misses and collection, than running them.
type summary struct {
	ref                        taskid.Ref
	created, started, finished int64 // Unix nanoseconds
	shape                      int64 // its number: see summaries
}

// shape is what closures that come from one place in a program have in common.
type shape struct {
	kind, queue string
	spec        *driver.Spec
	priority    int
}

// maxSummaryMetadata keeps the summaries, whose bytes are not counted, small beside those that are.
const maxSummaryMetadata = 256

// isOrdinaryLocked reports whether a summary says all about a finished closure.
func (t *Table) isOrdinaryLocked(c *closure) bool {
	return c.State == driver.Completed && c.Token == 1 && c.Owner == t.config.Host.Instance &&
		c.Key == "" && c.RunAt.IsZero() && c.Notes == nil && c.Checkpoint == nil && c.Result == nil &&
		fitsSummary(c.Spec)
}

func fitsSummary(spec *driver.Spec) bool {
	return spec.Metadata == nil || sizeOfMetadata(spec) <= maxSummaryMetadata
}

func (t *Table) expand(s *summary) driver.Record {
	shape := t.finished.summaries.shapeOf(s)
	r := driver.Record{
		ID: t.config.IDs.Closure(s.ref), Kind: shape.kind, Queue: shape.queue, Priority: shape.priority, Spec: shape.spec,
		State: driver.Completed, Attempt: 1, Token: 1, Owner: t.config.Host.Instance,
		CreatedAt: time.Unix(0, s.created), StartedAt: time.Unix(0, s.started), FinishedAt: time.Unix(0, s.finished),
	}
	if shape.spec.Deadline > 0 {
		r.Deadline = r.CreatedAt.Add(shape.spec.Deadline)
	}
	return r
}

// summaries are kept oldest first. Their shapes are apart, numbered in the same order, and neighbours
// share one if they can. So the summaries hold no pointers for the collector to follow, which saves
// a tenth of the time for each closure.
type summaries struct {
	ring[summary]
	shapes     ring[shape]
	firstShape int64 // the number of the oldest
}

func (ss *summaries) shapeOf(s *summary) *shape { return ss.shapes.at(int(s.shape - ss.firstShape)) }

func (ss *summaries) groupOf(s *summary) driver.Group {
	shape := ss.shapeOf(s)
	return driver.Group{Source: driver.Source{Kind: shape.kind, Queue: shape.queue}, Phase: driver.Phase{State: driver.Completed}}
}

func (ss *summaries) add(c *closure, started, finished time.Time) {
	if ss.shapes.len == 0 || *ss.shapes.at(ss.shapes.len - 1) != c.submitted.shape {
		ss.shapes.push(c.submitted.shape)
	}
	newest := ss.firstShape + int64(ss.shapes.len-1)
	ss.push(summary{c.ref, c.submitted.at.UnixNano(), started.UnixNano(), finished.UnixNano(), newest})
}

func (ss *summaries) dropOldest() {
	ss.ring.dropOldest()
	ss.dropUnusedShapes()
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
	ss.dropUnusedShapes()
}

func (ss *summaries) newestFirst(yield func(*summary) bool) {
	for i := ss.len - 1; i >= 0; i-- {
		if !yield(ss.at(i)) {
			return
		}
	}
}

func (ss *summaries) dropUnusedShapes() {
	for ss.shapes.len > 0 && (ss.len == 0 || ss.at(0).shape > ss.firstShape) {
		*ss.shapes.at(0) = shape{}
		ss.shapes.dropOldest()
		ss.firstShape++
	}
}
