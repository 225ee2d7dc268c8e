package main

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

// contender is one library's way of doing a job.
type contender struct {
	name    string
	target  float64 // how many times better Belfry aims to be; 0 for no target
	measure func() result
}

// result is one measurement, with anything that qualifies it, such as dropped runs.
type result struct {
	value float64
	note  string
}

// compare measures the contenders in turn, round after round, and prints each one's median with
// its ratio to the first, which is Belfry. A ratio above 1 is in Belfry's favour: less is better,
// unless the unit ends in "/s".
func compare(job, unit string, contenders ...contender) { report(job, unit, true, contenders) }

// list is compare without the ratios.
func list(job, unit string, contenders ...contender) { report(job, unit, false, contenders) }

func report(job, unit string, ratios bool, contenders []contender) {
	fmt.Printf("\n%s\n", job)
	results := make([][]result, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			if strings.HasPrefix(c.name, *only) {
				debug.FreeOSMemory()
				results[i] = append(results[i], c.measure())
			}
		}
	}
	var ours float64
	for i, c := range contenders {
		if len(results[i]) == 0 {
			continue
		}
		slices.SortFunc(results[i], func(a, b result) int { return cmp.Compare(a.value, b.value) })
		median := results[i][len(results[i])/2]
		line := fmt.Sprintf("  %-28s %12.2f %-8s", c.name, median.value, unit)
		if i == 0 {
			ours = median.value
		} else if ours > 0 && ratios {
			line += verdict(ours, median.value, unit, c.target)
		}
		fmt.Println(strings.TrimRight(line+"  "+median.note, " "))
	}
}

func verdict(ours, theirs float64, unit string, target float64) string {
	ratio := theirs / ours
	if strings.HasSuffix(unit, "/s") {
		ratio = ours / theirs
	}
	switch {
	case target == 0:
		return fmt.Sprintf("%7.2fx", ratio)
	case ratio >= target:
		return fmt.Sprintf("%7.2fx  target %gx met", ratio, target)
	}
	return fmt.Sprintf("%7.2fx  target %gx MISSED", ratio, target)
}

// p99 returns the 99th percentile of samples, which it sorts, in milliseconds.
func p99(samples []time.Duration) float64 {
	slices.Sort(samples)
	return samples[len(samples)*99/100].Seconds() * 1e3
}
