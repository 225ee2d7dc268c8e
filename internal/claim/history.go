package claim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/runlog"
)

// History is the part of a schedule's past runs that its record holds. A run is added by the write
// that ends it, so a crash loses none. To keep the record small, a holder copies every few runs to
// pages, which are guard records of their own, and its release then drops them here.
type History struct {
	id     int64  // tells its pages from those of an earlier life of the schedule
	count  int    // of runs so far, which are numbered from 0
	recent string // the lines of the last runs, oldest first, between tabs

	success, failure string // the line of the last of each
}

func (h *History) add(run *runlog.Run) {
	line := run.Line()
	if h.count == 0 {
		h.id = max(run.CompletedAt.UnixMicro(), 1)
	}
	h.count++
	if h.recent == "" {
		h.recent = line
	} else {
		h.recent += "\t" + line
	}
	h.dropBefore(h.count - runlog.Kept) // in case pages cannot be written
	h.noteOutcome(run.Outcome, line)
}

func (h *History) noteOutcome(outcome runlog.Outcome, line string) {
	if outcome == runlog.Succeeded {
		h.success = line
	} else if outcome.IsFailure() {
		h.failure = line
	}
}

// firstRecent returns the number of the oldest run that the record holds.
func (h *History) firstRecent() int {
	if h.recent == "" {
		return h.count
	}
	return max(h.count-strings.Count(h.recent, "\t")-1, 0)
}

func (h *History) dropBefore(number int) {
	for n := h.firstRecent(); n < min(number, h.count); n++ {
		_, h.recent, _ = strings.Cut(h.recent, "\t")
	}
}

func (h *History) newest() string { return h.recent[strings.LastIndexByte(h.recent, '\t')+1:] }

// reconcile compares the history with the record's last run, which is all that an older release
// writes. If they agree, the run gets the details that only the history has.
func (h *History) reconcile(last *runlog.Run) {
	if last.Outcome == 0 {
		*h = History{}
		return
	}
	if h.recent != "" {
		newest, _ := runlog.Parse(h.newest()) // one that is corrupt agrees with nothing
		h.noteOutcome(newest.Outcome, h.newest())
		if newest.StartedAt.Equal(last.StartedAt) && newest.DueAt.Equal(last.DueAt) &&
			newest.Attempt == last.Attempt && newest.Outcome == last.Outcome {
			last.Backfill, last.Passed = newest.Backfill, newest.Passed
			return
		}
	}
	h.add(last)
}

// LastSuccess returns the last run that succeeded, however old, or the zero value.
func (h *History) LastSuccess() runlog.Run { return parseOrZero(h.success) }

// LastFailure returns the last run that failed, however old, or the zero value.
func (h *History) LastFailure() runlog.Run { return parseOrZero(h.failure) }

func parseOrZero(line string) (run runlog.Run) {
	if line != "" {
		run, _ = runlog.Parse(line)
	}
	return run
}

// Pages are written in a ring, which is large enough for runlog.Kept runs wherever they begin.
const (
	runsPerPage = 20
	pagesInRing = runlog.Kept/runsPerPage + 1

	// pagePrefix is a control character, which no schedule's name has.
	pagePrefix = "\x01"
)

func pageName(schedule string, number int) string {
	hash := sha256.Sum256([]byte(schedule))
	return fmt.Sprintf("%s%x:%d", pagePrefix, hash[:16], number%pagesInRing)
}

// page is a header and then a line for each run, which is empty until that run is known.
type page struct {
	history int64
	number  int
	lines   [runsPerPage]string
}

const pageHeader = "belfry history %d page %d"

// readPage gives a page of no history for data that is missing or damaged, so that it is replaced.
func readPage(data []byte) (p page) {
	header, body, _ := strings.Cut(string(data), "\n")
	if _, err := fmt.Sscanf(header, pageHeader, &p.history, &p.number); err != nil {
		return page{}
	}
	copy(p.lines[:], strings.Split(body, "\n"))
	return p
}

