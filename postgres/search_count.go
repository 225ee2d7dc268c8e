package postgres

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

func (s *taskStore) Count(ctx context.Context, f driver.Filter) (int, error) {
	if f.SelectsGroups() {
		return s.countInGroups(ctx, &f)
	}
	statements, err := s.planCount(ctx, newSearcher(&f, pgtype.Int8{}))
	if err != nil {
		return 0, err
	}
	var count int
	statements[len(statements)-1].each = scanInto(&count)
	err = s.read(ctx, statements...)
	return count, err
}

// What it costs to test one task against the rest of a filter, in each way of coming to it. The unit is
// about 0.2 µs.
const (
	costInMerge   = 1
	costFromTag   = 8
	costFromGroup = 16
)

// planCount returns the cheapest way to count, as statements of which the last gives the number. Unlike
// a list, a count cannot stop early, so it avoids a look-up for each task where many match.
func (s *taskStore) planCount(ctx context.Context, q searcher) ([]statement, error) {
	tagDecides := len(q.tags) == 1 && q.Key == "" && q.Since.IsZero() && q.Until.IsZero()
	if tagDecides && !q.namesGroups() {
		return []statement{{sql: countTag("$1"), args: []any{q.tags[0], q.after, q.before}}}, nil
	}
	if plan, ok := q.obviousSearch(); ok {
		return plan.count(), nil
	}

	counts, err := s.countsOf(ctx, driver.Source{})
	if err != nil {
		return nil, err
	}
	inside, outside := splitByGroups(counts, q.Filter)
	var best []statement
	least := math.MaxInt
	consider := func(cost int, plan []statement) {
		if cost < least {
			best, least = plan, cost
		}
	}
	consider(costFromGroup*inside, q.byGroup().count())
	if tagDecides {
		consider(costFromGroup*outside, q.countBySubtraction())
	}
	if len(q.tags) <= maxMergedTags {
		consider(costInMerge*(inside+outside), q.countByMerge())
	}

	tooMany := least/costFromTag + 1
	rarest, tagged, err := s.rarestTag(ctx, q, tooMany)
	if tagged < tooMany {
		best = q.byTag(rarest).count()
	}
	return best, err
}

func (found search) count() []statement {
	return []statement{{sql: `SELECT count(*) FROM (` + found.sql + `) matches`, args: found.args}}
}

// countTag counts the tasks with a tag between the IDs $2 and $3, without a look at the tasks themselves.
// To pass over repeats takes twice as long. Only a restore leaves any, and the totals are then not trusted
// until those are gone.
func countTag(tag string) string {
	tagged := ` FROM {schema}.belfry_task_tags WHERE tag = ` + tag + `::int8 AND task > $2::uuid AND task < $3::uuid`
	return `SELECT CASE WHEN (` + totalsAreTrusted + `) THEN (SELECT count(*)` + tagged + `) ELSE (SELECT count(DISTINCT task)` + tagged + `) END`
}

// countBySubtraction counts the tasks with the filter's one tag, less those that are outside its groups.
func (q searcher) countBySubtraction() []statement {
	q.outsideGroups = true
	outside := q.byGroup()
	return []statement{{
		sql:  `SELECT (` + countTag("($10::int8[])[1]") + `) - count(*) FROM (` + outside.sql + `) outside`,
		args: outside.args,
	}}
}

const (
	maxMergedTags = 4 // each number of them is a statement of its own

	// A plan for the very parameters leaves out the conditions that the filter does not have.
	onlyMergeJoins = `SELECT set_config('enable_mergejoin', 'on', true), set_config('enable_nestloop', 'off', true),
		set_config('plan_cache_mode', 'force_custom_plan', true)`
)

// countByMerge reads the tasks of each tag side by side, in the order of their IDs, and beside them all
// tasks if the filter has other conditions.
func (q searcher) countByMerge() []statement {
	lists := make([]string, len(q.tags))
	for i := range q.tags {
		lists[i] = fmt.Sprintf("(%s) tag%d", strings.Replace(tasksWithTag, "$12::int8", fmt.Sprintf("($12::int8[])[%d]", i+1), 1), i)
	}
	if q.namesGroups() || !q.Since.IsZero() || !q.Until.IsZero() {
		lists = append(lists, "matching")
	}
	return []statement{{sql: onlyMergeJoins}, {
		sql: `WITH matching (task) AS (` + searchAll + `)
			SELECT count(*) FROM (SELECT FROM ` + strings.Join(lists, " NATURAL JOIN ") + ` ORDER BY task DESC) matches`,
		args: q.args(nil, q.tags),
	}}
}

// countInGroups returns the number of tasks in the groups that f may select from.
func (s *taskStore) countInGroups(ctx context.Context, f *driver.Filter) (int, error) {
	counts, err := s.countsOf(ctx, driver.Source{Kind: f.Kind, Queue: f.Queue})
	inside, _ := splitByGroups(counts, f)
	return inside, err
}

// splitByGroups returns how many of the counted tasks are in the groups that f may select from, and how
// many are not.
func splitByGroups(counts []driver.Count, f *driver.Filter) (inside, outside int) {
	for _, c := range counts {
		if f.MatchesGroup(c.Group) {
			inside += c.Tasks
		} else {
			outside += c.Tasks
		}
	}
	return inside, outside
}
