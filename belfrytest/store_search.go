package belfrytest

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var searchCases = []storeCase{
	{"SearchesFollowEveryWrite", "List, Count, Counts and OldestDue agree with the records after any series of writes.", checkSearches},
	{"MetadataIsMatchedExactly", "A filter matches metadata by its exact names and values, whatever they contain.", checkMetadata},
	{"ListEntriesFiltersAndPages", "ListEntries goes by the bytes of the names, and takes a prefix literally.", checkListEntries},
}

func (c *storeCheck) list(f driver.Filter) []driver.Record {
	c.t.Helper()
	records, err := c.store.List(c.ctx, f)
	c.ok(err)
	return records
}

// expectSearch checks List and Count, given all the records that the store has.
func (c *storeCheck) expectSearch(f driver.Filter, all []driver.Record) {
	c.t.Helper()
	want := slices.DeleteFunc(bare(all...), func(r driver.Record) bool { return !f.Matches(&r) })
	slices.SortFunc(want, func(a, b driver.Record) int { return cmp.Compare(b.ID, a.ID) })
	count, err := c.store.Count(c.ctx, f)
	c.ok(err)
	c.same("the count for "+describe(f), count, len(want))

	got, want := c.list(f), want[:min(len(want), f.Limit)]
	c.same("the IDs listed for "+describe(f), idsOf(got...), idsOf(want...))
	if len(got) > 0 {
		got[0].ResultSize = 0
		c.same("a listed record", got[0], want[0])
	}
}

// expectCounts checks Counts, given all the records that the store has.
func (c *storeCheck) expectCounts(all []driver.Record) {
	c.t.Helper()
	for _, queue := range []string{"", testQueue, "none"} {
		sizes := map[driver.Group]int{}
		for _, r := range all {
			if queue == "" || r.Queue == queue {
				sizes[r.Group()]++
			}
		}
		var want []driver.Count
		for group, size := range sizes {
			want = append(want, driver.Count{Group: group, Tasks: size})
		}
		got, err := c.store.Counts(c.ctx, queue)
		c.ok(err)
		sameSet(c, fmt.Sprintf("the counts of queue %q", queue), got, want)
	}
}

func (c *storeCheck) expectOldestDue(queues []string, all []driver.Record) {
	c.t.Helper()
	want := make([]time.Time, len(queues))
	for _, r := range all {
		overdue := (r.Reason == driver.Scheduled || r.Reason == driver.BackingOff) && driver.Reached(r.RunAt, c.now)
		if r.Reason == driver.Ready || r.Reason == driver.Held || overdue {
			i := slices.Index(queues, r.Queue)
			want[i] = driver.Earliest(want[i], r.DueAt())
		}
	}
	got, now, err := c.store.OldestDue(c.ctx, queues)
	c.ok(err)
	c.same("OldestDue", got, want)
	c.recent("the time from OldestDue", now)
}

func checkMetadata(c *storeCheck) {
	all := []driver.Record{c.record()}
	sets := []map[string]string{
		{"a": "b"}, {"a": "B"}, {"A": "b"}, {"a": ""}, {"": "a"}, {"a": "bc"}, {"ab": "c"}, {"a": "b", "c": "d"}, {"a": "d", "c": "b"},
		{"a": "1"}, {"a": "1.0"}, {"a.b": "c"}, {"a=b": "c"}, {"a": "b=c"}, {"a": "%"}, {oddText: oddText}, {"a\x00": "b"}, {"a": "\x00b"},
		{"a": "<\u2028>"}, {"a": string(jsonOfSize(4000))},
	}
	for _, metadata := range sets {
		all = append(all, c.record(func(r *driver.Record) { r.Spec = &driver.Spec{Metadata: metadata} }))
	}
	c.insert(all...)
	for _, metadata := range append(sets, map[string]string{"c": "d"}, map[string]string{"absent": ""}) {
		c.expectSearch(driver.Filter{Metadata: metadata, Limit: 100}, all)
	}
}

// searchModel writes at random to a store, and keeps what the store should then hold.
type searchModel struct {
	*storeCheck
	random  *rand.Rand
	parents []driver.TaskID
	stored  map[driver.TaskID]driver.Record
}

var (
	modelKinds      = []string{testKind, "Kind", oddText}
	modelQueues     = []string{testQueue, "Queue", "q" + oddText}
	modelKeys       = []string{"", "", "k", "K", "\x00\xff"}
	modelPartitions = []string{"", "", "p", oddText}
	modelMetadata   = []map[string]string{nil, nil, {"a": "1"}, {"a": "2"}, {"b": "1"}, {"a": "1", "b": "1"}}
	modelPhases     = []driver.Phase{
		{State: driver.Queued, Reason: driver.Ready}, {State: driver.Queued, Reason: driver.Scheduled},
		{State: driver.Queued, Reason: driver.BackingOff}, {State: driver.Queued, Reason: driver.Held},
		{State: driver.Queued, Reason: driver.Suspended}, {State: driver.Running},
		{State: driver.Completed}, {State: driver.Failed}, {State: driver.Canceled}, {State: driver.Expired},
	}
)

