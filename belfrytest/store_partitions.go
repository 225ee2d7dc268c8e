package belfrytest

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var partitionCases = []storeCase{
	{"PartitionShowsItsFront", "A view has the entry, every Ready or Running record, and the first of those that wait.", checkPartitionFront},
	{"PartitionIsSeenAtOneMoment", "A view's entry and records are as they all were at one moment.", checkPartitionMoment},
	{"AWriteCanLease", "A Held record can be written as Running, and a claim with Again finds it by its version.", checkLeaseByWrite},
}

func (c *storeCheck) partitions(queries ...driver.PartitionQuery) []driver.Partition {
	c.t.Helper()
	views, now, err := c.store.Partitions(c.ctx, queries)
	c.ok(err)
	c.same("the number of views", len(views), len(queries))
	c.recent("the time from Partitions", now)
	return views
}

func checkPartitionFront(c *storeCheck) {
	here, held := inPartition(oddText), waiting(driver.Held)
	largest := func(r *driver.Record) { r.Payload = bytes.Repeat([]byte("1"), driver.SmallBytes) }
	tooLarge := func(r *driver.Record) { r.Payload = bytes.Repeat([]byte("1"), driver.SmallBytes+1) }
	c.add(held)
	c.add(held, inPartition("other"))
	c.add(here, inQueue("other"))
	c.addThen(c.completed(), here)
	active := []driver.Record{c.add(here), c.addThen(runningUntil(c.ahead(1)), here), c.add(here, ofKind("other"))}
	moved := c.add(here, held)
	inLine := []driver.Record{
		c.add(here, waiting(driver.Suspended), largest), c.add(here, held, largest), c.add(here, waiting(driver.Scheduled), withPriority(9)),
		c.add(here, waiting(driver.BackingOff), tooLarge), c.add(here, held, tooLarge, func(r *driver.Record) { r.Rank = 1 }),
		c.add(here, held, withPriority(1)), c.add(here, held, ofKind("other"), withPriority(-1)),
	}
	c.update(&moved, func(r *driver.Record) { r.Position = 0 })
	inLine = append(inLine, moved)
	first := c.add(here, waiting(driver.BackingOff))
	c.update(&first, func(r *driver.Record) { r.Position = -1 }) // as the task that has its partition's turn
	entry := c.putEntry(driver.Entry{EntryKey: driver.PartitionKey(testQueue, oddText), Version: newVersion(), Data: []byte("data")})

	cases := []struct {
		ordered bool
		limit   int
		want    []driver.Record
	}{
		{true, 1, []driver.Record{first}},
		{true, 4, append([]driver.Record{first}, inLine[:3]...)},
		{true, 99, append([]driver.Record{first}, inLine...)},
		{false, 1, []driver.Record{inLine[5], inLine[6]}},
		{false, 2, []driver.Record{inLine[5], inLine[1], inLine[6]}},
		{false, 99, []driver.Record{inLine[5], inLine[1], inLine[4], moved, inLine[6]}},
	}
	for _, tc := range cases {
		q := driver.PartitionQuery{Queue: testQueue, Partition: oddText, Ordered: tc.ordered, Limit: tc.limit}
		views := c.partitions(driver.PartitionQuery{Queue: testQueue, Partition: "empty", Limit: 1}, q)
		c.same("the view of an empty partition", views[0], driver.Partition{Entry: driver.Entry{EntryKey: driver.PartitionKey(testQueue, "empty")}})
		c.same("the entry", views[1].Entry, entry)
		sameSet(c, "Active", views[1].Active, bare(active...))
		want := bare(tc.want...)
		for i, r := range tc.want {
			if tc.ordered && len(r.Payload) <= driver.SmallBytes {
				want[i].Payload = r.Payload
			}
		}
		sameSet(c, "Waiting for "+describe(q), views[1].Waiting, want)
	}
	c.partitions()
}

func checkLeaseByWrite(c *storeCheck) {
	r := c.add(inPartition("p"), waiting(driver.Held))
	c.update(&r, runningUntil(c.ahead(1)))
	again := driver.Claim{Queues: []driver.QueueClaim{{Queue: testQueue, Limit: 1}}, Owner: r.Owner, Lease: time.Hour, Version: r.Version, Again: true}
	claimed, err := c.store.Claim(c.ctx, again)
	c.ok(err)
	c.same("the number of records", len(claimed.Records), 1)
	c.same("the payload", claimed.Records[0].Payload, r.Payload)
}

func checkPartitionMoment(c *storeCheck) {
	r := c.add(inPartition("p"), waiting(driver.Held))
	entry := c.putEntry(driver.Entry{EntryKey: driver.PartitionKey(testQueue, "p"), Version: r.Version})

	// One rival moves the record in and out of Active, and gives the entry the same version each time.
	c.race(func(rival int) error {
		for i := range 40 {
			if rival > 0 {
				views, _, err := c.store.Partitions(c.ctx, []driver.PartitionQuery{{Queue: testQueue, Partition: "p", Limit: 1}})
				if err != nil {
					return err
				}
				records := slices.Concat(views[0].Active, views[0].Waiting)
				if len(records) != 1 || records[0].Version != views[0].Entry.Version {
					return fmt.Errorf("the view mixes two moments: %s", describe(views[0]))
				}
				continue
			}
			w := writeOf(r, waiting([]driver.Reason{driver.Ready, driver.Held}[i%2]))
			entry.Version = w.Version
			change := writingEntry(entry, r.Version)
			change.Writes = []driver.Write{w}
			if err := c.insist(change); err != nil {
				return err
			}
			r = *w.Record
		}
		return nil
	})
}
