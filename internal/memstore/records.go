package memstore

import "github.com/belfry-go/belfry/workload/driver"

// row is a stored record.
type row struct {
	driver.Record
	source     *source
	pin        *Pinned // nil unless someone has asked for one
	membership         // for the bounds
}

func (r *row) record() *driver.Record {
	if r == nil {
		return nil
	}
	return &r.Record
}

// understood reports whether this release may claim, wake and prune the row.
func (r *row) understood() bool { return r.Format <= driver.Format }

// recordTable holds the rows and their indexes. To change a row, call unindex, change it, and call
// index. A source, a queue, a partition or a search term is forgotten with its last row.
type recordTable struct {
	rows       map[driver.TaskID]*row
	holders    map[driver.Key]*row
	queues     map[string]*queue
	partitions map[partitionName]*partition
	terms      map[term]*sortedSet[row]        // by ID
	prunable   map[driver.Keep]*sortedSet[row] // by pruneAt

	waking        sortedSet[row] // all that have a WakeAt, by that
	wakingRunning sortedSet[row] // those of them that are Running
}

// queue holds the rows of one queue.
type queue struct {
	sources map[string]*source // by kind
	running int
	waking  sortedSet[row] // those that have a WakeAt and are not Running, by priority and then WakeAt
}

// source holds the rows of one kind in one queue.
type source struct {
	driver.Source
	queue   *queue
	size    int
	groups  []*group       // one for each phase that a row has been in
	ready   sortedSet[row] // what a claim may take, by priority and rank
	held    sortedSet[row] // Held, or Ready for a later release only, in the same order
	delayed sortedSet[row] // Scheduled or BackingOff, by DueAt
}

// group holds the rows of a source that are in one phase, by ID.
type group struct {
	driver.Group
	rows sortedSet[row]
}

func newRecordTable() recordTable {
	return recordTable{
		rows:          map[driver.TaskID]*row{},
		holders:       map[driver.Key]*row{},
		queues:        map[string]*queue{},
		partitions:    map[partitionName]*partition{},
		terms:         map[term]*sortedSet[row]{},
		prunable:      map[driver.Keep]*sortedSet[row]{},
		waking:        sortedBy(byWakeAt),
		wakingRunning: sortedBy(byWakeAt),
	}
}

func (t *recordTable) add(r *row) {
	t.rows[r.ID] = r
	r.source = t.makeSource(driver.Source{Kind: r.Kind, Queue: r.Queue})
	r.source.size++
	t.setTerms(r, true)
	t.index(r)
}

func (t *recordTable) remove(r *row) {
	t.unindex(r)
	t.setTerms(r, false)
	delete(t.rows, r.ID)

	source := r.source
	r.source = nil
	source.size--
	if source.size == 0 {
		delete(source.queue.sources, r.Kind)
	}
	if len(source.queue.sources) == 0 {
		delete(t.queues, r.Queue)
	}
}

func (t *recordTable) index(r *row) {
	t.setIndexed(r, true)
	if holdsKey(&r.Record) {
		t.holders[keyOf(&r.Record)] = r
	}
	if r.State == driver.Running {
		r.source.queue.running++
	}
}

func (t *recordTable) unindex(r *row) {
	t.setIndexed(r, false)
	if holdsKey(&r.Record) {
		delete(t.holders, keyOf(&r.Record))
	}
	if r.State == driver.Running {
		r.source.queue.running--
	}
}

// setIndexed adds a row to the sets that its changing fields put it in, or removes it from them.
func (t *recordTable) setIndexed(r *row, present bool) {
	source := r.source
	source.group(r.Phase()).rows.set(r, present)

	switch {
	case r.Reason == driver.Ready && r.understood():
		source.ready.set(r, present)
	case r.Reason == driver.Ready || r.Reason == driver.Held:
		source.held.set(r, present)
	case r.Reason == driver.Scheduled || r.Reason == driver.BackingOff:
		source.delayed.set(r, present)
	case !r.pruneAt().IsZero():
		t.prunableOf(r.Keep).set(r, present)
	}

	if !r.WakeAt.IsZero() && r.understood() {
		t.waking.set(r, present)
		if r.State == driver.Running {
			t.wakingRunning.set(r, present)
		} else {
			source.queue.waking.set(r, present)
		}
	}

	if r.Partition != "" && !r.State.Terminal() {
		t.setInPartition(r, present)
	}
}

func (t *recordTable) prunableOf(keep driver.Keep) *sortedSet[row] {
	if t.prunable[keep] == nil {
		t.prunable[keep] = &sortedSet[row]{compare: byPruneAt}
	}
	return t.prunable[keep]
}

func (t *recordTable) makeSource(name driver.Source) *source {
	q := t.queues[name.Queue]
	if q == nil {
		q = &queue{sources: map[string]*source{}, waking: sortedBy(byPriorityAndWakeAt)}
		t.queues[name.Queue] = q
	}
	s := q.sources[name.Kind]
	if s == nil {
		s = &source{
			Source:  name,
			queue:   q,
			ready:   sortedBy(byPriorityAndRank),
			held:    sortedBy(byPriorityAndRank),
			delayed: sortedBy(byDueAt),
		}
		q.sources[name.Kind] = s
	}
	return s
}

func (s *source) group(phase driver.Phase) *group {
	for _, g := range s.groups {
		if g.Phase == phase {
			return g
		}
	}
	g := &group{Group: driver.Group{Source: s.Source, Phase: phase}, rows: sortedBy(byID)}
	s.groups = append(s.groups, g)
	return g
}
