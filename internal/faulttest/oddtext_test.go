//go:build unix

package faulttest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

var oddTexts = []string{"nul \x00 byte", "bad \xff\xed\xa0\x80 bytes", `it's "é" {a,b} \u0000 \ $1 ? %s NULL ` + "\uFFFD"}

// fate is what must become of an odd text in some place: the text that comes back, or a part of the
// error that refuses it.
type fate func(text string) (kept, refusal string)

func anyBytes(text string) (string, string) { return text, "" }

func repaired(text string) (string, string) { return strings.ToValidUTF8(text, "\uFFFD"), "" }

func onlyUTF8(text string) (string, string) {
	if !utf8.ValidString(text) {
		return "", "not valid UTF-8"
	}
	return text, ""
}

func onlyNames(text string) (string, string) {
	if strings.Contains(text, "\x00") {
		return "", "has a control character"
	}
	return onlyUTF8(text)
}

// oddText sends each of oddTexts through each place that takes text, and reads it back.
func (c *crowd) oddText(t *testing.T) {
	p := textPlaces{t, patient(t), c}
	check(t, textKind.Handle(c.Scheduler, echo))
	for _, place := range []struct {
		name    string
		fate    fate
		through func(text string) (string, error)
	}{
		{"kind", onlyNames, p.kind},
		{"queue", onlyNames, p.queue},
		{"owner", onlyNames, p.owner},
		{"instance", onlyNames, p.instance},
		{"key", anyBytes, p.key},
		{"schedule", anyBytes, p.schedule},
		{"metadata key", onlyUTF8, p.metadataKey},
		{"metadata value", onlyUTF8, p.metadataValue},
		{"arguments", onlyUTF8, p.arguments},
		{"raw arguments", onlyUTF8, p.rawArguments},
		{"result", onlyUTF8, p.result},
		{"checkpoint", onlyUTF8, p.checkpoint},
		{"progress", onlyUTF8, p.progress},
		{"error", repaired, p.failure(errors.New)},
		{"panic", repaired, p.failure(func(text string) error { panic(text) })},
	} {
		for _, text := range oddTexts {
			got, err := place.through(text)
			want, refusal := place.fate(text)
			if refusal == "" && (err != nil || got != want) || refusal != "" && !strings.Contains(fmt.Sprint(err), refusal) {
				t.Errorf("%q as the %s gave %q and %v, want %q", text, place.name, got, err, want+refusal)
			}
		}
	}
	for _, text := range oddTexts {
		if _, err := c.Status(p.ctx, workload.TaskID(text)); !errors.Is(err, workload.ErrNotFound) {
			t.Errorf("%q as an ID gave %v", text, err)
		}
		if page, err := c.List(p.ctx, workload.Filter{Kind: text, Queue: text}); err != nil || len(page.Tasks) > 0 {
			t.Errorf("%q as a filter gave %+v and %v", text, page, err)
		}
	}
}

type textPlaces struct {
	t   *testing.T
	ctx context.Context
	*crowd
}

var (
	textKind   = workload.NewKind[string, string]("text", workload.TaskOptions{})
	leasedKind = workload.NewKind[string, string]("leased", workload.TaskOptions{})
)

func (p textPlaces) with(o workload.TaskOptions) (workload.Status, error) {
	_, status, err := call(p.ctx, p.Scheduler, textKind, "", o)
	return status, err
}

// inHandler runs fn in a task of a new kind, with one attempt.
func (p textPlaces) inHandler(s *workload.Scheduler, fn func(*workload.Task) (string, error)) (string, workload.Status, error) {
	kind := workload.NewKind[int, string](fmt.Sprint("text ", time.Now().UnixNano()), workload.TaskOptions{Delivery: workload.AtMostOnce})
	check(p.t, kind.Handle(s, func(_ context.Context, task *workload.Task, _ int) (string, error) { return fn(task) }))
	return call(p.ctx, s, kind, 0, workload.TaskOptions{})
}

// listed returns the newest task that f matches.
func (p textPlaces) listed(f workload.Filter) workload.Status {
	page, err := p.List(p.ctx, f)
	if err != nil || len(page.Tasks) == 0 {
		p.t.Fatalf("%+v lists %d tasks, and the error %v", f, len(page.Tasks), err)
	}
	return page.Tasks[0]
}

func (p textPlaces) kind(text string) (string, error) {
	kind := workload.NewKind[int, int](text, workload.TaskOptions{})
	handleErr := kind.Handle(p.Scheduler, echo)
	if _, _, err := call(p.ctx, p.Scheduler, kind, 0, workload.TaskOptions{}); err != nil || handleErr != nil {
		return "", err
	}
	return p.listed(workload.Filter{Kind: text}).Kind, nil
}

