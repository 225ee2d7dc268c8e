package dashboard_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type def = belfry.ScheduleDefinition

var quiet = slog.New(slog.DiscardHandler)

func succeed(context.Context, belfry.ScheduledRun) error { return nil }
func fail(context.Context, belfry.ScheduledRun) error    { return errors.New("boom") }

func allow(*http.Request, dashboard.Action) (string, error) { return "ada", nil }

func inFakeTime(t *testing.T, test func(*testing.T, *belfrytest.Harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, belfrytest.New(t, nil)) })
}

func startTasks(t *testing.T, o workload.Options) *workload.Scheduler {
	t.Helper()
	o.Logger = quiet
	w, err := workload.New(o)
	must(t, err)
	must(t, w.Start(t.Context()))
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

// site is a dashboard that tests call directly.
type site struct {
	t *testing.T
	http.Handler
}

func open(t *testing.T, o dashboard.Options) site {
	if o.Logger == nil {
		o.Logger = quiet
	}
	return site{t, dashboard.New(o)}
}

// do makes a request with the given header names and values, and checks the status.
func (s site) do(status int, method, target, form string, header ...string) *httptest.ResponseRecorder {
	s.t.Helper()
	r := httptest.NewRequest(method, target, strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for ; len(header) > 0; header = header[2:] {
		r.Header.Set(header[0], header[1])
	}
	w := httptest.NewRecorder()
	if s.ServeHTTP(w, r); w.Code != status {
		s.t.Fatalf("%s %s: status %d, want %d\n%s", method, target, w.Code, status, w.Body)
	}
	return w
}

func (s site) get(target string) string {
	s.t.Helper()
	return s.do(http.StatusOK, http.MethodGet, target, "").Body.String()
}

func (s site) post(status int, target, form string) string {
	s.t.Helper()
	return s.do(status, http.MethodPost, target, form).Body.String()
}

func getJSON[T any](s site, target string) (v T) {
	s.t.Helper()
	must(s.t, json.Unmarshal([]byte(s.get(target)), &v))
	return v
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.20000s", part, text)
		}
	}
}

func wantNoText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}
