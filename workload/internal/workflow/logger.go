package workflow

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"
)

// LogLine is an item of a task's log. It is workload.LogLine.
type LogLine struct {
	Time    time.Time       `json:"time"`
	Level   slog.Level      `json:"level"`
	Message string          `json:"msg"`
	Attrs   json.RawMessage `json:"attrs,omitempty"`
}

// Logger returns a logger that writes to the task's log, and to the scheduler's handler.
func (r *Run) Logger(scheduler slog.Handler) *slog.Logger {
	own := slog.NewJSONHandler(logWriter{r}, nil).WithGroup("attrs")
	return slog.New(&logHandler{r, own, scheduler})
}

// logHandler keeps lines from level Info up, whatever the scheduler's handler takes. That may differ between
// processes, and a replay must count the same lines.
type logHandler struct {
	run            *Run
	own, scheduler slog.Handler
}

func (h *logHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || h.scheduler.Enabled(ctx, level)
}

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &logHandler{h.run, h.own.WithAttrs(attrs), h.scheduler.WithAttrs(attrs)}
}

func (h *logHandler) WithGroup(name string) slog.Handler {
	return &logHandler{h.run, h.own.WithGroup(name), h.scheduler.WithGroup(name)}
}

func (h *logHandler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelInfo {
		isNew, err := h.run.countLogLine()
		if isNew {
			_ = h.own.Handle(ctx, record) // no task fails because of its log
		} else if err == nil {
			return nil // an earlier call of the handler has logged it
		}
	}
	if !h.scheduler.Enabled(ctx, record.Level) {
		return nil
	}
	return h.scheduler.Handle(ctx, record)
}

// countLogLine reports whether a line should be logged. Most lines come without a context, so any that is
// logged while a step is running counts as inside that step.
func (r *Run) countLogLine() (isNew bool, err error) {
	o, err := r.open(TaskLog)
	if err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.countWriteLocked(o, r.steps > 0)
}

// logWriter takes one line of JSON in each call. It never waits for the store, since the log's own limit
// bounds the memory.
type logWriter struct{ *Run }

func (w logWriter) Write(p []byte) (int, error) {
	line := bytes.TrimSuffix(p, []byte{'\n'})
	if len(line) > MaxLogLine || bytes.ContainsRune(line, '\n') {
		line = shorten(line)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	o := w.outputs[TaskLog]
	if w.closed || o.bytes >= MaxLogBytes {
		return len(p), nil
	}
	err := w.addItemLocked(o, TaskLog, line)
	if err == nil && o.bytes >= MaxLogBytes {
		last, _ := json.Marshal(LogLine{Time: w.now(), Level: slog.LevelWarn, Message: "the task's log is full, and keeps no later lines"})
		err = w.addItemLocked(o, TaskLog, last)
	}
	return len(p), err
}

// shorten returns a line without its attributes, and with the start of its message.
func shorten(line []byte) []byte {
	var decoded LogLine
	_ = json.Unmarshal(line, &decoded) // slog has written it
	if len(line) > MaxLogLine {
		decoded.Message, decoded.Attrs = fmt.Sprintf("%.4000s… (cut from a line of %d bytes)", decoded.Message, len(line)), nil
	}
	line, _ = json.Marshal(decoded)
	return line
}
