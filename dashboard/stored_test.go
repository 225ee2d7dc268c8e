package dashboard_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

func TestStoredSchedules(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		w := startEcho(t, workload.Options{})
		for name, arg := range map[string]string{"Société": "secret", "z": "fail"} {
			must(t, echo.Schedule(t.Context(), w, name, belfry.Cron("@hourly"), arg, workload.ScheduleOptions{Group: "g"}))
		}
		time.Sleep(150 * time.Minute)
		s := h.Start(belfry.Options{}, def{Name: "z", Trigger: belfry.Cron("@daily"), Job: succeed})
		d := open(t, dashboard.Options{Scheduler: s, Tasks: w, Authorize: allow})
		list := func(query string) string { return getJSON[scheduleList](d, "/api/stored?"+query).String() }

		equal(t, "all", list(""), "z failing, Société healthy")
		equal(t, "search", list("q=societe&group=g"), "Société healthy")
		equal(t, "attention", list("show=attention"), "z failing")
		equal(t, "runs", len(getJSON[scheduleList](d, "/api/stored").Schedules[0].Recent), 2)
		equal(t, "timeline", getJSON[scheduleList](d, "/api/timeline").String(), "Société healthy, z failing, z waiting")
		equal(t, "timeline without a Scheduler", getJSON[scheduleList](open(t, dashboard.Options{Tasks: w}), "/api/timeline").String(), "Société healthy, z failing")
		wantText(t, d.get("/"), `<a href="stored?show=attention">1 stored schedule needs attention`)
		wantText(t, d.get("/?q=societe"), `<a href="stored?q=societe">1 stored schedule matches`)
		wantText(t, d.get("/tasks?state=failed"), `Run of <a href="stored-schedule?name=z">`)
		wantText(t, d.get("/stored-schedule?name=z"), "attempt 2&lt;/i&gt;", "Its task")
		const detail = "stored-schedule?name=Soci%C3%A9t%C3%A9"
		wantNoText(t, d.get("/"+detail)+d.get("/api/"+detail)+d.get("/api/stored"), "secret")
		wantText(t, open(t, dashboard.Options{Tasks: w, ShowContents: true}).get("/"+detail), "secret")

		d.post(http.StatusOK, "/api/pause-stored", "name=z")
		equal(t, "paused", list("show=paused"), "z failing")
		d.post(http.StatusOK, "/api/run-stored", "name=z")
		d.post(http.StatusOK, "/api/backfill-stored", "name=z&from=1999-12-31+10:00&until=1999-12-31+12:00")
		time.Sleep(10 * time.Minute)
		equal(t, "runs after a request and a backfill", len(getJSON[schedule](d, "/api/stored-schedule?name=z").Recent), 5)
		d.post(http.StatusOK, "/api/backfill-stored", "name=z&from=300d&until=1d")
		d.post(http.StatusOK, "/api/cancel-backfill-stored", "name=z")
		wantText(t, d.get("/stored-schedule?name=z"), `formaction="backfill-stored"`)
		d.post(http.StatusOK, "/api/resume-stored", "name=z")
		equal(t, "resumed", list("show=paused"), "")
		d.post(http.StatusSeeOther, "/delete-stored", "name=z")
		equal(t, "after a deletion", list(""), "Société healthy")
		d.post(http.StatusNotFound, "/api/pause-stored", "name=z")
	})
}
