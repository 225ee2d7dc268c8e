package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
)

// faultyGuard can be down, or carry out writes and lose their replies.
type faultyGuard struct {
	belfry.GuardLister
	down, losesReplies atomic.Bool
}

func newFaultyGuard(h *belfrytest.Harness) *faultyGuard {
	return &faultyGuard{GuardLister: h.Options(belfry.Options{}).Guard.(belfry.GuardLister)}
}

var errOutage = errors.New("failed to connect to `" + strings.Repeat("option=value ", 30) + "`:\n\tconnection refused")

func (g *faultyGuard) Load(ctx context.Context, names []string) ([]belfry.GuardRecord, error) {
	if g.down.Load() {
		return nil, errOutage
	}
	return g.GuardLister.Load(ctx, names)
}

func (g *faultyGuard) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	if g.down.Load() {
		return nil, errOutage
	}
	records, err := g.GuardLister.Swap(ctx, writes)
	if g.losesReplies.Load() {
		g.down.Store(true)
		return nil, errors.New("unexpected EOF")
	}
	return records, err
}

// onlooker returns the dashboard of a scheduler that shares the guard, hosts nothing and is never started.
func onlooker(t *testing.T, h *belfrytest.Harness) site {
	s, err := belfry.New(h.Options(belfry.Options{Instance: "onlooker", Logger: quiet}))
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return open(t, dashboard.Options{Scheduler: s, Authorize: allow})
}

// replicas starts "east" and then "west", and returns their dashboards and an onlooker's.
func replicas(t *testing.T, h *belfrytest.Harness, defs ...def) (sites []site) {
	for _, instance := range []string{"east", "west"} {
		sites = append(sites, open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{Instance: instance, Logger: quiet}, defs...)}))
	}
	return append(sites, onlooker(t, h))
}

func attention(d site) string {
	return getJSON[scheduleList](d, "/api/schedules?show=attention").String()
}

func TestStuckShowsOnEveryReplica(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		sites := replicas(t, h, def{Name: "a", Trigger: belfry.FixedRate(time.Hour), Exclusive: true, Timeout: time.Second, Job: blocks(t)})
		h.Advance(20 * time.Second)
		for _, d := range sites {
			equal(t, "needs attention", attention(d), "a stuck")
			wantText(t, d.get("/schedule?name=a"), "Stuck", "Claim held by</dt><dd>east")
		}
	})
}

func TestOtherReplicasRunsShowAtOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		sites := replicas(t, h, def{Name: "a", Trigger: belfry.Cron("* * * * *"), Exclusive: true, Job: func(_ context.Context, run belfry.ScheduledRun) error {
			time.Sleep(30 * time.Millisecond)
			if run.DueAt.Minute()%2 == 1 {
				return errors.New("boom")
			}
			return nil
		}})
		h.Advance(3*time.Minute + time.Second)
		for _, d := range sites {
			s := getJSON[scheduleList](d, "/api/schedules").Schedules[0]
			var outcomes []string
			for _, run := range s.Recent {
				outcomes = append(outcomes, run.Outcome)
			}
			equal(t, "status and runs", fmt.Sprint(s.Status, s.Current, outcomes), "failing<nil> [failed succeeded failed]")
		}
	})
}

func TestRunCanceledByARestartDidNotFinish(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		nightly := def{Name: "a", Trigger: belfry.Cron("0 2 * * *"), Exclusive: true, Job: func(ctx context.Context, _ belfry.ScheduledRun) error {
			<-ctx.Done()
			return ctx.Err()
		}}
		before := h.Start(belfry.Options{Logger: quiet}, nightly)
		h.Advance(2*time.Hour + time.Minute)
		must(t, before.Stop(t.Context()))
		d := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{}, nightly)})
		h.Advance(time.Minute)
		equal(t, "needs attention", attention(d), "a interrupted")
		wantText(t, d.get("/"), "Did not finish")
	})
}

func TestOutageShowsWithItsCauseAndClears(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		guard := newFaultyGuard(h)
		s := h.Start(belfry.Options{Guard: guard, Logger: quiet},
			def{Name: "a", Trigger: belfry.FixedRate(time.Hour), Exclusive: true, Timeout: time.Second, Job: blocks(t)})
		d := open(t, dashboard.Options{Scheduler: s})
		h.Advance(20 * time.Second)
		guard.down.Store(true)
		h.Advance(2 * time.Minute)
		for _, page := range []string{"/", "/timeline", "/schedule?name=a"} {
			wantText(t, d.get(page), "may be missing or out of date", "connection refused")
		}
		guard.down.Store(false)
		h.Advance(4 * time.Second) // in which the holder tries again to renew its claim
		wantNoText(t, d.get("/")+d.get("/schedule?name=a"), "Guard failing", "connection refused")
		equal(t, "needs attention", attention(d), "a stuck")
	})
}

func TestClaimOfADeadInstance(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		guard := newFaultyGuard(h)
		h.Start(belfry.Options{Guard: guard, Instance: "east", Logger: quiet}, def{Name: "a", Trigger: belfry.FixedRate(time.Hour), Exclusive: true, Job: blocks(t)})
		d := onlooker(t, h)
		h.Advance(time.Second)
		equal(t, "while it lives", attention(d), "")
		guard.down.Store(true)
		h.Advance(time.Minute)
		equal(t, "once its lease has ended", attention(d), "a owner_silent")
	})
}

