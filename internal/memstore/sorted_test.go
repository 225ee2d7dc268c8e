package memstore

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func compareInts(a, b *int) int { return cmp.Compare(*a, *b) }

func TestSortedSetAgreesWithASortedSlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	items := make([]*int, 8*chunkSize)
	for i := range items {
		items[i] = &i
	}
	set := sortedBy(compareInts)
	var want []*int
	for step := range 30_000 {
		item, growing := items[random.IntN(len(items))], step/7500%2 == 0
		at, present := slices.BinarySearchFunc(want, item, compareInts)
		switch {
		case !present && growing:
			set.add(item)
			want = slices.Insert(want, at, item)
		case present && (!growing || step%5 == 0):
			set.remove(item)
			want = slices.Delete(want, at, at+1)
		}
		if step%50 != 0 {
			continue
		}

		pivot := items[random.IntN(len(items))]
		reached := func(n *int) bool { return *n >= *pivot }
		at, present = slices.BinarySearchFunc(want, pivot, compareInts)
		below := slices.Collect(set.before(reached))
		slices.Reverse(below)
		if set.size != len(want) || !slices.Equal(slices.Collect(set.all), want) || (set.find(pivot) != nil) != present ||
			!slices.Equal(slices.Collect(set.from(reached)), want[at:]) || !slices.Equal(below, want[:at]) {
			t.Fatalf("step %d: the set differs from the slice, around %d", step, *pivot)
		}
	}
}

func TestShortlistKeepsTheLowest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for limit := range 40 {
		sources := make([][]*int, 1+random.IntN(6))
		var all []*int
		for n := range 30 {
			source := random.IntN(len(sources))
			sources[source], all = append(sources[source], &n), append(all, &n)
		}
		list := shortlist[int]{compare: compareInts, limit: limit}
		for _, source := range sources {
			for _, n := range source {
				if !list.offer(n) {
					break
				}
			}
		}
		if !slices.Equal(list.lowest(), all[:min(limit, len(all))]) {
			t.Fatalf("wrong items for a limit of %d", limit)
		}
	}
}
