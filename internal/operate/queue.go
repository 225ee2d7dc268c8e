package operate

import (
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/timetext"
	"github.com/belfry-go/belfry/workload"
)

// Queue is the JSON form of a queue's figures.
type Queue struct {
	Name              string        `json:"name"`
	Status            string        `json:"status"`
	Paused            bool          `json:"paused"`
	Ready             int           `json:"ready"`
	Running           int           `json:"running"`
	Scheduled         int           `json:"scheduled"` // or backing off
	Held              int           `json:"held"`
	Suspended         int           `json:"suspended"`
	OldestWait        time.Duration `json:"-"`
	OldestWaitSeconds float64       `json:"oldestWaitSeconds"`
	Limits            Limits        `json:"limits"`
}

// NewQueue converts a queue's figures, and sums them up in a word.
func NewQueue(s *workload.QueueStats) Queue {
	l := &s.Limits
	return Queue{
		Name: s.Name, Status: queueStatus(s), Paused: s.Paused,
		Ready: s.Ready, Running: s.Running, Scheduled: s.Scheduled, Held: s.Held, Suspended: s.Suspended,
		OldestWait: s.OldestWait, OldestWaitSeconds: s.OldestWait.Seconds(),
		Limits: Limits{
			Concurrency: l.Concurrency, Rate: RateText(l.Rate), Burst: l.Rate.Burst, Ordered: l.Ordered,
			PartitionConcurrency: l.PartitionConcurrency, PartitionRate: RateText(l.PartitionRate), PartitionBurst: l.PartitionRate.Burst,
		},
	}
}

func queueStatus(s *workload.QueueStats) string {
	switch {
	case s.Paused:
		return "paused"
	case s.OldestWait > time.Minute:
		return "behind"
	case s.Running > 0:
		return "working"
	case s.Ready+s.Held > 0: // perhaps no worker serves it
		return "waiting"
	}
	return "idle"
}

// Limits is the JSON form of a queue's limits. Its fields are named after the parameters and flags that set them.
type Limits struct {
	Concurrency          int    `json:"concurrency,omitzero"`
	Rate                 string `json:"rate,omitzero"`
	Burst                int    `json:"burst,omitzero"`
	PartitionConcurrency int    `json:"partitionConcurrency,omitzero"`
	PartitionRate        string `json:"partitionRate,omitzero"`
	PartitionBurst       int    `json:"partitionBurst,omitzero"`
	Ordered              bool   `json:"ordered,omitzero"`
}

// RateText returns a rate as it is usually typed, 100/s rather than 100/1s, or "" for no limit.
func RateText(r workload.Rate) string {
	text := timetext.FormatRate(r.Starts, r.Per)
	if r.Per == time.Second || r.Per == time.Minute || r.Per == time.Hour {
		return strings.Replace(text, "/1", "/", 1)
	}
	return text
}