func oneOf[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

func checkSearches(c *storeCheck) {
	m := &searchModel{
		storeCheck: c, random: rand.New(rand.NewPCG(1, 2)), stored: map[driver.TaskID]driver.Record{},
		parents: []driver.TaskID{"", "", c.record().ID, c.record().ID},
	}
	for range 10 {
		m.insertSome()
		m.claimSome()
		m.changeSome()
		all := m.all()
		c.expectCounts(all)
		c.expectOldestDue(append([]string{"none"}, modelQueues...), all)
		for range 25 {
			c.expectSearch(m.filter(all), all)
		}
	}
}

func (m *searchModel) all() []driver.Record {
	var all []driver.Record
	for _, id := range slices.Sorted(maps.Keys(m.stored)) {
		all = append(all, m.stored[id])
	}
	return all
}

func (m *searchModel) newRecord() driver.Record {
	return m.record(func(r *driver.Record) {
		r.Kind, r.Queue, r.Priority = oneOf(m.random, modelKinds), oneOf(m.random, modelQueues), m.random.IntN(3)
		r.Key, r.Parent = oneOf(m.random, modelKeys), oneOf(m.random, m.parents)
		r.Spec = &driver.Spec{Metadata: oneOf(m.random, modelMetadata)}
		r.Partition = oneOf(m.random, modelPartitions)
		if r.Partition != "" {
			r.Position = r.Rank
		}
		if m.random.IntN(2) == 0 {
			m.moveTo(r, oneOf(m.random, modelPhases[:len(queuedReasons)]))
		}
	})
}

// moveTo puts a record in a phase. The ranks follow DueAt, so that OldestDue has one right answer.
func (m *searchModel) moveTo(r *driver.Record, phase driver.Phase) {
	r.Keep, r.PruneAt, r.FinishedAt, r.ExpiresAt, r.WakeAt = driver.KeepUnknown, time.Time{}, time.Time{}, time.Time{}, time.Time{}
	switch phase.State {
	case driver.Queued:
		r.State, r.Reason, r.RunAt = phase.State, phase.Reason, m.ago(m.random.IntN(70))
		if phase.Reason != driver.Ready && phase.Reason != driver.Held {
			r.RunAt = oneOf(m.random, []time.Time{r.RunAt, m.ahead(1)})
			r.WakeAt = r.RunAt
		}
		r.Rank = r.DueAt().UnixNano()
	case driver.Running:
		runningUntil(m.ahead(1))(r)
	default:
		finished(phase.State, driver.KeepChosen, m.ahead(1))(r)
	}
}

func (m *searchModel) insertSome() {
	records := make([]driver.Record, 20)
	for i := range records {
		records[i] = m.newRecord()
		m.stored[records[i].ID] = records[i]
	}
	m.insert(records[:15]...)
	m.applies("inserts", driver.Change{Inserts: records[15:]})
}

func (m *searchModel) claimSome() {
	for _, r := range m.claim(claimOf(driver.QueueClaim{Queue: oneOf(m.random, modelQueues), Kinds: modelKinds, Limit: 3})).Records {
		m.stored[r.ID] = r
	}
}

func (m *searchModel) changeSome() {
	var changes []driver.Change
	var want []bool
	for _, r := range m.all() {
		w := writeOf(r, func(r *driver.Record) { m.moveTo(r, oneOf(m.random, modelPhases)) })
		switch m.random.IntN(12) {
		case 0:
			changes, want = append(changes, deleting(r)), append(want, true)
			delete(m.stored, r.ID)
		case 1:
			w.Expect = newVersion()
			changes, want = append(changes, writing(w)), append(want, false)
		case 2, 3, 4, 5:
			changes, want = append(changes, writing(w)), append(want, true)
			m.stored[r.ID] = *w.Record
		}
	}
	m.same("applied", m.apply(changes...), want)
}

// filter returns one with up to three conditions.
func (m *searchModel) filter(all []driver.Record) driver.Filter {
	f := driver.Filter{Limit: oneOf(m.random, []int{1, 5, 1000})}
	conditions := []func(){
		func() { f.Phases = []driver.Phase{oneOf(m.random, modelPhases)} },
		func() { f.Phases = modelPhases[:len(queuedReasons)] },
		func() { f.Phases = modelPhases[m.random.IntN(len(modelPhases)):] },
		func() { f.Kind = oneOf(m.random, modelKinds) },
		func() { f.Queue = oneOf(m.random, modelQueues) },
		func() { f.Key = oneOf(m.random, modelKeys[2:]) },
		func() { f.Partition = oneOf(m.random, modelPartitions[2:]) },
		func() { f.Parent = oneOf(m.random, m.parents[2:]) },
		func() { f.Metadata = oneOf(m.random, modelMetadata[2:]) },
		func() { f.After = oneOf(m.random, all).ID },
		func() { f.Before = oneOf(m.random, all).ID },
		func() { f.Since = oneOf(m.random, all).CreatedAt },
		func() { f.Until = oneOf(m.random, all).CreatedAt },
	}
	for range m.random.IntN(4) {
		oneOf(m.random, conditions)()
	}
	return f
}
