package cronexpr

import (
	"flag"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/belfry-go/belfry/internal/wallclock"
)

var (
	seed  = flag.Uint64("seed", 1, "seed of the property tests")
	cases = flag.Int("cases", 100, "random expressions for each zone")
)

func mustParse(t testing.TB, text string, loc *time.Location) *Expr {
	t.Helper()
	e, err := Parse(text, loc)
	if err != nil {
		t.Fatalf("Parse(%q): %v", text, err)
	}
	return e
}

func mustLoad(t testing.TB, name string) *time.Location {
	t.Helper()
	loc, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return loc
}

func TestNext(t *testing.T) {
	const berlin, howe = "TZ=Europe/Berlin ", "TZ=Australia/Lord_Howe "
	// Each row's times are a start, then the occurrences that follow it.
	for _, tt := range []struct{ name, text, times string }{
		{"strictly after", "20 4 * * *", "2031-05-06T04:20:00Z 2031-05-07T04:20:00Z"},
		{"within a second", "* * * * * *", "2031-05-06T04:20:00.999Z 2031-05-06T04:20:01Z"},
		{"before 1970", "10 6 * * THU", "1969-12-24T23:59:59.5Z 1969-12-25T06:10:00Z 1970-01-01T06:10:00Z"},
		{"wrapped hours", "0 21-4/3 * * *", "2031-05-06T12:00:00Z 2031-05-06T21:00:00Z 2031-05-07T00:00:00Z 2031-05-07T03:00:00Z 2031-05-07T21:00:00Z"},
		{"a step reaches Sunday", "0 0 * * WED/4", "2031-05-06T00:00:00Z 2031-05-07T00:00:00Z 2031-05-11T00:00:00Z 2031-05-14T00:00:00Z"},
		{"either day", "0 0 8 * MON", "2031-05-06T00:00:00Z 2031-05-08T00:00:00Z 2031-05-12T00:00:00Z"},
		{"*/1 does not restrict", "0 0 8,*/1 * MON", "2031-05-06T00:00:00Z 2031-05-12T00:00:00Z"},
		{"1-31 does restrict", "0 0 1-31 * MON", "2031-05-06T00:00:00Z 2031-05-07T00:00:00Z"},
		{"W stays in its month", "0 0 1W,31W * *", "2031-02-01T00:00:00Z 2031-02-03T00:00:00Z 2031-03-03T00:00:00Z 2031-03-31T00:00:00Z 2031-04-01T00:00:00Z 2031-05-01T00:00:00Z 2031-05-30T00:00:00Z"},
		{"L-n skips short months", "0 0 L-29 * *", "2031-01-03T00:00:00Z 2031-03-02T00:00:00Z 2031-04-01T00:00:00Z"},
		{"2100 is no leap year", "0 0 29 2 *", "2096-03-01T00:00:00Z 2104-02-29T00:00:00Z"},
		{"forty years", "0 0 * FEB SUN#5", "2088-03-01T00:00:00Z 2128-02-29T00:00:00Z"},
		{"no such day", "0 0 31W APR,JUN *", "2031-01-01T00:00:00Z never"},
		{"an offset", "TZ=-03:30 0 9 * * *", "2031-05-06T12:00:00Z 2031-05-06T09:00:00-03:30"},

		{"gap, named hour", berlin + "10,40 2 * * *", "2031-03-30T00:00:00+01:00 2031-03-30T03:00:00+02:00 2031-03-31T02:10:00+02:00"},
		{"gap, and its end", berlin + "0 2,3 * * *", "2031-03-30T01:59:59+01:00 2031-03-30T03:00:00+02:00 2031-03-31T02:00:00+02:00"},
		{"gap, from afar", berlin + "40 2 30 3 *", "2030-06-01T00:00:00+02:00 2031-03-30T03:00:00+02:00"},
		{"gap, starred hour", berlin + "40 */2 * * *", "2031-03-30T01:00:00+01:00 2031-03-30T04:40:00+02:00"},
		{"gap, all hours", berlin + "40 0-23 * * *", "2031-03-30T01:40:00+01:00 2031-03-30T03:40:00+02:00"},
		{"half-hour gap", howe + "10 2 * * *", "2031-10-05T00:00:00+10:30 2031-10-05T02:30:00+11:00"},
		{"a whole day's gap", "TZ=Pacific/Apia 45 17 30 12 *", "2011-06-01T00:00:00-11:00 2011-12-31T00:00:00+14:00"},
		{"skipped every year", berlin + "10 */22 * MAR SUNL", "2031-03-30T01:00:00+01:00 2031-03-30T22:10:00+02:00"},
		{"only ever skipped", "TZ=America/Havana 10 */24 * MAR SUN#2", "2031-01-01T00:00:00Z never"},
		{"fold, named hour", berlin + "40 2 * * *", "2031-10-26T00:00:00+02:00 2031-10-26T02:40:00+02:00 2031-10-27T02:40:00+01:00"},
		{"fold, from its second pass", berlin + "40 2 * * *", "2031-10-26T02:05:00+01:00 2031-10-27T02:40:00+01:00"},
		{"fold, starred minute", berlin + "*/40 2 26 10 *", "2031-10-26T02:10:00+02:00 2031-10-26T02:40:00+02:00 2031-10-26T02:00:00+01:00 2031-10-26T02:40:00+01:00 2032-10-26T02:00:00+02:00"},
		{"fold, starred hour", berlin + "40 */2 * * *", "2031-10-26T01:00:00+02:00 2031-10-26T02:40:00+02:00 2031-10-26T02:40:00+01:00"},
		{"a whole day's fold", "TZ=Pacific/Kwajalein 0 12 * * *", "1969-09-30T11:00:00+11:00 1969-09-30T12:00:00+11:00 1969-10-01T12:00:00-12:00"},
		{"a leap year's last day", berlin + "0 13 * * *", "2052-12-30T14:00:00+01:00 2052-12-31T13:00:00+01:00 2053-01-01T13:00:00+01:00"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			e, times := mustParse(t, tt.text, nil), strings.Fields(tt.times)
			at, err := time.Parse(time.RFC3339, times[0])
			if err != nil {
				t.Fatal(err)
			}
			for _, want := range times[1:] {
				got := "never"
				if at = e.Next(at); !at.IsZero() {
					got = at.Format(time.RFC3339)
				}
				if got != want {
					t.Fatalf("%s: got %s, want %s", tt.text, got, want)
				}
			}
		})
	}
}

