package belfry

import (
	"encoding/json"
	"time"

	"github.com/belfry-go/belfry/internal/timetext"
)

// MarshalJSON writes the definition, without its job and with durations as text such as "1m30s",
// and the state.
func (r ScheduleReport) MarshalJSON() ([]byte, error) {
	type retry struct {
		MaxAttempts int          `json:"maxAttempts"`
		Backoff     jsonDuration `json:"backoff,omitzero"`
		MaxBackoff  jsonDuration `json:"maxBackoff,omitzero"`
	}
	d := &r.Definition
	if r.trigger == "" && d.Trigger != nil {
		r.trigger = d.Trigger.String()
	}
	return json.Marshal(struct {
		Name         string        `json:"name"`
		Trigger      string        `json:"trigger"`
		Group        string        `json:"group,omitzero"`
		Timeout      jsonDuration  `json:"timeout,omitzero"`
		InitialDelay jsonDuration  `json:"initialDelay,omitzero"`
		Jitter       jsonDuration  `json:"jitter,omitzero"`
		MaxLateness  jsonDuration  `json:"maxLateness,omitzero"`
		Retry        retry         `json:"retry,omitzero"`
		CatchUp      bool          `json:"catchUp,omitzero"`
		Exclusive    bool          `json:"exclusive"`
		Lease        jsonDuration  `json:"lease,omitzero"`
		Recover      bool          `json:"recover,omitzero"`
		State        ScheduleState `json:"state"`
	}{
		d.Name, r.trigger, d.Group,
		jsonDuration(d.Timeout), jsonDuration(d.InitialDelay), jsonDuration(d.Jitter), jsonDuration(d.MaxLateness),
		retry{d.Retry.MaxAttempts, jsonDuration(d.Retry.Backoff), jsonDuration(d.Retry.MaxBackoff)},
		d.CatchUp, d.Exclusive, jsonDuration(d.Lease), d.Recover, r.State,
	})
}

// MarshalJSON writes the state with its counts and recent runs, and its error as text.
func (s ScheduleState) MarshalJSON() ([]byte, error) {
	counts := map[Outcome]uint64{}
	for o := Succeeded; o <= Missed; o++ {
		if n := s.Count(o); n > 0 {
			counts[o] = n
		}
	}
	return json.Marshal(struct {
		Name            string             `json:"name"`
		Running         bool               `json:"running"`
		Paused          bool               `json:"paused"`
		NextDue         time.Time          `json:"nextDue,omitzero"`
		NextStart       time.Time          `json:"nextStart,omitzero"`
		Ended           bool               `json:"ended,omitzero"`
		Backfill        *BackfillState     `json:"backfill,omitzero"`
		LastStartedAt   time.Time          `json:"lastStartedAt,omitzero"`
		LastCompletedAt time.Time          `json:"lastCompletedAt,omitzero"`
		LastSucceededAt time.Time          `json:"lastSucceededAt,omitzero"`
		LastOutcome     Outcome            `json:"lastOutcome,omitzero"`
		LastError       string             `json:"lastError,omitzero"`
		Counts          map[Outcome]uint64 `json:"counts"`
		Recent          []RunRecord        `json:"recent"`
		Fleet           *FleetState        `json:"fleet,omitzero"`
		Problems        []Problem          `json:"problems,omitempty"`
	}{
		s.Name, s.Running, s.Paused, s.NextDue, s.NextStart, s.Ended, s.Backfill, s.LastStartedAt, s.LastCompletedAt, s.LastSucceededAt,
		s.LastOutcome, errorText(s.LastError), counts, s.Recent(), s.Fleet, s.Problems,
	})
}

// MarshalJSON writes the fields that are set, with the error as text.
func (r RunRecord) MarshalJSON() ([]byte, error) {
	type fields RunRecord // without this method
	return json.Marshal(struct {
		fields
		Err string `json:"error,omitzero"`
	}{fields(r), errorText(r.Err)})
}

type jsonDuration time.Duration

func (d jsonDuration) MarshalText() ([]byte, error) {
	return []byte(timetext.FormatDuration(time.Duration(d))), nil
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
