package dashboard

import (
	"slices"
	"strings"

	"github.com/belfry-go/belfry"
)

type scheduleCounts struct {
	All       int `json:"all"`
	Attention int `json:"attention"`
	Running   int `json:"running"`
	Paused    int `json:"paused"`
}

func (c *scheduleCounts) add(s listState) {
	c.All++
	if s.rank < rankFine {
		c.Attention++
	}
	if s.running {
		c.Running++
	}
	if s.paused {
		c.Paused++
	}
}

// The ranks of schedules in the list. To be running is none, or rows would jump about.
const (
	rankTroubled = iota
	rankFailing
	rankFine
)

// scheduleQuery is what a request asks of a list of schedules, and gathers the answer.
type scheduleQuery struct {
	show   string
	search nameSearch
	page   *paging
	counts scheduleCounts
}

func readScheduleQuery(r *request) (q *scheduleQuery, err error) {
	q = &scheduleQuery{show: strings.ToLower(r.typed("show"))}
	if !slices.Contains([]string{"", "attention", "running", "paused"}, q.show) {
		return nil, badParam("show", q.show, "attention, running or paused")
	}
	q.search, err = readNameSearch(r)
	if err != nil {
		return nil, err
	}
	q.page, err = readPaging(r)
	return q, err
}

// offer counts a schedule that matches the search, and lists it if it is of the sort to show.
func (q *scheduleQuery) offer(at position, s listState) {
	q.counts.add(s)
	if q.show == "" || q.show == "attention" && s.rank < rankFine || q.show == "running" && s.running || q.show == "paused" && s.paused {
		q.page.offer(at)
	}
}

// listState is what a list needs to know of a schedule in order to count and sort it.
type listState struct {
	rank            int8
	running, paused bool
}

func listStateOf(s belfry.Summary) listState {
	st := listState{rankFine, s.Running, s.Paused}
	switch {
	case s.Troubled:
		st.rank = rankTroubled
	case s.LastOutcome.IsFailure(), s.LastOutcome == belfry.Canceled && !s.Running:
		st.rank = rankFailing
	}
	return st
}