var oddZones = strings.Fields(`UTC America/New_York Australia/Lord_Howe Pacific/Apia Antarctica/Troll Africa/Casablanca
	Europe/Dublin America/Havana Asia/Kathmandu America/Santiago America/St_Johns Pacific/Chatham America/Nuuk Asia/Gaza`)

// awkwardTime returns a time that is most often within hours of a change of offset.
func awkwardTime(r *rand.Rand, loc *time.Location) time.Time {
	year := []int{1985 + r.IntN(55), 2011, 2036 + r.IntN(60), 2400 + r.IntN(7000)}[r.IntN(4)]
	t := time.Date(year, 1, 1+r.IntN(365), 0, 0, 0, 0, loc)
	if _, end := t.ZoneBounds(); r.IntN(8) == 0 {
		t = time.Date(year&^3, 12, 31, 12, 0, 0, 0, loc)
	} else if !end.IsZero() {
		t = end
	}
	spread := []time.Duration{2 * time.Second, 2 * time.Hour, 2 * time.Hour, 30 * time.Hour, 100 * time.Hour}[r.IntN(5)]
	return t.Add(time.Duration(r.Int64N(int64(2*spread))) - spread)
}

func TestNextAgreesWithBruteForce(t *testing.T) {
	for i, name := range oddZones {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			loc, r := mustLoad(t, name), rand.New(rand.NewPCG(*seed, uint64(i)))
			for n := range *cases {
				m := randomModel(r, []float64{0, 0.2, 0.8}[n%3])
				e, at := mustParse(t, m.String(), loc), awkwardTime(r, loc)
				for range 3 {
					got, want := e.Next(at), m.next(at, loc)
					if !got.Equal(want) {
						t.Fatalf("%q after %v: got %v, want %v", m, at.In(loc), got, want.In(loc))
					}
					if got.IsZero() {
						break
					}
					at = got
				}
			}
		})
	}
}

// Every start between a time and its occurrence must find that occurrence, or bisection fails. This
// also holds long leaps against short walks.
func TestNextIsMonotonic(t *testing.T) {
	r := rand.New(rand.NewPCG(*seed, 0))
	for _, name := range oddZones {
		loc := mustLoad(t, name)
		for range 10 * *cases {
			e, at := mustParse(t, randomModel(r, r.Float64()).String(), loc), awkwardTime(r, loc)
			want := e.Next(at)
			if want.IsZero() {
				continue
			}
			if !want.After(at) || want.Location() != loc {
				t.Fatalf("%q after %v: got %v", e, at, want)
			}
			gap := want.Sub(at)
			for _, before := range []time.Duration{1, min(gap, time.Hour), 1 + time.Duration(r.Int64N(int64(gap)))} {
				if got := e.Next(want.Add(-before)); !got.Equal(want) {
					t.Fatalf("%q: %v follows %v, but %v follows %v", e, want, at, got, want.Add(-before))
				}
			}
		}
	}
}

func TestNextAtExtremeTimes(t *testing.T) {
	for _, name := range []string{"UTC", "Europe/Dublin", "Pacific/Apia"} {
		for _, text := range []string{"* * * * * *", "0 0 * 2 1#5", "30 1 L * *"} {
			e := mustParse(t, text, mustLoad(t, name))
			for _, unix := range []int64{math.MinInt64, -1 << 62, wallclock.Earliest - 1, wallclock.Earliest, -1 << 31, 1 << 31, 1 << 40, latest - 1} {
				if got := e.Next(time.Unix(unix, 0)); got.IsZero() || got.Unix() <= unix {
					t.Errorf("%q after %d: got %v", e, unix, got)
				}
			}
			for _, unix := range []int64{latest, 1 << 62, math.MaxInt64} {
				if got := e.Next(time.Unix(unix, 0)); !got.IsZero() {
					t.Errorf("%q after %d: got %v, want never", e, unix, got)
				}
			}
		}
	}
}

func TestNextDoesNotAllocate(t *testing.T) {
	for _, text := range []string{"*/5 * * * *", "TZ=America/New_York 0 9 LW,3W,L-2 2 FRIL"} {
		e := mustParse(t, text, nil)
		for _, year := range []int{2027, 2127} {
			at := time.Date(year, 3, 13, 0, 0, 0, 0, time.UTC)
			if n := testing.AllocsPerRun(10, func() { e.Next(at) }); n != 0 {
				t.Errorf("%q in %d: %v allocations", text, year, n)
			}
		}
	}
}
