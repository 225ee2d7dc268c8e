//go:build unix

package faulttest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
)

// history is everything that the instances have reported.
type history struct {
	mu          sync.Mutex
	runs        map[string][]*attempt // by schedule
	lives       map[int]*life         // the current one of each member
	succeeded   map[string]int64      // the latest due time, by schedule
	abandoned   map[occurrence]bool
	events      map[string]int
	occurrences int // whose first attempt started
}

type occurrence struct {
	Name string
	Due  int64
}

// life is one process.
type life struct {
	running  map[attemptKey]*attempt
	stalls   []sighting
	activeAt int64
	heardAt  int64
}

type attemptKey struct {
	name  string
	token uint64
}

type attempt struct {
	sighting       // its start
	end      int64 // 0 if its process was killed
	err      string
	life     *life
}

func newHistory() *history {
	return &history{runs: map[string][]*attempt{}, lives: map[int]*life{}, succeeded: map[string]int64{}, abandoned: map[occurrence]bool{}, events: map[string]int{}}
}

// begin notes that a member's process is about to be replaced, and returns the new one's receiver.
func (h *history) begin(member int) func(sighting) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := &life{running: map[attemptKey]*attempt{}}
	h.lives[member] = l
	return func(s sighting) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.add(l, s)
	}
}

func (h *history) add(l *life, s sighting) {
	key := attemptKey{s.Name, s.Token}
	l.heardAt = max(l.heardAt, s.At)
	switch s.What {
	case "start":
		l.running[key] = &attempt{sighting: s, life: l}
		h.runs[s.Name] = append(h.runs[s.Name], l.running[key])
		if s.Attempt == 1 {
			h.occurrences++
		}
	case "end":
		l.running[key].end, l.running[key].err = s.At, s.Err
		delete(l.running, key)
		if s.Err == "" {
			h.succeeded[s.Name] = max(h.succeeded[s.Name], s.Due)
		}
	case "stall":
		l.stalls = append(l.stalls, s)
	case "active":
		l.activeAt = s.At
	case belfry.EventRecoveryAbandoned.String():
		h.abandoned[occurrence{s.Name, s.Due}] = true
	default:
		h.events[s.What]++
	}
}

func (h *history) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.occurrences
}

// busiest returns the member with the most runs in progress.
func (h *history) busiest() (member int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for m, l := range h.lives {
		if len(l.running) > len(h.lives[member].running) {
			member = m
		}
	}
	return member
}

// working returns a check that every member has heard from the guard since now, and that every
// schedule has finished an occurrence that is due after now.
func (h *history) working(schedules int) func() error {
	since := time.Now().UnixNano()
	return func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		for member, l := range h.lives {
			if l.activeAt < since {
				return fmt.Errorf("member %d takes no part", member)
			}
		}
		for i := range schedules {
			if h.succeeded[scheduleName(i)] < since {
				return fmt.Errorf("%s does not run", scheduleName(i))
			}
		}
		return nil
	}
}

// tally counts what the faults did, to show that the checks had something to find.
type tally struct {
	Killed, ClaimLost, Recovered, StaleToken, FrozenOverlaps int
}

// verifyRuns checks the promises of the guard. The processes have ended.
func (h *history) verifyRuns(t *testing.T) (n tally) {
	fail := limited(t)
	for name, runs := range h.runs {
		slices.SortFunc(runs, func(a, b *attempt) int { return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Attempt, b.Attempt)) })
		var open []*attempt // earlier runs that a later one could still overlap
		for i, b := range runs {
			n.add(b)
			if b.At < b.Due {
				fail("started early: %+v", b)
			}
			if b.Attempt > 1 && !keepsLedger(name) {
				fail("granted again without Recover: %+v", b)
			}
			if i > 0 && runs[i-1].Due == b.Due && runs[i-1].Attempt == b.Attempt {
				fail("granted twice: %+v and %+v", runs[i-1], b)
			}
			if i > 0 && runs[i-1].Token >= b.Token {
				fail("the token did not rise: %+v, then %+v", runs[i-1], b)
			}
			open = slices.DeleteFunc(open, func(a *attempt) bool { return a.until() <= b.At })
			for _, a := range open {
				if a.life.stalled(b.At-int64(scheduleLease/5), a.until()) {
					n.FrozenOverlaps++
				} else {
					fail("overlap of %v: %+v and %+v", time.Duration(a.until()-b.At), a, b)
				}
			}
			open = append(open, b)
		}
	}
	if vanished := h.events[belfry.EventRecordVanished.String()]; vanished > 0 {
		t.Errorf("%d records vanished", vanished)
	}
	return n
}

func (n *tally) add(a *attempt) {
	switch {
	case a.end == 0:
		n.Killed++
	case a.err == belfry.ErrClaimLost.Error():
		n.ClaimLost++
	case strings.HasPrefix(a.err, postgres.ErrStaleToken.Error()):
		n.StaleToken++
	}
	if a.Attempt > 1 {
		n.Recovered++
	}
}

// until returns when the run ended, or else the last sign of life of its killed process.
func (a *attempt) until() int64 { return cmp.Or(a.end, a.life.heardAt) }

func (l *life) stalled(from, to int64) bool {
	return slices.ContainsFunc(l.stalls, func(s sighting) bool { return s.Since <= to && s.At >= from })
}

// verifyLedger checks for exactly one row for each granted occurrence, up to each schedule's last
// success. A grant whose job never started still shows, as the next run's previous due time.
func (h *history) verifyLedger(t *testing.T, rows []occurrence) (abandoned int) {
	fail := limited(t)
	granted, booked := map[occurrence]bool{}, map[occurrence]bool{}
	for name, runs := range h.runs {
		for _, a := range runs {
			if keepsLedger(name) {
				granted[occurrence{name, a.Due}], granted[occurrence{name, cmp.Or(a.Previous, a.Due)}] = true, true
			}
		}
	}
	for _, row := range rows {
		if booked[row] || !granted[row] {
			fail("the ledger has a row too many: %+v", row)
		}
		booked[row] = true
	}
	for o := range granted {
		switch {
		case booked[o] || o.Due > h.succeeded[o.Name]:
		case h.abandoned[o]: // after four crashes, as documented
			abandoned++
		default:
			fail("the ledger lacks %+v", o)
		}
	}
	return abandoned
}

// limited is t.Errorf for the first ten failures.
func limited(t *testing.T) func(string, ...any) {
	failures := 0
	return func(format string, args ...any) {
		if failures++; failures <= 10 {
			t.Errorf(format, args...)
		}
	}
}
