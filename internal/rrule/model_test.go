package rrule

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var modelRules = flag.Int("rules", 300, "how many random rules to compare with the model")

// model is a random recurrence with its meaning, worked out apart from the parser and the search: it
// lists every period in turn from DTSTART, and watches the zone's clock for each time. Wall times are
// held as times in UTC.
type model struct {
	loc       *time.Location
	start     time.Time
	frequency frequency
	interval  int
	weekStart time.Weekday
	by        map[string][]int
	weekdays  []weekday
	count     int
	until     time.Time
	added     []time.Time
	excluded  []time.Time
}

// oddMoments are wall times shortly before a zone does something odd.
var oddMoments = []struct{ zone, wall string }{
	{"UTC", "2099-12-27 22:00"},                 // before a century that is no leap year
	{"UTC", "1969-12-28 00:00"},                 // before Unix time's zero
	{"Europe/Paris", "2031-03-29 23:30"},        // a gap
	{"Europe/Paris", "2131-10-27 23:30"},        // a fold, past the zone's table
	{"Europe/Dublin", "2031-10-25 23:00"},       // summer is standard time
	{"Australia/Lord_Howe", "2031-04-05 23:00"}, // half an hour
	{"Australia/Lord_Howe", "2031-10-04 23:15"},
	{"America/Sao_Paulo", "2017-10-14 21:00"}, // no midnight
	{"America/St_Johns", "2006-10-28 21:30"},  // back over midnight
	{"Antarctica/Troll", "2031-10-25 23:00"},  // two hours
	{"Pacific/Apia", "2011-12-29 21:00"},      // a whole day skipped
	{"Pacific/Kwajalein", "1969-09-30 20:00"}, // nearly a whole day repeated
	{"Africa/Casablanca", "2024-03-09 23:00"},
	{"Asia/Kathmandu", "1985-12-31 22:00"},
}

var periodLengths = []time.Duration{time.Second, time.Minute, time.Hour, 24 * time.Hour}

// horizons say how far the model lists a rule of each frequency.
var horizons = []time.Duration{5 * time.Hour, 50 * time.Hour, 20 * 24 * time.Hour, 400 * 24 * time.Hour,
	3 * 366 * 24 * time.Hour, 6 * 366 * 24 * time.Hour, 12 * 366 * 24 * time.Hour}

func randomModel(t *testing.T, r *rand.Rand) *model {
	moment := oddMoments[r.IntN(len(oddMoments))]
	m := &model{frequency: frequency(r.IntN(7)), interval: 1, weekStart: time.Weekday(r.IntN(7)), by: map[string][]int{}}
	loc, err := time.LoadLocation(moment.zone)
	if err != nil {
		t.Fatal(err)
	}
	m.loc = loc
	m.start, _ = time.Parse("2006-01-02 15:04", moment.wall)
	m.start = m.start.Add(time.Duration(r.IntN(4*3600)) * time.Second)
	if m.frequency >= daily {
		m.start = m.start.AddDate(0, 0, -r.IntN(3)*r.IntN(40))
	}
	if r.IntN(2) == 0 {
		m.interval += r.IntN([]int{200, 100, 30, 10, 5, 5, 3}[m.frequency])
	}
	part := func(name string, oneIn, least, most int, signed bool) {
		for n := 1 + r.IntN(4); n > 0 && (len(m.by[name]) > 0 || r.IntN(oneIn) == 0); n-- {
			v := least + r.IntN(most-least+1)
			if signed && r.IntN(2) == 0 {
				v = -v
			}
			m.by[name] = append(m.by[name], v)
		}
	}
	part("BYSECOND", 8, 0, 59, false)
	part("BYMINUTE", 6, 0, 59, false)
	part("BYHOUR", 4, 0, []int{3, 23}[r.IntN(2)], false)
	if m.frequency >= hourly {
		part("BYMONTH", 8, 1, 12, false)
	}
	if m.frequency >= hourly && m.frequency != weekly {
		part("BYMONTHDAY", 8, 1, 31, true)
	}
	if m.frequency == yearly {
		part("BYYEARDAY", 12, []int{1, 360}[r.IntN(2)], 366, true)
		part("BYWEEKNO", 5, []int{1, 51}[r.IntN(2)], 53, true)
	}
	for range r.IntN(2) * r.IntN(6) {
		w := weekday{day: time.Weekday(r.IntN(7))}
		if m.frequency >= monthly && len(m.by["BYWEEKNO"]) == 0 && r.IntN(2) == 0 {
			w.nth = (1 + r.IntN([]int{5, 5, 53}[r.IntN(3)])) * (1 - 2*r.IntN(2))
		}
		m.weekdays = append(m.weekdays, w)
	}
	if len(m.by)+len(m.weekdays) > 0 {
		part("BYSETPOS", 5, 1, []int{2, 12}[r.IntN(2)], true)
	}
	return m
}

