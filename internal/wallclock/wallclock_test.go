package wallclock

import (
	"archive/zip"
	"go/build"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestLoad(t *testing.T) {
	for name, want := range map[string]string{
		"ASIA/tokyo": "Asia/Tokyo", "+0900": "+09:00", "-330": "-03:30", "+9": "+09:00", "+5:45": "+05:45",
		"utc+0": "UTC", "GMT-00:00": "UTC", "Z": "UTC",
	} {
		loc, err := Load(name)
		if err != nil || ZoneOf(loc).Name != want {
			t.Errorf("%s: got %v, %v; want %s", name, loc, err, want)
		}
	}
	if _, kept := loaded.Load("ASIA/tokyo"); kept {
		t.Error("a misspelling was cached")
	}
}

func TestEveryAbbreviationLeadsToZones(t *testing.T) {
	for _, row := range abbreviations {
		for short := range strings.FieldsSeq(row.short) {
			if _, err := Load(short); err == nil || !strings.Contains(err.Error(), row.zones) {
				t.Errorf("%s: %v", short, err)
			}
		}
		for word := range strings.FieldsSeq(row.zones) {
			if _, err := Load(strings.TrimSuffix(word, ",")); strings.Contains(word, "/") && err != nil {
				t.Error(err)
			}
		}
	}
}

func TestInstant(t *testing.T) {
	loc, err := Load("Europe/Paris")
	if err != nil {
		t.Fatal(err)
	}
	zone := ZoneOf(loc)
	for wall, want := range map[string]string{
		"2031-03-30 01:59:59": "01:59:59+01",
		"2031-03-30 02:30:00": "03:00:00+02",
		"2031-03-30 03:00:01": "03:00:01+02",
		"2031-10-26 02:30:00": "02:30:00+02",
		"2031-10-26 03:00:00": "03:00:00+01",
	} {
		shown, _ := time.Parse(time.DateTime, wall)
		if got := zone.Time(zone.Instant(shown.Unix())).Format("15:04:05-07"); got != want {
			t.Errorf("%s: got %s, want %s", wall, got, want)
		}
	}
}

func TestTimesAgreeWithAList(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	some := func(most int) Set {
		return (Set(r.Uint64()&r.Uint64()&r.Uint64()) | 1<<r.IntN(most+1)) & Range(0, most)
	}
	for range 20 {
		times := Times{some(23), some(59), some(59)}
		var list []int
		for clock := range Day {
			if times.CountBefore(clock) != len(list) {
				t.Fatalf("%v: %d before %d, want %d", times, times.CountBefore(clock), clock, len(list))
			}
			if times.Has(clock) {
				list = append(list, clock)
			}
		}
		least := list[0] + Day - list[len(list)-1]
		for i, clock := range list {
			if times.Nth(i) != clock {
				t.Fatalf("%v: time %d is %d, want %d", times, i, times.Nth(i), clock)
			}
			if i > 0 {
				least = min(least, clock-list[i-1])
			}
		}
		if got := times.LeastGap(Day); got != int64(least) {
			t.Errorf("%v: least gap %d, want %d", times, got, least)
		}
	}
}

func TestRespellKnowsEveryZone(t *testing.T) {
	database, err := zip.OpenReader(filepath.Join(build.Default.GOROOT, "lib", "time", "zoneinfo.zip"))
	if err != nil {
		t.Skip("no list of zones:", err)
	}
	defer database.Close()
	for _, file := range database.File {
		if got := respell(strings.ToLower(file.Name)); got != file.Name || !zoneName.MatchString(got) {
			t.Errorf("got %s, want %s", got, file.Name)
		}
	}
}

// The times span more stretches than the cache holds, so zones and times displace each other in it.
func TestPeriodAgreesWithPackageTime(t *testing.T) {
	var zones []Zone
	for _, name := range []string{"America/New_York", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Apia"} {
		loc, err := Load(name)
		if err != nil {
			t.Fatal(err)
		}
		zones = append(zones, ZoneOf(loc))
	}
	r := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		z, instant := &zones[r.IntN(len(zones))], r.Int64N(150*365*Day)-50*365*Day
		offset, end := z.Period(instant)
		if end <= instant || z.Wall(instant) != instant+offset || end != Never && z.Wall(end-1) != end-1+offset {
			t.Fatalf("%s at %v: got offset %d until %v", z.Name, z.Time(instant), offset, z.Time(end))
		}
	}
}
