package schedules

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/belfry-go/belfry/internal/laterfields"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/workload/driver"
)

// pageSize is how many runs a page of history has. A page is written once, so a run costs a write of at
// most this many lines, and not of the whole history.
const pageSize = 10

// history is a schedule's entry in historySpace. Its exported fields are the entry's JSON, and its runs
// are lines of package runlog.
type history struct {
	Recent []string `json:"recent,omitempty"` // oldest first
	Pages  []int64  `json:"pages,omitempty"`  // the versions of the entries with the runs before, oldest first

	LastSuccess string `json:"success,omitzero"`
	LastFailure string `json:"failure,omitzero"`

	Deleted deleted `json:"deleted,omitzero"`

	entry driver.Entry // as it was read
	later laterfields.Members
}

// deleted is all that is left of a deleted schedule, until its tasks have finished. If it is made again
// meanwhile, it waits for them.
type deleted struct {
	Kind       string          `json:"kind"`
	Unfinished []driver.TaskID `json:"unfinished"`
}

// decodeHistory reads a history that is missing or damaged as an empty one, so that the schedule goes on.
func decodeHistory(entry driver.Entry) *history {
	h := &history{entry: entry}
	if entry.Version != 0 {
		h.later, _ = laterfields.Decode(entry.Data, h)
	}
	return h
}

func (h *history) pageKey(version int64) driver.EntryKey {
	return driver.EntryKey{Space: pageSpace, Name: h.entry.Name + "\x1f" + strconv.FormatInt(version, 36)}
}

// add appends a run.
func (h *history) add(run *runlog.Run) {
	line := run.Line()
	h.Recent = append(h.Recent, line)
	if run.Outcome == runlog.Succeeded {
		h.LastSuccess = line
	} else if run.Outcome.IsFailure() {
		h.LastFailure = line
	}
}

// write adds to a change the writes that store the history, or that delete it if it holds nothing.
func (h *history) write(change *driver.Change) {
	if len(h.Recent) == 0 && len(h.Deleted.Unfinished) == 0 {
		remove(change, h.entry)
		return
	}
	if len(h.Recent) > pageSize {
		h.turnPages(change)
	}
	data, _ := laterfields.Encode(h, h.later) // text and numbers
	change.Entries = append(change.Entries, replace(h.entry, data))
}

// turnPages moves all but the most recent runs to new pages, and drops the pages that are no longer needed.
func (h *history) turnPages(change *driver.Change) {
	const keptPages = runlog.Kept / pageSize
	full := (len(h.Recent) - 1) / pageSize
	kept := min(full, keptPages)
	h.removePages(change, keptPages-kept)
	for lines := range slices.Chunk(h.Recent[(full-kept)*pageSize:full*pageSize], pageSize) {
		page := replace(driver.Entry{}, []byte(strings.Join(lines, "\n")))
		page.EntryKey = h.pageKey(page.Version)
		change.Entries, h.Pages = append(change.Entries, page), append(h.Pages, page.Version)
	}
	h.Recent = h.Recent[full*pageSize:]
}

// removePages deletes all but so many of the newest pages.
func (h *history) removePages(change *driver.Change, keep int) {
	for len(h.Pages) > keep {
		remove(change, driver.Entry{EntryKey: h.pageKey(h.Pages[0]), Version: h.Pages[0]})
		h.Pages = h.Pages[1:]
	}
}

// Runs returns up to limit of a schedule's finished runs, newest first.
func (s *Schedules) Runs(ctx context.Context, name string, limit int, admit Admit) ([]runlog.Run, error) {
	found, err := s.read(ctx, nil, name, historySpace)
	if err != nil {
		return nil, err
	}
	if err := found.admit(admit); err != nil {
		return nil, err
	}
	h := decodeHistory(found.history)
	var lines []string
	if limit > len(h.Recent) && len(h.Pages) > 0 {
		keys := make([]driver.EntryKey, len(h.Pages))
		for i, version := range h.Pages {
			keys[i] = h.pageKey(version)
		}
		pages, _, err := s.Client.Entries(ctx, keys)
		if err != nil {
			return nil, err
		}
		for _, page := range pages { // the oldest may have gone since
			lines = append(lines, strings.Split(string(page.Data), "\n")...)
		}
	}

	var runs []runlog.Run
	for _, line := range slices.Backward(append(lines, h.Recent...)) {
		if run, err := runlog.Parse(line); err == nil && len(runs) < limit {
			runs = append(runs, run)
		}
	}
	return runs, nil
}