func (p textPlaces) queue(text string) (string, error) {
	if _, err := p.with(workload.TaskOptions{Queue: text}); err != nil {
		return "", err
	}
	return p.listed(workload.Filter{Queue: text}).Queue, nil
}

func (p textPlaces) owner(text string) (string, error) {
	_, err := leasedKind.Submit(p.ctx, p.Scheduler, "", workload.TaskOptions{})
	check(p.t, err)
	a, err := leasedKind.Acquire(p.ctx, p.Scheduler, text, 0)
	if err != nil {
		return "", err
	}
	check(p.t, p.Complete(p.ctx, a.Lease, ""))
	status, err := p.Status(p.ctx, a.Lease.Task)
	return status.Owner, err
}

func (p textPlaces) instance(text string) (string, error) {
	s, err := workload.New(workload.Options{Store: p.store, Instance: text, Logger: silent})
	if err != nil {
		return "", err
	}
	defer s.Close()
	check(p.t, s.Start(p.ctx))
	_, status, err := p.inHandler(s, func(*workload.Task) (string, error) { return "", nil })
	return status.Owner, err
}

// key also checks that the whole key counts, and nothing but the key.
func (p textPlaces) key(text string) (string, error) {
	first, err1 := p.with(workload.TaskOptions{Key: text})
	same, err2 := p.with(workload.TaskOptions{Key: text})
	other, err3 := p.with(workload.TaskOptions{Key: text + "!"})
	if first.ID != same.ID || first.ID == other.ID {
		p.t.Errorf("the key %q gave the tasks %s and %s, and a longer one %s", text, first.ID, same.ID, other.ID)
	}
	return first.Key, errors.Join(err1, err2, err3)
}

func (p textPlaces) schedule(text string) (string, error) {
	if err := textKind.Job(p.Scheduler, nil)(p.ctx, belfry.ScheduledRun{Name: text}); err != nil {
		return "", err
	}
	name, _, _ := strings.Cut(p.listed(workload.Filter{Kind: textKind.Name()}).Key, " at ")
	return name, nil
}

func (p textPlaces) metadataKey(text string) (got string, _ error) {
	status, err := p.with(workload.TaskOptions{Metadata: map[string]string{text: "value"}})
	for got = range status.Metadata {
	}
	return got, err
}

func (p textPlaces) metadataValue(text string) (string, error) {
	status, err := p.with(workload.TaskOptions{Metadata: map[string]string{"key": text}})
	return status.Metadata["key"], err
}

func (p textPlaces) arguments(text string) (string, error) {
	got, _, err := call(p.ctx, p.Scheduler, textKind, text, workload.TaskOptions{})
	return got, err
}

// rawArguments puts invalid UTF-8 in the stored JSON itself.
func (p textPlaces) rawArguments(text string) (string, error) {
	escapes := []string{`\`, `\\`, `"`, `\"`, "\x00", `\u0000`}
	raw := json.RawMessage(`"` + strings.NewReplacer(escapes...).Replace(text) + `"`)
	kind := workload.NewKind[json.RawMessage, json.RawMessage](fmt.Sprintf("raw %x", text), workload.TaskOptions{})
	check(p.t, kind.Handle(p.Scheduler, echo))
	got, _, err := call(p.ctx, p.Scheduler, kind, raw, workload.TaskOptions{})
	if string(got) == string(raw) {
		return text, err
	}
	return string(got), err
}

func (p textPlaces) result(text string) (string, error) {
	got, _, err := p.inHandler(p.Scheduler, func(*workload.Task) (string, error) { return text, nil })
	return got, err
}

func (p textPlaces) checkpoint(text string) (got string, _ error) {
	_, status, err := p.inHandler(p.Scheduler, func(task *workload.Task) (string, error) { return "", task.Checkpoint(p.ctx, text) })
	if err != nil {
		return "", err
	}
	contents, err := p.Contents(p.ctx, status.ID)
	err = errors.Join(err, json.Unmarshal(contents.Checkpoint, &got))
	return got, err
}

func (p textPlaces) progress(text string) (string, error) {
	_, status, err := p.inHandler(p.Scheduler, func(task *workload.Task) (string, error) { return "", task.ReportProgress(p.ctx, 1, text) })
	return status.Message, err
}

func (p textPlaces) failure(fail func(text string) error) func(string) (string, error) {
	return func(text string) (string, error) {
		_, status, err := p.inHandler(p.Scheduler, func(*workload.Task) (string, error) { return "", fail("<<" + text + ">>") })
		if status.State != workload.Failed || len(status.Errors) != 1 {
			return "", fmt.Errorf("%+v: %w", status, err)
		}
		_, message, _ := strings.Cut(status.Errors[0].Message, "<<")
		message, _, _ = strings.Cut(message, ">>")
		return message, nil
	}
}
