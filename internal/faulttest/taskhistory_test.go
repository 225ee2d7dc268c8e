//go:build unix

package faulttest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// taskHistory is everything that the workers have reported of tasks.
type taskHistory struct {
	fail func(string, ...any)

	mu           sync.Mutex
	tasks        map[int64]*story
	bulks        [][]*story
	ended        map[workload.TaskID]workload.State
	startedAt    map[int]int64 // when each member last started a task
	acknowledged int
	counts       map[string]int // of what the faults did, to show that the checks had something to find
}

// story is the life of one task.
type story struct {
	n        int64
	style    style
	way      way
	id       workload.TaskID // once it is acknowledged
	starts   []start
	saves    []save // that the store acknowledged
	canceled bool
	awaited  workload.State
	result   mark // as Await gave it
	stored   int  // how many records it has in the end
}

type start struct {
	token uint64
	from  mark
	at    int64
}

type save struct {
	mark
	since int64
}

func (m mark) compare(other mark) int {
	return cmp.Or(cmp.Compare(m.Token, other.Token), cmp.Compare(m.Step, other.Step))
}

func newTaskHistory(t *testing.T) *taskHistory {
	return &taskHistory{
		fail: limited(t), tasks: map[int64]*story{}, ended: map[workload.TaskID]workload.State{},
		startedAt: map[int]int64{}, counts: map[string]int{},
	}
}

// story makes room for a task that is new, since its start may be heard of before its submission.
func (h *taskHistory) story(n int64) *story {
	if h.tasks[n] == nil {
		h.tasks[n] = &story{n: n}
	}
	return h.tasks[n]
}

func (h *taskHistory) add(member int, s taskSighting) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch s.What {
	case "submit":
		stories := make([]*story, s.Count)
		for i := range stories {
			stories[i] = h.story(s.N + int64(i))
			stories[i].style, stories[i].way = s.Style, s.Way
		}
		if s.Way == inBulk {
			h.bulks = append(h.bulks, stories)
		}
	case "acknowledged":
		for i, id := range s.IDs {
			switch task := h.story(s.N + int64(i)); {
			case task.id == "":
				task.id = id
				h.acknowledged++
			case task.id != id:
				h.fail("one key gave two tasks: %s and %+v", id, task)
			}
		}
	case "start":
		task := h.story(s.N)
		task.starts, h.startedAt[member] = append(task.starts, start{s.Token, s.Mark, s.At}), s.At
		if s.Mark != (mark{}) {
			h.counts["resumed"]++
		}
	case "saved":
		task := h.story(s.N)
		task.saves = append(task.saves, save{s.Mark, s.Since})
	case "cancel":
		h.story(s.N).canceled = true
	case "awaited":
		task := h.story(s.N)
		task.awaited, task.result = s.State, s.Mark
	case "ended":
		for _, id := range s.IDs {
			if before, twice := h.ended[id]; twice {
				h.fail("task %s ended twice: %v and %v", id, before, s.State)
			}
			h.ended[id] = s.State
		}
	default:
		h.counts[s.What]++
	}
}

func (h *taskHistory) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.acknowledged
}

// untested names something that the faults have not yet brought about, if there is any.
func (h *taskHistory) untested() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, what := range []string{"refused", "resumed", "rolled back"} {
		if h.counts[what] == 0 {
			return what
		}
	}
	return ""
}

// working returns a check that so many members have started a task since now.
func (h *taskHistory) working(members int) func() error {
	since := time.Now().UnixNano()
	return func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		working := 0
		for _, at := range h.startedAt {
			if at > since {
				working++
			}
		}
		if working < members {
			return fmt.Errorf("only %d members start tasks", working)
		}
		return nil
	}
}

// The methods below are for when the processes have ended.

