//go:build unix

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/belfry-go/belfry/internal/testserver"
)

// settings bills at the first start, and not again for a day.
func settings(database string, customers int, tenants string) string {
	return fmt.Sprintf("listen = '127.0.0.1:0'\ndatabase = %q\nbilling = { trigger = '@rate 24h', customers = %d }\n[tenants]\n%s", database, customers, tenants)
}

func TestDrainsAndRemembers(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"sqlite": nil, "fx": {"-fx"}, "postgres": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, database := t.TempDir(), "service.db"
			if name == "postgres" {
				server, err := testserver.StartPostgres()
				testserver.Check(t, err)
				t.Cleanup(func() { server.Close() })
				database = testserver.PostgresURL(server.Addr)
			}
			configure(t, dir, settings(database, 20, ""))

			p := start(t, dir, args...)
			p.await(p.page("/belfry/api/tasks"), "of 20 customers")
			p.terminate()
			p.await(p.output, "draining", "billed")

			p = start(t, dir, args...)
			p.await(p.page("/belfry/api/schedule?name=billing"), `"last":{"outcome":"succeeded"`)
			p.await(p.page("/belfry/api/tasks"), `"counts":[{"queue":"billing","kind":"bill","state":"completed","tasks":1}]`)
			p.terminate()
		})
	}
}

func TestTenantsFollowTheFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	configure(t, dir, settings("service.db", 0, "acme.digest = '@rate 1h'"))
	p := start(t, dir)
	p.await(p.output, "tenant=acme")
	edit := func(tenants string) {
		configure(t, dir, settings("service.db", 0, tenants))
		p.post("/belfry/api/run?name=tenants:sync")
	}

	edit("globex.digest = '0 25 * * *'")
	p.await(p.page("/belfry/api/schedules?show=attention"), "tenants.globex.digest")
	p.await(p.page("/belfry/api/schedules?group=tenants"), `"name":"digest:acme"`)

	edit("globex.digest = '@rate 1h'")
	p.await(p.output, "tenant=globex")
	p.await(p.page("/belfry/api/schedule?name=digest:acme"), "no such schedule")
}

func TestMetricsAreAsDocumented(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	configure(t, dir, settings("service.db", 1, "late.digest = '@at 2020-01-01T00:00:00Z'"))
	p := start(t, dir)
	scrape := p.await(p.page("/metrics"),
		`belfry_task_finished_total{kind="bill",outcome="completed",queue="billing"} 1`,
		`belfry_schedule_run_duration_seconds_count{outcome="succeeded",schedule="billing"} 1`,
		`belfry_schedule_skips_total{reason="missed",schedule="tenants"} 1`,
		`belfry_schedule_failing{schedule="tenants"} 1`,
		`belfry_schedule_failing{schedule="billing"} 0`,
		`belfry_schedule_overdue{schedule="billing"} 0`,
		`belfry_schedule_stuck{schedule="billing"} 0`,
		`belfry_schedule_last_success_seconds{schedule="billing"} `)

	names := func(text string) []string {
		var found []string
		for _, match := range regexp.MustCompile(`\b(belfry_\w+?)(_bucket|_count|_sum)?\b`).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		slices.Sort(found)
		return slices.Compact(found)
	}
	if served, documented := names(scrape), names(read(t, "../../docs/alerts.md")); !slices.Equal(served, documented) {
		t.Errorf("the service has\n%v\nbut docs/alerts.md has\n%v", served, documented)
	}
}

func TestConfig(t *testing.T) {
	cfg, err := loadConfig("service.toml")
	if err != nil || len(cfg.Tenants) != 3 || !strings.HasPrefix(cfg.Listen, "127.0.0.1:") {
		t.Errorf("service.toml gives %+v, %v", cfg, err)
	}
	for text, want := range map[string]string{
		"":                               "billing.trigger is missing",
		"lisen = ':80'":                  "unknown key lisen",
		"billing.trigger = '0 25 * * *'": "hour",
	} {
		if _, err := loadConfig(configure(t, t.TempDir(), text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q in it", text, err, want)
		}
	}
}

func TestDashboardIsLocalOnly(t *testing.T) {
	handler := localOnly(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for _, test := range []struct {
		remote, host string
		want         int
	}{
		{"127.0.0.1:5000", "localhost:8080", http.StatusOK},
		{"[::1]:5000", "[::1]", http.StatusOK},
		{"192.0.2.1:5000", "localhost:8080", http.StatusForbidden},
		{"127.0.0.1:5000", "example.com:8080", http.StatusForbidden},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr, r.Host = test.remote, test.host
		if handler.ServeHTTP(w, r); w.Code != test.want {
			t.Errorf("%+v: status %d", test, w.Code)
		}
	}
}
