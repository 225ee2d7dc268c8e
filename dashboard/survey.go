package dashboard

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/belfry-go/belfry"
)

// place is a schedule's position in a list, and the cursor of the page that follows it.
type place struct {
	rank int64
	name string
}

func (p place) compare(q place) int {
	if p.rank != q.rank {
		return cmp.Compare(p.rank, q.rank)
	}
	return strings.Compare(p.name, q.name)
}

func (p place) String() string { return fmt.Sprintf("%d:%s", p.rank, p.name) }

// paging says which part of a list of schedules a page has.
type paging struct {
	Matched int    `json:"matched"`       // on all pages
	Offset  int    `json:"offset"`        // how many come before this one
	Next    string `json:"next,omitzero"` // the after parameter of the next page

	after  *place
	size   int
	places []place // the first after the cursor, in order
}

// offer keeps p if it belongs on the page. Most lose at the first comparison, so nothing near the
// size of the list is ever sorted.
func (g *paging) offer(p place) {
	g.Matched++
	switch {
	case g.after != nil && p.compare(*g.after) <= 0:
		g.Offset++
	case len(g.places) < g.size || p.compare(g.places[g.size-1]) < 0:
		i, _ := slices.BinarySearchFunc(g.places, p, place.compare)
		g.places = slices.Insert(g.places[:min(len(g.places), g.size-1)], i, p)
	}
}

// First and Last number the page's rows, from 1.
func (g *paging) First() int { return g.Offset + 1 }
func (g *paging) Last() int  { return g.Offset + len(g.places) }

func (r *request) paging() (*paging, error) {
	size, err := r.pageSize()
	g := &paging{size: size}
	if text := r.query.Get("after"); text != "" && err == nil {
		rank, name, _ := strings.Cut(text, ":")
		g.after = &place{name: name}
		if g.after.rank, err = strconv.ParseInt(rank, 10, 64); err != nil {
			err = badParam("after", text, "the next of an earlier page")
		}
	}
	return g, err
}

// survey passes the schedules that match the request's search to rank, and returns a page of those
// that it keeps, lowest rank first.
func (d *dashboard) survey(r *request, rank func(belfry.Summary) (rank int64, keep bool)) (*paging, []schedule, error) {
	g, err := r.paging()
	if err != nil {
		return nil, nil, err
	}
	if err := d.walk(r, func(s belfry.Summary) {
		if rank, keep := rank(s); keep {
			g.offer(place{rank, s.Name})
		}
	}); err != nil {
		return nil, nil, err
	}
	if g.Last() < g.Matched {
		g.Next = g.places[len(g.places)-1].String()
	}
	rows := make([]schedule, 0, len(g.places))
	for _, p := range g.places {
		if report, ok := d.report(p.name); ok {
			rows = append(rows, r.schedule(&report))
		}
	}
	return g, rows, nil
}

// walk keeps offering its core to the schedules that it reads.
func (d *dashboard) walk(r *request, visit func(belfry.Summary)) error {
	words, group := strings.Fields(strings.ToLower(r.param("q"))), r.param("group")
	const mostWords = 10
	if len(words) > mostWords {
		return badParam("q", r.param("q"), fmt.Sprintf("at most %d words", mostWords))
	}
	n := 0
	for s := range d.Scheduler.Summaries() {
		if n++; n%256 == 0 {
			runtime.Gosched()
		}
		if (group == "" || strings.EqualFold(strings.TrimSpace(s.Group), group)) && hasAll(s.Name, s.Group, words) {
			visit(s)
		}
	}
	return nil
}

// hasAll reports whether each word, which is in lower case, is in the name or the group.
func hasAll(name, group string, words []string) bool {
	if len(words) == 0 {
		return true
	}
	name, group = strings.ToLower(name), strings.ToLower(group)
	return !slices.ContainsFunc(words, func(word string) bool {
		return !strings.Contains(name, word) && !strings.Contains(group, word)
	})
}

// report returns a schedule, unless it has been removed.
func (d *dashboard) report(name string) (belfry.ScheduleReport, bool) {
	def, defined := d.Scheduler.Definition(name)
	state, ok := d.Scheduler.State(name)
	return belfry.ScheduleReport{Definition: def, State: state}, defined && ok
}