// verifyRecord checks a task's final record against its story.
func (h *taskHistory) verifyRecord(r *driver.Record) {
	var o order
	var result mark
	if err := json.Unmarshal(r.Payload, &o); err != nil || h.tasks[o.N] == nil {
		h.fail("nobody submitted %s, with the payload %.200q", r.ID, r.Payload)
		return
	}
	task := h.tasks[o.N]
	if task.stored++; task.id != "" && task.id != r.ID {
		h.fail("stored as %s: %+v", r.ID, task)
	}
	if r.State == workload.Completed {
		if err := json.Unmarshal(r.Result, &result); err != nil || result.Token != r.Token || !task.started(r.Token) {
			h.fail("the result %q is not that of the last owner, with token %d: %+v", r.Result, r.Token, task)
		}
	}
	if slices.ContainsFunc(task.starts, func(s start) bool { return s.token > r.Token }) {
		h.fail("started after it ended with token %d: %+v", r.Token, task)
	}
	if written := h.ended[r.ID]; written != 0 && written != r.State {
		h.fail("it ended as %v, and is now %v: %+v", written, r.State, task)
	}
	if task.awaited != 0 && (task.awaited != r.State || task.result != result) {
		h.fail("it is %v with the result %+v, which Await did not say: %+v", r.State, result, task)
	}
	var cause string
	if r.Notes != nil && len(r.Notes.Errors) > 0 {
		cause = r.Notes.Errors[len(r.Notes.Errors)-1].Cause
	}
	if !task.mayEnd(r.State, cause) {
		h.fail("it is %v, with the notes %+v: %+v", r.State, r.Notes, task)
	}
	h.counts[r.State.String()]++
	if task.id == "" {
		h.counts["stored without acknowledgement"]++
	}
	if task.style == once && cause == "lost" {
		h.counts["at most once, and lost"]++
	}
}

func (s *story) started(token uint64) bool {
	return slices.ContainsFunc(s.starts, func(s start) bool { return s.token == token })
}

func (s *story) mayEnd(state workload.State, cause string) bool {
	switch s.style {
	case once:
		return state == workload.Completed || state == workload.Failed && cause == "lost" || state == workload.Canceled && cause == "stopped"
	case doomed:
		return state == workload.Failed && cause == ""
	case hanging:
		return state == workload.Expired || state == workload.Canceled && s.canceled
	}
	return state == workload.Completed
}

// verifyStories follows verifyRecord. The ledger gives the number of rows for each task and step.
func (h *taskHistory) verifyStories(ledger map[int64][taskSteps + 1]int) {
	for _, task := range h.tasks {
		switch {
		case task.stored > 1:
			h.fail("stored twice: %+v", task)
		case task.stored == 0 && (task.id != "" || len(task.starts) > 0):
			h.fail("lost: %+v", task)
		case task.way == rolledBack && task.stored+len(task.starts) > 0:
			h.fail("outlived its rollback: %+v", task)
		case task.style == once && len(task.starts) > 1:
			h.fail("an at-most-once task started twice: %+v", task)
		}
		var rows [taskSteps + 1]int
		for step := range rows {
			if step == 0 && task.way == committed || step > 0 && task.style == booked {
				rows[step] = task.stored
			}
		}
		if ledger[task.n] != rows {
			h.fail("the ledger has %v rows for its steps, want %v: %+v", ledger[task.n], rows, task)
		}
		h.verifyAttempts(task)
	}
	for _, bulk := range h.bulks {
		if slices.ContainsFunc(bulk, func(s *story) bool { return s.stored != bulk[0].stored }) {
			h.fail("only a part of the %d tasks from number %d was stored", len(bulk), bulk[0].n)
		}
	}
}

// verifyAttempts checks that each attempt began from everything that earlier ones were told they
// had saved. A write that is accepted after a takeover fails that, and so does a lost one.
func (h *taskHistory) verifyAttempts(task *story) {
	slices.SortFunc(task.starts, func(a, b start) int { return cmp.Compare(a.token, b.token) })
	for i, s := range task.starts {
		if i > 0 {
			h.counts["started again"]++
			if before := task.starts[i-1]; before.token == s.token || s.from.compare(before.from) < 0 {
				h.fail("token %d was granted twice, or its checkpoint went back: %+v", s.token, task)
			}
		}
		if s.from != (mark{}) {
			if s.from.Token >= s.token || !task.started(s.from.Token) {
				h.fail("token %d resumed from a checkpoint that no earlier attempt wrote: %+v", s.token, task)
			}
		}
		for _, saved := range task.saves {
			switch {
			case saved.Token >= s.token || saved.compare(s.from) <= 0:
			case saved.since > s.at:
				h.fail("a stale worker wrote %+v after token %d had started: %+v", saved.mark, s.token, task)
			default:
				h.fail("token %d did not see the checkpoint %+v: %+v", s.token, saved.mark, task)
			}
		}
	}
}
