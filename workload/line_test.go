package workload

import (
	"math/rand/v2"
	"testing"
)

func TestLineAlwaysShowsTheLowest(t *testing.T) {
	type item struct{ link link[item] }
	random := rand.New(rand.NewPCG(1, 2))
	var l line[item]
	items := make([]item, 40)
	for step := range int64(20_000) {
		if it := &items[random.IntN(len(items))]; it.link.item == nil {
			l.push(it, &it.link, rank{random.Int64N(20) / 18, step})
		} else {
			l.remove(&it.link)
		}
		var lowest *link[item]
		n := 0
		for i := range items {
			if k := &items[i].link; k.item != nil {
				if n++; lowest == nil || k.rank.before(lowest.rank) {
					lowest = k
				}
			}
		}
		if l.first() != lowest || l.len != n {
			t.Fatalf("step %d: first is %v of %d, want %v of %d", step, l.first(), l.len, lowest, n)
		}
	}
}
