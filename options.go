package belfry

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/safe"
)

// Options configure a [Scheduler]. The zero value works.
type Options struct {
	// Disabled makes a scheduler that runs nothing and never touches its guard.
	Disabled bool

	Clock    clockwork.Clock // the real clock by default
	Guard    Guard           // needed by exclusive schedules
	Instance string          // a label for people, by default host:pid; never proof of ownership

	DefaultLease    time.Duration  // for exclusive schedules; 30 s by default
	ShutdownTimeout time.Duration  // how long Run drains; 20 s by default
	GroupLimits     map[string]int // the most runs at once in this process, by Group

	Logger         *slog.Logger         // slog.Default() by default
	MeterProvider  metric.MeterProvider // no metrics by default
	TracerProvider trace.TracerProvider // no spans by default

	// Middleware wraps every job, the first outermost. It sees each attempt.
	Middleware []func(Job) Job

	// OnEvent gets every event, whatever its level. It is called from many goroutines at once, and
	// the schedule concerned waits for it.
	OnEvent func(Event)
}

func (o Options) withDefaults() Options {
	o.Clock = clocks.OrReal(o.Clock)
	o.DefaultLease = cmp.Or(o.DefaultLease, lease.Default)
	o.ShutdownTimeout = cmp.Or(o.ShutdownTimeout, lifecycle.DefaultShutdownTimeout)
	o.Logger = safe.Logger(cmp.Or(o.Logger, slog.Default()))
	o.Middleware = slices.Clone(o.Middleware)
	if o.Instance == "" {
		o.Instance = ident.Instance()
	}
	return o
}

func (o Options) validate() error {
	var f faults
	f.add("Instance", ident.CheckName(o.Instance))
	f.add("DefaultLease", checkLease(o.DefaultLease))
	f.add("ShutdownTimeout", checkNotNegative(o.ShutdownTimeout))
	for _, group := range slices.Sorted(maps.Keys(o.GroupLimits)) {
		field := fmt.Sprintf("GroupLimits[%.200q]", group)
		if group != "" { // which stands for the schedules that have none
			f.add(field, ident.CheckName(group))
		}
		if limit := o.GroupLimits[group]; limit < 1 {
			f.add(field, fmt.Errorf("must be at least 1, not %d", limit))
		}
	}
	for i, wrap := range o.Middleware {
		if wrap == nil {
			f.add(fmt.Sprintf("Middleware[%d]", i), ident.ErrMissing)
		}
	}
	return f.about("Options")
}

// faults gathers what is wrong with the fields of one struct.
type faults []error

func (f *faults) add(field string, err error) {
	if err != nil {
		*f = append(*f, fmt.Errorf("%s: %w", field, err))
	}
}

// about joins the faults, each on a line that names its subject.
func (f faults) about(subject string) error {
	for i, err := range f {
		f[i] = fmt.Errorf("belfry: %s: %w", subject, err)
	}
	return errors.Join(f...)
}
