package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
)

// maxSilence is how long a connection listens before it checks that the server is still there.
const maxSilence = 15 * time.Second

// notification is a notice on its way. A DB passes over its own, which it has delivered directly. From is random,
// so it can tell them by their text, and need not decode them.
type notification struct {
	From string `json:"from,omitempty"`
	driver.Notice
}

// channel is short enough for a name, however long the schema's is.
func (db *DB) channel() string {
	h := fnv.New64a()
	h.Write([]byte(db.schema))
	return fmt.Sprintf("belfry_%x", h.Sum64())
}

func (s *taskStore) Listen(notify func(driver.Notice)) (stop func()) {
	return s.listeners.Listen(notify)
}

// watch keeps a connection listening. It reports no failures: the scheduler's polls meet the same
// ones, and do its work meanwhile.
//
// It does not listen through a pooler. The subscription would stay behind on a shared connection,
// and pile notifications up in other clients.
func (s *taskStore) watch(ctx context.Context) {
	for failures := 1; s.db.direct && ctx.Err() == nil; failures++ {
		began := time.Now()
		_ = s.db.useAlone(ctx, func(conn *pgx.Conn) error { return s.listenOn(ctx, conn) })
		if time.Since(began) > maxSilence {
			failures = 1
		}
		_ = clocks.Sleep(ctx, clockwork.NewRealClock(), retry.Store.Delay(failures))
	}
}

func (s *taskStore) listenOn(ctx context.Context, conn *pgx.Conn) error {
	if err := s.subscribe(ctx, conn); err != nil {
		return err
	}
	s.listeners.Notify(driver.Notice{Missed: true})
	for {
		silence, cancel := context.WithTimeout(ctx, maxSilence)
		heard, err := conn.WaitForNotification(silence)
		cancel()
		var n notification
		switch {
		case heard != nil && !strings.Contains(heard.Payload, s.db.origin) && json.Unmarshal([]byte(heard.Payload), &n) == nil:
			s.listeners.Notify(n.Notice)
		case errors.Is(err, context.DeadlineExceeded):
			err = s.subscribe(ctx, conn) // which shows whether the connection is still there
		}
		if err != nil {
			return err
		}
	}
}

func (s *taskStore) subscribe(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := conn.Exec(ctx, "LISTEN "+s.db.channel())
	return err
}
