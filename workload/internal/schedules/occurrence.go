package schedules

import (
	"encoding/json"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/wallclock"
)

// occurrence is the JSON in a task's Spec.Occurrence. Its times are in UTC.
type occurrence struct {
	Schedule   string `json:"schedule"`
	ScheduleID string `json:"id"`
	Sequence   uint64 `json:"sequence,omitzero"`

	DueAt    time.Time   `json:"due"`
	Previous time.Time   `json:"previous,omitzero"`
	Passed   plan.Passed `json:"passed,omitzero"`
	Manual   bool        `json:"manual,omitzero"`
	Backfill string      `json:"backfill,omitzero"`

	// Zone is the trigger's. Offset is the zone's at DueAt, for a worker whose host does not know the name.
	Zone   string `json:"zone,omitzero"`
	Offset int    `json:"offset,omitzero"`
}

func (p *planner) describe(o *plan.Occurrence, zone *time.Location) occurrence {
	described := occurrence{
		Schedule: p.definition.Name, ScheduleID: p.ID, Sequence: p.Sequence,
		DueAt: o.DueAt.UTC(), Previous: o.Previous.UTC(), Passed: plan.Passed{First: o.Passed.First.UTC(), Count: o.Passed.Count},
		Manual: o.Manual, Backfill: o.Backfill,
	}
	if zone != nil && zone != time.UTC {
		described.Zone = wallclock.ZoneOf(zone).Name
		_, described.Offset = o.DueAt.In(zone).Zone()
	}
	return described
}

// RunOf returns the run that a task's Spec.Occurrence describes, without what depends on the attempt.
func RunOf(data json.RawMessage) (run belfry.ScheduledRun, ok bool) {
	var o occurrence
	if json.Unmarshal(data, &o) != nil {
		return run, false
	}
	zone := time.UTC
	if o.Zone != "" {
		var err error
		zone, err = wallclock.Load(o.Zone)
		if err != nil {
			zone = time.FixedZone(o.Zone, o.Offset)
		}
	}
	return belfry.ScheduledRun{
		Name: o.Schedule, Sequence: o.Sequence, DueAt: inZone(o.DueAt, zone), PreviousDueAt: inZone(o.Previous, zone),
		PassedOver: o.Passed.Count, FirstPassedOver: inZone(o.Passed.First, zone), Manual: o.Manual, Backfill: o.Backfill,
	}, true
}
