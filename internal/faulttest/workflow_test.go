//go:build unix

package faulttest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// TestWorkflowsUnderFaults is described in docs/fault-tests.md.
func TestWorkflowsUnderFaults(t *testing.T) {
	config, batch := sagaConfig{Lease: time.Second, Slots: 12}, 5
	if *long > 0 {
		config, batch = sagaConfig{Lease: 3 * time.Second, Slots: 256}, 500
	}
	OnEach(t, []Kind{SQLite, Postgres}, func(t *testing.T, store *Store) { tormentWorkflows(t, store, config, batch) })
}

func tormentWorkflows(t *testing.T, store *Store, config sagaConfig, batch int) {
	client := connect(t, store.Address)
	createLedger(t, client)
	s := must(workload.New(workload.Options{Store: client.Tasks, Logger: silent}))
	defer s.Close()
	sagas := &sagas{t: t, client: client, scheduler: s, latest: map[stepRun]uint64{}}
	start := func(member int, a Address) *Process {
		config.Store, config.Skew = a, Skews[member]
		return sagaRole.Start(t, config, sagas.add)
	}
	began, fleet := time.Now(), StartFleet(t, store, start)

	var enough atomic.Bool
	var feeding sync.WaitGroup
	defer feeding.Wait()
	defer enough.Store(true)
	feeding.Go(func() {
		for !enough.Load() {
			sagas.feed(batch)
		}
	})
	Await(t, sagas.haveBegun)
	rng := rand.New(rand.NewPCG(*seed, 0))
	for round := 0; round == 0 || sagas.submitted.Load() < int64(*long); round++ {
		if deadline, ok := t.Deadline(); ok && round > 0 && time.Until(deadline) < 5*time.Minute {
			t.Errorf("the test's timeout leaves time only to check the %d workflows so far", sagas.submitted.Load())
			break
		}
		fleet.Torment(rng, config.Lease, func() int { return rng.IntN(len(Skews)) })
		if *long > 0 {
			time.Sleep(calm)
			t.Logf("%d workflows after %v", sagas.submitted.Load(), time.Since(began).Round(time.Second))
		}
	}
	enough.Store(true)
	feeding.Wait()
	fleet.Stop()

	last := start(0, store.Address)
	Await(t, func() error { return unfinished(t, client.Tasks) })
	last.Stop()
	took := time.Since(began)
	t.Logf("%s, seed %d: %d workflows in %v\nfaults: %v\n%s", store.Kind, *seed, sagas.submitted.Load(), took.Round(time.Second), fleet, sagas.verify())
}

// sagas submits, signals and cancels the workflows from outside the fleet, and checks how they have ended.
type sagas struct {
	t         *testing.T
	client    *Client
	scheduler *workload.Scheduler
	submitted atomic.Int64

	mu      sync.Mutex
	latest  map[stepRun]uint64 // the highest token with which each step ran; the keys have none
	repeats int
}

func (s *sagas) add(run stepRun) {
	s.mu.Lock()
	defer s.mu.Unlock()
	step := stepRun{N: run.N, Step: run.Step}
	if s.latest[step] != 0 {
		s.repeats++
	}
	s.latest[step] = max(s.latest[step], run.Token)
}

func (s *sagas) haveBegun() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.latest) == 0 {
		return errors.New("no step has run")
	}
	return nil
}

// insist repeats a call, which a key makes safe, until the store has taken it.
func (s *sagas) insist(call func(context.Context) error) {
	var err error
	for began := time.Now(); time.Since(began) < 2*time.Minute; time.Sleep(50 * time.Millisecond) {
		if err = call(s.t.Context()); err == nil {
			return
		}
	}
	s.t.Error(err)
}

