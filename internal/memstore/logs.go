package memstore

import (
	"cmp"

	"github.com/belfry-go/belfry/workload/driver"
)

// logTable holds the logs of each task that has any. The task itself need not exist.
type logTable map[driver.TaskID]*taskLogs

type taskLogs struct {
	items sortedSet[driver.LogItem] // by log and index
	bytes int                       // of their data
}

func byLogAndIndex(a, b *driver.LogItem) int {
	return cmp.Or(cmp.Compare(a.Log, b.Log), cmp.Compare(a.Index, b.Index))
}

// append adds an item, unless its index is taken.
func (t logTable) append(item driver.LogItem) {
	logs := t[item.Task]
	if logs == nil {
		logs = &taskLogs{items: sortedBy(byLogAndIndex)}
		t[item.Task] = logs
	}
	if logs.items.find(&item) == nil {
		logs.items.add(&item)
		logs.bytes += len(item.Data)
	}
}

// remove takes out an item, or all of a task's if the key names no log.
func (t logTable) remove(key driver.LogKey) {
	logs := t[key.Task]
	if logs == nil {
		return
	}
	if item := logs.items.find(&driver.LogItem{LogKey: key}); item != nil {
		logs.items.remove(item)
		logs.bytes -= len(item.Data)
	}
	if key.Log == "" || logs.items.size == 0 {
		delete(t, key.Task)
	}
}

func (t logTable) bytes(id driver.TaskID) int {
	if logs := t[id]; logs != nil {
		return logs.bytes
	}
	return 0
}

func (t logTable) page(q driver.LogQuery) driver.LogPage {
	var page driver.LogPage
	logs := t[q.Task]
	if logs == nil {
		return page
	}
	start := &driver.LogItem{LogKey: driver.LogKey{Log: q.Log, Index: q.From}}
	items := logs.items.from(func(item *driver.LogItem) bool { return byLogAndIndex(item, start) >= 0 })
	if q.Backward {
		items = logs.items.before(func(item *driver.LogItem) bool { return item.Log > q.Log })
	}

	bytes := 0
	for item := range items {
		full := len(page.Items) >= q.Limit || q.MaxBytes > 0 && bytes >= q.MaxBytes
		if item.Log != q.Log || item.Index < q.From || full && !q.Count {
			break
		}
		if q.Count {
			page.Count++
		}
		if !full {
			page.Items = append(page.Items, *item)
			bytes += len(item.Data)
		}
	}
	return page
}

// copyOf returns a table with a copy of one task's logs.
func (t logTable) copyOf(id driver.TaskID) logTable {
	copied := logTable{}
	if logs := t[id]; logs != nil {
		for item := range logs.items.all {
			copied.append(*item)
		}
	}
	return copied
}
