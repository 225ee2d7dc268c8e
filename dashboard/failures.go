package dashboard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"

	"github.com/belfry-go/belfry/workload"
)

// mostFailures is how many of the newest failures are grouped.
const mostFailures = 1000

// failureList is the page of failures, grouped by error.
type failureList struct {
	Failures int             `json:"failures"`      // in all groups
	More     bool            `json:"more,omitzero"` // there are older ones
	Groups   []*failureGroup `json:"groups"`        // largest first
}

// failureGroup is the tasks of one kind whose errors differ only in numbers, IDs and quoted text.
type failureGroup struct {
	ID     string            `json:"id"` // the error parameter of a bulk action
	Kind   string            `json:"kind"`
	Error  string            `json:"error"` // of the latest
	Count  int               `json:"count"`
	First  moment            `json:"first"`
	Latest moment            `json:"latest"`
	Tasks  []workload.TaskID `json:"tasks"` // newest first

	State workload.State `json:"-"` // failed or expired

	withoutParent []workload.TaskID // those of Tasks that are no workflow's children
}

// Examples returns a few of the tasks.
func (g *failureGroup) Examples() []workload.TaskID { return g.Tasks[:min(len(g.Tasks), 3)] }

// failuresPage serves the failures.
type failuresPage struct{ tasks *workload.Scheduler }

func (p failuresPage) load(r *request) (any, error) {
	filter, err := readTaskFilter(r)
	if err != nil {
		return nil, err
	}
	return p.group(r.Context(), r, filter)
}

// variableText matches what differs between errors of one cause: quoted text, addresses of mail, and words
// with a digit in them.
var variableText = regexp.MustCompile(`"[^"]*"|\S+@\S+|[\w-]*\d[\w-]*`)

// statusCode matches numbers that tell causes apart, as in "HTTP 404" and "HTTP 503".
var statusCode = regexp.MustCompile(`(?i)\b(?:status|code|http|smtp|sqlstate)\W{1,3}\w{3,5}\b`)

func groupID(kind, message string) string {
	text := kind + "\x00" + variableText.ReplaceAllString(message, "#") + "\x00" + statusCode.FindString(message)
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func (p failuresPage) group(ctx context.Context, r *request, filter workload.Filter) (failureList, error) {
	if filter.State == 0 {
		filter.States = []workload.State{workload.Failed, workload.Expired}
	} else if filter.State != workload.Failed && filter.State != workload.Expired {
		return failureList{}, badParam("state", filter.State.String(), "failed or expired")
	}
	filter.Limit = mostFailures
	page, err := p.tasks.List(ctx, filter)
	if err != nil {
		return failureList{}, err
	}

	list := failureList{Failures: len(page.Tasks), More: page.Next != "", Groups: []*failureGroup{}}
	byID := map[string]*failureGroup{}
	for i := range page.Tasks {
		s := &page.Tasks[i]
		message := "its deadline passed"
		if s.State == workload.Failed && len(s.Errors) > 0 {
			message = errorSummary(s.Errors[len(s.Errors)-1].Message)
		}
		id, ended := groupID(s.Kind, message), r.at(s.FinishedAt)
		g := byID[id]
		if g == nil {
			g = &failureGroup{ID: id, Kind: s.Kind, State: s.State, Error: message, First: ended, Latest: ended}
			byID[id], list.Groups = g, append(list.Groups, g)
		}
		g.Count++
		g.Tasks = append(g.Tasks, s.ID)
		if s.Parent == "" {
			g.withoutParent = append(g.withoutParent, s.ID)
		}
		if ended.After(g.Latest.Time) {
			g.Latest, g.Error = ended, message
		}
		if ended.Before(g.First.Time) {
			g.First = ended
		}
	}
	slices.SortFunc(list.Groups, func(a, b *failureGroup) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.ID, b.ID)) })
	return list, nil
}
