package safe

import (
	"context"
	"log/slog"
)

// Logger returns a logger that writes to l's handler and survives its panics. The line is then
// lost, since a broken logger leaves nowhere to say so.
func Logger(l *slog.Logger) *slog.Logger {
	if _, ok := l.Handler().(handler); ok {
		return l
	}
	return slog.New(handler{l.Handler()})
}

type handler struct{ inner slog.Handler }

func ignorePanic() { _ = recover() }

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	defer ignorePanic()
	return h.inner.Enabled(ctx, level)
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	defer ignorePanic()
	return h.inner.Handle(ctx, r)
}

func (h handler) WithAttrs(attrs []slog.Attr) (derived slog.Handler) {
	derived = h // stands if the inner handler panics
	defer ignorePanic()
	return handler{h.inner.WithAttrs(attrs)}
}

func (h handler) WithGroup(name string) (derived slog.Handler) {
	derived = h
	defer ignorePanic()
	return handler{h.inner.WithGroup(name)}
}
