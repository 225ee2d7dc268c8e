package cronexpr

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
)

var standard = cron.NewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow)

func TestSpecText(t *testing.T) {
	for text, want := range map[string]string{
		"0 5 4 * * *":                           "CRON_TZ=Local 0 5 4 * * *",
		"TZ=UTC 0 0/15 9-17 ? * mon,wed,thu":    "0 */15 9-17 * * 1,3-4",
		"TZ=Asia/Tokyo 5-45/20 0 0 */2 jan 0,6": "CRON_TZ=Asia/Tokyo 5-45/20 0 0 */2 1 0,6",
		"TZ=UTC 0 0 0 1-31 * mon":               "0 0 0 * * *",
		"TZ=UTC 0 0 0 , * mon":                  "0 0 0 * * 1",
		"TZ=UTC 0 , 0 * * *":                    "0 0 0 30 2 *",
	} {
		s, err := standard.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := SpecText(s.(*cron.SpecSchedule)); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestSpecTextFiresWhenRobfigDoes(t *testing.T) {
	r := rand.New(rand.NewPCG(*seed, 0))
	for compared := 0; compared < 5**cases; {
		s, err := standard.Parse("TZ=UTC " + randomModel(r, r.Float64()).String())
		if err != nil {
			continue // beyond robfig/cron's dialect
		}
		compared++
		e, at := mustParse(t, SpecText(s.(*cron.SpecSchedule)), nil), time.Unix(r.Int64N(2e9), 0)
		if got, want := e.Next(at), s.Next(at); !got.Equal(want) {
			t.Fatalf("%q after %v: got %v, want %v", e, at, got, want)
		}
	}
}
