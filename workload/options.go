package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/codec"
)

// DefaultQueue is the queue of a task that names none.
const DefaultQueue = "default"

// Options configures a [Scheduler]. The zero value works, in memory, with the limits shown.
type Options struct {
	Store    Store           // of kinds; nil keeps them in this scheduler's memory
	Clock    clockwork.Clock // nil for the real clock
	Instance string          // the owner shown for tasks that run here; host and process ID

	MaxConcurrent int // executions at once in each queue; 64

	// Queues overrides MaxConcurrent for the named queues. A limit of -1 leaves that queue to other
	// processes.
	Queues map[string]int

	MaxTasks  int // unfinished tasks held in memory; 1,024
	MaxFanOut int // targets being called at once, over all fan-outs; 1,024

	Lease           time.Duration // on a task from Store, renewed while its handler runs; 30 s
	PollInterval    time.Duration // how often Store is read, in case a notice was lost; 500 ms
	ShutdownTimeout time.Duration // how long Run drains; 20 s

	// How long a finished task is kept, with its result, unless its own options say. It is kept for the
	// longer of what the scheduler that submitted it and the one that finished it have set, and no other
	// scheduler deletes it sooner. Negative means for ever.
	Retention       time.Duration // once completed or canceled; 24 hours
	FailedRetention time.Duration // once failed or expired; 30 days, or Retention if that is longer

	// Past these, the oldest finished tasks in memory are dropped sooner. They apply to closures and to
	// kinds each, and successes never push out failures. What a closure has captured cannot be measured,
	// so one that could still be retried counts as twice MaxPayload, and past the limit loses its function.
	//
	// A workflow and its descendants are dropped together. They are one task to MaxRetained, and each
	// descendant counts 1 KiB besides its data towards MaxRetainedBytes, so the default keeps no family of more
	// than about 65,000. A kind's task or a family that cannot fit is dropped as it ends, and pushes out no other.
	MaxRetained      int // 10,000, which takes no task that has a retention in its own options
	MaxRetainedBytes int // 64 MiB

	// MaxStored is how many completed and canceled tasks Store keeps; past it, the oldest are deleted sooner.
	// The default of 10,000,000 takes none whose retention someone chose, unless a release that stored no
	// retention finished them. No value takes a failed task, a parent or a child, so those can keep a store above it.
	MaxStored int

	// Limits in bytes. They apply to JSON, and to those results of closures and items of streams
	// that are strings or byte slices or have a Size method returning int or int64.
	MaxPayload    int // 1 MiB
	MaxResult     int // 1 MiB
	MaxCheckpoint int // 1 MiB
	MaxStreamItem int // 1 MiB
	MaxMetadata   int // keys and values together, and also a progress message; 8 KiB

	StreamBuffer int // items by which a producer may lead its consumer; 64

	// Calendars has the calendars that stored schedules may name. Give every process the same ones.
	Calendars map[string]belfry.Calendar

	// MinScheduleGap is the least time between occurrences that Kind.Schedule accepts in a trigger; 1 s,
	// which is also the least that it can be.
	MinScheduleGap time.Duration

	// Admit is asked before every submission, lease call, change and read, and an error
	// refuses the call. Nil admits everything. It is not asked about a handler's calls on its Task.
	Admit func(context.Context, Request) error

	Middleware     []func(Handler) Handler // around every attempt, the first outermost
	Logger         *slog.Logger            // nil for slog.Default()
	MeterProvider  metric.MeterProvider    // nil for no metrics
	TracerProvider trace.TracerProvider    // nil for no spans
}

// Handler runs one attempt of a task, as middleware sees it.
type Handler func(ctx context.Context, t *Task) error

