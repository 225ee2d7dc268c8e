package rules

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// partitionOf makes a task of each word, in the order of their positions. A word is a letter that names the
// task, then one for its phase (Running, rEady, Held, Scheduled), then ! for a higher priority or ? for
// another kind.
func partitionOf(words string) (tasks []*driver.Record) {
	for i, word := range strings.Fields(words) {
		r := &driver.Record{ID: driver.TaskID(word[:1]), Position: int64(i + 1), State: driver.Queued}
		r.Reason = map[byte]driver.Reason{'E': driver.Ready, 'H': driver.Held, 'S': driver.Scheduled}[word[1]]
		if word[1] == 'R' {
			r.State = driver.Running
		}
		if strings.HasSuffix(word, "!") {
			r.Priority = 1
		}
		if strings.HasSuffix(word, "?") {
			r.Kind = "other"
		}
		tasks = append(tasks, r)
	}
	return tasks
}

func describePlan(plan PartitionPlan) string {
	var words []string
	for _, r := range plan.MakeReady {
		words = append(words, "+"+string(r.ID))
	}
	for _, r := range plan.Hold {
		words = append(words, "-"+string(r.ID))
	}
	if !plan.WakeAt.IsZero() {
		words = append(words, fmt.Sprint("wakes ", plan.WakeAt.Sub(epoch)))
	}
	if plan.Empty {
		words = append(words, "empty")
	}
	return strings.Join(words, " ")
}

func TestPlanPartition(t *testing.T) {
	var (
		none    = PartitionLimits{}
		two     = PartitionLimits{Concurrency: 2}
		ordered = PartitionLimits{Ordered: true}
		rate    = PartitionLimits{Rate: driver.Rate{Interval: time.Second, Burst: 2}}
	)
	for name, c := range map[string]struct {
		limits PartitionLimits
		state  PartitionState
		tasks  string
		want   int
		plan   string
	}{
		"only as many as are wanted join the queue":    {limits: none, tasks: "aR bH cH dH", want: 2, plan: "+b +c"},
		"those that are ready count as wanted":         {limits: none, tasks: "aE bE cH", want: 1, plan: ""},
		"each kind has its own line":                   {limits: none, tasks: "aE? bH? cH", want: 1, plan: "+c"},
		"a higher priority does not wait for a start":  {limits: none, tasks: "aE bH!", want: 1, plan: "+b"},
		"running tasks take places":                    {limits: two, tasks: "aR bH cH", want: 9, plan: "+b"},
		"a higher priority takes a ready task's place": {limits: two, tasks: "aR bE cH!", want: 1, plan: "+c -b"},
		"a lower limit takes back what is ready":       {limits: two, tasks: "aR bR cR dE", want: 9, plan: "-d"},
		"a scheduled task takes no place":              {limits: two, tasks: "aS bH cH", want: 9, plan: "+b +c"},
		"order ignores priority":                       {limits: ordered, tasks: "aH bH!", want: 9, plan: "+a"},
		"order waits for the running task":             {limits: ordered, tasks: "aH bR", want: 1, plan: ""},
		"a scheduled task keeps its turn":              {limits: ordered, tasks: "aS bE cH", want: 1, plan: "-b"},
		"a burst is all that may be ready":             {limits: rate, tasks: "aH bH cH", want: 9, plan: "+a +b"},
		"ready tasks are not charged":                  {limits: rate, state: PartitionState{Ready: 2}, tasks: "aE bE cH", want: 9, plan: ""},
		"started tasks are":                            {limits: rate, state: PartitionState{Ready: 2}, tasks: "aR bR cH", want: 9, plan: "wakes 1s"},
		"a slower rate's debt is forgiven":             {limits: rate, state: PartitionState{PaidUntil: at(3600)}, tasks: "aH", want: 1, plan: "wakes 1s"},
		"a debt outlives the tasks":                    {limits: rate, state: PartitionState{Ready: 1}, plan: "wakes 1s"},
		"RetryAfter holds the partition":               {limits: two, state: PartitionState{HeldUntil: at(60)}, tasks: "aE bH", want: 9, plan: "-a wakes 1m0s"},
		"but not one without limits":                   {limits: none, state: PartitionState{HeldUntil: at(60)}, tasks: "aH", want: 1, plan: "+a"},
		"nothing is left of an idle partition":         {limits: rate, state: PartitionState{PaidUntil: at(0)}, plan: "empty"},
	} {
		plan := PlanPartition(Partition{Limits: c.limits, State: c.state, Tasks: partitionOf(c.tasks), Want: c.want}, epoch)
		if got := describePlan(plan); got != c.plan {
			t.Errorf("%s: got %q, want %q", name, got, c.plan)
		}
	}
}