// feed submits a batch once the fleet has room for it, and then signals or cancels each workflow.
func (s *sagas) feed(batch int) {
	time.Sleep(100 * time.Millisecond)
	waiting, err := s.scheduler.Count(s.t.Context(), workload.Filter{Kind: sagaKind.Name(), States: []workload.State{workload.Queued}})
	if err != nil || waiting > 3*batch {
		return
	}
	first := s.submitted.Load()
	tasks := make([]workload.Submission[int64], batch)
	for i := range tasks {
		n := first + int64(i)
		tasks[i] = workload.Submission[int64]{Args: n, Options: workload.TaskOptions{Key: fmt.Sprint(n), Unique: workload.WhileRetained}}
	}
	var ids []workload.TaskID
	s.insist(func(ctx context.Context) (err error) {
		ids, err = sagaKind.SubmitEach(ctx, s.scheduler, tasks)
		return err
	})
	s.submitted.Add(int64(len(ids)))

	var calls errgroup.Group
	for i, id := range ids {
		calls.Go(func() error {
			n := first + int64(i)
			if isCanceled(n) {
				time.Sleep(rand.N(300 * time.Millisecond)) // at any point of its run
				s.insist(func(ctx context.Context) error { return s.scheduler.Cancel(ctx, id) })
				return nil
			}
			for sends := 0; sends == 0 || sends == 1 && n%10 == 0; sends++ {
				s.insist(func(ctx context.Context) error {
					return sagaSignal.Send(ctx, s.scheduler, id, "from outside", workload.SignalOptions{Key: "outside"})
				})
			}
			return nil
		})
	}
	_ = calls.Wait() // insist has reported any error
}

// verify reads the whole store, and returns a summary.
func (s *sagas) verify() string {
	ledger := readLedger(s.t, s.client)
	children := map[workload.TaskID]int{}
	var parents []driver.Record
	lost := 0
	eachRecord(s.t, s.client.Tasks, func(r *driver.Record) {
		if r.Notes != nil && slices.ContainsFunc(r.Notes.Errors, func(e driver.AttemptError) bool { return e.Cause == "lost" }) {
			lost++
		}
		if r.Parent != "" {
			children[r.Parent]++
		} else {
			parents = append(parents, *r)
		}
	})
	if int64(len(parents)) != s.submitted.Load() {
		s.t.Errorf("%d workflows are stored, of %d", len(parents), s.submitted.Load())
	}

	var checks errgroup.Group
	checks.SetLimit(500)
	total := 0
	for i := range parents {
		r := &parents[i]
		total += children[r.ID]
		checks.Go(func() error {
			var n int64
			if err := json.Unmarshal(r.Payload, &n); err != nil {
				return err
			}
			if err := s.verifyOne(n, r, children[r.ID], ledger[n][1]); err != nil {
				return fmt.Errorf("workflow %d, which is task %s: %w", n, r.ID, err)
			}
			return nil
		})
	}
	check(s.t, checks.Wait())
	return fmt.Sprintf("%d children, %d tasks lost a lease, %d steps ran, %d repeats of steps that were cut short", total, lost, len(s.latest), s.repeats)
}

func (s *sagas) verifyOne(n int64, r *driver.Record, children, booked int) error {
	if isCanceled(n) {
		if r.State != workload.Canceled || children != 0 && children != 2 {
			return fmt.Errorf("it was cancelled, and is %v with %d children", r.State, children)
		}
		return nil
	}
	var result sagaResult
	if r.State != workload.Completed || json.Unmarshal(r.Result, &result) != nil {
		return fmt.Errorf("it is %v: %+v", r.State, r.Notes)
	}
	wantChildren, wantSteps, wantBooked := []string{fmt.Sprint("first of ", n), fmt.Sprint("second of ", n)}, 2, 0
	if compensates(n) {
		wantChildren[1], wantSteps = "", 3
	}
	if books(n) {
		wantSteps, wantBooked = 3, 1
	}
	slices.Sort(result.Signals)
	if children != 2 || booked != wantBooked || len(result.Tokens) != wantSteps ||
		!slices.Equal(result.Children, wantChildren) || !slices.Equal(result.Signals, []string{"from a child", "from outside"}) {
		return fmt.Errorf("it has %d children, %d rows in the ledger, and the result %+v", children, booked, result)
	}
	for step, token := range result.Tokens {
		if latest := s.latest[stepRun{N: n, Step: step}]; latest != token {
			return fmt.Errorf("step %q was recorded with token %d, and last ran with %d", step, token, latest)
		}
	}

	var diary []string
	for item, err := range sagaOutput.ReadStored(s.t.Context(), s.scheduler, r.ID, 0) {
		if err != nil {
			return err
		}
		diary = append(diary, item.Value)
	}
	if !slices.Equal(slices.Compact(slices.Clone(diary)), []string{"began", "ended"}) {
		return fmt.Errorf("its output is %q", diary)
	}
	return nil
}
