//go:build unix

package faulttest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// TestScheduleEditsUnderFaults is described in docs/fault-tests.md.
func TestScheduleEditsUnderFaults(t *testing.T) {
	if *long == 0 {
		OnEach(t, []Kind{SQLite, Postgres}, func(t *testing.T, store *Store) {
			tormentStored(t, store, editorConfig{Lease: time.Second, Steady: 4, Editors: 2})
		})
		return
	}
	for _, kind := range SQLKinds {
		t.Run(string(kind), func(t *testing.T) {
			tormentStored(t, StartStore(t, kind), editorConfig{Lease: 2 * time.Second, Steady: 100, Editors: 10})
		})
	}
}

// editorHistory is what the processes have reported.
type editorHistory struct {
	mu      sync.Mutex
	runs    int
	retired map[string]editorReport // by generation
	ways    map[string]int          // counts those that had made a task, and those that were rolled back
}

func (h *editorHistory) add(r editorReport) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.Generation == "" {
		h.runs++
		return
	}
	h.retired[r.Generation] = r
	if r.Tasks > 0 || r.How == byRollback {
		h.ways[r.How]++
	}
}

// lacks returns what has yet to happen for the test to mean something.
func (h *editorHistory) lacks(runs int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, how := range retirements {
		if h.ways[how] == 0 {
			return fmt.Errorf("no definition has been retired by %s", how)
		}
	}
	if h.runs < runs {
		return fmt.Errorf("only %d of %d runs have happened", h.runs, runs)
	}
	return nil
}

func tormentStored(t *testing.T, store *Store, config editorConfig) {
	client := connect(t, store.Address)
	observer := newTasks(t, workload.Options{Store: client.Tasks})
	for i := range config.Steady {
		check(t, scheduleSteady(t.Context(), observer, i, nil))
	}
	h, began := &editorHistory{retired: map[string]editorReport{}, ways: map[string]int{}}, time.Now()
	start := func(member int, a Address) *Process {
		config.Store, config.Skew = a, Skews[member]
		config.Life++
		return editorRole.Start(t, config, h.add)
	}
	fleet, rng := StartFleet(t, store, start), rand.New(rand.NewPCG(*seed, 0))
	for round := 0; round == 0 || *long > 0 && h.lacks(*long) != nil; round++ {
		fleet.Torment(rng, config.Lease, func() int { return rng.IntN(len(Skews)) })
	}
	Await(t, func() error { return h.lacks(1) })
	fleet.Stop()
	ended := time.Now()

	// One more process, which edits nothing, works off what the fleet has left.
	config.Editors = 0
	last := start(0, store.Address)
	client = connect(t, store.Address) // the server has been restarted
	schedules := newTasks(t, workload.Options{Store: client.Tasks}).Schedules()
	for i := range config.Steady {
		check(t, schedules.Resume(t.Context(), steadyName(i)))
	}
	awaitAndPauseAll(t, schedules, ended)
	Await(t, func() error { return settled(t, client.Tasks) })
	last.Stop()

	tasks := readStoredTasks(t, client.Tasks)
	for i := range config.Steady {
		verifySteady(t, schedules, steadyName(i), tasks.dueTimes[steadyName(i)], began, ended)
	}
	for generation, r := range h.retired {
		if got := tasks.generations[generation]; got != r.Tasks {
			t.Errorf("definition %s had made %d tasks when it was retired by %s, and has now made %d", generation, r.Tasks, r.How, got)
		}
	}
	t.Logf("%s, seed %d: %d tasks of %d schedules in %v\nfaults: %v\ndefinitions retired: %d, of which had run or were rolled back: %v",
		store.Kind, *seed, tasks.count, len(tasks.dueTimes), ended.Sub(began).Round(time.Second), fleet, len(h.retired), h.ways)
}

// awaitAndPauseAll pauses each steady schedule once it has caught up with a time, and the others at once. It
// returns when every task has finished, and its schedule knows that.
func awaitAndPauseAll(t *testing.T, schedules *workload.Schedules, caughtUp time.Time) {
	Await(t, func() (busy error) {
		for filter := (workload.ScheduleFilter{}); ; {
			page, err := schedules.List(t.Context(), filter)
			if err != nil {
				return err
			}
			for _, s := range page.Schedules {
				if !s.Paused && (s.Group != steadyGroup || s.NextDue.After(caughtUp)) {
					check(t, schedules.Pause(t.Context(), s.Name))
				}
				if !s.Paused || s.Running {
					busy = fmt.Errorf("this schedule does not come to rest: %+v", s)
				}
			}
			if page.Next == "" {
				return busy
			}
			filter.After = page.Next
		}
	})
}

// settled returns an error while a task is unfinished, as one of a deleted schedule may be, or its end has yet
// to be recorded.
func settled(t *testing.T, store workload.Store) error {
	if err := unfinished(t, store); err != nil {
		return err
	}
	marks, err := store.Marks(t.Context(), 0, 1)
	if len(marks) > 0 {
		return fmt.Errorf("this mark is not handled: %q", marks[0].Data)
	}
	return err
}

type storedTasks struct {
	count       int
	dueTimes    map[string][]time.Time // by schedule, in order
	generations map[string]int
}

// readStoredTasks reads every task, and checks that no occurrence has two.
func readStoredTasks(t *testing.T, store workload.Store) storedTasks {
	tasks := storedTasks{dueTimes: map[string][]time.Time{}, generations: map[string]int{}}
	eachRecord(t, store, func(r *driver.Record) {
		var result remembered
		if err := json.Unmarshal(r.Result, &result); err != nil {
			t.Fatalf("task %s is %v, and has no result: %v", r.ID, r.State, err)
		}
		if generation := r.Spec.Metadata[generationKey]; strings.TrimSpace(result.Args) != generation {
			t.Errorf("a task of definition %q had the arguments %q", generation, result.Args)
		}
		tasks.count++
		tasks.generations[r.Spec.Metadata[generationKey]]++
		tasks.dueTimes[result.Name] = append(tasks.dueTimes[result.Name], result.DueAt)
	})
	for name, times := range tasks.dueTimes {
		slices.SortFunc(times, time.Time.Compare)
		for i := 1; i < len(times); i++ {
			if times[i].Equal(times[i-1]) {
				t.Errorf("%s has two tasks for %v", name, times[i])
			}
		}
	}
	return tasks
}

// verifySteady checks that a schedule which catches up has a task for every second, and each once in its history.
func verifySteady(t *testing.T, schedules *workload.Schedules, name string, times []time.Time, began, ended time.Time) {
	if len(times) == 0 || times[0].After(began.Add(time.Second)) || times[len(times)-1].Before(ended.Add(-time.Second)) {
		t.Errorf("%s should have run from %v to %v, and has %v", name, began, ended, times)
		return
	}
	for i := 1; i < len(times); i++ {
		if times[i].Sub(times[i-1]) > time.Second {
			t.Errorf("%s has no task between %v and %v", name, times[i-1], times[i])
		}
	}

	runs, err := schedules.Runs(t.Context(), name, 0)
	check(t, err)
	seen := map[int64]bool{}
	for _, run := range runs {
		if seen[run.DueAt.Unix()] || run.Outcome != belfry.Succeeded || !slices.ContainsFunc(times, run.DueAt.Equal) {
			t.Errorf("the history of %s should not have %+v", name, run)
		}
		seen[run.DueAt.Unix()] = true
	}
	if len(runs) != min(len(times), 100) {
		t.Errorf("%s made %d tasks, and its history has %d", name, len(times), len(runs))
	}
}