func (m *model) String() string {
	text := fmt.Sprintf("DTSTART;TZID=%v:%s\nRRULE:FREQ=%v;INTERVAL=%d;WKST=%v",
		m.loc, m.start.Format("20060102T150405"), m.frequency, m.interval, weekday{day: m.weekStart})
	text += strings.Join(mapped(slices.Sorted(maps.Keys(m.by)), func(name string) string {
		return ";" + name + "=" + strings.Join(mapped(m.by[name], strconv.Itoa), ",")
	}), "")
	if len(m.weekdays) > 0 {
		text += ";BYDAY=" + strings.Join(mapped(m.weekdays, weekday.String), ",")
	}
	const utc = "20060102T150405Z"
	if m.count > 0 {
		text += fmt.Sprint(";COUNT=", m.count)
	}
	if !m.until.IsZero() {
		text += ";UNTIL=" + m.until.UTC().Format(utc)
	}
	added := mapped(m.added, func(t time.Time) string { return "RDATE:" + t.UTC().Format(utc) })
	excluded := mapped(m.excluded, func(t time.Time) string { return "EXDATE:" + t.UTC().Format(utc) })
	return strings.Join(slices.Concat(excluded, []string{text}, added), "\n")
}

// period returns the bounds of the nth period, counted from DTSTART's.
func (m *model) period(n int) (begin, end time.Time) {
	year, month, _ := m.start.Date()
	switch m.frequency {
	case yearly:
		begin = time.Date(year+n, 1, 1, 0, 0, 0, 0, time.UTC)
		return begin, begin.AddDate(1, 0, 0)
	case monthly:
		begin = time.Date(year, month+time.Month(n), 1, 0, 0, 0, 0, time.UTC)
		return begin, begin.AddDate(0, 1, 0)
	case weekly:
		begin = m.weekBegin(m.start.Truncate(24*time.Hour)).AddDate(0, 0, 7*n)
		return begin, begin.AddDate(0, 0, 7)
	}
	length := periodLengths[m.frequency]
	begin = m.start.Truncate(length).Add(time.Duration(n) * length)
	return begin, begin.Add(length)
}

func (m *model) weekBegin(day time.Time) time.Time {
	for day.Weekday() != m.weekStart {
		day = day.AddDate(0, 0, -1)
	}
	return day
}

// ranks counts steps of so many days from day, each way, while they stay in the same month or year.
// It returns 1 for the first and -1 for the last.
func ranks(day time.Time, step int, same func(time.Time) int) []int {
	fromStart, fromEnd := 0, 0
	for d := day; same(d) == same(day); d = d.Add(-time.Duration(step) * 24 * time.Hour) {
		fromStart++
	}
	for d := day; same(d) == same(day); d = d.Add(time.Duration(step) * 24 * time.Hour) {
		fromEnd--
	}
	return []int{fromStart, fromEnd}
}

func monthOf(t time.Time) int { return int(t.Month()) }

func (m *model) allowsDay(day time.Time) bool {
	passes := func(name string, values func() []int) bool {
		return len(m.by[name]) == 0 || slices.ContainsFunc(values(), func(v int) bool { return slices.Contains(m.by[name], v) })
	}
	if len(m.weekdays)+len(m.by["BYMONTHDAY"])+len(m.by["BYYEARDAY"])+len(m.by["BYWEEKNO"]) == 0 {
		if m.frequency == weekly && day.Weekday() != m.start.Weekday() || m.frequency > weekly && day.Day() != m.start.Day() ||
			m.frequency == yearly && len(m.by["BYMONTH"]) == 0 && day.Month() != m.start.Month() {
			return false
		}
	}
	scope := monthOf
	if m.frequency == yearly && len(m.by["BYMONTH"]) == 0 {
		scope = time.Time.Year
	}
	return (len(m.weekdays) == 0 || slices.ContainsFunc(m.weekdays, func(w weekday) bool {
		return w.day == day.Weekday() && (w.nth == 0 || slices.Contains(ranks(day, 7, scope), w.nth))
	})) &&
		passes("BYMONTH", func() []int { return []int{monthOf(day)} }) &&
		passes("BYMONTHDAY", func() []int { return ranks(day, 1, monthOf) }) &&
		passes("BYWEEKNO", func() []int { return ranks(m.weekBegin(day).AddDate(0, 0, 3), 7, time.Time.Year) }) &&
		passes("BYYEARDAY", func() []int { return ranks(day, 1, time.Time.Year) })
}

// expand lists the wall times from begin to end, where that is a day or less, down from the given unit.
func (m *model) expand(begin, end time.Time, unit frequency) (walls []time.Time) {
	if unit < secondly {
		return []time.Time{begin}
	}
	by := m.by[[]string{"BYSECOND", "BYMINUTE", "BYHOUR"}[unit]]
	value := []func(time.Time) int{time.Time.Second, time.Time.Minute, time.Time.Hour}[unit]
	if len(by) == 0 && unit < m.frequency {
		by = []int{value(m.start)}
	}
	length := min(periodLengths[unit], end.Sub(begin))
	for t := begin; t.Before(end); t = t.Add(length) {
		if len(by) == 0 || slices.Contains(by, value(t)) {
			walls = append(walls, m.expand(t, t.Add(length), unit-1)...)
		}
	}
	return walls
}

