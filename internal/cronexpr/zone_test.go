package cronexpr

import (
	"testing"
	"time"

	"github.com/belfry-go/belfry/internal/wallclock"
)

func TestLocationsRoundTrip(t *testing.T) {
	at := time.Date(2031, 7, 1, 0, 0, 0, 0, time.UTC)
	for _, tt := range []struct {
		loc    *time.Location
		prefix string
	}{
		{time.UTC, ""},
		{time.Local, "CRON_TZ=Local "},
		{mustLoad(t, "Asia/Kathmandu"), "CRON_TZ=Asia/Kathmandu "},
		{time.FixedZone("", 0), ""},
		{time.FixedZone("head office", 5*3600+1800), "CRON_TZ=+05:30 "},
		{time.FixedZone("CET", 3600), "CRON_TZ=+01:00 "}, // the database's CET has summer time
		{time.FixedZone("UTC", -61), "CRON_TZ=-00:01:01 "},
	} {
		e := mustParse(t, "5 4 * * *", tt.loc)
		if want := tt.prefix + "5 4 * * *"; e.String() != want {
			t.Errorf("got %q, want %q", e, want)
		}
		got := e.Next(at)
		if again := mustParse(t, e.String(), nil).Next(at); !again.Equal(got) || got.Location() != tt.loc || got.Hour() != 4 {
			t.Errorf("%q: %v at first, %v when parsed back", e, got, again)
		}
	}
	if _, err := Parse("5 4 * * *", time.FixedZone("far", -wallclock.Day)); err == nil {
		t.Error("an offset that cannot be written was accepted")
	}
}

func TestPrefixOverridesLocation(t *testing.T) {
	if got := mustParse(t, "TZ=UTC 5 4 * * *", mustLoad(t, "Asia/Tokyo")).String(); got != "5 4 * * *" {
		t.Errorf("got %q", got)
	}
}

func TestCutZone(t *testing.T) {
	loc, rest, err := CutZone(" TZ=Asia/Tokyo\t@every 1h ")
	if err != nil || loc.String() != "Asia/Tokyo" || rest != "@every 1h" {
		t.Fatalf("got %v, %q, %v", loc, rest, err)
	}
	if again, _, _ := CutZone("CRON_TZ=ASIA/tokyo @daily"); again != loc {
		t.Error("the zone was loaded twice")
	}
	if loc, rest, err := CutZone(" 5 4 * * * A=b"); loc != nil || rest != "5 4 * * * A=b" || err != nil {
		t.Errorf("got %v, %q, %v", loc, rest, err)
	}
}
