package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

func (s *taskStore) List(ctx context.Context, f driver.Filter) ([]driver.Record, error) {
	return fetch(ctx, s.db, s.db.search, func(tx *txn) ([]driver.Record, error) {
		return newSearch(ctx, tx, &f).list()
	})
}

func (s *taskStore) Count(ctx context.Context, f driver.Filter) (int, error) {
	return fetch(ctx, s.db, s.db.search, func(tx *txn) (int, error) {
		return newSearch(ctx, tx, &f).count()
	})
}

// search answers a filter. It reads the tasks through one of the indexes that the filter could use,
// and tests the other conditions on each. SQLite's planner cannot tell a rare value from a common one,
// so search chooses the index, by counting.
type search struct {
	ctx    context.Context
	tx     *txn
	filter *driver.Filter

	params []any  // named
	paths  []path // by which the tasks could be found, but for groupPath
	group  string // the condition on kind, queue, state and reason
	rest   string // the condition on the times
}

// path is a way to the tasks that meet one condition of a filter.
type path struct {
	condition string // on the task t
	scans     []scan // which together give each such task once
	tasks     int    // how many, if that is known without a scan
}

// scan is a range of an index, with the tasks in it as t.
type scan struct {
	from  string // tables, and a WHERE clause
	id    string // the column for the ID that is in the index
	order string // by which the index gives the highest IDs first, if that is not the ID

	alone string // from without the tasks, if it joins them to another table
}

func newSearch(ctx context.Context, tx *txn, f *driver.Filter) *search {
	s := &search{ctx: ctx, tx: tx, filter: f, group: "1", rest: "1"}
	s.addBounds()
	s.addGroup()
	if f.Key != "" {
		s.addKey()
	}
	if f.Parent != "" {
		s.addColumn("parent", idParam(f.Parent))
	}
	if f.Partition != "" {
		s.addColumn("partition", f.Partition)
	}
	for name, value := range f.Metadata {
		s.addMetadata(name, value)
	}
	return s
}

// param adds a parameter, and returns its name in SQL.
func (s *search) param(value any) string {
	return s.namedParam(fmt.Sprint("p", len(s.params)), value)
}

func (s *search) namedParam(name string, value any) string {
	s.params = append(s.params, sql.Named(name, value))
	return ":" + name
}

func (s *search) addBounds() {
	f := s.filter
	after, before := any([]byte{0}), any([]byte(strings.Repeat("\xff", 17))) // outside all IDs
	lowestRank, highestRank := uint64(0), uint64(math.MaxInt64)
	if f.After != "" {
		after, lowestRank = idParam(f.After), min(timeInID(f.After), math.MaxInt64)
	}
	if f.Before != "" {
		before, highestRank = idParam(f.Before), min(timeInID(f.Before), math.MaxInt64)
	}
	s.namedParam("after", after)
	s.namedParam("before", before)
	s.namedParam("lowestRank", int64(lowestRank))
	s.namedParam("highestRank", int64(highestRank))
	s.namedParam("limit", f.Limit)

	// Times are kept to the microsecond, so a bound between two of those is as good as the later.
	const roundUp = time.Microsecond - 1
	if !f.Since.IsZero() {
		s.rest += " AND t.created_at >= " + s.param(f.Since.Add(roundUp).UnixMicro())
	}
	if !f.Until.IsZero() {
		s.rest += " AND t.created_at < " + s.param(f.Until.Add(roundUp).UnixMicro())
	}
}

func (s *search) addGroup() {
	f := s.filter
	if f.Kind != "" {
		s.group += " AND kind = " + s.param(f.Kind)
	}
	if f.Queue != "" {
		s.group += " AND queue = " + s.param(f.Queue)
	}
	if len(f.Phases) == 0 {
		return
	}
	var phases []string
	for _, p := range f.Phases {
		phases = append(phases, strconv.Itoa(10*int(p.State)+int(p.Reason)))
	}
	s.group += " AND 10 * state + reason IN (" + strings.Join(phases, ", ") + ")"
}

