package cronexpr

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// model is a random expression with its meaning, worked out apart from the parser and the search.
type model struct {
	text [6]string
	// items holds, for each field, whether each of its items matches a wall time.
	items [6][]func(wall time.Time) bool
}

var modelFields = [6]struct {
	min, size int
	of        func(time.Time) int
}{
	{0, 60, time.Time.Second},
	{0, 60, time.Time.Minute},
	{0, 24, time.Time.Hour},
	{1, 31, time.Time.Day},
	{1, 12, func(t time.Time) int { return int(t.Month()) }},
	{0, 7, func(t time.Time) int { return int(t.Weekday()) }},
}

// randomModel leaves each of the three date fields as * unless a draw falls under restrict.
func randomModel(r *rand.Rand, restrict float64) *model {
	m := new(model)
	for i := range m.text {
		var texts []string
		for range 1 + r.IntN(3)*r.IntN(2) {
			text, matches := randomItem(r, i)
			texts, m.items[i] = append(texts, text), append(m.items[i], matches)
		}
		if i >= dayOfMonth && r.Float64() > restrict {
			texts, m.items[i] = []string{"*"}, []func(time.Time) bool{func(time.Time) bool { return true }}
		}
		m.text[i] = strings.Join(texts, ",")
	}
	return m
}

func randomItem(r *rand.Rand, i int) (string, func(time.Time) bool) {
	if (i == dayOfMonth || i == dayOfWeek) && r.IntN(2) == 0 {
		return randomSpecial(r, i)
	}
	f := modelFields[i]
	lo, hi, step := f.min+r.IntN(f.size), f.min+r.IntN(f.size), 1+r.IntN(1+r.IntN(f.size))
	if i == hour && r.IntN(2) == 0 {
		lo = (23 + r.IntN(5)) % 24 // when clocks change
	}
	name := func(v int) string {
		switch pick := r.IntN(3); {
		case i == month && pick == 0:
			return time.Month(v).String()
		case i == dayOfWeek && pick == 0:
			return strings.ToLower(time.Weekday(v).String()[:3])
		}
		return fmt.Sprint(v)
	}
	var text string
	switch r.IntN(8) {
	case 0:
		text, lo, hi, step = "*", f.min, f.min+f.size-1, 1
	case 1:
		text, lo, hi = fmt.Sprintf("*/%d", step), f.min, f.min+f.size-1
	case 2:
		text, hi = fmt.Sprintf("%s/%d", name(lo), step), f.min+f.size-1
		if i == dayOfWeek {
			hi = 7
		}
	case 3:
		text, step = name(lo)+"-"+name(hi), 1
	case 4:
		text = fmt.Sprintf("%s-%s/%d", name(lo), name(hi), step)
	default:
		text, hi = name(lo), lo
	}
	if hi < lo {
		hi += f.size
	}
	var in [60]bool
	for v := lo; v <= hi; v += step {
		in[f.min+(v-f.min)%f.size] = true
	}
	return text, func(t time.Time) bool { return in[f.of(t)] }
}

func randomSpecial(r *rand.Rand, i int) (string, func(time.Time) bool) {
	length := func(t time.Time) int { return t.AddDate(0, 1, -t.Day()).Day() }
	// closest tries the month's working days in order of distance from date.
	closest := func(t time.Time, date int) bool {
		for _, d := range []int{date, date - 1, date + 1, date - 2, date + 2} {
			if w := t.AddDate(0, 0, d-t.Day()); w.Month() == t.Month() && w.Weekday()%6 != 0 {
				return date <= length(t) && d == t.Day()
			}
		}
		return false
	}
	n, weekday, week := 1+r.IntN(30), r.IntN(8), 1+r.IntN(5)
	on := func(t time.Time) bool { return int(t.Weekday()) == weekday%7 }
	switch pick := r.IntN(4); {
	case i == dayOfWeek && pick < 2:
		return fmt.Sprintf("%dL", weekday), func(t time.Time) bool { return on(t) && t.Day()+7 > length(t) }
	case i == dayOfWeek:
		return fmt.Sprintf("%d#%d", weekday, week), func(t time.Time) bool { return on(t) && (t.Day()+6)/7 == week }
	case pick == 0:
		return "L", func(t time.Time) bool { return t.Day() == length(t) }
	case pick == 1:
		return fmt.Sprintf("L-%d", n), func(t time.Time) bool { return t.Day() == length(t)-n }
	case pick == 2:
		return "LW", func(t time.Time) bool { return closest(t, length(t)) }
	}
	n = []int{1, n, 30, 31}[r.IntN(4)]
	return fmt.Sprintf("%dW", n), func(t time.Time) bool { return closest(t, n) }
}

func (m *model) String() string { return strings.Join(m.text[:], " ") }

func (m *model) has(i int, wall time.Time) bool {
	return slices.ContainsFunc(m.items[i], func(matches func(time.Time) bool) bool { return matches(wall) })
}

func (m *model) onDay(wall time.Time) bool {
	free := func(i int) bool {
		return slices.ContainsFunc(strings.Split(m.text[i], ","), func(s string) bool { return s == "*" || s == "*/1" })
	}
	if !m.has(month, wall) {
		return false
	}
	if free(dayOfMonth) || free(dayOfWeek) {
		return m.has(dayOfMonth, wall) && m.has(dayOfWeek, wall)
	}
	return m.has(dayOfMonth, wall) || m.has(dayOfWeek, wall)
}

func (m *model) inMinute(wall time.Time) bool {
	return m.has(hour, wall) && m.has(minute, wall) && m.onDay(wall)
}

// next watches the clock in loc, minute by minute, around each day that matches.
func (m *model) next(after time.Time, loc *time.Location) time.Time {
	start := after.UTC().Truncate(24*time.Hour).AddDate(0, 0, -2)
	for d := range 41 * 366 {
		if date := start.AddDate(0, 0, d); m.onDay(date) {
			if t := m.watch(after, date.AddDate(0, 0, -1), date.AddDate(0, 0, 2), loc); !t.IsZero() {
				return t
			}
		}
	}
	return time.Time{}
}

// watch returns the first occurrence that is later than after, between from and until.
func (m *model) watch(after, from, until time.Time, loc *time.Location) time.Time {
	namesHours := false
	for h := range 24 {
		namesHours = namesHours || m.text[hour][0] != '*' && !m.has(hour, time.Unix(int64(h)*3600, 0).UTC())
	}
	twice := !namesHours || m.text[minute][0] == '*' || m.text[second][0] == '*'

	if !until.After(after) {
		return time.Time{}
	}
	var highest time.Time
	for t := from.Add(-3 * time.Hour); t.Before(until); t = t.Add(time.Minute) {
		_, offset := t.In(loc).Zone()
		wall := t.Add(time.Duration(offset) * time.Second)
		if namesHours && !highest.IsZero() && t.After(after) {
			for skipped := highest.Add(time.Minute); skipped.Before(wall); skipped = skipped.Add(time.Minute) {
				if m.inMinute(skipped) {
					return t
				}
			}
		}
		fresh := wall.After(highest)
		if fresh {
			highest = wall
		}
		if (fresh || twice) && t.Add(time.Minute).After(after) && m.inMinute(wall) {
			for s := time.Duration(0); s < time.Minute; s += time.Second {
				if t.Add(s).After(after) && m.has(second, wall.Add(s)) {
					return t.Add(s)
				}
			}
		}
	}
	return time.Time{}
}
