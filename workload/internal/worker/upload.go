package worker

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// An upload is the write of a large checkpoint or result. Like any write, it is refused if the task's record
// changes while it is on its way, and each renewal changes the record. On a slow link it would be sent again
// and again. So a process has few uploads under way at once, and a task's renewal waits for its upload.

func isLarge(command *rules.Command) bool { return len(command.Data) > driver.SmallBytes }

// beginUpload holds back the task's renewals until end is called.
func (l *Leased) beginUpload() (end func()) {
	done := make(chan struct{})
	l.upload.Store(&done)
	return func() { close(done) }
}

// queueUpload is beginUpload, once the uploads before this one have left room for it. Results need no such
// queue, because the saver's batches are one.
func (l *Leased) queueUpload(ctx context.Context, command *rules.Command) (end func(), err error) {
	bytes := int64(min(len(command.Data), client.BatchBytes))
	if l.worker.uploadBytes.Acquire(ctx, bytes) != nil {
		return nil, rules.ContextError(ctx)
	}
	endUpload := l.beginUpload()
	return func() {
		endUpload()
		l.worker.uploadBytes.Release(bytes)
	}, nil
}

// awaitUpload waits for the task's upload, if there is one. That may hang on a dead connection, so the wait
// ends while there is still time to renew the lease.
func (l *Leased) awaitUpload(ctx context.Context) {
	done := l.upload.Load()
	if done == nil {
		return
	}
	timer := time.NewTimer(l.Record().ExpiresAt.Sub(l.worker.Client.Now()) - l.grant.lease/3)
	defer timer.Stop()
	select {
	case <-*done:
	case <-timer.C:
	case <-ctx.Done():
	}
}
