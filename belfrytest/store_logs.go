package belfrytest

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/belfry-go/belfry/workload/driver"
)

var logCases = []storeCase{
	{"LogItemsAreKept", "An item keeps its fields and any bytes, in the log of its task and name.", checkLogItems},
	{"TakenIndexIsLeftOut", "An append to an index that is taken changes nothing, and refuses nothing.", checkTakenIndex},
	{"NextIndexRises", "NextIndex gives a higher index than any that it gave before, in the order of the call.", checkNextIndex},
	{"RemovesComeBeforeAppends", "Removes take out one item or all of a task's, if they are there, before the appends.", checkRemoves},
	{"LogQueriesSelectAPage", "A page begins at From, and ends at Limit or with the item that reaches MaxBytes.", checkLogQueries},
}

func logItem(task driver.TaskID, log string, index int64) driver.LogItem {
	return driver.LogItem{LogKey: driver.LogKey{Task: task, Log: log, Index: index}, Data: []byte("data")}
}

func (c *storeCheck) append(items ...driver.LogItem) {
	c.t.Helper()
	c.applies("an append", driver.Change{Appends: items})
}

func (c *storeCheck) logPages(queries ...driver.LogQuery) []driver.LogPage {
	c.t.Helper()
	pages, err := c.session.Logs(c.ctx, queries)
	c.ok(err)
	c.same("the number of pages", len(pages), len(queries))
	return pages
}

func (c *storeCheck) logItems(task driver.TaskID, log string) []driver.LogItem {
	c.t.Helper()
	return c.logPages(driver.LogQuery{Task: task, Log: log, Limit: 10_000})[0].Items
}

func (c *storeCheck) logIndexes(task driver.TaskID, log string) []int64 {
	c.t.Helper()
	return indexesOf(c.logItems(task, log))
}

func indexesOf(items []driver.LogItem) []int64 {
	var indexes []int64
	for _, item := range items {
		indexes = append(indexes, item.Index)
	}
	return indexes
}

func checkLogItems(c *storeCheck) {
	var items []driver.LogItem
	for _, task := range idsOf(c.add(), c.add()) {
		for i, log := range []string{"log", "Log", "log ", "lo", oddText, strings.Repeat("é", 250)} {
			item := logItem(task, log, math.MaxInt64-int64(i))
			item.Attempt, item.At, item.Data = i, c.ago(i), []byte("\x00\xff"+log)
			items = append(items, item)
		}
	}
	items[0].Data, items[1].Data = nil, jsonOfSize(200_000)
	c.append(items...)
	for _, item := range items {
		c.same(fmt.Sprintf("log %q", item.Log), c.logItems(item.Task, item.Log), []driver.LogItem{item})
	}
}

func checkTakenIndex(c *storeCheck) {
	task := c.add().ID
	first, second, third := logItem(task, "log", 5), logItem(task, "log", 5), logItem(task, "log", 2)
	second.Data = []byte("other")
	c.append(first)
	c.append(second, third)
	c.same("the log", c.logItems(task, "log"), []driver.LogItem{third, first})
}

func checkNextIndex(c *storeCheck) {
	task := c.add().ID
	var want []string
	next := func() driver.LogItem {
		item := logItem(task, "inbox", driver.NextIndex)
		item.Data = jsonOfSize(12)
		want = append(want, string(item.Data))
		return item
	}
	c.append(next(), next(), next())
	c.applies("appends", driver.Change{Appends: []driver.LogItem{next(), next()}}, driver.Change{Appends: []driver.LogItem{next()}})
	items := c.logItems(task, "inbox")
	var got []string
	for _, item := range items {
		c.expect(item.Index > 0, "an item has index %d", item.Index)
		got = append(got, string(item.Data))
	}
	c.same("the data, by index", got, want)

	last := items[len(items)-1]
	c.applies("a remove", driver.Change{Removes: []driver.LogKey{last.LogKey}})
	c.append(next())
	newest := slices.Max(c.logIndexes(task, "inbox"))
	c.expect(newest > last.Index, "index %d was given after %d, which has been removed", newest, last.Index)
}

func checkRemoves(c *storeCheck) {
	task, other, absent := c.add().ID, c.add().ID, c.record().ID
	c.append(logItem(task, "a", 0), logItem(task, "a", 1), logItem(task, "a", 2), logItem(task, "b", 1), logItem(other, "a", 1), logItem(absent, "a", 1))

	replacement := logItem(task, "a", 2)
	replacement.Data = []byte("new")
	c.applies("removes", driver.Change{
		Removes: []driver.LogKey{{Task: task, Log: "a", Index: 1}, {Task: task, Log: "a", Index: 9}, replacement.LogKey},
		Appends: []driver.LogItem{replacement},
	})
	c.same("the log", c.logItems(task, "a"), []driver.LogItem{logItem(task, "a", 0), replacement})
	c.same("the task's other log", c.logIndexes(task, "b"), []int64{1})

	c.applies("removing everything", driver.Change{
		Removes: []driver.LogKey{{Task: task}, {Task: absent}},
		Appends: []driver.LogItem{logItem(task, "b", 7)},
	})
	c.same("an emptied log", c.logIndexes(task, "a"), nil)
	c.same("the log that was appended to", c.logIndexes(task, "b"), []int64{7})
	c.same("the log of a task that does not exist", c.logIndexes(absent, "a"), nil)
	c.same("another task's log", c.logIndexes(other, "a"), []int64{1})
}

func checkLogQueries(c *storeCheck) {
	task := c.add().ID
	c.append(logItem(task, "a", 3), logItem(task, "z", 3))
	c.append(logItem(task, "log", 10), logItem(task, "log", 0), logItem(task, "log", 300), logItem(task, "log", 2), logItem(task, "log", 1))
	cases := []struct {
		query driver.LogQuery
		want  []int64
		count int
	}{
		{driver.LogQuery{Limit: 9}, []int64{0, 1, 2, 10, 300}, 0},
		{driver.LogQuery{Limit: 2, From: 2}, []int64{2, 10}, 0},
		{driver.LogQuery{Limit: 9, From: 3, Count: true}, []int64{10, 300}, 2},
		{driver.LogQuery{Limit: 9, From: 301, Count: true}, nil, 0},
		{driver.LogQuery{}, nil, 0},
		{driver.LogQuery{From: 1, Count: true}, nil, 4},
		{driver.LogQuery{Limit: 2, Backward: true, Count: true}, []int64{300, 10}, 5},
		{driver.LogQuery{Limit: 9, Backward: true, From: 2}, []int64{300, 10, 2}, 0},
		{driver.LogQuery{Limit: 9, MaxBytes: 1}, []int64{0}, 0}, // each item has 4 bytes
		{driver.LogQuery{Limit: 9, MaxBytes: 8, Count: true}, []int64{0, 1}, 5},
		{driver.LogQuery{Limit: 9, MaxBytes: 9, Backward: true}, []int64{300, 10, 2}, 0},
		{driver.LogQuery{Limit: 1, MaxBytes: 100}, []int64{0}, 0},
	}
	queries := make([]driver.LogQuery, len(cases))
	for i := range cases {
		queries[i] = cases[i].query
		queries[i].Task, queries[i].Log = task, "log"
	}
	for i, page := range c.logPages(queries...) {
		c.same("the items for "+describe(cases[i].query), indexesOf(page.Items), cases[i].want)
		if queries[i].Count {
			c.same("the count for "+describe(cases[i].query), page.Count, cases[i].count)
		}
	}
}
