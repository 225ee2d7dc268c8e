package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/belfry-go/belfry/workload"
)

const (
	idLength = 32
	pageSize = 1000 // the most that one call of List returns
)

var idPattern = regexp.MustCompile(`^[0-9a-f]{8,32}$`)

// parseID reads a task's ID or its beginning, also in capitals or with a UUID's hyphens.
func parseID(typed string) (string, bool) {
	id := strings.ToLower(strings.ReplaceAll(strings.TrimSpace(typed), "-", ""))
	return id, idPattern.MatchString(id)
}

// findTask returns the one task whose ID is, or begins with, what was typed.
func findTask(ctx context.Context, w *workload.Scheduler, typed string) (workload.Status, error) {
	id, ok := parseID(typed)
	if !ok {
		return workload.Status{}, fmt.Errorf(`%q is not a task's ID, or its first 8 digits or more: find a key with "belfry tasks list TEXT"`, typed)
	}
	notFound := fmt.Errorf("there is no task %s: it may have passed its retention", id)
	if len(id) == idLength {
		status, err := w.Status(ctx, workload.TaskID(id))
		if errors.Is(err, workload.ErrNotFound) {
			err = notFound
		}
		return status, err
	}
	found, err := listTasks(ctx, w, query{idPrefix: id}, 2)
	switch {
	case err != nil:
		return workload.Status{}, err
	case len(found) == 0:
		return workload.Status{}, notFound
	case len(found) > 1:
		return workload.Status{}, fmt.Errorf("several tasks begin with %s, such as %s and %s: give more digits", id, found[0].ID, found[1].ID)
	}
	return found[0], nil
}

// query selects the tasks that match a filter, and whose IDs have a prefix.
type query struct {
	workload.Filter
	idPrefix string
}

// listTasks returns up to limit tasks, newest first.
func listTasks(ctx context.Context, w *workload.Scheduler, q query, limit int) ([]workload.Status, error) {
	// IDs are listed from the highest down, so begin just above the last that has the prefix.
	above, _ := new(big.Int).SetString(q.idPrefix+strings.Repeat("f", idLength-len(q.idPrefix)), 16)
	before := workload.TaskID(fmt.Sprintf("%032x", above.Add(above, big.NewInt(1))))
	if len(before) == idLength {
		q.Before = min(cmp.Or(q.Before, before), before)
	}

	var found []workload.Status
	for len(found) < limit {
		q.Limit = min(limit-len(found), pageSize)
		page, err := w.List(ctx, q.Filter)
		if err != nil {
			return nil, err
		}
		for _, status := range page.Tasks {
			if !strings.HasPrefix(string(status.ID), q.idPrefix) {
				return found, nil
			}
			found = append(found, status)
		}
		if page.Next == "" {
			break
		}
		q.Before = page.Next
	}
	return found, nil
}

// searchTasks is listTasks for those of f's tasks that have text as an ID, a key, a partition or an
// item of metadata.
func searchTasks(ctx context.Context, w *workload.Scheduler, f workload.Filter, text string, limit int) ([]workload.Status, error) {
	var queries []query
	for _, spelling := range slices.Compact([]string{text, strings.TrimSpace(text)}) {
		queries = append(queries, readings(f, spelling)...)
	}
	var found []workload.Status
	for _, q := range queries {
		tasks, err := listTasks(ctx, w, q, limit)
		if err != nil {
			return nil, err
		}
		found = append(found, tasks...)
	}
	slices.SortFunc(found, func(a, b workload.Status) int { return cmp.Compare(b.ID, a.ID) })
	found = slices.CompactFunc(found, func(a, b workload.Status) bool { return a.ID == b.ID })
	return found[:min(len(found), limit)], nil
}

// readings returns a query for each thing that text could be, unless f already asks for another value of it.
func readings(f workload.Filter, text string) []query {
	var queries []query
	if id, ok := parseID(text); ok {
		queries = append(queries, query{f, id})
	}
	if cmp.Or(f.Key, text) == text {
		byKey := f
		byKey.Key = text
		queries = append(queries, query{Filter: byKey})
	}
	if cmp.Or(f.Partition, text) == text {
		byPartition := f
		byPartition.Partition = text
		queries = append(queries, query{Filter: byPartition})
	}
	name, value, isItem := strings.Cut(text, "=")
	if asked, isAsked := f.Metadata[name]; isItem && (!isAsked || asked == value) {
		byMetadata := f
		byMetadata.Metadata = map[string]string{name: value}
		maps.Copy(byMetadata.Metadata, f.Metadata)
		queries = append(queries, query{Filter: byMetadata})
	}
	return queries
}
