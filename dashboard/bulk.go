package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// bulkAction changes all the tasks that match a filter.
type bulkAction struct {
	Verb        Verb
	Label, Past string
	Effect      string
	op          workload.Op
	states      []workload.State // of the tasks that it can change
	call        func(*workload.Scheduler, context.Context, workload.Filter) (int, error)
}

var bulkActions = []*bulkAction{
	{
		RetryAll, "Retry", "Retried", "Each goes to the back of its queue, with all its attempts.",
		workload.OpRetry, operate.Retryable, (*workload.Scheduler).RetryAll,
	},
	{
		CancelAll, "Cancel", "Canceled", "Those that are queued never start, and those that are running are asked to stop.",
		workload.OpCancel, operate.Cancelable, (*workload.Scheduler).CancelAll,
	},
	{
		DeleteAll, "Delete", "Deleted", "Their results and errors are deleted for good. The count includes children, which are deleted only with their parent, so fewer may be deleted.",
		workload.OpDelete, operate.Deletable, (*workload.Scheduler).DeleteAll,
	},
}

// bulkTarget returns the parameters that select the tasks of a bulk action, as a query.
func bulkTarget(params url.Values) string { return nonEmpty(params, filterParamsAnd("error")).Encode() }

// applies reports whether the action could change any task that matches f.
func (a *bulkAction) applies(f *workload.Filter) bool {
	if len(f.Reasons) > 0 && !slices.Contains(a.states, workload.Queued) {
		return false
	}
	return f.State == 0 || slices.Contains(a.states, f.State)
}

// readBulkFilter refuses a request that has no filter, even if the viewer's scope would give it one.
func readBulkFilter(r *request, a *bulkAction) (workload.Filter, error) {
	if err := checkNoBlankFilter(r); err != nil {
		return workload.Filter{}, err
	}
	if !selectsSome(r.params) {
		return workload.Filter{}, badRequest("there is no filter, so this would reach every task: name at least a state")
	}
	if r.params.Get("error") != "" && a.Verb != RetryAll {
		return workload.Filter{}, badRequest("only %s takes an error", RetryAll)
	}
	return readTaskFilter(r)
}

func selectsSome(params url.Values) bool { return bulkTarget(params) != "" }

// bulkChanges counts and carries out the bulk actions.
type bulkChanges struct{ tasks *workload.Scheduler }

func (b bulkChanges) endpoints() (all []endpoint) {
	const timeout = 10 * time.Minute // enough for millions of tasks
	for _, a := range bulkActions {
		all = append(all, endpoint{verb: a.Verb, params: filterParamsAnd("error", "count"), page: "tasks", timeout: timeout,
			do: func(ctx context.Context, r *request, _ string) (result, error) { return b.changeAll(ctx, r, a) }})
	}
	return all
}

func (b bulkChanges) changeAll(ctx context.Context, r *request, a *bulkAction) (result, error) {
	filter, err := readBulkFilter(r, a)
	if err != nil {
		return result{}, err
	}
	if err := b.checkCount(ctx, r, a, filter); err != nil {
		return result{}, err
	}
	var n int
	if r.params.Get("error") != "" {
		n, err = b.retryGroup(ctx, r, filter)
	} else {
		n, err = a.call(b.tasks, ctx, filter)
	}
	message := a.Past + " " + counted(n, "task")
	if err != nil && n > 0 {
		err = uncertainError{fmt.Errorf("%s, and then: %w", strings.ToLower(message), err)}
	}
	return result{Message: message, Count: &n}, err
}

// checkCount refuses an action if more tasks match than the request's count, which is what its sender
// agreed to. Tasks come to match by changing state, so a fixed range of time does not keep them out.
func (b bulkChanges) checkCount(ctx context.Context, r *request, a *bulkAction, filter workload.Filter) error {
	if !r.params.Has("count") {
		return nil
	}
	agreed, ok := parseCount(r.typed("count"))
	if !ok {
		return badParam("count", r.typed("count"), "a whole number")
	}
	matching, _, err := b.countMatches(ctx, r, a, filter)
	if err != nil {
		return err
	}
	if matching > agreed {
		return withStatus(http.StatusConflict,
			fmt.Errorf("nothing was changed, since the matching tasks have grown from %s to %s: confirm again", number(agreed), number(matching)))
	}
	return nil
}

// countMatches returns how many tasks an action would change and, if they are a group of failures, their error.
func (b bulkChanges) countMatches(ctx context.Context, r *request, a *bulkAction, filter workload.Filter) (n int, groupError string, err error) {
	if !a.applies(&filter) {
		return 0, "", nil
	}
	if r.params.Has("error") {
		group, err := b.tasksInGroup(ctx, r, filter)
		return group.Count, group.Error, err
	}
	if filter.State == 0 {
		filter.States = a.states
	}
	n, err = b.tasks.Count(ctx, filter)
	return n, "", err
}

// tasksInGroup returns those of the newest failures that have the request's error, newest first. Like
// RetryAll, it leaves out children unless the filter names their parent.
func (b bulkChanges) tasksInGroup(ctx context.Context, r *request, filter workload.Filter) (failureGroup, error) {
	list, err := failuresPage(b).group(ctx, r, filter)
	for _, g := range list.Groups {
		if g.ID != r.params.Get("error") {
			continue
		}
		if filter.Parent == "" {
			g.Tasks, g.Count = g.withoutParent, len(g.withoutParent)
		}
		return *g, nil
	}
	return failureGroup{}, err
}