// walls lists the rule's wall times, up to the period that holds limit.
func (m *model) walls(limit time.Time) (walls []time.Time) {
	for n := 0; ; n += m.interval {
		begin, end := m.period(n)
		if begin.After(limit) {
			return walls
		}
		var all []time.Time
		length := min(24*time.Hour, end.Sub(begin))
		for t := begin; t.Before(end); t = t.Add(length) {
			if m.allowsDay(t.Truncate(24 * time.Hour)) {
				all = append(all, m.expand(t, t.Add(length), hourly)...)
			}
		}
		positions := m.by["BYSETPOS"]
		for i, wall := range all {
			if !wall.Before(m.start) && (len(positions) == 0 || slices.Contains(positions, i+1) || slices.Contains(positions, i-len(all))) {
				walls = append(walls, wall)
			}
		}
	}
}

// instants returns when a wall time runs.
func (m *model) instants(wall time.Time) (instants []time.Time) {
	shows := func(t time.Time) time.Time {
		_, offset := t.In(m.loc).Zone()
		return t.Add(time.Duration(offset) * time.Second)
	}
	for _, near := range []time.Time{wall.Add(-48 * time.Hour), wall.Add(48 * time.Hour)} {
		if t := wall.Add(-shows(near).Sub(near)); shows(t).Equal(wall) && !slices.Contains(instants, t) {
			instants = append(instants, t)
		}
	}
	if m.frequency < daily {
		return instants
	}
	if len(instants) > 0 {
		return instants[:1]
	}
	t := wall.Add(-48 * time.Hour).Truncate(time.Minute)
	for shows(t).Before(wall) {
		t = t.Add(time.Minute)
	}
	return []time.Time{t}
}

// occurrences gives the model an end and some dates, and lists what is left up to limit.
func (m *model) occurrences(r *rand.Rand, limit time.Time) []time.Time {
	var all []time.Time
	for _, wall := range m.walls(limit.Add(26 * time.Hour)) {
		all = append(all, m.instants(wall)...)
	}
	inOrder := func() {
		slices.SortFunc(all, time.Time.Compare)
		all = slices.CompactFunc(slices.DeleteFunc(all, limit.Before), time.Time.Equal)
	}
	inOrder()
	if len(all) == 0 {
		return nil
	}
	switch n := 1 + r.IntN(len(all)); r.IntN(4) {
	case 0:
		m.count, all = min(n, maxCount), all[:min(n, maxCount)]
	case 1:
		m.until, all = all[n-1], all[:n]
	}
	for range r.IntN(2) * r.IntN(4) {
		m.added = append(m.added, all[r.IntN(len(all))].Add(time.Duration(r.IntN(3)-1)*time.Hour))
	}
	all = append(all, m.added...)
	inOrder()
	for range r.IntN(2) * r.IntN(4) {
		if len(all) > 0 {
			i := r.IntN(min(len(all), 5))
			m.excluded = append(m.excluded, all[i])
			all = slices.Delete(all, i, i+1)
		}
	}
	return all
}

func TestAgainstTheModel(t *testing.T) {
	compared := 0
	for seed := range *modelRules {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		m := randomModel(t, r)
		if m.frequency == secondly && m.interval < 20 && seed%10 != 0 {
			m.interval *= 23 // listing every second is slow
		}
		local := time.Date(m.start.Year(), m.start.Month(), m.start.Day(), m.start.Hour(), 0, 0, 0, m.loc)
		limit := local.Add(horizons[m.frequency]).UTC()
		want := m.occurrences(r, limit)
		compared += len(want)
		rule := mustParse(t, mustParse(t, m.String()).String())

		check := func(after time.Time) {
			i, found := slices.BinarySearchFunc(want, after, time.Time.Compare)
			if found {
				i++
			}
			got := rule.Next(after)
			if i < len(want) && !got.Equal(want[i]) || i == len(want) && !got.IsZero() && !got.After(limit) {
				t.Fatalf("seed %d: %v\nafter %v: got %v, want %v", seed, rule, after.In(m.loc), got, want[i:min(i+1, len(want))])
			}
		}
		check(local.AddDate(-1, 0, 0))
		for range 50 {
			check(limit.Add(-time.Duration(r.Int64N(int64(horizons[m.frequency])))))
		}
		gap := rule.LeastGap()
		for i, at := range want {
			check(at)
			if i == 0 {
				continue
			}
			_, before := want[i-1].Add(-24 * time.Hour).In(m.loc).Zone()
			_, previous := want[i-1].In(m.loc).Zone()
			_, offset := at.In(m.loc).Zone()
			if before == offset && previous == offset && at.Sub(want[i-1]) < gap {
				t.Fatalf("seed %d: %v\nthe least gap is said to be %v, but %v follows %v", seed, rule, gap, at, want[i-1])
			}
		}
	}
	if compared < 20**modelRules {
		t.Errorf("the rules had only %d occurrences", compared)
	}
}
