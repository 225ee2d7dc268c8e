package faulttest

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

const diskVariable = "BELFRY_FAULTTEST_DISK"

// TestFullDisk runs itself again in a mount namespace of its own, where each store gets a small file
// system that goes away with the process.
func TestFullDisk(t *testing.T) {
	if dir := os.Getenv(diskVariable); dir != "" {
		for kind, cause := range map[Kind]string{SQLite: "disk is full", Postgres: "No space left on device"} {
			t.Run(string(kind), func(t *testing.T) {
				check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=128m"))
				t.Setenv("TMPDIR", dir)
				fullDisk(t, StartStore(t, kind), filepath.Join(dir, "ballast"), cause)
			})
		}
		return
	}
	dir, err := os.MkdirTemp("", "belfry-disk-") // unlike t.TempDir, within reach of the servers' user
	check(t, err)
	defer os.Remove(dir)
	cmd := exec.Command(os.Args[0], "-test.run=^TestFullDisk$", "-test.timeout=5m")
	cmd.Env = append(os.Environ(), diskVariable+"="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	if errors.Is(err, syscall.EPERM) {
		t.Skip("mounting a small disk needs root: ", err)
	} else if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// fullDisk fills the disk under a running task whose result is large, and frees it again.
func fullDisk(t *testing.T, store *Store, ballast, cause string) {
	ctx := patient(t)
	tasks := &refusalCounter{Store: connect(t, store.Address).Tasks}
	s := newTasks(t, workload.Options{Store: tasks})
	noise := make([]byte, 200<<10)
	rand.Read(noise)
	started, full := make(chan struct{}), make(chan struct{})
	waiting, blob := workload.NewKind[int, []byte]("waiting", workload.TaskOptions{}), workload.NewKind[[]byte, int]("blob", workload.TaskOptions{})
	check(t, waiting.Handle(s, func(ctx context.Context, _ *workload.Task, _ int) ([]byte, error) {
		close(started)
		select {
		case <-full:
		case <-ctx.Done():
		}
		return noise, ctx.Err()
	}))
	check(t, blob.Handle(s, func(_ context.Context, _ *workload.Task, data []byte) (int, error) { return len(data), nil }))
	check(t, s.Start(ctx))
	running, err := waiting.Submit(ctx, s, 0, workload.TaskOptions{})
	check(t, err)
	<-started

	file, err := os.Create(ballast)
	check(t, err)
	if _, err := io.Copy(file, rand.Reader); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	check(t, file.Close())
	var accepted []*workload.AsyncResult[int]
	for err = nil; err == nil; { // a store may have room within its files
		var r *workload.AsyncResult[int]
		if r, err = blob.Submit(ctx, s, noise, workload.TaskOptions{}); err == nil {
			accepted = append(accepted, r)
		}
	}
	wantError(t, err, cause)
	close(full)
	Await(t, func() error {
		if tasks.results.Load() == 0 {
			return errors.New("the full disk has not refused the result")
		}
		return nil
	})
	if status, err := s.Status(ctx, running.ID()); err != nil || status.State != workload.Running {
		t.Errorf("on the full disk, the task has the status %+v and %v", status, err)
	}

	check(t, os.Remove(ballast))
	if got, err := running.Await(ctx); err != nil || !slices.Equal(got, noise) {
		t.Errorf("the running task gave %d bytes and %v", len(got), err)
	}
	after, err := blob.Submit(ctx, s, noise, workload.TaskOptions{})
	check(t, err)
	for _, r := range append(accepted, after) {
		if n, err := r.Await(ctx); err != nil || n != len(noise) {
			t.Errorf("an accepted task gave %d and %v", n, err)
		}
	}
	stored := 0
	eachRecord(t, tasks, func(r *driver.Record) {
		if stored++; r.Attempt != 1 {
			t.Errorf("a task of kind %q took %d attempts", r.Kind, r.Attempt)
		}
	})
	if stored != len(accepted)+2 {
		t.Errorf("%d tasks are stored, and %d were accepted", stored, len(accepted)+2)
	}
}

// refusalCounter counts the failures to write a large result.
type refusalCounter struct {
	workload.Store
	results atomic.Int64
}

func (c *refusalCounter) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	applied, err := c.Store.Apply(ctx, changes)
	if err != nil && slices.ContainsFunc(writesOf(changes), func(w driver.Write) bool { return len(w.Result) > 1000 }) {
		c.results.Add(1)
	}
	return applied, err
}
