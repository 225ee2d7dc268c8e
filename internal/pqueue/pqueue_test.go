package pqueue

import (
	"math/rand/v2"
	"testing"
)

func TestFirstIsAlwaysTheLowest(t *testing.T) {
	type item struct{ link Link[item] }
	random := rand.New(rand.NewPCG(1, 2))
	var queue Queue[item]
	items := make([]item, 40)
	queue.Remove(&items[0].link) // it is in no queue
	for step := range int64(20_000) {
		chosen := &items[random.IntN(len(items))]
		if chosen.link.Queued() {
			queue.Remove(&chosen.link)
		} else {
			queue.Push(chosen, &chosen.link, Rank{random.Int64N(20) / 18, step})
		}

		var lowest *item
		queued := 0
		for i := range items {
			if !items[i].link.Queued() {
				continue
			}
			queued++
			if lowest == nil || items[i].link.rank.before(lowest.link.rank) {
				lowest = &items[i]
			}
		}
		if queue.First() != lowest || queue.Len() != queued {
			t.Fatalf("step %d: first is %v of %d, want %v of %d", step, queue.First(), queue.Len(), lowest, queued)
		}
	}
}
