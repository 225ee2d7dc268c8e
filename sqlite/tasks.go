package sqlite

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// Tasks returns the store for the Options of package workload. Its clock is the host's.
func (db *DB) Tasks() driver.Store { return db.tasks }

// taskStore is a [driver.Store]. Its queries name their indexes, so that no statistics that an
// application gathers can change their plans.
type taskStore struct {
	session
	listeners sqlstore.Listeners
}

func newTaskStore(db *DB) *taskStore {
	s := &taskStore{session: session{db: db, transactor: db}}
	s.listeners.Watch = s.watch
	return s
}

func (s *taskStore) String() string { return "sqlite " + s.db.path }

func (s *taskStore) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]driver.TaskID, error) {
	ids, err := s.session.Insert(ctx, records, marks)
	if err == nil {
		s.listeners.Notify(driver.InsertNotice(records, marks))
	}
	return ids, err
}

func (s *taskStore) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if len(changes) == 0 && !s.db.closed.Load() {
		return nil, nil // whatever has been read is on disk already
	}
	applied, err := s.session.Apply(ctx, changes)
	if err == nil && slices.Contains(applied, true) {
		s.listeners.Notify(driver.ChangeNotice(changes, applied))
	}
	return applied, err
}

func (s *taskStore) Listen(notify func(driver.Notice)) (stop func()) {
	return s.listeners.Listen(notify)
}

// watch notices the commits of other connections, which SQLite does not announce. It asks on the
// writing connection, whose own commits leave the answer as it is.
func (s *taskStore) watch(ctx context.Context) {
	ticker := time.NewTicker(25 * time.Millisecond)
	defer ticker.Stop()
	last := int64(-1)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		version, err := s.dataVersion(ctx)
		if err == nil && version != last {
			last = version
			s.listeners.Notify(driver.Notice{Missed: true})
		}
	}
}

func (s *taskStore) dataVersion(ctx context.Context) (version int64, err error) {
	conn, err := s.db.writer.Conn(ctx)
	if err != nil {
		return 0, err
	}
	// An interrupted query would cost the connection.
	err = conn.QueryRowContext(context.WithoutCancel(ctx), "PRAGMA data_version").Scan(&version)
	return version, errors.Join(err, conn.Close())
}
