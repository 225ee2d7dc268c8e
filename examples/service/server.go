package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/workload"
)

// newMeterProvider exports to Prometheus's default registry, which promhttp.Handler serves.
func newMeterProvider() (metric.MeterProvider, error) {
	exporter, err := prometheus.New(prometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)), nil
}

type server struct{ http.Server }

func newServer(cfg config, schedules *belfry.Scheduler, tasks *workload.Scheduler) *server {
	board := dashboard.New(dashboard.Options{
		Scheduler: schedules, Tasks: tasks,
		// Whoever gets past localOnly may act. Behind a sign-in, return the user or refuse them here.
		Authorize: func(*http.Request, dashboard.Action) (string, error) { return "local", nil },
	})
	mux := http.NewServeMux()
	mux.Handle("/belfry/", localOnly(http.StripPrefix("/belfry", board)))
	mux.Handle("/tenants/", localOnly(newTenantAPI(tasks)))
	mux.Handle("GET /{$}", http.RedirectHandler("/belfry/", http.StatusFound))
	mux.Handle("GET /livez", board)
	mux.Handle("GET /readyz", board)
	mux.Handle("GET /metrics", promhttp.Handler())
	return &server{http.Server{Addr: cfg.Listen, Handler: mux, ReadHeaderTimeout: 10 * time.Second}}
}

// start returns once the port is open.
func (s *server) start(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.Addr)
	if err != nil {
		return err
	}
	slog.Info("listening", "dashboard", "http://"+listener.Addr().String()+"/belfry/")
	go func() {
		if err := s.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the HTTP server stopped", "error", err) // and the liveness check with it
		}
	}()
	return nil
}

// localOnly refuses other machines. It also refuses other host names, since any website can point
// its own at 127.0.0.1, and would then count as the same origin.
func localOnly(next http.Handler) http.Handler {
	isLoopback := func(addr string) bool {
		host := (&url.URL{Host: addr}).Hostname()
		return host == "localhost" || net.ParseIP(host).IsLoopback()
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback(r.RemoteAddr) || !isLoopback(r.Host) {
			http.Error(w, "this is served on loopback only", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