// indexScan returns the scan of an index of the tasks.
func indexScan(index, where string) scan {
	return scan{from: `"{prefix}tasks" t INDEXED BY "{prefix}tasks_` + index + `" WHERE ` + where, id: "t.id"}
}

func (s *search) addColumn(column string, value any) {
	condition := "t." + column + " = " + s.param(value)
	s.paths = append(s.paths, path{condition: condition, scans: []scan{indexScan("by_"+column, condition)}})
}

func (s *search) addKey() {
	key := s.param([]byte(s.filter.Key))
	kinds := `SELECT kind FROM "{prefix}task_counts"` // the index of held keys begins with the kind
	if s.filter.Kind != "" {
		kinds = s.param(s.filter.Kind)
	}
	s.paths = append(s.paths, path{
		condition: "coalesce(t.key, t.freed_key) = " + key,
		scans: []scan{
			indexScan("key", "t.kind IN ("+kinds+") AND t.key = "+key),
			indexScan("by_freed_key", "t.freed_key = "+key),
		},
	})
}

func (s *search) addMetadata(name, value string) {
	pair := "m.name = " + s.param(name) + " AND m.value = " + s.param(value)
	s.paths = append(s.paths, path{
		condition: `EXISTS (SELECT 1 FROM "{prefix}task_metadata" m WHERE ` + pair + ` AND m.id = t.id)`,
		scans: []scan{{
			from:  `"{prefix}task_metadata" m CROSS JOIN "{prefix}tasks" t ON t.n = m.task WHERE ` + pair,
			alone: `"{prefix}task_metadata" m WHERE ` + pair,
			id:    "m.id",
		}},
	})
}

// groupPath goes through each group that the filter selects. An index has the tasks of a group in the
// order of their IDs, and SQLite leaves each group at the first that is too old for the limit. Only the
// running tasks are all read, and there are no more of those than workers have slots.
func (s *search) groupPath() path {
	if s.group == "1" {
		return path{condition: "1", scans: []scan{{from: `"{prefix}tasks" t WHERE 1`, id: "t.id"}}}
	}
	eachGroup := `(SELECT queue AS q, kind AS k, state AS s, reason AS r FROM "{prefix}task_groups"
		WHERE tasks <> 0 AND ` + s.group + ` LIMIT -1) CROSS JOIN ` // the limit keeps SQLite from merging this into the join
	listed := indexScan("by_group", "state <> 2 AND in_id_order = 0 AND state = s AND reason = r AND queue = q AND kind = k")
	listed.from = eachGroup + listed.from
	ranked := indexScan("by_rank", `r = 1 AND reason = 1 AND queue = q AND kind = k AND in_id_order = 1 AND priority = 0
		AND rank BETWEEN :lowestRank AND :highestRank`)
	ranked.from, ranked.order = eachGroup+ranked.from, "t.rank DESC, t.id DESC"
	return path{condition: s.group, scans: []scan{listed, ranked, indexScan("running", "state = 2 AND "+s.group)}}
}

// bounded returns the scan's tables and WHERE clause, between the filter's IDs.
func (sc scan) bounded() string {
	return sc.from + " AND " + sc.id + " > :after AND " + sc.id + " < :before"
}

// plan returns the scans to make, and the condition that their tasks must also meet. To choose them, it
// counts up to so many tasks of each path.
func (s *search) plan(farthest int) (scans []scan, condition string, err error) {
	paths := s.paths
	if len(paths) == 0 || s.group != "1" {
		paths = append(paths, s.groupPath())
	}
	if len(s.paths) > 0 && s.group != "1" && s.filter.After == "" && s.filter.Before == "" {
		paths[len(paths)-1].tasks, err = s.countInGroups(s.group)
		if err != nil {
			return nil, "", err
		}
	}
	best, err := s.shortest(paths, farthest)
	if err != nil {
		return nil, "", err
	}
	condition = s.rest
	for i, p := range paths {
		if i != best {
			condition += " AND " + p.condition
		}
	}
	return paths[best].scans, condition, nil
}

