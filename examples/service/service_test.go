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
func settings(database string, customers int) string {
	return fmt.Sprintf("listen = '127.0.0.1:0'\ndatabase = %q\nbilling = { trigger = '@rate 24h', customers = %d }\n", database, customers)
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
			configure(t, dir, settings(database, 20))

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

func TestTenantsEditTheirSchedulesThroughAnyReplica(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	configure(t, dir, settings("service.db", 0))
	a, b := start(t, dir), start(t, dir)
	const daily = "/tenants/acme/digests/daily"

	a.expect("PUT", daily, `{"trigger": "@rate 1h"}`, 200, `"name":"daily"`)
	b.await(b.page(daily+"/runs"), `"outcome":"succeeded"`)
	b.expect("POST", daily+"/pause", "", 200, "")
	b.expect("PUT", daily, `{"trigger": "CRON_TZ=Europe/Paris 0 7 * * *"}`, 200, `"paused":true`)
	a.expect("POST", daily+"/resume", "", 200, "")
	a.expect("GET", "/tenants/acme/digests", "", 200, `T07:00:00+0`)

	a.expect("PUT", daily, `{"trigger": "0 25 * * *"}`, 400, "hour")
	a.expect("PUT", daily, `{"trigger": "* * * * * *"}`, 400, "the least gap allowed is 10s")
	a.expect("PUT", daily, `{"trigger": "@daily @until 2020-01-01T00:00:00Z"}`, 400, "will never fire")
	a.expect("PUT", daily, `0 7 * * *`, 400, "send JSON")
	a.expect("GET", "/tenants/globex/digests", "", 200, "[]")
	a.expect("DELETE", "/tenants/globex/digests/daily", "", 404, "no such digest")
	a.expect("DELETE", "/tenants/acme%2Fx/digests/daily", "", 400, "small letters")

	for i := 1; i < maxDigests; i++ {
		a.expect("PUT", fmt.Sprint(daily, i), `{"trigger": "@yearly"}`, 200, "")
	}
	a.expect("PUT", daily+"-more", `{"trigger": "@yearly"}`, 400, "delete one first")
	a.expect("PUT", daily, `{"trigger": "@yearly"}`, 200, "")

	a.expect("POST", daily+"/run", "", 200, "")
	a.await(func() string { return fmt.Sprint(strings.Count(a.output()+b.output(), "tenant=acme"), " digests") }, "2 digests")
	a.expect("DELETE", daily, "", 200, "")
	b.expect("GET", daily, "", 404, "no such digest")
}

func TestMetricsAreAsDocumented(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	configure(t, dir, settings("service.db", 1))
	p := start(t, dir)
	p.expect("PUT", "/tenants/acme/digests/late", `{"trigger": "@at 2020-01-01T00:00:00Z"}`, 200, "")
	scrape := p.await(p.page("/metrics"),
		`belfry_task_finished_total{kind="bill",outcome="completed",queue="billing"} 1`,
		`belfry_schedule_run_duration_seconds_count{outcome="succeeded",schedule="billing"} 1`,
		`belfry_task_skipped_total{kind="digest",queue="mail",reason="missed"} 1`,
		`belfry_schedule_failing{schedule="billing"} 0`,
		`belfry_schedule_overdue{schedule="billing"} 0`,
		`belfry_schedule_stuck{schedule="billing"} 0`,
		`belfry_schedule_last_success_seconds{schedule="billing"} `)

	// No claim is this fast, so occurrences are passed over.
	configure(t, dir, strings.Replace(settings("hurried.db", 0), "24h", "1ms", 1))
	hurried := start(t, dir)
	scrape += hurried.await(hurried.page("/metrics"), `belfry_schedule_skips_total{reason="passed_over",schedule="billing"} `)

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
	if err != nil || cfg.Billing.Customers != 80 || !strings.HasPrefix(cfg.Listen, "127.0.0.1:") {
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