func (p *page) encode() []byte {
	return fmt.Appendf(nil, pageHeader+"\n%s", p.history, p.number, strings.Join(p.lines[:], "\n"))
}

// archive copies the recent runs to their pages.
func (c *Client) archive(ctx context.Context, schedule string, h History) error {
	lines, next := strings.Split(h.recent, "\t"), h.firstRecent()
	for len(lines) > 0 {
		n := min(len(lines), runsPerPage-next%runsPerPage)
		if err := c.writePage(ctx, schedule, h.id, next, lines[:n]); err != nil {
			return err
		}
		lines, next = lines[n:], next+n
	}
	return nil
}

// writePage stores lines that belong on one page, beginning with the run of the given number.
func (c *Client) writePage(ctx context.Context, schedule string, history int64, first int, lines []string) error {
	number := first / runsPerPage
	name := pageName(schedule, number)
	reply, err := c.pages.load(ctx, name)
	if err != nil {
		return err
	}
	p := readPage(reply.Data)
	if p.history == history && p.number > number {
		return nil // this process was frozen while the ring went round
	}
	if p.history != history || p.number != number {
		p = page{history: history, number: number}
	}
	copy(p.lines[first%runsPerPage:], lines)

	w := Write{Name: name, Expect: reply.Version, Version: ident.NewVersion(), Data: p.encode()}
	reply, err = c.pages.swap(ctx, w)
	if err == nil && reply.Version != w.Version {
		return errors.New("another instance has written the page")
	}
	return err
}

// Runs returns up to limit of a schedule's last runs, newest first. Its errors are those of Read, or
// why the record cannot be read.
func (c *Client) Runs(ctx context.Context, schedule string, limit int) ([]runlog.Run, error) {
	entry, err := c.Read(ctx, schedule)
	if err != nil || entry.Err != nil {
		return nil, cmp.Or(err, entry.Err)
	}
	limit = min(limit, runlog.Kept)
	h := &entry.Record.History
	oldest := max(h.count-limit, 0)
	lines, err := c.archivedLines(ctx, schedule, h, oldest)
	if err != nil {
		return nil, err
	}
	lines = append(lines, strings.Split(h.recent, "\t")...)

	var runs []runlog.Run
	for _, line := range slices.Backward(lines) {
		if run, err := runlog.Parse(line); err == nil && len(runs) < limit { // a lost page leaves a gap
			runs = append(runs, run)
		}
	}
	return runs, nil
}

// archivedLines reads from the pages the runs from the given number up to those in the record.
func (c *Client) archivedLines(ctx context.Context, schedule string, h *History, oldest int) ([]string, error) {
	end := h.firstRecent()
	if oldest >= end {
		return nil, nil
	}
	var names []string
	for number := oldest / runsPerPage; number*runsPerPage < end; number++ {
		names = append(names, pageName(schedule, number))
	}
	replies, err := c.loadAll(ctx, names)
	if err != nil {
		return nil, err
	}
	var lines []string
	for i, reply := range replies {
		if err := reply.check(); err != nil {
			return nil, err
		}
		if p := readPage(reply.Data); p.history == h.id && p.number == oldest/runsPerPage+i {
			start := p.number * runsPerPage
			lines = append(lines, p.lines[max(oldest-start, 0):min(end-start, runsPerPage)]...)
		}
	}
	return lines, nil
}

// deletePages deletes the pages of the given schedules.
func (c *Client) deletePages(ctx context.Context, schedules ...string) error {
	var names []string
	for _, schedule := range schedules {
		for number := range pagesInRing {
			names = append(names, pageName(schedule, number))
		}
	}
	replies, err := c.loadAll(ctx, names)
	if err != nil {
		return err
	}
	var deletes []Write
	for i, reply := range replies {
		if err := reply.check(); err != nil {
			return err
		}
		if reply.Version != 0 {
			deletes = append(deletes, Write{Name: names[i], Expect: reply.Version})
		}
	}
	return c.deleteAll(ctx, deletes)
}
