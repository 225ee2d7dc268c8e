package dashboard_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
)

type run struct {
	Outcome, Instance, Error string
	DueAt                    time.Time
}

type schedule struct {
	Name, Status, Explanation, Note string
	Current, Last, LastError        *run
	Recent                          []run
	Upcoming, Due                   []time.Time
}

type scheduleList struct {
	Counts struct{ All, Attention, Running, Paused int }
	Page   struct {
		Matched, Offset int
		Next            string
	}
	Schedules []schedule
}

func (l scheduleList) String() string {
	var rows []string
	for _, s := range l.Schedules {
		rows = append(rows, s.Name+" "+s.Status)
	}
	return strings.Join(rows, ", ")
}

// blocks returns a job that ignores its context, and ends with the test.
func blocks(t *testing.T) belfry.Job {
	return func(context.Context, belfry.ScheduledRun) error {
		<-t.Context().Done()
		return nil
	}
}

func TestProblemsComeFirst(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		hourly := belfry.FixedRate(time.Hour)
		s := h.Start(belfry.Options{Logger: quiet},
			def{Name: "a", Trigger: hourly, Job: succeed, Group: "Tenants"},
			def{Name: "b", Trigger: hourly, Job: blocks(t), Group: "Tenants"},
			def{Name: "c", Trigger: belfry.Cron("CRON_TZ=Europe/Paris 0 2 * * MON-FRI"), Job: succeed},
			def{Name: "d", Trigger: belfry.Once(h.Now()), Job: succeed},
			def{Name: "e", Trigger: hourly, Job: succeed},
			def{Name: "Mail", Trigger: hourly, Job: fail},
			def{Name: "z", Trigger: hourly, Job: blocks(t), Timeout: time.Second})
		h.Advance(time.Minute)
		must(t, s.Pause(t.Context(), "e"))
		d := open(t, dashboard.Options{Scheduler: s})

		for query, want := range map[string]string{
			"":                           "z stuck, Mail failing, a healthy, b running, c waiting, d finished, e paused",
			"show=+Attention":            "z stuck, Mail failing",
			"show=running":               "z stuck, b running",
			"show=paused":                "e paused",
			"q=+mAIL%09":                 "Mail failing",
			"q=b+tenant":                 "b running",
			"group=Tenants":              "a healthy, b running",
			"group=Tenants&show=running": "b running",
			"group=+tenants%09":          "a healthy, b running",
			"group=Tenant":               "",
		} {
			equal(t, query, getJSON[scheduleList](d, "/api/schedules?"+query).String(), want)
			d.get("/?" + query)
		}
		equal(t, "counts", fmt.Sprint(getJSON[scheduleList](d, "/api/schedules?show=paused").Counts), "{7 2 2 1}")
		wantText(t, d.get("/"), "at 02:00 every weekday, Europe/Paris", "0 2 * * MON-FRI", ">boom<", `aria-label="1 failed"`, "in 59m")
		wantText(t, d.get("/?q=nothing"), "No schedules match")
		wantText(t, d.get("/schedule?name=z"), "although its context has ended", "Running on")
	})
}

func TestPagesHoldEachScheduleOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s, random := h.Start(belfry.Options{Logger: quiet}), rand.New(rand.NewPCG(1, 2))
		var failing, healthy []string
		for i := range 120 {
			name, job, list := fmt.Sprint(awkwardNames[random.IntN(len(awkwardNames))], i), succeed, &healthy
			if random.IntN(4) == 0 {
				job, list = fail, &failing
			}
			*list = append(*list, name)
			must(t, s.Add(def{Name: name, Trigger: belfry.FixedRate(time.Hour), Job: job}))
		}
		h.Advance(0)
		slices.Sort(failing)
		slices.Sort(healthy)
		d := open(t, dashboard.Options{Scheduler: s})

		for _, limit := range []int{1, 7, 60, 120, 500} {
			var names []string
			for after, more := "", true; more; more = after != "" {
				list := getJSON[scheduleList](d, fmt.Sprintf("/api/schedules?limit=%d&after=%s", limit, url.QueryEscape(after)))
				equal(t, "offset", list.Page.Offset, len(names))
				equal(t, "rows", len(list.Schedules), min(limit, 120-len(names)))
				for _, s := range list.Schedules {
					names = append(names, s.Name)
				}
				after = list.Page.Next
			}
			equal(t, fmt.Sprint("pages of ", limit), fmt.Sprint(names), fmt.Sprint(slices.Concat(failing, healthy)))
		}
		wantText(t, d.get("/"), "1–50 of 120", `rel="next"`)
		wantText(t, d.get("/?after=9:past+the+end"), "First page")
	})
}

