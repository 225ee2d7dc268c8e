package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// mostStored is how many stored schedules a page reads in order to count, sort and search them. With more,
// it can do only what the store has an index for: list them by name, by a prefix of that, or by group.
const mostStored = 500

// storedList is the page of stored schedules.
type storedList struct {
	Counts    *scheduleCounts `json:"counts,omitzero"` // nil if there are too many to count
	Show      string          `json:"-"`
	Page      *paging         `json:"page"`
	Schedules []schedule      `json:"schedules"`
}

// storedFields is what only a stored schedule has.
type storedFields struct {
	Kind       string            `json:"kind"`
	Queue      string            `json:"queue"`
	Partition  string            `json:"partition,omitzero"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Calendar   string            `json:"calendar,omitzero"`
	Overlap    bool              `json:"overlap,omitzero"`
	Unfinished []workload.TaskID `json:"unfinishedTasks,omitempty"`
}

// findStored returns all the stored schedules that could match a search, or the first of them if there are too
// many. If there are too many in all, a search can only be for the start of a name, or else a whole
// group. It also returns the filter that it has used.
func (d *dashboard) findStored(ctx context.Context, r *request, search nameSearch) (workload.SchedulePage, workload.ScheduleFilter, error) {
	filter := workload.ScheduleFilter{Group: cmp.Or(r.scope.Group, r.params.Get("group")), Limit: mostStored}
	found, err := d.Tasks.Schedules().List(ctx, filter)
	if err != nil || found.Next == "" || search.typed == "" {
		return found, filter, err
	}
	filter.Prefix = search.typed
	found, err = d.Tasks.Schedules().List(ctx, filter)
	if err != nil || len(found.Schedules) > 0 || filter.Group != "" {
		return found, filter, err
	}
	filter.Prefix, filter.Group = "", search.typed
	found, err = d.Tasks.Schedules().List(ctx, filter)
	return found, filter, err
}

func (d *dashboard) storedList(r *request) (any, error) {
	query, err := r.scheduleQuery()
	if err != nil {
		return nil, err
	}
	found, filter, err := d.findStored(r.Context(), r, query.search)
	if err != nil {
		return nil, err
	}

	list := storedList{Show: query.show, Page: query.page}
	var onPage []workload.StoredSchedule
	if found.Next == "" {
		onPage = pickStored(r, query, found.Schedules)
		list.Counts = &query.counts
	} else {
		onPage, err = d.pageStored(r, query, filter)
	}
	if err != nil {
		return nil, err
	}
	list.Schedules, err = d.storedRows(r.Context(), r, onPage)
	return list, err
}

// pickStored picks a page from all the schedules that could be on it.
func pickStored(r *request, query *scheduleQuery, all []workload.StoredSchedule) (onPage []workload.StoredSchedule) {
	for i := range all {
		if summary := summarizeStored(&all[i]); query.search.matches(summary.Name, summary.Group) {
			query.offer(summary, rankOf(summary))
		}
	}
	for _, name := range query.page.finish(r.heldRow()) {
		if i := slices.IndexFunc(all, func(s workload.StoredSchedule) bool { return s.Name == name }); i >= 0 {
			onPage = append(onPage, all[i])
		}
	}
	return onPage
}

// pageStored leaves the paging to the store.
func (d *dashboard) pageStored(r *request, query *scheduleQuery, filter workload.ScheduleFilter) ([]workload.StoredSchedule, error) {
	if query.show != "" {
		return nil, badRequest("show works on at most %d stored schedules: narrow the list to a group or the start of a name", mostStored)
	}
	filter.Limit = query.page.size
	if query.page.after != nil {
		filter.After = query.page.after.name
	}
	found, err := d.Tasks.Schedules().List(r.Context(), filter)
	if found.Next != "" {
		query.page.Next = position{rankFine, found.Next}.String()
	}
	return found.Schedules, err
}

func summarizeStored(s *workload.StoredSchedule) belfry.Summary {
	return belfry.Summary{
		Name: s.Name, Group: s.Group, Running: s.Running, Paused: s.Paused,
		Troubled: len(problemsOf(s)) > 0, LastOutcome: s.Last.Outcome, NextStart: s.NextStart,
	}
}

// problemsOf leaves out that this process lacks the schedule's calendar. If every process does, the
// schedule soon shows as overdue.
func problemsOf(s *workload.StoredSchedule) []belfry.Problem {
	return slices.DeleteFunc(slices.Clone(s.Problems), func(p belfry.Problem) bool {
		return p.Kind == workload.ProblemUnreadable && s.Calendar != "" && !s.NextDue.IsZero()
	})
}

// triggerText stands for a trigger that this process cannot read.
type triggerText string

func (triggerText) Next(belfry.History, time.Time) time.Time { return time.Time{} }
func (t triggerText) String() string                         { return string(t) }

// reportOfStored gives a stored schedule the form of the others, so that the same code shows it.
func reportOfStored(s *workload.StoredSchedule) *belfry.ScheduleReport {
	trigger, err := belfry.ParseTrigger(s.Trigger)
	if err != nil {
		trigger = triggerText(s.Trigger)
	}
	return &belfry.ScheduleReport{
		Definition: belfry.ScheduleDefinition{
			Name: s.Name, Group: s.Group, Trigger: trigger, Jitter: s.Jitter, MaxLateness: s.MaxLateness, CatchUp: s.CatchUp,
		},
		State: belfry.ScheduleState{
			Name: s.Name, Paused: s.Paused, Ended: s.Ended, NextDue: s.NextDue, NextStart: s.NextStart, Backfill: s.Backfill,
			Problems: problemsOf(s), Fleet: &belfry.FleetState{Last: s.Last, LastSuccess: s.LastSuccess, LastFailure: s.LastFailure},
		},
	}
}

func (r *request) newStored(s *workload.StoredSchedule, history []belfry.RunRecord) schedule {
	row := r.newSchedule(reportOfStored(s), history)
	row.Stored = &storedFields{s.Kind, s.Queue, s.Partition, s.Metadata, s.Calendar, s.Overlap, s.Tasks}
	if len(s.Tasks) > 0 {
		row.Current = &run{Task: s.Tasks[len(s.Tasks)-1]}
	}
	row.Status = row.status()
	return row
}

func (s *schedule) storedRequest(op workload.Op) workload.Request {
	return workload.Request{
		Op: op, Schedule: s.Name, Group: s.Group, Kind: s.Stored.Kind, Queue: s.Stored.Queue, Partition: s.Stored.Partition, Metadata: s.Stored.Metadata,
	}
}

// storedRows adds to each schedule its recent runs, if the viewer may read them.
func (d *dashboard) storedRows(ctx context.Context, r *request, found []workload.StoredSchedule) ([]schedule, error) {
	rows := make([]schedule, len(found))
	var reads errgroup.Group
	reads.SetLimit(4)
	for i := range found {
		s := &found[i]
		rows[i] = r.newStored(s, nil)
		if s.Last.Outcome == 0 || d.Tasks.Admit(ctx, rows[i].storedRequest(workload.OpReadSchedule)) != nil {
			continue
		}
		reads.Go(func() error {
			history, err := d.storedHistory.recent(ctx, d.Tasks.Schedules().Runs, s.Name, s.Last.CompletedAt)
			rows[i].setRuns(r.historyOf(&rows[i].report.State, history))
			if isAny(err, workload.ErrNotFound) { // it has just been deleted
				return nil
			}
			return err
		})
	}
	return rows, reads.Wait()
}

func (d *dashboard) storedDetail(r *request) (any, error) {
	stored, name := d.Tasks.Schedules(), r.params.Get("name")
	s, err := stored.Get(r.Context(), name)
	if err != nil {
		return nil, err
	}
	history, err := stored.Runs(r.Context(), name, 0)
	if err != nil {
		r.warn("Its runs could not be read", err)
	}
	detail := storedDetail{scheduleDetail: d.newScheduleDetail(r, r.newStored(&s, history), history), Hidden: contentsOff}
	if d.ShowContents {
		detail.Hidden = ""
		detail.Args, err = stored.Args(r.Context(), name)
		if err != nil {
			detail.Hidden = err.Error()
		}
	}
	return detail, nil
}

// storedDetail is one stored schedule's page.
type storedDetail struct {
	scheduleDetail
	Args   json.RawMessage `json:"args,omitzero"`
	Hidden string          `json:"contentsHidden,omitzero"` // why Args is not shown
}

// DeleteControls offers to delete the schedule.
func (s storedDetail) DeleteControls() hasButtons {
	c := s.controls()
	c.Buttons = []button{{Verb: DeleteStored, op: workload.OpDeleteSchedule}}
	return c
}

// TasksLink returns the address of the tasks of the schedule's kind.
func (s storedDetail) TasksLink() string {
	return address("tasks", url.Values{"kind": {s.Stored.Kind}, "queue": {s.Stored.Queue}})
}

// storedButtons turns each verb for a schedule into that for a stored one.
var storedButtons = map[Verb]button{
	RunNow:         {Verb: RunStored, op: workload.OpRunSchedule},
	Pause:          {Verb: PauseStored, op: workload.OpPauseSchedule},
	Resume:         {Verb: ResumeStored, op: workload.OpResumeSchedule},
	Backfill:       {Verb: BackfillStored, op: workload.OpBackfill},
	CancelBackfill: {Verb: CancelBackfillStored, op: workload.OpBackfill},
}

func (d *dashboard) addStoredActions() {
	s := d.Tasks.Schedules()
	add := func(verb Verb, do actionFunc, params ...string) {
		d.addAction(endpoint{verb: verb, field: "name", params: params, page: "stored-schedule", do: do})
	}
	add(RunStored, callAction(s.RunNow, "Asked for a run of"))
	add(PauseStored, callAction(s.Pause, "Paused"))
	add(ResumeStored, callAction(s.Resume, "Resumed"))
	add(BackfillStored, backfillWith(s.Backfill), "from", "until")
	add(CancelBackfillStored, callAction(s.CancelBackfill, "Canceled the backfill of"))
	d.addAction(endpoint{verb: DeleteStored, field: "name", page: "stored", do: callAction(s.Delete, "Deleted")})
}

// storedMark ends the name of a stored schedule where it is listed among the others, whose names it may share.
// No name has a control character.
const storedMark = "\tstored"