// retryGroup goes one by one and oldest first, so that an ordered partition keeps its order.
func (b bulkChanges) retryGroup(ctx context.Context, r *request, filter workload.Filter) (retried int, err error) {
	group, err := b.tasksInGroup(ctx, r, filter)
	if err != nil {
		return 0, err
	}
	for _, id := range slices.Backward(group.Tasks) {
		err := b.tasks.Retry(ctx, id)
		if err == nil {
			retried++
		} else if !errors.Is(err, workload.ErrNotRetryable) && !errors.Is(err, workload.ErrNotFound) {
			return retried, err
		}
	}
	return retried, nil
}

// confirmation says how many tasks a bulk action would change.
type confirmation struct {
	Action Verb       `json:"action"`
	Count  int        `json:"count"`
	Form   url.Values `json:"form"` // to post, so that it reaches no task submitted since, and no more than Count

	Bulk   *bulkAction `json:"-"`
	Chosen url.Values  `json:"-"` // the filter as it was given
	Error  string      `json:"-"` // of the group of failures, if it is one

	filter workload.Filter
}

func (c confirmation) heading() string { return c.Bulk.Label + " tasks" }

// SkipsChildren reports whether the action passes over the children of workflows.
func (c confirmation) SkipsChildren() bool { return c.Action == RetryAll && c.filter.Parent == "" }

// Tasks says how many tasks the action would change. Only the count of a group of failures leaves out children.
func (c confirmation) Tasks() string {
	if c.SkipsChildren() && !c.Form.Has("error") {
		return "up to " + counted(c.Count, "task")
	}
	return counted(c.Count, "task")
}

// Back returns the address of the list from which the tasks were chosen.
func (c confirmation) Back() string {
	if c.Form.Has("error") {
		return address("failures", c.Chosen)
	}
	return address("tasks", c.Chosen)
}

func (c confirmation) controls() controls {
	f := &c.filter
	return controls{
		Target: bulkTarget(c.Form), Buttons: []button{{Verb: c.Action, op: c.Bulk.op}},
		about: workload.Request{Kind: f.Kind, Queue: f.Queue, Partition: f.Partition, Metadata: f.Metadata},
	}
}

func (b bulkChanges) confirm(r *request) (any, error) {
	// Unlike other pages, this one must not ignore a part of its address.
	if err := r.checkParams(filterParamsAnd("action", "error")); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(bulkActions, func(a *bulkAction) bool { return string(a.Verb) == r.typed("action") })
	if i < 0 {
		return nil, badParam("action", r.typed("action"), "retry-all, cancel-all or delete-all")
	}
	a := bulkActions[i]
	filter, err := readBulkFilter(r, a)
	if err != nil {
		return nil, err
	}
	c := confirmation{
		Action: a.Verb, Bulk: a, Form: nonEmpty(r.params, filterParamsAnd("error")), Chosen: nonEmpty(r.params, filterParamsAnd()), filter: filter,
	}
	c.Count, c.Error, err = b.countMatches(r.Context(), r, a, filter)
	if err != nil {
		return nil, err
	}
	c.Form.Set("count", strconv.Itoa(c.Count))
	return c, b.pinTimeRange(r, &c, filter)
}

// pinTimeRange makes a confirmation's form select the same span of time whenever it is sent.
func (b bulkChanges) pinTimeRange(r *request, c *confirmation, filter workload.Filter) error {
	if !filter.Since.IsZero() {
		c.Form.Set("since", filter.Since.UTC().Format(time.RFC3339Nano))
	}
	until, err := operate.EndOfMatches(r.Context(), b.tasks, filter, r.now)
	c.Form.Set("until", until.UTC().Format(time.RFC3339Nano))
	return err
}

// bulkLink leads to the confirmation of a bulk action.
type bulkLink struct{ Label, Address string }

// BulkLinks returns those that the viewer may use on a list. A search counts as a filter if it has found
// tasks in only one way.
func (p page) BulkLinks(list taskList) []bulkLink {
	params := filledFilter(p.r)
	if p.r.typed("q") != "" {
		if len(list.Meanings) != 1 {
			return nil
		}
		m := list.Meanings[0]
		if !slices.Contains(params[m.Param], m.Value) {
			params.Add(m.Param, m.Value)
		}
	}
	if !selectsSome(params) {
		return nil
	}
	return p.bulkLinks(params, list.Filter, bulkActions)
}

// RetryLinks returns the link that retries a group of failures, if the viewer may.
func (p page) RetryLinks(g *failureGroup) []bulkLink {
	params := filledFilter(p.r)
	params.Set("error", g.ID)
	filter, _ := readTaskFilter(p.r) // which this page has already checked
	return p.bulkLinks(params, filter, bulkActions[:1])
}

func (p page) bulkLinks(params url.Values, filter workload.Filter, actions []*bulkAction) (links []bulkLink) {
	for _, a := range actions {
		offer := confirmation{Action: a.Verb, Bulk: a, Form: params, filter: filter}
		if a.applies(&filter) && len(p.Controls(offer).Buttons) > 0 {
			links = append(links, bulkLink{a.Label, "confirm?action=" + string(a.Verb) + "&" + params.Encode()})
		}
	}
	return links
}
