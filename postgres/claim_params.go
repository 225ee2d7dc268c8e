package postgres

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// claimParams is what a claim's statement is given: the claim, and where to look for each queue's tasks.
type claimParams struct {
	claim   driver.Claim
	cursors cursors

	// The ranges of all the queues are in one list, queue after queue. Subscripts count from 1, as in SQL.
	ranges                []readyRange
	firstRange, lastRange []int32  // for each queue, subscripts of ranges
	kindOfRange           []int32  // for each range, a subscript of kinds
	kinds                 []string // each once

	sources []driver.Source // those that the ranges belong to
}

func newClaimParams(c *driver.Claim, from *cursors) claimParams {
	p := claimParams{claim: *c, cursors: *from}
	kindNumbers := map[string]int32{}
	for _, q := range c.Queues {
		p.firstRange = append(p.firstRange, int32(len(p.ranges)+1))
		for i, kind := range q.Kinds {
			source := driver.Source{Kind: kind, Queue: q.Queue}
			if from.ready[source] == nil || slices.Contains(q.Kinds[:i], kind) {
				continue
			}
			if kindNumbers[kind] == 0 {
				p.kinds = append(p.kinds, kind)
				kindNumbers[kind] = int32(len(p.kinds))
			}
			p.sources = append(p.sources, source)
			for _, r := range from.ready[source] {
				p.ranges = append(p.ranges, r)
				p.kindOfRange = append(p.kindOfRange, kindNumbers[kind])
			}
		}
		p.lastRange = append(p.lastRange, int32(len(p.ranges)))
	}
	return p
}

// list returns the parameters of a claim of the given shape. The snapshot must be the first, because
// unseenChanges calls it $1.
func (p *claimParams) list(shape claimShape) []param {
	c := &p.claim
	var only driver.TaskID
	if len(c.Queues) > 0 {
		only = c.Queues[0].Only
	}
	ranges := rangeColumnsOf(p.ranges)
	params := []param{
		{"snapshot", p.cursors.snapshot},
		{"version", c.Version},
		{"owner", c.Owner},
		{"lease", c.Lease.Round(time.Microsecond)},
		{"max_bytes", cmp.Or(int64(c.MaxBytes), math.MaxInt64)},

		// These have an element for each queue.
		{"queues", queueNames(c)},
		{"limits", column(c.Queues, func(q *driver.QueueClaim) int64 { return int64(q.Limit) })},
		{"queue_kinds", column(c.Queues, func(q *driver.QueueClaim) string { return strings.Join(q.Kinds, kindSeparator) })},
		{"first_range", array(p.firstRange)},
		{"last_range", array(p.lastRange)},

		{"kinds", array(p.kinds)},

		// These have an element for each range.
		{"range_kind", array(p.kindOfRange)},
		{"range_highest", ranges.highest},
		{"range_lowest", ranges.lowest},
		{"range_rank", ranges.rank},
		{"range_id", ranges.id},

		{"only_task", uuid(only)},
		{"first_wide", firstWide(p.ranges)},
	}
	if !shape.gates {
		return params
	}
	return append(params,
		param{"running_from", p.cursors.wake[int16(driver.Running)]},
		param{"taken_at", p.cursors.takenAt},
		param{"server_started", p.cursors.serverStarted})
}

// firstWide returns the highest priority in any range that has several, or NULL if none has.
func firstWide(ranges []readyRange) pgtype.Int8 {
	var highest pgtype.Int8
	for _, r := range ranges {
		if r.lowest < r.highest && (!highest.Valid || r.highest > highest.Int64) {
			highest = pgtype.Int8{Int64: r.highest, Valid: true}
		}
	}
	return highest
}

// param is a parameter that a statement's text calls @name. pgx has named arguments too, but it rewrites
// the text at every call, where numberParams is called once for each statement.
type param struct {
	name  string
	value any
}

var paramName = regexp.MustCompile(`@\w+`)

// numberParams replaces each @name in text with the number of that parameter, such as $4.
func numberParams(text string, params []param) string {
	return paramName.ReplaceAllStringFunc(text, func(name string) string {
		i := slices.IndexFunc(params, func(p param) bool { return "@"+p.name == name })
		return "$" + strconv.Itoa(i+1) // the server refuses $0
	})
}

func valuesOf(params []param) []any { return column(params, func(p *param) any { return p.value }) }