func TestExclusiveScheduleShowsTheFleetsRuns(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		nightly := def{Name: "a", Trigger: belfry.FixedRate(24 * time.Hour), Exclusive: true, Job: func(context.Context, belfry.ScheduledRun) error {
			time.Sleep(10 * time.Minute)
			panic(strings.Repeat("long ", 1000) + "story")
		}}
		east := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{Instance: "east", Logger: quiet}, nightly)})
		west := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{Instance: "west", Logger: quiet}, nightly)})
		h.Advance(time.Minute)
		for _, d := range []site{east, west} {
			s := getJSON[schedule](d, "/api/schedule?name=a")
			equal(t, "while it runs", s.Status+" on "+s.Current.Instance, "running on east")
			wantText(t, d.get("/schedule?name=a"), "Claim held by</dt><dd>east")
		}

		h.Advance(time.Hour)
		for _, d := range []site{east, west} {
			s := getJSON[scheduleList](d, "/api/schedules?show=attention").Schedules[0]
			equal(t, "afterwards", fmt.Sprint(s.Status, " on ", s.Last.Instance, " ", s.Current, len(s.Recent)), "failing on east <nil> 1")
		}
		wantText(t, east.get("/schedule?name=a"), "story", "schedules_test.go") // the guard keeps only the beginning
		wantText(t, west.get("/schedule?name=a"), "panic: long long")
	})
}

func TestLastErrorOutlivesASuccess(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{Logger: quiet}, def{Name: "a", Trigger: belfry.FixedRate(time.Minute), Job: func(_ context.Context, r belfry.ScheduledRun) error {
			if r.Sequence <= 2 {
				return fmt.Errorf("<b>run %d</b>", r.Sequence)
			}
			return nil
		}})
		h.Advance(3 * time.Minute)
		d := open(t, dashboard.Options{Scheduler: s, Location: time.FixedZone("IST", 5*3600+1800)})
		got := getJSON[schedule](d, "/api/schedule?name=a")
		equal(t, "status and error", got.Status+" "+got.LastError.Error, "healthy <b>run 2</b>")
		equal(t, "upcoming", fmt.Sprint(len(got.Upcoming), " ", got.Upcoming[0].Sub(h.Now())), "10 1m0s")
		wantText(t, d.get("/schedule?name=a"), "&lt;b&gt;run 2&lt;/b&gt;", "Sat 1 Jan 2000, 05:34:00 IST", "2 succeeded, 2 failed", ">09:00<")
	})
}

// askedOnce fails the test if anything but its schedule calls it.
type askedOnce struct {
	t     *testing.T
	calls *int
}

func (askedOnce) String() string { return "custom" }

func (a askedOnce) Next(_ belfry.History, now time.Time) time.Time {
	if *a.calls++; *a.calls > 1 {
		a.t.Error("the trigger was asked again")
	}
	return now.Add(3 * time.Hour)
}

func TestTimeline(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{},
			def{Name: "custom", Trigger: askedOnce{t, new(int)}, Job: succeed},
			def{Name: "daily", Trigger: belfry.Cron("0 2 * * *"), Job: succeed},
			def{Name: "monthly", Trigger: belfry.Cron("@monthly"), Job: succeed},
			def{Name: "paused", Trigger: belfry.Cron("@hourly"), Job: succeed},
			def{Name: "rapid", Trigger: belfry.FixedRate(time.Millisecond), Job: succeed},
			def{Name: "running", Trigger: belfry.FixedDelay(time.Minute), Job: blocks(t)},
			def{Name: "sixth", Trigger: belfry.Cron("0 */4 * * *"), Job: succeed})
		must(t, s.Pause(t.Context(), "paused"))
		h.Advance(0)
		d := open(t, dashboard.Options{Scheduler: s})
		var lanes []string
		for _, s := range getJSON[scheduleList](d, "/api/timeline").Schedules {
			lanes = append(lanes, fmt.Sprint(s.Name, " ", len(s.Due)))
		}
		equal(t, "lanes", strings.Join(lanes, ", "), "running 0, rapid 288, daily 1, custom 1, sixth 6")
		wantText(t, d.get("/timeline"), "After this run", `d="M0 3H1440V17H0Z"`, `d="M120 3H125V17H120Z"`)
		wantText(t, d.get("/timeline?q=monthly"), "Nothing is due")
	})
}
