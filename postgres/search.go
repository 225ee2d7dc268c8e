package postgres

import (
	"context"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// A search is a query that gives the IDs of the tasks that match a filter, highest first. Each kind
// follows one index, and tests the rest of the filter on the rows that it finds there.
type search struct {
	sql  string
	args []any
}

// All searches take these parameters, and may add their own:
//
//	$1          the limit, or NULL
//	$2, $3      the IDs to stay between
//	$4 to $10   the rest of the filter: see matchesFilter
//	$11         true for the tasks outside the filter's groups, in place of those inside
const (
	// These are the first two columns of the index belfry_tasks_list, and its condition.
	hashOfRow   = `(hashtext(queue) # hashtext(kind))`
	phaseOfRow  = `(CASE WHEN ready THEN 11 WHEN state = 1 THEN 10 + coalesce(reason, 2) ELSE 10 * state END)`
	inListIndex = `(ready AND listed_by_rank) IS NOT TRUE AND (state <> 2 OR wake_at IS NULL)`

	betweenIDs = ` id > $2::uuid AND id < $3::uuid`

	// IS TRUE hides these conditions from the planner, which might choose an index by them.
	matchesFilter = ` (created_at >= coalesce($4::timestamptz, '-infinity') AND created_at < coalesce($5::timestamptz, 'infinity')
		AND ($6::text IN ('', kind) AND $7::text IN ('', queue) AND (cardinality($8::int4[]) = 0 OR ` + phaseOfRow + ` = ANY ($8))) <> $11::bool
		AND ($9::bytea IS NULL OR $9 = coalesce(key, released_key))
		AND (cardinality($10::int8[]) = 0 OR NOT EXISTS (SELECT FROM unnest($10) wanted (tag)
			WHERE NOT EXISTS (SELECT FROM {schema}.belfry_task_tags WHERE tag = wanted.tag AND task = id OFFSET 0)))) IS TRUE`

	searchAll = `SELECT id FROM {schema}.belfry_tasks WHERE` + betweenIDs + ` AND` + matchesFilter + ` ORDER BY id DESC LIMIT $1`

	// A restore can leave a tag twice.
	tasksWithTag = `SELECT DISTINCT task FROM {schema}.belfry_task_tags WHERE tag = $12::int8 AND task > $2::uuid AND task < $3::uuid ORDER BY task DESC`

	searchTag = `SELECT t.id FROM (` + tasksWithTag + `) tagged,
		LATERAL (SELECT id FROM {schema}.belfry_tasks WHERE id = tagged.task AND` + matchesFilter + ` LIMIT 1) t LIMIT $1`

	// The index of held keys begins with the kind, so this steps through the kinds that it has.
	// Here and below, BETWEEN stands for =, which would let the planner walk the primary key instead.
	searchKey = `WITH RECURSIVE kinds (kind) AS (
			(SELECT kind FROM {schema}.belfry_tasks WHERE key IS NOT NULL ORDER BY kind DESC, key DESC LIMIT 1)
			UNION ALL
			SELECT (SELECT kind FROM {schema}.belfry_tasks WHERE key IS NOT NULL AND kind < kinds.kind ORDER BY kind DESC, key DESC LIMIT 1)
			FROM kinds WHERE kind IS NOT NULL AND $6::text = '')
		SELECT t.id FROM kinds, LATERAL (
			SELECT id FROM {schema}.belfry_tasks WHERE kind = coalesce(nullif($6, ''), kinds.kind) AND key = $9::bytea
				AND (` + betweenIDs + `) IS TRUE AND` + matchesFilter + ` LIMIT 1) t
		UNION ALL
		(SELECT id FROM {schema}.belfry_tasks WHERE released_key BETWEEN $9 AND $9 AND` + betweenIDs + ` AND` + matchesFilter + `
			ORDER BY released_key DESC, id DESC LIMIT $1)
		ORDER BY id DESC LIMIT $1`
)

// newestOfGroup gives up to so many tasks of a group named s, from each of the two indexes that have
// them in order. $12 and $13 are the ranks that go with $2 and $3.
//
// The index of ready tasks also has those that the first search covers. The bound from that search lets
// the second pass over them without reading their rows.
func newestOfGroup(limit string) string {
	const hashOfGroup = `(hashtext(s.queue) # hashtext(s.kind))`
	return `WITH listed AS MATERIALIZED (
			SELECT id FROM {schema}.belfry_tasks WHERE ` + inListIndex + ` AND ` + phaseOfRow + ` = s.phase
				AND ` + hashOfRow + ` BETWEEN ` + hashOfGroup + ` AND ` + hashOfGroup + ` AND (queue = s.queue AND kind = s.kind) IS TRUE
				AND` + betweenIDs + ` AND` + matchesFilter + ` ORDER BY ` + hashOfRow + ` DESC, id DESC LIMIT ` + limit + `)
		SELECT id FROM listed
		UNION ALL
		(SELECT id FROM {schema}.belfry_tasks WHERE s.phase = 11 AND ` + ofSource + ` AND listed_by_rank AND priority = 0
			AND rank BETWEEN $12::int8 AND $13::int8 AND id < $3 AND` + matchesFilter + `
			AND id > (SELECT CASE WHEN count(*) = ` + limit + ` THEN min(id::text COLLATE "C")::uuid ELSE $2 END FROM listed)
			ORDER BY rank DESC, id DESC LIMIT ` + limit + `)`
}

// searchGroups finds the groups in the same statement as their tasks, or it could miss a task that has
// moved to a new one. A page can come only from the groups with the newest tasks, so among many groups
// it finds those first.
var searchGroups = `WITH matching AS MATERIALIZED (
		SELECT * FROM (
			SELECT 10 * state + reason AS phase, queue, kind FROM {schema}.belfry_task_counts
			WHERE (` + totalsAreTrusted + `) GROUP BY 1, 2, 3 HAVING sum(tasks) <> 0
			UNION ALL
			SELECT DISTINCT ` + phaseOfRow + `, queue, kind FROM {schema}.belfry_tasks WHERE NOT (` + totalsAreTrusted + `)
		) g WHERE ($6::text IN ('', kind) AND $7::text IN ('', queue) AND (cardinality($8::int4[]) = 0 OR phase = ANY ($8))) <> $11::bool
	), groups AS (
		SELECT * FROM matching s ORDER BY CASE WHEN (SELECT count(*) FROM matching) > $1::int8
			THEN (SELECT id FROM (` + newestOfGroup("1") + `) t ORDER BY id DESC LIMIT 1) END DESC NULLS LAST
		LIMIT $1)
	SELECT t.id FROM groups s, LATERAL (` + newestOfGroup("$1") + `) t
	UNION ALL
	(SELECT id FROM {schema}.belfry_tasks WHERE EXISTS (SELECT FROM matching WHERE phase = 20) AND state = 2 AND wake_at IS NOT NULL
		AND (` + betweenIDs + `) IS TRUE AND` + matchesFilter + ` ORDER BY wake_at)
	ORDER BY id DESC LIMIT $1`

// phaseNumber puts a state and a reason in one number, as the schema does. It has room for reasons up to 9.
func phaseNumber(p *driver.Phase) int32 { return 10*int32(p.State) + int32(p.Reason) }

// idBounds returns the IDs that a filter's tasks lie between.
func idBounds(f *driver.Filter) (after, before pgtype.UUID) {
	after, before = uuid(f.After), uuid(f.Before)
	if !before.Valid {
		before.Bytes = [16]byte(slices.Repeat([]byte{0xff}, 16))
	}
	after.Valid, before.Valid = true, true
	return after, before
}

// searcher makes the searches for one filter.
type searcher struct {
	*driver.Filter
	limit         pgtype.Int8
	after, before pgtype.UUID
	tags          []int64
	outsideGroups bool
}

func newSearcher(f *driver.Filter, limit pgtype.Int8) searcher {
	q := searcher{Filter: f, limit: limit, tags: appendTags(nil, f.Partition, f.Parent, f.Metadata)}
	q.after, q.before = idBounds(f)
	return q
}

func (q searcher) namesGroups() bool { return len(q.Phases) > 0 || q.Kind != "" || q.Queue != "" }

// args returns the parameters that all searches take, and then any more.
func (q searcher) args(tagsToTest []int64, more ...any) []any {
	return append([]any{
		q.limit, q.after, q.before, timestamp(q.Since), timestamp(q.Until), q.Kind, q.Queue, column(q.Phases, phaseNumber),
		releasedKey(&record{Key: q.Key}), array(tagsToTest), q.outsideGroups,
	}, more...)
}

func (q searcher) byGroup() search {
	rankOf := func(id pgtype.UUID) int64 { return int64(max(min(sqlstore.TimeInID(id.Bytes), math.MaxInt64), 1)) }
	return search{searchGroups, q.args(q.tags, rankOf(q.after), rankOf(q.before))}
}

func (q searcher) byTag(tag int64) search {
	others := slices.DeleteFunc(slices.Clone(q.tags), func(other int64) bool { return other == tag })
	return search{searchTag, q.args(others, tag)}
}

// obviousSearch returns the search for a filter that leaves no choice of an index.
func (q searcher) obviousSearch() (_ search, ok bool) {
	switch {
	case q.Key != "":
		return search{searchKey, q.args(q.tags)}, true
	case len(q.tags) == 0 && q.namesGroups():
		return q.byGroup(), true
	case len(q.tags) == 0:
		return search{searchAll, q.args(nil)}, true
	case len(q.tags) == 1 && !q.namesGroups():
		return q.byTag(q.tags[0]), true
	}
	return search{}, false
}

// planList chooses the index that leads to the fewest tasks.
func (s *taskStore) planList(ctx context.Context, q searcher) (search, error) {
	if plan, ok := q.obviousSearch(); ok {
		return plan, nil
	}
	rarest, tagged, err := s.rarestTag(ctx, q, sampledTags)
	if err != nil || !q.namesGroups() || tagged <= q.Limit {
		return q.byTag(rarest), err
	}
	if tagged == sampledTags {
		tagged *= 4 // a guess, since there are more
	}
	inGroups, err := s.countInGroups(ctx, q.Filter)
	if inGroups < tagged {
		return q.byGroup(), err
	}
	return q.byTag(rarest), err
}

const (
	sampledTags = 5000

	// sampleTags counts the newest tasks with each tag, and says how far back those reach.
	sampleTags = `SELECT wanted.tag, tasks, (SELECT task` + newestWithTag + ` OFFSET tasks - 1 LIMIT 1)
		FROM unnest($1::int8[]) wanted (tag), LATERAL (SELECT greatest(count(*), 1) AS tasks FROM (SELECT` + newestWithTag + ` LIMIT $4) t) counted`
	newestWithTag = ` FROM {schema}.belfry_task_tags WHERE tag = wanted.tag AND task > $2 AND task < $3 ORDER BY task DESC`
)

// rarestTag returns the tag that the fewest tasks have, and how many, up to sample. Of two that many
// have, it takes the one whose newest tasks reach further back.
func (s *taskStore) rarestTag(ctx context.Context, q searcher, sample int) (rarest int64, tasks int, err error) {
	tasks = math.MaxInt
	var reach uint64
	err = s.read(ctx, statement{sql: sampleTags, args: []any{q.tags, q.after, q.before, sample}, each: func(row pgx.Row) error {
		var tag int64
		var count int
		var oldest pgtype.UUID
		err := row.Scan(&tag, &count, &oldest)
		if count < tasks || count == tasks && sqlstore.TimeInID(oldest.Bytes) < reach {
			rarest, tasks, reach = tag, count, sqlstore.TimeInID(oldest.Bytes)
		}
		return err
	}})
	return rarest, tasks, err
}

func (s *taskStore) List(ctx context.Context, f driver.Filter) ([]record, error) {
	plan, err := s.planList(ctx, newSearcher(&f, pgtype.Int8{Int64: int64(f.Limit), Valid: true}))
	if err != nil {
		return nil, err
	}
	found := newScanner()
	err = s.read(ctx, statement{
		sql: `SELECT t.* FROM (` + plan.sql + `) page (task),
			LATERAL (SELECT ` + taskColumns + ` FROM {schema}.belfry_tasks WHERE id = page.task LIMIT 1) t ORDER BY page.task DESC`,
		args: plan.args,
		each: found.collect,
	})
	return found.records, err
}
