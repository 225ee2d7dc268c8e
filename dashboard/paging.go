package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// position is where a row stands in a list, and so the cursor of the page that follows it.
type position struct {
	rank int64
	name string
}

func (p position) compare(q position) int {
	if p.rank != q.rank {
		return cmp.Compare(p.rank, q.rank)
	}
	return strings.Compare(p.name, q.name)
}

func (p position) String() string { return fmt.Sprintf("%d:%s", p.rank, p.name) }

// paging picks one page from rows that come in any order, and says which part of the list that is.
type paging struct {
	Matched int    `json:"matched"`       // on all pages
	Offset  int    `json:"offset"`        // how many come before this one
	Next    string `json:"next,omitzero"` // the after parameter of the next page

	after *position
	size  int
	rows  []position // the first after the cursor, in order
}

func readPaging(r *request) (*paging, error) {
	size, err := r.pageSize()
	cursor := r.params.Get("after")
	if err != nil || cursor == "" {
		return &paging{size: size}, err
	}
	rankText, name, _ := strings.Cut(cursor, ":")
	rank, err := strconv.ParseInt(rankText, 10, 64)
	if err != nil {
		return nil, badParam("after", cursor, "the next of an earlier page")
	}
	return &paging{size: size, after: &position{rank, name}}, nil
}

// offer keeps a row if it belongs on the page. Most lose at the first comparison, so nothing near the
// size of the list is ever sorted.
func (g *paging) offer(p position) {
	g.Matched++
	switch {
	case g.after != nil && p.compare(*g.after) <= 0:
		g.Offset++
	case len(g.rows) < g.size || p.compare(g.rows[g.size-1]) < 0:
		i, _ := slices.BinarySearchFunc(g.rows, p, position.compare)
		g.rows = slices.Insert(g.rows[:min(len(g.rows), g.size-1)], i, p)
	}
}

// finish is called after the last offer. It returns the names on the page, in order, and then held
// if that is not empty and not among them.
func (g *paging) finish(held string) (names []string) {
	if g.Last() < g.Matched {
		g.Next = g.rows[len(g.rows)-1].String()
	}
	for _, p := range g.rows {
		names = append(names, p.name)
	}
	if held != "" && !slices.Contains(names, held) {
		names = append(names, held)
	}
	return names
}

// First and Last number the page's rows, from 1.
func (g *paging) First() int { return g.Offset + 1 }
func (g *paging) Last() int  { return g.Offset + len(g.rows) }
