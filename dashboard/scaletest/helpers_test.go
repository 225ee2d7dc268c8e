package scaletest

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry/dashboard"
)

var quiet = slog.New(slog.DiscardHandler)

func open(o dashboard.Options) http.Handler {
	o.Authorize = func(*http.Request, dashboard.Action) (string, error) { return "", nil } // so that rows have buttons
	runtime.GC()                                                                           // of what setting up left behind
	return dashboard.New(o)
}

// page is an address, and some text that shows that it was answered properly.
type page struct{ name, path, want string }

func (p page) get(b testing.TB, h http.Handler) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, p.path, nil))
	if w.Code != http.StatusOK || !strings.Contains(w.Body.String(), p.want) {
		b.Errorf("%s: status %d, or no %q in it", p.path, w.Code, p.want)
	}
}

func timePages(b *testing.B, h http.Handler, pages ...page) {
	for _, p := range pages {
		b.Run(p.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				began := time.Now()
				p.get(b, h)
				times = append(times, time.Since(began))
			}
			report(b, times)
		})
	}
}

// timeStarts reports the delays that measure returns: first with nobody looking, and then while
// four viewers each ask for the page again as soon as they have it.
func timeStarts(b *testing.B, h http.Handler, p page, measure func(*testing.B) []time.Duration) {
	for _, audience := range []struct {
		name    string
		viewers int
	}{{"starts-unwatched", 0}, {"starts-watched", 4}} {
		b.Run(audience.name, func(b *testing.B) {
			ctx, stop := context.WithCancel(b.Context())
			var viewers sync.WaitGroup
			defer viewers.Wait()
			defer stop()
			for range audience.viewers {
				viewers.Go(func() {
					for ctx.Err() == nil {
						p.get(b, h)
					}
				})
			}
			report(b, measure(b))
		})
	}
}

func report(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	for unit, share := range map[string]float64{"p50-ms": 0.5, "p99-ms": 0.99} {
		b.ReportMetric(times[int(share*float64(len(times)))].Seconds()*1000, unit)
	}
}

func must(b testing.TB, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
