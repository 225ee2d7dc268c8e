package safe

import (
	"context"
	"log/slog"
	"testing"
)

// brokenHandler panics in Handle, and through its nil interface in WithAttrs and WithGroup.
type brokenHandler struct {
	slog.Handler
	calls *int
}

func (brokenHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h brokenHandler) Handle(context.Context, slog.Record) error {
	*h.calls++
	panic("broken")
}

func TestLoggerSurvivesItsHandler(t *testing.T) {
	var calls int
	Logger(slog.New(brokenHandler{calls: &calls})).With("a", 1).WithGroup("g").Info("lost")
	if calls != 1 {
		t.Errorf("the handler was called %d times, want 1", calls)
	}
}