// shortest returns the index of the path that leads to the fewest tasks. It counts them a little
// further each time, so that the long paths cost no more than a few times the shortest. Where all are
// long, the matches are likely to be many and soon found, and it stops.
func (s *search) shortest(paths []path, farthest int) (int, error) {
	if len(paths) == 1 {
		return 0, nil
	}
	for _, far := range []int{200, 3000, farthest} {
		best, fewest := -1, far
		for i, p := range paths {
			n, err := s.length(p, fewest)
			if err != nil {
				return 0, err
			}
			if n < fewest {
				best, fewest = i, n
			}
		}
		if best >= 0 {
			return best, nil
		}
	}
	return 0, nil
}

// length returns how many tasks a path leads to. It need not count past the limit.
func (s *search) length(p path, limit int) (int, error) {
	if p.tasks > 0 {
		return p.tasks, nil
	}
	return s.countScans(p.scans, "1", limit)
}

func (s *search) list() ([]driver.Record, error) {
	scans, condition, err := s.plan(50_000)
	if err != nil {
		return nil, err
	}
	newest := make([]string, len(scans))
	for i, sc := range scans {
		order := cmp.Or(sc.order, sc.id+" DESC")
		newest[i] = `SELECT * FROM (SELECT t.n FROM ` + sc.bounded() + ` AND ` + condition + ` ORDER BY ` + order + ` LIMIT :limit)`
	}
	query := `SELECT ` + recordColumns + ` FROM "{prefix}tasks" NOT INDEXED
		WHERE n IN (` + strings.Join(newest, " UNION ALL ") + `) ORDER BY id DESC LIMIT :limit`
	var found recordReader
	err = s.each(query, found.add)
	return found.records, err
}

func (s *search) count() (int, error) {
	if s.filter.SelectsGroups() {
		return s.countInGroups(s.group)
	}
	if len(s.paths) != 1 || s.group == "1" || s.rest != "1" {
		return s.countMatches()
	}

	// An index alone counts one condition eight times as fast as its tasks can be read. So if the groups
	// have most of the tasks, it is quicker to count those that are outside them, and subtract.
	otherGroups := "NOT (" + s.group + ")"
	outside, err := s.countInGroups(otherGroups)
	if err != nil {
		return 0, err
	}
	inside, err := s.countInGroups(s.group)
	if err != nil {
		return 0, err
	}
	if outside > inside/2 {
		return s.countMatches()
	}
	all, err := s.countScans(s.paths[0].scans, "1", math.MaxInt)
	if err != nil || outside == 0 {
		return all, err
	}
	s.group = otherGroups
	excluded, err := s.countMatches()
	return all - excluded, err
}

func (s *search) countInGroups(condition string) (n int, err error) {
	err = s.each(`SELECT sum(tasks) FROM "{prefix}task_groups" WHERE `+condition, func(row row) { n = row.int() })
	return n, err
}

func (s *search) countMatches() (int, error) {
	scans, condition, err := s.plan(150_000) // it cannot stop early as a list does, so the choice is worth more
	if err != nil {
		return 0, err
	}
	return s.countScans(scans, condition, math.MaxInt)
}

// countScans counts the tasks that meet a condition, up to a limit.
func (s *search) countScans(scans []scan, condition string, limit int) (n int, err error) {
	for _, sc := range scans {
		if condition == "1" {
			sc.from = cmp.Or(sc.alone, sc.from)
		}
		tasks := sc.bounded() + ` AND ` + condition
		if limit != math.MaxInt {
			tasks = `(SELECT 1 FROM ` + tasks + ` LIMIT ` + strconv.Itoa(limit-n) + `)`
		}
		if err := s.each(`SELECT count(*) FROM `+tasks, func(row row) { n += row.int() }); err != nil {
			return 0, err
		}
	}
	return n, nil
}

// each runs a query without keeping it prepared, since there is no end to their forms. The query is
// interrupted if the context ends.
func (s *search) each(query string, visit func(row)) error {
	rows, err := s.tx.QueryContext(s.ctx, s.tx.options.expand(query), s.params...)
	if err != nil {
		return err
	}
	return scanRows(rows, always(visit))
}
