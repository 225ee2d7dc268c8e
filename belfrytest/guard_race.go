package belfrytest

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/belfry-go/belfry"
)

// race has several callers create, and then update, the same records at once. Each lists them in
// another order, which deadlocks a store that locks them as they come.
func (c guardCheck) race() {
	const callers, names, rounds = 6, 30, 10
	current := map[string]int64{}
	for i := range names {
		current[fmt.Sprint(c.prefix, i)] = 0
	}
	for range rounds {
		var wg sync.WaitGroup
		winners := make([]map[string]int64, callers)
		for i := range winners {
			wg.Go(func() { winners[i] = c.contend(current) })
		}
		wg.Wait()
		for name := range current {
			r := c.load(name[len(c.prefix):])
			if r.Version == current[name] || string(r.Data) != strconv.FormatInt(r.Version, 10) {
				c.t.Fatalf("after a race from version %d, %q has version %d and data %q", current[name], name, r.Version, r.Data)
			}
			for _, seen := range winners {
				if version, ok := seen[name]; ok && version != r.Version {
					c.t.Fatalf("a racing Swap of %q returned version %d, but the winner was %d", name, version, r.Version)
				}
			}
			current[name] = r.Version
		}
	}
}

// contend tries to replace every record, and returns the versions that it was told stand now.
func (c guardCheck) contend(current map[string]int64) map[string]int64 {
	var writes []belfry.GuardWrite
	for name, expect := range current {
		version := rand.Int64N(1<<62) + 1
		writes = append(writes, belfry.GuardWrite{Name: name, Expect: expect, Version: version, Data: strconv.AppendInt(nil, version, 10)})
	}
	rand.Shuffle(len(writes), func(i, j int) { writes[i], writes[j] = writes[j], writes[i] })
	records, err := c.guard.Swap(c.t.Context(), writes)
	if err != nil || len(records) != len(writes) {
		c.t.Errorf("a racing Swap of %d names returned %d records and the error %v", len(writes), len(records), err)
		return nil
	}
	seen := map[string]int64{}
	for i, r := range records {
		if r.Err == nil { // a guard may report a record that a rival has locked
			seen[writes[i].Name] = r.Version
		}
	}
	return seen
}
