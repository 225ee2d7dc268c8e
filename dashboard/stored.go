package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// storedList is the page of stored schedules.
type storedList struct {
	Counts    scheduleCounts `json:"counts"` // of those that match the search
	Index     *indexState    `json:"index,omitzero"`
	Show      string         `json:"-"`
	Page      *paging        `json:"page"`
	Schedules []schedule     `json:"schedules"`
	Warnings  []string       `json:"warnings,omitempty"`
}

// storedPages serves the stored schedules, and the actions on them.
type storedPages struct {
	tasks        *workload.Scheduler
	showContents bool
	indexes      storedIndexes
	history      historyCache
}

// index returns the index of the viewer's group, or of all, once it is up to date or ctx has ended.
func (p *storedPages) index(ctx context.Context, r *request) (*storedIndex, error) {
	// Viewers share an index, so each must be allowed what it has read for another.
	group := cmp.Or(r.scope.Group, r.params.Get("group"))
	if err := p.tasks.Admit(ctx, workload.Request{Op: workload.OpListSchedules, Group: group}); err != nil {
		return nil, err
	}
	index := p.indexes.of(p.tasks, group)
	return index, index.watch(ctx)
}

// storedCounts is what the front page says of the stored schedules that match its search.
type storedCounts struct {
	scheduleCounts
	Index *indexState `json:"index,omitzero"`
}

// count makes do with what the index last knew, rather than hold up the front page. It returns nil if the viewer
// may not know.
func (p *storedPages) count(r *request, search nameSearch) *storedCounts {
	ctx, cancel := context.WithTimeout(r.Context(), 150*time.Millisecond)
	defer cancel()
	index, err := p.index(ctx, r)
	if index == nil || isRefusal(err) {
		return nil
	}
	if err != nil && ctx.Err() == nil {
		r.warn("Stored schedules could not be read", err)
		return nil
	}
	counts := &storedCounts{Index: index.state(r)}
	index.each(search, func(e *indexEntry) { counts.add(e.listState) })
	return counts
}

func (p *storedPages) list(r *request) (any, error) {
	ctx := r.Context()
	query, err := readScheduleQuery(r)
	if err != nil {
		return nil, err
	}
	index, err := p.index(ctx, r)
	if err != nil {
		return nil, err
	}
	// Whatever the store can look up is right at once, however far behind the index is.
	var read []workload.StoredSchedule
	if query.search.typed != "" {
		read, err = index.lookUp(ctx, query.search.typed)
	} else if query.show == "" {
		read, err = index.readPage(ctx, query.page)
	}
	if err != nil {
		return nil, err
	}

	list := storedList{Index: index.state(r), Show: query.show, Page: query.page}
	index.each(query.search, func(e *indexEntry) {
		query.offer(position{query.search.rankFolded(e.name(), e.foldedName, int64(e.rank)), e.name()}, e.listState)
	})
	onPage, err := index.readEach(ctx, query.page.finish(r.heldRow()), read)
	if err != nil {
		return nil, err
	}
	list.Counts, list.Warnings = query.counts, r.warnings
	list.Schedules, err = p.rows(ctx, r, onPage)
	return list, err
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

// triggerText stands for a trigger that this process cannot read.
type triggerText string

func (triggerText) Next(belfry.History, time.Time) time.Time { return time.Time{} }
func (t triggerText) String() string                         { return string(t) }

func triggerOf(text string) belfry.Trigger {
	trigger, err := belfry.ParseTrigger(text)
	if err != nil {
		return triggerText(text)
	}
	return trigger
}

// reportOfStored gives a stored schedule the form of the others, so that the same code shows it.
func reportOfStored(s *workload.StoredSchedule) *belfry.ScheduleReport {
	return &belfry.ScheduleReport{
		Definition: belfry.ScheduleDefinition{
			Name: s.Name, Group: s.Group, Trigger: triggerOf(s.Trigger), Jitter: s.Jitter, MaxLateness: s.MaxLateness, CatchUp: s.CatchUp,
		},
		State: belfry.ScheduleState{
			Name: s.Name, Paused: s.Paused, Ended: s.Ended, NextDue: s.NextDue, NextStart: s.NextStart, Backfill: s.Backfill,
			Problems: operate.ProblemsOfStored(s), Fleet: &belfry.FleetState{Last: s.Last, LastSuccess: s.LastSuccess, LastFailure: s.LastFailure},
		},
	}
}

func newStored(r *request, s *workload.StoredSchedule, history []belfry.RunRecord) schedule {
	row := newSchedule(r, reportOfStored(s), history)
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

// rows adds to each schedule its recent runs, if the viewer may read them.
func (p *storedPages) rows(ctx context.Context, r *request, found []workload.StoredSchedule) ([]schedule, error) {
	rows := make([]schedule, len(found))
	var reads errgroup.Group
	reads.SetLimit(4)
	for i := range found {
		s := &found[i]
		rows[i] = newStored(r, s, nil)
		if s.Last.Outcome == 0 || p.tasks.Admit(ctx, rows[i].storedRequest(workload.OpReadSchedule)) != nil {
			continue
		}
		reads.Go(func() error {
			history, err := p.history.recent(ctx, p.tasks.Schedules().Runs, s.Name, s.Last.CompletedAt)
			rows[i].setRuns(historyOf(r, &rows[i].report.State, history))
			if isAny(err, workload.ErrNotFound) { // it has just been deleted
				return nil
			}
			return err
		})
	}
	return rows, reads.Wait()
}

func (p *storedPages) detail(r *request) (any, error) {
	stored, name := p.tasks.Schedules(), r.params.Get("name")
	s, err := stored.Get(r.Context(), name)
	if err != nil {
		return nil, err
	}
	history, err := stored.Runs(r.Context(), name, 0)
	if err != nil {
		r.warn("Its runs could not be read", err)
	}
	detail := storedDetail{scheduleDetail: newScheduleDetail(r, newStored(r, &s, history), history), Hidden: contentsOff}
	if p.showContents {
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

func (p *storedPages) endpoints() (all []endpoint) {
	s := p.tasks.Schedules()
	add := func(verb Verb, do actionFunc, params ...string) {
		all = append(all, endpoint{verb: verb, field: "name", params: params, page: "stored-schedule", do: do})
	}
	add(RunStored, callAction(s.RunNow, "Asked for a run of"))
	add(PauseStored, callAction(s.Pause, "Paused"))
	add(ResumeStored, callAction(s.Resume, "Resumed"))
	add(BackfillStored, backfillWith(s.Backfill), "from", "until")
	add(CancelBackfillStored, callAction(s.CancelBackfill, "Canceled the backfill of"))
	return append(all, endpoint{verb: DeleteStored, field: "name", page: "stored", do: callAction(s.Delete, "Deleted")})
}
