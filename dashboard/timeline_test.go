package dashboard_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
)

func TestSecondPageOfTheTimelineStays(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{})
		for i := range 6 {
			must(t, s.Add(def{Name: fmt.Sprint(i), Trigger: belfry.FixedRate(time.Duration(9-i) * time.Second), Job: succeed}))
		}
		h.Advance(time.Second)
		d := open(t, dashboard.Options{Scheduler: s})
		second := "/api/timeline?limit=3&after=" + url.QueryEscape(getJSON[scheduleList](d, "/api/timeline?limit=3").Page.Next)
		for range 5 {
			equal(t, "second page", getJSON[scheduleList](d, second).String(), "3 healthy, 4 healthy, 5 healthy")
			h.Advance(7 * time.Second)
		}
	})
}

func TestTimelineHasEveryRunOrANote(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		for _, test := range []struct {
			trigger belfry.Trigger
			want    string
		}{
			{belfry.Cron("*/7 * * * *"), "216 "},
			{belfry.Cron("0,1,2 9 * * *"), "3 "},
			{belfry.Cron("*/10 0 9 * * *"), "6 "},
			{belfry.Once(h.Now().Add(time.Hour)), "1 "},
			{belfry.Cron("* 9-16 * * *"), "96 Too many runs to mark each"},
			{askedOnce{t, new(int)}, "1 Only the next run of a custom trigger is known"},
		} {
			s := h.Start(belfry.Options{}, def{Name: "a", Trigger: test.trigger, Job: succeed})
			h.Advance(0)
			lane := getJSON[scheduleList](open(t, dashboard.Options{Scheduler: s}), "/api/timeline").Schedules[0]
			equal(t, test.trigger.String(), fmt.Sprint(len(lane.Due), " ", lane.Note), test.want)
		}
	})
}

func TestTotalsCoverEveryPage(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{})
		d := open(t, dashboard.Options{Scheduler: s, Location: time.FixedZone("IST", 5*3600+1800)})
		added := 0
		for _, test := range []struct{ schedules, counted int }{{60, 60}, {2100, 2000}} {
			for ; added < test.schedules; added++ {
				must(t, s.Add(def{Name: fmt.Sprint(added), Trigger: belfry.Cron("15,45 3 * * *"), Job: succeed}))
			}
			h.Advance(0)
			totals := getJSON[struct {
				Totals struct {
					Counted int
					Hours   []struct {
						From time.Time
						Runs int
					}
				}
			}](d, "/api/timeline?limit=1").Totals
			busy := map[string]int{}
			for _, hour := range totals.Hours {
				if hour.Runs > 0 {
					busy[hour.From.Format("15:04")] = hour.Runs
				}
			}
			equal(t, "hours", fmt.Sprint(busy), fmt.Sprintf("map[08:00:%d 09:00:%[1]d]", test.schedules))
			equal(t, "counted", totals.Counted, test.counted)
		}
		wantText(t, d.get("/timeline?limit=1"), "Estimated from 2,000 of them")
	})
}
