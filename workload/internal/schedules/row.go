package schedules

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/laterfields"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// The spaces of a schedule's entries. All but its pages have its name.
const (
	rowSpace     = "schedule"
	argsSpace    = "schedule args" // only if they are too large for the row
	historySpace = "schedule history"
	pageSpace    = "schedule history page"
)

// format is the newest kind of row that this release understands, as driver.Format is for tasks.
const format = 0

// maxArgsInRow keeps the row small, since it is written twice for each run.
const maxArgsInRow = 256

var errNewerRelease = rules.NewError("it needs a newer release of Belfry", rules.ErrNewerRelease)

// Definition is what a schedule was given, except for the arguments.
type Definition struct {
	Name  string `json:"-"`
	Group string `json:"-"`

	Trigger     string        `json:"trigger"`
	Calendar    string        `json:"calendar,omitzero"`
	Jitter      time.Duration `json:"jitter,omitzero"`
	MaxLateness time.Duration `json:"max_lateness,omitzero"`
	CatchUp     bool          `json:"catch_up,omitzero"`
	Overlap     bool          `json:"overlap,omitzero"`

	// These are copied to each task.
	Kind      string      `json:"kind"`
	Queue     string      `json:"queue"`
	Partition string      `json:"partition,omitzero"`
	Priority  int         `json:"priority,omitzero"`
	Spec      driver.Spec `json:"spec"`
}

// row is a schedule's entry. Its exported fields are the entry's JSON.
type row struct {
	Format int    `json:"format,omitzero"`
	ID     string `json:"id"` // tells it from an earlier schedule of the same name

	// Definition is written back as it was read, with whatever a later release has put in it.
	Definition json.RawMessage `json:"definition"`
	Args       string          `json:"args,omitzero"`
	ArgsApart  int             `json:"args_apart,omitzero"` // their size, if they are in argsSpace

	plan.Cursor
	Sequence   uint64           `json:"sequence,omitzero"` // how many tasks it has made
	Unfinished []unfinishedTask `json:"unfinished,omitempty"`

	// These serve a process that cannot read the trigger, such as one that lacks its calendar. It shows the
	// outlook that another has stored, and leaves what needs the trigger for another to do.
	Outlook   outlook   `json:"outlook,omitzero"`
	ResumedAt time.Time `json:"resumed,omitzero"`
	Uncounted bool      `json:"uncounted,omitzero"` // the backfill has only its range and ID

	entry      driver.Entry // as it was read
	definition Definition
	later      laterfields.Members
	decodeErr  error
}

// outlook is plan.Outlook as a row has it.
type outlook struct {
	DueAt     time.Time `json:"due,omitzero"`
	StartAt   time.Time `json:"start,omitzero"`
	OwedSince time.Time `json:"owed,omitzero"`
	Ended     bool      `json:"ended,omitzero"`
}

// unfinishedTask is a task that the schedule waits for.
type unfinishedTask struct {
	ID           driver.TaskID `json:"id"`
	KeepsCadence bool          `json:"manual,omitzero"` // a fixed delay does not count from its end
	Backfill     string        `json:"backfill,omitzero"`
}

// maxUnfinished is how many unfinished tasks a row names. A schedule that allows overlap may have more, of
// which the oldest hold nothing up.
const maxUnfinished = 100

func decodeRow(entry driver.Entry) *row {
	r := &row{entry: entry, definition: Definition{Name: entry.Name, Group: entry.Group}}
	if !r.exists() {
		return r
	}
	var err error
	r.later, err = laterfields.Decode(entry.Data, r)
	if err == nil {
		err = json.Unmarshal(r.Definition, &r.definition)
	}
	switch {
	case r.Format > format:
		r.decodeErr = errNewerRelease
	case err != nil:
		r.decodeErr = fmt.Errorf("its row is damaged, so store it again or delete it: %w", err)
	case r.definition.Kind == "" || r.definition.Queue == "":
		r.decodeErr = errors.New("its row is damaged, so store it again or delete it: it has no kind or no queue")
	}
	return r
}

func (r *row) exists() bool { return r.entry.Version != 0 }

// write returns the write that stores the row in place of the one that was read.
func (r *row) write(wakeAt time.Time) (driver.EntryWrite, error) {
	data, err := laterfields.Encode(r, r.later)
	write := replace(r.entry, data)
	write.Group, write.WakeAt = r.definition.Group, wakeAt
	return write, err
}

func (r *row) addUnfinished(task unfinishedTask) {
	if slices.ContainsFunc(r.Unfinished, func(t unfinishedTask) bool { return t.ID == task.ID }) {
		return
	}
	if len(r.Unfinished) >= maxUnfinished {
		oldest := 0
		if r.Unfinished[0].Backfill != "" { // the backfill waits for that one, and has no other
			oldest = 1
		}
		r.Unfinished = slices.Concat(r.Unfinished[:oldest], r.Unfinished[oldest+1:])
	}
	r.Unfinished = append(r.Unfinished, task)
}

// finish notes the end of a task, unless that is known already.
func (r *row) finish(id driver.TaskID, at time.Time) {
	i := slices.IndexFunc(r.Unfinished, func(t unfinishedTask) bool { return t.ID == id })
	if i < 0 {
		return
	}
	task := r.Unfinished[i]
	r.Unfinished = slices.Delete(r.Unfinished, i, i+1)
	r.Finish(&plan.Occurrence{Manual: task.KeepsCadence, Backfill: task.Backfill}, at.UTC())
}

func (r *row) backfillIsRunning() bool {
	return slices.ContainsFunc(r.Unfinished, func(t unfinishedTask) bool { return t.Backfill != "" })
}

// isDormant reports whether it is clear, without the trigger, that the passing of time changes nothing.
func (r *row) isDormant() bool {
	return r.Paused && r.ResumedAt.IsZero() && r.RequestedAt.IsZero() && r.Backfill == nil && len(r.Unfinished) == 0
}
