package operate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/belfry-go/belfry/workload"
)

const (
	// IDLength is the number of digits in the ID of a stored task. That of a closure goes on after those.
	IDLength = 32

	// PageSize is the most that one call of a List returns.
	PageSize = 1000
)

var idPrefix = regexp.MustCompile(`^([0-9a-f]{8,32}|[0-9a-f]{32}c[0-9]+)$`)

// ParseID undoes what copying an ID from a page or a database may do to it. It reports whether the text is a
// task's ID, or at least its first 8 digits.
func ParseID(typed string) (id string, ok bool) {
	id = strings.ToLower(strings.ReplaceAll(strings.TrimRight(strings.TrimSpace(typed), ".…"), "-", ""))
	return id, idPrefix.MatchString(id)
}

// ParseWholeID is [ParseID] for an ID that may not be cut short.
func ParseWholeID(typed string) (id workload.TaskID, ok bool) {
	text, ok := ParseID(typed)
	return workload.TaskID(text), ok && len(text) >= IDLength
}

// List returns the tasks that match f and whose IDs have a prefix, which is empty or from [ParseID]. f.Limit
// must be set, and may be of any size.
func List(ctx context.Context, w *workload.Scheduler, f workload.Filter, prefix string) (workload.Page, error) {
	// IDs are listed from the highest down, so begin just above the last that has the prefix.
	highest, _ := new(big.Int).SetString((prefix + strings.Repeat("f", IDLength))[:IDLength], 16)
	above := workload.TaskID(fmt.Sprintf("%032x", highest.Add(highest, big.NewInt(1))))
	if len(above) == IDLength {
		f.Before = min(cmp.Or(f.Before, above), above)
	}

	limit := f.Limit
	var found []workload.Status
	for more := true; more && len(found) <= limit; { // one past the limit tells that more follow
		f.Limit = min(limit+1-len(found), PageSize)
		page, err := w.List(ctx, f)
		if err != nil {
			return workload.Page{}, err
		}
		for i := range page.Tasks {
			if strings.HasPrefix(string(page.Tasks[i].ID), prefix) {
				found = append(found, page.Tasks[i])
			}
		}
		f.Before, more = page.Next, string(page.Next) > prefix
	}
	return firstPage(found, limit, false), nil
}

// firstPage cuts tasks to a limit. more says that some are known to follow them.
func firstPage(tasks []workload.Status, limit int, more bool) workload.Page {
	if more || len(tasks) > limit {
		return workload.Page{Tasks: tasks[:limit], Next: tasks[limit-1].ID}
	}
	return workload.Page{Tasks: tasks}
}

// Meaning is one way to read the text of a search.
type Meaning struct {
	Param string `json:"param"` // "key", "partition" or "metadata": the filter that has this meaning alone
	Value string `json:"value"`

	filter workload.Filter
}

func meaningsOf(typed string) (meanings []Meaning) {
	trimmed := strings.TrimSpace(typed)
	for _, text := range slices.Compact([]string{typed, trimmed}) {
		meanings = append(meanings, Meaning{"key", text, workload.Filter{Key: text}}, Meaning{"partition", text, workload.Filter{Partition: text}})
	}
	// A task's page shows metadata with a colon, but a colon may also be part of the name.
	for _, separator := range slices.Compact([]int{strings.IndexAny(trimmed, "=:"), strings.Index(trimmed, "=")}) {
		if separator >= 0 {
			name, value := strings.TrimSpace(trimmed[:separator]), strings.TrimSpace(trimmed[separator+1:])
			meanings = append(meanings, Meaning{"metadata", name + "=" + value, workload.Filter{Metadata: map[string]string{name: value}}})
		}
	}
	return meanings
}

// Search is [List] for the tasks that have some text, which is not blank, as their key, their partition, an item
// of their metadata or the beginning of their ID. It also says which of the first three found any.
func Search(ctx context.Context, w *workload.Scheduler, f workload.Filter, text string) (found workload.Page, matched []Meaning, err error) {
	if prefix, ok := ParseID(text); ok {
		found, err = List(ctx, w, f, prefix)
		if err != nil {
			return found, nil, err
		}
	}
	tasks, more := found.Tasks, found.Next != ""
	for _, m := range meaningsOf(text) {
		narrowed, ok := Narrow(f, m.filter)
		if !ok {
			continue
		}
		page, err := List(ctx, w, narrowed, "")
		if err != nil {
			return page, nil, err
		}
		if len(page.Tasks) > 0 {
			matched = append(matched, m)
		}
		tasks, more = append(tasks, page.Tasks...), more || page.Next != ""
	}
	slices.SortFunc(tasks, func(a, b workload.Status) int { return cmp.Compare(b.ID, a.ID) })
	tasks = slices.CompactFunc(tasks, func(a, b workload.Status) bool { return a.ID == b.ID })
	return firstPage(tasks, f.Limit, more), matched, nil
}

// Narrow adds the names and metadata of by to a filter. It reports false if they contradict it.
func Narrow(f, by workload.Filter) (_ workload.Filter, ok bool) {
	ok = true
	both := func(a, b string) string {
		ok = ok && (a == "" || b == "" || a == b)
		return cmp.Or(a, b)
	}
	f.Kind, f.Queue = both(f.Kind, by.Kind), both(f.Queue, by.Queue)
	f.Key, f.Partition = both(f.Key, by.Key), both(f.Partition, by.Partition)

	metadata := map[string]string{}
	maps.Copy(metadata, f.Metadata)
	for name, value := range by.Metadata {
		if other, set := metadata[name]; set && other != value {
			ok = false
		}
		metadata[name] = value
	}
	f.Metadata = metadata
	return f, ok
}
