package workload_test

import (
	"testing"
	"time"
)

func TestChangingARateGivesNoExtraStarts(t *testing.T) {
	slow, slower := Rate{Starts: 1, Per: time.Minute, Burst: 5}, Rate{Starts: 1, Per: time.Hour, Burst: 3}
	for name, limitsOf := range map[string]func(Rate) Limits{
		"queue":     func(r Rate) Limits { return Limits{Rate: r} },
		"partition": func(r Rate) Limits { return Limits{PartitionRate: r} },
	} {
		t.Run(name, func(t *testing.T) {
			onFleets(t, 30, limitsOf(slow), func(t *testing.T, f *fleet) {
				f.submit(100, job{}, TaskOptions{Partition: "p"})
				equal(t, "the burst", len(f.pass(0)), 5)
				for _, rate := range []Rate{slower, slow, slower, slow, slower} { // as in a deploy with two versions
					ok(t, f.Queue("").SetLimits(bg, limitsOf(rate)))
					equal(t, "starts after a change", len(f.pass(time.Second)), 5)
				}
				ok(t, f.Queue("").SetLimits(bg, limitsOf(Rate{Starts: 1, Per: time.Second})))
				equal(t, "starts at a faster rate, which does not wait for the slower", len(f.pass(10*time.Second)), 15)
			})
		})
	}
}

func TestAnIdleQueueHasTheWholeOfALargerBurst(t *testing.T) {
	onFleets(t, 30, Limits{Rate: Rate{Starts: 1, Per: time.Minute, Burst: 2}}, func(t *testing.T, f *fleet) {
		f.submit(2, job{}, TaskOptions{})
		equal(t, "the old burst", len(f.pass(time.Hour)), 2)
		ok(t, f.Queue("").SetLimits(bg, Limits{Rate: Rate{Starts: 1, Per: time.Minute, Burst: 10}}))
		f.submit(20, job{}, TaskOptions{})
		equal(t, "with the new one", len(f.pass(time.Second)), 12)
	})
}
