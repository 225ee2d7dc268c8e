//go:build unix

package faulttest

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/belfry-go/belfry"
)

// TestGuards has the checks that are the same on every store. They share the servers, which are slow
// to start.
func TestGuards(t *testing.T) {
	OnEach(t, Kinds, func(t *testing.T, store *Store) {
		t.Run("SixteenProcessesOpenAtOnce", func(t *testing.T) { openAtOnce(t, store) })
		t.Run("Linearizable", func(t *testing.T) { linearizable(t, store) })
		t.Run("CorruptRecordFailsAlone", func(t *testing.T) { corruptRecord(t, connect(t, store.Address).Guard) })
	})
}

// opener reports 0 when it is ready, opens the store when asked to stop, and reports the version
// that won the race to create a record.
var opener = NewRole("opener", func(ctx context.Context, a Address, report func(int64)) error {
	report(0)
	<-ctx.Done()
	ctx = context.WithoutCancel(ctx)
	c, err := a.Connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	records, err := c.Guard.Swap(ctx, []belfry.GuardWrite{{Name: "first", Version: 1 + rand.Int64N(1<<50)}})
	if err != nil {
		return err
	}
	report(records[0].Version)
	return records[0].Err
})

func openAtOnce(t *testing.T, store *Store) {
	const n = 16
	reports := make(chan int64, 2*n)
	var processes []*Process
	for range n {
		processes = append(processes, opener.Start(t, store.Address, func(v int64) { reports <- v }))
	}
	for range n {
		<-reports
	}
	var wg sync.WaitGroup
	for _, p := range processes {
		wg.Go(p.Stop)
	}
	wg.Wait()
	close(reports)
	winners := map[int64]int{}
	for version := range reports {
		winners[version]++
	}
	if len(winners) != 1 || winners[0] != 0 {
		t.Errorf("the processes saw these versions win: %v", winners)
	}
}

// guardOp is a read or a write of one record, with its result.
type guardOp struct {
	belfry.GuardWrite
	read, early bool
}

const unknown = -1 // the result of a call that failed

var register = porcupine.NondeterministicModel{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byName := map[string][]porcupine.Operation{}
		for _, op := range history {
			name := op.Input.(guardOp).Name
			byName[name] = append(byName[name], op)
		}
		for _, part := range byName {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() []any { return []any{int64(0)} },
	Step: func(state, input, output any) []any {
		op, after := input.(guardOp), state
		if !op.read && !op.early && state == op.Expect {
			after = op.Version
		}
		switch output {
		case int64(unknown):
			return []any{state, after}
		case after:
			return []any{after}
		}
		return nil
	},
}

// linearizable has clients with separate connections race on a few records, in overlapping batches.
func linearizable(t *testing.T, store *Store) {
	const clients, calls, names = 6, 100, 4
	var mu sync.Mutex
	var history []porcupine.Operation
	var clock, applied, refused atomic.Int64
	var wg sync.WaitGroup
	for id := range clients {
		guard, rng := connect(t, store.Address).Guard, rand.New(rand.NewPCG(*seed, uint64(id)))
		wg.Go(func() {
			seen := map[string]int64{}
			for range calls {
				ops := randomOps(rng, names, seen)
				began := clock.Add(1)
				results := perform(t, guard, ops)
				ended := clock.Add(1)
				mu.Lock()
				for i, op := range ops {
					done := porcupine.Operation{ClientId: id, Input: op, Call: began, Output: results[i], Return: ended}
					switch {
					case results[i] == unknown:
						done.Return = math.MaxInt64
					case !op.read && results[i] == op.Version:
						applied.Add(1)
					case !op.read:
						refused.Add(1)
					}
					seen[op.Name], history = max(results[i], 0), append(history, done)
				}
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	if !porcupine.CheckOperations(register.ToModel(), history) {
		t.Errorf("the history of %d operations is not linearizable", len(history))
	}
	if applied.Load() == 0 || refused.Load() == 0 {
		t.Errorf("%d writes were applied and %d refused, so nothing raced", applied.Load(), refused.Load())
	}
}

func randomOps(rng *rand.Rand, names int, seen map[string]int64) (ops []guardOp) {
	read := rng.IntN(3) == 0
	for _, i := range rng.Perm(names)[:1+rng.IntN(names)] {
		op := guardOp{read: read}
		op.Name = fmt.Sprint("register ", i)
		op.Expect, op.Version = seen[op.Name], 1+rng.Int64N(1<<62)
		op.Data = strconv.AppendInt(nil, op.Version, 10)
		switch rng.IntN(10) {
		case 0:
			op.Version = 0
		case 1:
			op.early, op.NotBefore = true, time.Now().Add(time.Hour)
		}
		ops = append(ops, op)
	}
	return ops
}

// perform returns the version that stood after each operation.
func perform(t *testing.T, guard belfry.Guard, ops []guardOp) []int64 {
	var names []string
	var writes []belfry.GuardWrite
	for _, op := range ops {
		names, writes = append(names, op.Name), append(writes, op.GuardWrite)
	}
	var records []belfry.GuardRecord
	var err error
	if ops[0].read {
		records, err = guard.Load(t.Context(), names)
	} else {
		records, err = guard.Swap(t.Context(), writes)
	}
	if err != nil {
		t.Error(err)
	}
	versions := make([]int64, len(ops))
	for i := range versions {
		if versions[i] = unknown; err != nil || records[i].Err != nil {
			continue
		}
		r := records[i]
		if versions[i] = r.Version; r.Version != 0 && string(r.Data) != strconv.FormatInt(r.Version, 10) {
			t.Errorf("version %d came with the data of %q", r.Version, r.Data)
		}
	}
	return versions
}