// withDefaults returns o with its defaults, or every fault in it.
func (o Options) withDefaults() (Options, error) {
	errs := []error{
		orDefault("MaxConcurrent", &o.MaxConcurrent, 64),
		orDefault("MaxTasks", &o.MaxTasks, 1024),
		orDefault("MaxFanOut", &o.MaxFanOut, 1024),
		orDefault("Lease", &o.Lease, lease.Default),
		orDefault("PollInterval", &o.PollInterval, 500*time.Millisecond),
		orDefault("ShutdownTimeout", &o.ShutdownTimeout, lifecycle.DefaultShutdownTimeout),
		orDefault("MaxRetained", &o.MaxRetained, 0), // the engine needs to know whether it was set
		orDefault("MaxRetainedBytes", &o.MaxRetainedBytes, 64<<20),
		orDefault("MaxStored", &o.MaxStored, 0), // the engine needs to know whether it was set
		orDefault("MaxPayload", &o.MaxPayload, 1<<20),
		orDefault("MaxResult", &o.MaxResult, 1<<20),
		orDefault("MaxCheckpoint", &o.MaxCheckpoint, 1<<20),
		orDefault("MaxStreamItem", &o.MaxStreamItem, 1<<20),
		orDefault("MaxMetadata", &o.MaxMetadata, 8<<10),
		orDefault("StreamBuffer", &o.StreamBuffer, 64),
		orDefault("MinScheduleGap", &o.MinScheduleGap, time.Second),
	}
	if o.Lease > 0 && o.Lease < lease.Min {
		errs = append(errs, fmt.Errorf("workload: Options.Lease (%v) is below %v", o.Lease, lease.Min))
	}
	if o.MinScheduleGap > 0 && o.MinScheduleGap < time.Second {
		errs = append(errs, fmt.Errorf("workload: Options.MinScheduleGap (%v) is below 1s", o.MinScheduleGap))
	}
	if o.Instance == "" {
		o.Instance = ident.Instance()
	}
	errs = append(errs, checkName("Options.Instance", o.Instance))
	o.Queues = maps.Clone(o.Queues)
	for _, name := range slices.Sorted(maps.Keys(o.Queues)) {
		errs = append(errs, checkName("a name in Options.Queues", name))
		if limit := o.Queues[name]; limit < 1 && limit != -1 {
			errs = append(errs, fmt.Errorf("workload: Options.Queues[%q] is %d: give a positive limit, or -1", name, limit))
		}
	}
	o.Calendars = maps.Clone(o.Calendars)
	for _, name := range slices.Sorted(maps.Keys(o.Calendars)) {
		errs = append(errs, checkName("a name in Options.Calendars", name))
		if o.Calendars[name] == nil {
			errs = append(errs, fmt.Errorf("workload: Options.Calendars[%q] is nil", name))
		}
	}
	if slices.ContainsFunc(o.Middleware, func(m func(Handler) Handler) bool { return m == nil }) {
		errs = append(errs, errors.New("workload: Options.Middleware holds a nil function"))
	}
	o.Clock = clocks.OrReal(o.Clock)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o, errors.Join(errs...)
}

func (o *Options) retention() driver.Retention {
	return driver.Retention{Finished: o.Retention, Failed: o.FailedRetention}
}

func (o *Options) encodePayload(v any) ([]byte, error) {
	return codec.Encode("the payload", v, codec.Limit{Option: "MaxPayload", Bytes: o.MaxPayload})
}

func (o *Options) encodeCheckpoint(v any) ([]byte, error) {
	return codec.Encode("the checkpoint", v, codec.Limit{Option: "MaxCheckpoint", Bytes: o.MaxCheckpoint})
}

func (o *Options) encodeResult(v any) ([]byte, error) {
	return codec.Encode("the result", v, o.resultLimit())
}

func (o *Options) resultLimit() codec.Limit {
	return codec.Limit{Option: "MaxResult", Bytes: o.MaxResult}
}

func (o *Options) metadataLimit() codec.Limit {
	return codec.Limit{Option: "MaxMetadata", Bytes: o.MaxMetadata}
}

func orDefault[T int | time.Duration](name string, field *T, value T) error {
	if *field < 0 {
		return fmt.Errorf("workload: Options.%s is negative (%v)", name, *field)
	}
	*field = cmp.Or(*field, value)
	return nil
}

func checkName(what, name string) error {
	if err := ident.CheckName(name); err != nil {
		return fmt.Errorf("workload: %s (%.80q) %w", what, name, err)
	}
	return nil
}

func (o *Options) maxRetained() int { return cmp.Or(o.MaxRetained, 10_000) }
