package dashboard_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// listingStore counts the parts that an index reads, makes each take some time, and can make them fail.
type listingStore struct {
	workload.Store
	parts, partTime atomic.Int64
	broken          atomic.Bool
}

func (s *listingStore) ListEntries(ctx context.Context, f driver.EntryFilter) ([]driver.Entry, error) {
	if f.Space == "schedule" && f.Limit > 500 { // no page in the test asks for so many
		s.parts.Add(1)
		time.Sleep(time.Duration(s.partTime.Load()))
		if s.broken.Load() {
			return nil, errors.New("the disk is on fire")
		}
	}
	return s.Store.ListEntries(ctx, f)
}

// In fake time, the background reading goes on only while the test or a page waits.
func TestManyStoredSchedules(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		const many = 2200
		store := &listingStore{Store: workload.NewMemoryStore(nil)}
		var refuse atomic.Bool
		w := startEcho(t, workload.Options{Store: store, Admit: func(context.Context, workload.Request) error {
			if refuse.Load() {
				return errors.New("not you")
			}
			return nil
		}})
		add := func(name, group, arg string) {
			must(t, echo.Schedule(t.Context(), w, name, belfry.Cron("0 12 * * *"), arg, workload.ScheduleOptions{Group: group}))
		}
		for i := range many {
			add(fmt.Sprintf("n%04d", i), fmt.Sprint("g", i/2), "")
		}
		add("z La Société", "Nord", "")
		add("zero", "", "fail")
		d := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{}), Tasks: w, Authorize: allow})
		names := func(path string) string {
			return strings.ReplaceAll(getJSON[scheduleList](d, "/api/"+path).String(), " waiting", "")
		}

		// The first page waits for what can be read in a moment.
		store.partTime.Store(int64(10 * time.Millisecond))
		wantText(t, open(t, dashboard.Options{Tasks: w}).get("/api/stored?q=societe"), "z La Société", `"complete":true`)
		store.partTime.Store(int64(time.Second))
		time.Sleep(2 * time.Minute)
		store.partTime.Store(int64(30 * time.Millisecond))

		// Before the index is whole, a page says so, and has what the store can look up.
		wantText(t, d.get("/stored?q=societe"), "Still reading the stored schedules: 2,000 so far", "No stored schedules match so far")
		wantText(t, d.get("/api/timeline?limit=1"), `"storedIndex":{"schedules":2000,"complete":false}`)
		wantText(t, d.get("/"), "Still reading")
		equal(t, "a name", names("stored?q=n2199"), "n2199")
		equal(t, "a group as a search", names("stored?q=g1098"), "n2196, n2197")
		equal(t, "a group", names("stored?group=g1097"), "n2194, n2195")
		seen := 1950
		for after := "2:n1949"; after != ""; {
			list := getJSON[scheduleList](d, "/api/stored?limit=100&after="+url.QueryEscape(after))
			equal(t, "first on the page", list.Schedules[0].Name, fmt.Sprintf("n%04d", seen))
			seen, after = seen+len(list.Schedules), list.Page.Next
		}
		equal(t, "schedules on all pages", seen, many+2)

		time.Sleep(time.Second)
		add("y Über", "", "")
		must(t, w.Schedules().Delete(t.Context(), "n0700"))
		must(t, w.Schedules().Pause(t.Context(), "n1500"))
		time.Sleep(4 * time.Second)
		equal(t, "words", names("stored?q=NORD+societe"), "z La Société")
		equal(t, "a new one", names("timeline?q=uber"), "y Über")
		equal(t, "paused", names("stored?show=paused"), "n1500 paused")
		wantText(t, d.get("/stored"), "a reading of all 2,202 stored schedules", "1–50 of 2,202")
		wantText(t, d.get("/timeline?limit=1"), "of 2,201 schedules", "Peak 2,201")

		// The schedule of a failed task does not wait for its turn, which here never comes.
		store.broken.Store(true)
		d.post(http.StatusOK, "/api/run-stored", "name=zero")
		for range 6 {
			time.Sleep(5 * time.Second)
			d.get("/api/stored?limit=1")
		}
		time.Sleep(time.Second)
		wantText(t, d.get("/stored?show=attention"), `href="stored-schedule?name=zero"`, "are out of date", "the disk is on fire")
		wantText(t, d.get("/"), "1 stored schedule needs attention")
		time.Sleep(time.Second)
		store.broken.Store(false)

		refuse.Store(true)
		d.do(http.StatusForbidden, http.MethodGet, "/api/stored?show=running", "")
		wantNoText(t, d.get("/")+d.get("/timeline"), "stored schedule", "n0001")
		refuse.Store(false)

		// The reading keeps the store busy for a tenth of the time, and ends a minute after the last page.
		store.partTime.Store(int64(time.Second))
		before := store.parts.Load()
		d.get("/")
		time.Sleep(time.Hour)
		equal(t, "parts of a second each", store.parts.Load()-before, 7)
		store.partTime.Store(int64(30 * time.Millisecond))
		wantText(t, d.get("/stored?limit=1"), "Still reading") // so the memory was freed
		store.broken.Store(true)
		time.Sleep(time.Second) // for the reading to end
	})
}

func TestSlowStoredSchedulesDoNotHoldUpTheFrontPage(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		store := &listingStore{Store: workload.NewMemoryStore(nil)}
		store.partTime.Store(int64(time.Second))
		store.broken.Store(true)
		d := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{}), Tasks: startTasks(t, workload.Options{Store: store})})
		wantText(t, d.get("/"), "No schedules yet", "Still reading")
		time.Sleep(2 * time.Second)
		wantText(t, d.get("/"), "No schedules yet", "the disk is on fire")
		time.Sleep(2 * time.Second)
		store.partTime.Store(0)
		store.broken.Store(false)
		wantNoText(t, d.get("/"), "Still reading", "the disk is on fire")
	})
}

func TestAPanicInAdmitDoesNotEndTheProcess(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *belfrytest.Harness) {
		tasks := startTasks(t, workload.Options{Admit: func(_ context.Context, r workload.Request) error {
			if r.Op == workload.OpListSchedules && !bytes.Contains(debug.Stack(), []byte("ServeHTTP")) { // in the background
				panic("no session")
			}
			return nil
		}})
		d := open(t, dashboard.Options{Scheduler: h.Start(belfry.Options{}), Tasks: tasks})
		wantText(t, d.get("/"), "no session")
	})
}
