package dashboard

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload"
)

const (
	sampleEvery = 5 * time.Second // at most
	samplesKept = 120             // for each queue
	sampleLife  = time.Hour
)

// sample is a queue's backlog at one time, and the outcomes since the sample before.
//
// A store counts only the tasks that it retains, and deletes old ones all the time. So there are two lower
// bounds on the outcomes: how much the counts have grown, and how many of the newest tasks ended in that span.
type sample struct {
	At       time.Time `json:"at"`
	Backlog  int       `json:"backlog"` // due, and not started
	outcomes           // by the first bound, until queueSamples.of picks one

	listed outcomes // by the second
}

type outcomes struct {
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
}

func (o outcomes) total() int { return o.Completed + o.Failed }

// queueSamples keeps the figures of each queue as they were when someone looked.
type queueSamples struct {
	mu      sync.Mutex
	byQueue map[string]*series
	sweptAt time.Time
}

type series struct {
	samples           []sample // oldest first, and never empty
	completed, failed int      // retained at the last of them
}

func (s *series) last() time.Time { return s.samples[len(s.samples)-1].At }

func (qs *queueSamples) add(q *queue, now time.Time) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if now.Sub(qs.sweptAt) > time.Minute {
		qs.sweptAt = now
		maps.DeleteFunc(qs.byQueue, func(_ string, s *series) bool { return now.Sub(s.last()) > sampleLife })
	}

	next := sample{At: now, Backlog: q.Ready + q.Held}
	s := qs.byQueue[q.Name]
	switch {
	case s == nil && next.Backlog+q.Running+q.Completed+q.Failed == 0:
		return // any name is a queue, so one that was only asked about must leave nothing behind
	case s == nil:
		s = new(series)
		if qs.byQueue == nil {
			qs.byQueue = map[string]*series{}
		}
		qs.byQueue[q.Name] = s
	case now.Sub(s.last()) < sampleEvery:
		return
	default:
		next.Completed, next.Failed = max(q.Completed-s.completed, 0), max(q.Failed-s.failed, 0)
	}
	s.samples = slices.DeleteFunc(s.samples, func(old sample) bool { return now.Sub(old.At) > sampleLife })
	if len(s.samples) == samplesKept {
		s.samples = slices.Delete(s.samples, 0, 1)
	}
	s.samples, s.completed, s.failed = append(s.samples, next), q.Completed, q.Failed
}

// addOutcomes notes when some of a queue's finished tasks ended.
func (qs *queueSamples) addOutcomes(queue string, finished []workload.Status) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	s := qs.byQueue[queue]
	if s == nil {
		return
	}
	seen := make([]outcomes, len(s.samples)+1) // the first and last are before and after all samples
	for i := range finished {
		at, _ := slices.BinarySearchFunc(s.samples, finished[i].FinishedAt, func(s sample, t time.Time) int { return s.At.Compare(t) })
		if finished[i].State == workload.Completed {
			seen[at].Completed++
		} else {
			seen[at].Failed++
		}
	}
	for i := 1; i < len(s.samples); i++ {
		if seen[i].total() > s.samples[i].listed.total() {
			s.samples[i].listed = seen[i]
		}
	}
}

// of returns a queue's samples, with the better bound on their outcomes. It uses the same for all of them,
// since the two may put one task on either side of a sample.
func (qs *queueSamples) of(queue string) []sample {
	samples := []sample{}
	qs.mu.Lock()
	if s := qs.byQueue[queue]; s != nil {
		samples = slices.Clone(s.samples)
	}
	qs.mu.Unlock()

	listedSurplus := 0
	for _, s := range samples {
		listedSurplus += s.listed.total() - s.total()
	}
	for i := 0; listedSurplus > 0 && i < len(samples); i++ {
		samples[i].outcomes = samples[i].listed
	}
	return samples
}

// chart draws a queue's samples in a box that is 600 wide and 60 high.
type chart struct {
	Now     moment
	Samples []sample
}

const chartWidth, chartHeight = 600, 60

// Drawable reports whether there are enough samples for a line.
func (c chart) Drawable() bool { return len(c.Samples) > 1 }

// Start returns the time at the left edge.
func (c chart) Start() moment {
	first := c.Samples[0].At
	return moment{first.In(c.Now.Location()), first.Sub(c.Now.Time)}
}

func (c chart) x(i int) int {
	first, last := c.Samples[0].At, c.Samples[len(c.Samples)-1].At
	return int(chartWidth * c.Samples[i].At.Sub(first).Seconds() / last.Sub(first).Seconds())
}

// PeakBacklog returns the value at the top of the chart of the backlog.
func (c chart) PeakBacklog() (peak int) {
	for _, s := range c.Samples {
		peak = max(peak, s.Backlog)
	}
	return peak
}

// Backlog returns the points of that line.
func (c chart) Backlog() string {
	var points strings.Builder
	peak := max(c.PeakBacklog(), 1)
	for i, s := range c.Samples {
		fmt.Fprintf(&points, "%d,%d ", c.x(i), chartHeight-chartHeight*s.Backlog/peak)
	}
	return points.String()
}

// perMinute returns a number of tasks in the span before a sample as a rate, since spans differ.
func (c chart) perMinute(i, tasks int) float64 {
	return float64(tasks) / c.Samples[i].At.Sub(c.Samples[i-1].At).Minutes()
}

// Outcomes returns the totals over the whole chart.
func (c chart) Outcomes() (total outcomes) {
	for _, s := range c.Samples[1:] {
		total.Completed += s.Completed
		total.Failed += s.Failed
	}
	return total
}

// outcomeBars is two SVG paths. The failures stand at the bottom of each bar.
type outcomeBars struct{ Completed, Failed string }

// Bars draws the outcomes.
func (c chart) Bars() outcomeBars {
	peak := 0.0
	for i := 1; i < len(c.Samples); i++ {
		peak = max(peak, c.perMinute(i, c.Samples[i].total()))
	}
	var completed, failed strings.Builder
	for i := 1; i < len(c.Samples) && peak > 0; i++ {
		left, right := c.x(i-1), max(c.x(i)-1, c.x(i-1)+1)
		middle := chartHeight * (1 - c.perMinute(i, c.Samples[i].Failed)/peak)
		top := middle - chartHeight*c.perMinute(i, c.Samples[i].Completed)/peak
		fmt.Fprintf(&failed, "M%d %dH%dV%.1fH%dZ", left, chartHeight, right, middle, left)
		fmt.Fprintf(&completed, "M%d %.1fH%dV%.1fH%dZ", left, middle, right, top, left)
	}
	return outcomeBars{completed.String(), failed.String()}
}
