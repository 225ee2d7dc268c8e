package main

import "strings"

// row is one job on one store, as Belfry and its peers do it.
type row struct {
	name  string // for -run, which sees it with the store's name after a slash
	job   string
	store store
	unit  unit
	slow  bool // it may take several times -timeout

	// contenders has Belfry first. The others are what it is compared with: a peer, or Belfry
	// itself in easier circumstances.
	contenders []contender

	// bound is a target for Belfry's own figure, in a row that has no ratio. It is the most or the
	// least allowed, as the unit has it.
	bound float64
}

// contender is one way of doing a row's job.
type contender struct {
	name    string
	target  float64 // how many times better than this Belfry aims to be; 0 for no target
	measure func(site) result
	fill    *fill // what the database holds beforehand; nil for nothing
}

// withinAFifth is the target where Belfry is compared with itself.
const withinAFifth = 0.8

// fill is the contents of a large database. It is made once, and then shared by all the rows and
// rounds that name it.
type fill struct {
	name  string
	build func(site)
}

// result is one measurement, with anything that qualifies it.
type result struct {
	Value float64
	Note  string
}

// unit is what a result counts.
type unit string

const (
	perSecond    unit = "/s"
	percent      unit = "%"
	milliseconds unit = " ms"
	microseconds unit = " µs"
	nanoseconds  unit = " ns"
	kilobytes    unit = " KB"
)

// advantage returns how many times better ours is than theirs.
func (u unit) advantage(ours, theirs float64) float64 {
	if u.moreIsBetter() {
		return ours / theirs
	}
	return theirs / ours
}

func (u unit) moreIsBetter() bool { return u == perSecond || u == percent }

// store is where a row keeps its work. The zero value is memory.
type store struct{ name, title string }

var (
	onPostgres    = store{"pg", "PostgreSQL"}
	onFarPostgres = store{"pg2ms", "PostgreSQL, 2 ms"}
	onSQLite      = store{"sqlite", "SQLite"}
	onRedis       = store{"redis", "Redis"}
)

func (r row) fullName() string {
	return strings.TrimSuffix(r.name+"/"+r.store.name, "/")
}

// on returns a copy of the row for each of the stores.
func (r row) on(stores ...store) []row {
	rows := make([]row, len(stores))
	for i, s := range stores {
		rows[i] = r
		rows[i].store = s
	}
	return rows
}

// ours returns Belfry's contender.
func ours(measure func(site) result) contender {
	return contender{name: belfryLibrary, measure: measure}
}

// peer returns a contender that Belfry aims to beat by the target.
func peer(name string, target float64, measure func(site) result) contender {
	return contender{name: name, target: target, measure: measure}
}

// libraryMeasure is a measurement that is the same for every library.
type libraryMeasure func(library string, at site) result

func (m libraryMeasure) ours() contender { return m.peer(belfryLibrary, 0) }

func (m libraryMeasure) peer(library string, target float64) contender {
	return peer(library, target, func(at site) result { return m(library, at) })
}