func TestLostReplyMayHaveBeenDone(t *testing.T) {
	for _, verb := range []string{"run", "pause"} {
		inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
			guard := newFaultyGuard(h)
			s := h.Start(belfry.Options{Guard: guard, Logger: quiet}, def{Name: "a", Trigger: belfry.Cron("@daily"), Exclusive: true, Job: succeed})
			d := open(t, dashboard.Options{Scheduler: s, Authorize: allow})
			h.Advance(time.Second)
			guard.losesReplies.Store(true)
			wantText(t, d.post(http.StatusInternalServerError, "/api/"+verb, "name=a"), "this may have been done", `"uncertain":true`)
			wantText(t, d.post(http.StatusInternalServerError, "/"+verb, "name=a"), "Check before you try again")
			guard.losesReplies.Store(false)
			guard.down.Store(false)
			wantNoText(t, d.post(http.StatusNotFound, "/api/"+verb, "name=b"), "may have been done")
		})
	}
}

func TestScheduleHostedElsewhereCanBeSteered(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		h.Start(belfry.Options{}, def{Name: "a", Group: "g", Trigger: belfry.Cron("@hourly"), Exclusive: true, Job: func(context.Context, belfry.ScheduledRun) error {
			time.Sleep(time.Minute)
			return nil
		}})
		d := onlooker(t, h)
		h.Advance(time.Second)
		wantText(t, d.get("/?group=g"), "hosted elsewhere")
		wantNoText(t, d.get("/"), "has not started")
		equal(t, "readiness", d.get("/readyz"), "ok\n")
		equal(t, "marks", len(getJSON[scheduleList](d, "/api/timeline").Schedules[0].Due), 24)

		d.post(http.StatusOK, "/api/pause", "name=a")
		equal(t, "status", getJSON[schedule](d, "/api/schedule?name=a").Status, "paused")
		d.post(http.StatusOK, "/api/backfill", "name=a&from=1999-12-31+10:00&until=1999-12-31+20:00")
		h.Advance(32*time.Second + 2*time.Minute)
		wantText(t, d.get("/")+d.get("/schedule?name=a"), "Backfill: 2 of 10 done", ">backfill<", `formaction="cancel-backfill"`)
		d.post(http.StatusConflict, "/api/backfill", "name=a&from=3d&until=2d")
		d.post(http.StatusOK, "/api/cancel-backfill", "name=a")
		wantText(t, d.get("/schedule?name=a"), `formaction="backfill"`)
		for _, bad := range []string{"from=1h&until=2030-01-01", "from=1h", "from=soon&until=1h"} {
			wantNoText(t, d.post(http.StatusBadRequest, "/api/backfill", "name=a&"+bad), "may have been done")
		}
		h.Advance(time.Minute)
	})
}

func TestOccurrencesPassedOver(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		hourly := def{Name: "a", Trigger: belfry.Cron("@hourly"), Exclusive: true, Job: succeed}
		before := h.Start(belfry.Options{}, hourly)
		h.Advance(90 * time.Minute)
		must(t, before.Stop(t.Context()))
		h.Advance(4 * time.Hour)
		d := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{Logger: quiet}, hourly)})
		h.Advance(time.Second)
		wantText(t, d.get("/"), "passed over 3 occurrences")
		wantText(t, d.get("/schedule?name=a"), "Passed over 3 occurrences, from 02:00:00", "2 succeeded")
	})
}

func TestNextRunIncludesJitter(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{}, def{Name: "a", Trigger: belfry.Cron("0 1 * * *"), Jitter: 12 * time.Hour, Job: succeed})
		h.Advance(time.Hour + time.Second)
		d := open(t, dashboard.Options{Scheduler: s})
		equal(t, "runs so far", len(h.Runs("a")), 0)
		wantNoText(t, d.get("/")+d.get("/timeline")+d.get("/schedule?name=a"), " ago<")
	})
}

func TestPausedShowsBesideFailing(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		s := h.Start(belfry.Options{Logger: quiet}, def{Name: "a", Trigger: belfry.FixedRate(time.Hour), Job: fail})
		h.Advance(0)
		must(t, s.Pause(t.Context(), "a"))
		d := open(t, dashboard.Options{Scheduler: s})
		for _, page := range []string{"/", "/schedule?name=a"} {
			wantText(t, d.get(page), "</svg>Failing", "</svg>Paused")
		}
	})
}

func TestSearchForSchedules(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		const manyWords = "one two three four five six seven eight nine ten eleven"
		s := h.Start(belfry.Options{})
		for name, group := range map[string]string{
			"Société": "", "Straße": "", manyWords: "", "a report": "", "Report": "", "report": "", "upper": "EU West", "lower": "eu west",
		} {
			must(t, s.Add(def{Name: name, Group: group, Trigger: belfry.Cron("@daily"), Job: succeed}))
		}
		d := open(t, dashboard.Options{Scheduler: s})
		for query, want := range map[string]string{
			"q=societe": "Société", "q=SOCIE%CC%81T%C3%89": "Société", "q=strasse": "Straße", "q=" + url.QueryEscape(manyWords): manyWords,
			"q=report": "report, Report, a report", "group=EU+West": "upper", "group=eu+west": "lower",
		} {
			for _, page := range []string{"/api/schedules?", "/api/timeline?"} {
				equal(t, page+query, strings.ReplaceAll(getJSON[scheduleList](d, page+query).String(), " waiting", ""), want)
			}
		}
	})
}
