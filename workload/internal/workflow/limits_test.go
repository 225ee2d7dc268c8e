package workflow

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/worker"
)

// These tests reach 256 MiB in little memory, because all their values are this one slice.
var mebibyte = make([]byte, 1<<20)

// callAfter returns a call of a task whose earlier attempts have recorded the given entries.
func callAfter(entries []*Entry) *call {
	earlier := &past{calls: map[callID]*Entry{}}
	earlier.extend(entries)
	lease := new(worker.Leased)
	lease.Owner = lease
	return &call{Run: &Run{lease: lease, journal: newJournal(earlier)}}
}

// checkLimit checks that a size of 256 MiB is accepted, and that one byte more is refused with advice.
func checkLimit(t *testing.T, try func(extraBytes int) error) {
	t.Helper()
	if err := try(0); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	err := try(1)
	if !errors.Is(err, codec.ErrTooLarge) || !retry.IsPermanent(err) || !strings.Contains(err.Error(), "256 MiB: keep large values elsewhere") {
		t.Errorf("past the limit: got %v, want a permanent ErrTooLarge", err)
	}
}

// encodedResult is a step that has returned these bytes.
type encodedResult []byte

func (encodedResult) Run(context.Context) error          { return nil }
func (r encodedResult) Encode() ([]byte, error)          { return r, nil }
func (encodedResult) Decode(func() string, []byte) error { return nil }

func TestLimitOnTheBytesOfSteps(t *testing.T) {
	checkLimit(t, func(extraBytes int) error {
		entries := append(slices.Repeat([]*Entry{{Value: mebibyte}}, 255), &Entry{Value: mebibyte[:extraBytes]})
		var e Entry
		callAfter(entries).takeResult(&e, encodedResult(mebibyte))
		return e.err()
	})
}

func TestLimitOnTheArgumentsOfChildren(t *testing.T) {
	checkLimit(t, func(extraBytes int) error {
		records := append(slices.Repeat([]driver.Record{{Payload: mebibyte}}, 256), driver.Record{Payload: mebibyte[:extraBytes]})
		_, err := callAfter(nil).newChildren(Children{Count: len(records), Records: func() ([]driver.Record, error) { return records, nil }})
		return err
	})
}

func TestLimitOnTheResultsOfChildren(t *testing.T) {
	completed := func(resultSize int) client.Reading {
		return client.Reading{Record: &driver.Record{State: driver.Completed, ResultSize: resultSize}}
	}
	checkLimit(t, func(extraBytes int) error {
		children := append(slices.Repeat([]client.Reading{completed(1 << 20)}, 256), completed(extraBytes))
		return callAfter(nil).takeOutcomes(new(Entry), children, false)
	})
}
