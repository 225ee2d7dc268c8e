package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"os"
)

// openReadOnly returns a DB for an existing file, whose connections cannot write.
func openReadOnly(ctx context.Context, path string, o Options) (*DB, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	// Where SQLite may make its log files, and remove them again, it locks the file as usual.
	const usual = readerParams + "&mode=rw"
	connect := func(size int) *pool { return newPool(path, usual, size, o) }
	if checkWritable(ctx, path) != nil || !canRead(ctx, connect(1)) {
		connect = func(size int) *pool { return newOutsiderPool(path, size, o) }
	}
	return newDB(path, o, connect(1), connect), nil
}

func canRead(ctx context.Context, p *pool) bool {
	defer p.Close()
	return whileBusy(ctx, func() error {
		_, err := p.ExecContext(ctx, "SELECT count(*) FROM sqlite_schema")
		return err
	}) == nil
}

// newOutsiderPool keeps no idle connections, so that each transaction chooses afresh how to read.
func newOutsiderPool(path string, size int, o Options) *pool {
	p := newPool(path, readerParams, size, o)
	p.outsider = &outsider{driver: p.Driver(), path: path}
	_ = p.Close() // it has no connection yet
	p.DB = sql.OpenDB(p.outsider)
	p.SetMaxOpenConns(size)
	p.SetMaxIdleConns(0)
	return p
}

// outsider connects for a user who may not write to the file or to its folder.
//
// While a writer has the file open, its log files are there, and SQLite reads through them. When they
// are not, SQLite would fail to make them, or make ones that lock the writer out. But then the file
// itself holds everything, so it is read as it stands, without locks.
type outsider struct {
	driver driver.Driver
	path   string
}

func (o outsider) Driver() driver.Driver { return o.driver }

func (o outsider) Connect(context.Context) (driver.Conn, error) {
	params := readerParams + "&mode=ro"
	if !o.hasWriter() {
		params += "&immutable=1"
	}
	return o.driver.Open(fileURI(o.path, params))
}

func (o outsider) hasWriter() bool {
	_, err := os.Stat(o.path + "-wal")
	return err == nil
}

// untilUnchanged calls read again if it had no locks, and a writer has come and changed the file under it.
func (o outsider) untilUnchanged(ctx context.Context, read func() error) error {
	for ctx.Err() == nil {
		before, err := os.Stat(o.path)
		if err != nil || o.hasWriter() {
			return read()
		}
		readErr := read()
		after, err := os.Stat(o.path)
		if err != nil || after.ModTime().Equal(before.ModTime()) {
			return readErr
		}
	}
	return ctx.Err()
}
