package main

import (
	"errors"
	"strings"
	"testing"
)

func TestTheTableJudgesTheMedianRatio(t *testing.T) {
	rounds := func(values ...float64) (outcomes []outcome) {
		for _, value := range values {
			outcomes = append(outcomes, outcome{result: result{Value: value}})
		}
		return outcomes
	}
	tests := []struct {
		name         string
		unit         unit
		ours, theirs []outcome
		want         string
	}{
		{"a higher rate is better", perSecond, rounds(30_000, 12_345, 9000), rounds(10_000, 5000, 9000),
			"| 12,300/s | peer 9,000/s | 2.47x (1.00 to 3.00) | 2x | met |"},
		{"a longer time is worse", milliseconds, rounds(4), rounds(2),
			"| 4.00 ms | peer 2.00 ms | 0.500x | 2x | **missed** |"},
		{"one failed round fails the row", perSecond, append(rounds(100, 100), outcome{err: errors.New("ran twice")}), rounds(1, 1, 1),
			"| failed | peer 1.00/s |  | 2x | **failed** |"},
		{"Belfry alone has no verdict", perSecond, rounds(100), nil,
			"| 100/s |  |  |  |  |"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := row{name: "row", unit: test.unit, contenders: []contender{ours(nil), peer("peer", 2, nil)}}
			var table strings.Builder
			printTable(&table, []row{r}, map[entry][]outcome{{"row", belfryLibrary}: test.ours, {"row", "peer"}: test.theirs})
			if !strings.Contains(table.String(), test.want) {
				t.Errorf("want a line with %s in:\n%s", test.want, &table)
			}
		})
	}
}

// A child process finds its measurement by these names.
func TestEveryContenderHasItsOwnName(t *testing.T) {
	seen := map[entry]bool{}
	for _, s := range suites() {
		for _, r := range s.rows {
			for _, c := range r.contenders {
				e := entry{r.fullName(), c.name}
				if seen[e] {
					t.Errorf("%v stands twice", e)
				}
				seen[e] = true
			}
		}
	}
}
