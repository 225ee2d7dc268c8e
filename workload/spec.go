package workload

import (
	"cmp"
	"maps"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload/driver"
)

// specs makes the specs of tasks. Those that are submitted alike, one after another, share one. A store then
// encodes and sends it once for a batch. The zero value is ready, and safe for concurrent use.
type specs struct{ latest atomic.Pointer[madeSpec] }

type madeSpec struct {
	from specOptions
	spec driver.Spec
}

// specOptions is all that a spec depends on, but for its metadata and its span.
type specOptions struct {
	defaults          *driver.Spec
	unique            Unique // zero without a key
	delivery          Delivery
	retry             belfry.RetryPolicy
	deadline, timeout time.Duration
	retention         driver.Retention
}

// of applies o to the defaults. The result must not be modified.
func (s *specs) of(o *TaskOptions, defaults *driver.Spec, span string) *driver.Spec {
	options := specOptions{
		defaults: defaults, delivery: o.Delivery, retry: o.Retry,
		deadline: o.Deadline, timeout: o.Timeout, retention: o.retention(),
	}
	if o.Key != "" {
		options.unique = cmp.Or(o.Unique, UnlessFailed)
	}
	if len(o.Metadata) > 0 || span != "" {
		spec := options.spec()
		spec.Metadata, spec.Span = maps.Clone(o.Metadata), span
		return &spec
	}
	if options == (specOptions{defaults: defaults}) {
		return defaults
	}
	made := s.latest.Load()
	if made == nil || made.from != options {
		made = &madeSpec{options, options.spec()}
		s.latest.Store(made)
	}
	return &made.spec
}

func (o specOptions) spec() driver.Spec {
	spec := driver.Spec{
		AtMostOnce:         o.delivery == AtMostOnce || o.delivery == 0 && o.defaults.AtMostOnce && !allowsRetries(o.retry),
		MaxAttempts:        max(cmp.Or(o.retry.MaxAttempts, o.defaults.MaxAttempts), -1),
		Backoff:            o.retry.Backoff,
		MaxBackoff:         o.retry.MaxBackoff,
		Deadline:           max(cmp.Or(o.deadline, o.defaults.Deadline), 0),
		Timeout:            max(o.timeout, 0),
		Unique:             o.unique,
		Retention:          o.retention,
		SubmitterRetention: o.defaults.SubmitterRetention,
	}
	if spec.AtMostOnce {
		spec.MaxAttempts = 1
	}
	return spec
}
