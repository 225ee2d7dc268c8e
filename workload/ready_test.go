package workload_test

import (
	"context"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
)

func TestReadiness(t *testing.T) {
	for name, test := range map[string]struct {
		store        workload.Store
		handles      bool
		readyAtFirst bool
	}{
		"only submits": {workload.NewMemoryStore(nil), false, true},
		"has handlers": {workload.NewMemoryStore(nil), true, false},
		"has no store": {nil, false, false},
	} {
		s, err := workload.New(workload.Options{Store: test.store})
		if err == nil && test.handles {
			err = workload.NewKind[int, int]("k", workload.TaskOptions{}).Handle(s, func(context.Context, *workload.Task, int) (int, error) { return 0, nil })
		}
		atFirst := s.Ready() == nil
		err = errors.Join(err, s.Start(t.Context()), s.Ready(), s.Drain(t.Context()))
		if err != nil || atFirst != test.readyAtFirst || s.Ready() == nil {
			t.Errorf("%s: ready at first is %v, while running %v, and after a drain %v", name, atFirst, err, s.Ready())
		}
	}
}

func TestRefusalsAndBadArgumentsCanBeToldApart(t *testing.T) {
	mine := errors.New("not yours")
	s, err := workload.New(workload.Options{Admit: func(context.Context, workload.Request) error { return mine }})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for _, err := range []error{s.Queue("a").Pause(t.Context()), s.Admit(t.Context(), workload.Request{Op: workload.OpPause})} {
		if !errors.Is(err, workload.ErrRefused) || !errors.Is(err, mine) || err.Error() != "workload: pause refused: not yours" {
			t.Errorf("a refusal is %v", err)
		}
	}
	_, badFilter := s.Count(t.Context(), workload.Filter{Since: time.Unix(2, 0), Until: time.Unix(1, 0)})
	for _, err := range []error{badFilter, s.Queue("a").SetLimits(t.Context(), workload.Limits{Concurrency: -1}), s.Queue("\n").Pause(t.Context())} {
		if !errors.Is(err, fs.ErrInvalid) || errors.Is(err, workload.ErrRefused) {
			t.Errorf("the error of a bad argument is %v", err)
		}
	}
}
