package postgres

import (
	"context"
	"database/sql"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// callerTx is a caller's transaction, of either library.
type callerTx interface {
	query(context.Context, []statement) error
}

type pgxTx struct{ tx pgx.Tx }

func (p pgxTx) query(ctx context.Context, statements []statement) error {
	if len(statements) == 1 {
		rows, err := p.tx.Query(ctx, statements[0].sql, statements[0].args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		return eachRow(rows, statements[0].each)
	}
	var b pgx.Batch
	for _, st := range statements {
		b.Queue(st.sql, st.args...).Query(func(rows pgx.Rows) error { return eachRow(rows, st.each) })
	}
	return p.tx.SendBatch(ctx, &b).Close()
}

// sqlTx takes a round trip for each statement, as database/sql has no batches.
type sqlTx struct{ tx *sql.Tx }

func (s sqlTx) query(ctx context.Context, statements []statement) error {
	for _, st := range statements {
		if err := s.queryOne(ctx, st); err != nil {
			return err
		}
	}
	return nil
}

func (s sqlTx) queryOne(ctx context.Context, st statement) error {
	rows, err := s.tx.QueryContext(ctx, st.sql, st.args...) //nolint:rowserrcheck // eachRow does
	if err != nil {
		return err
	}
	defer rows.Close()
	return eachRow(rows, st.each)
}

var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

// makePortable replaces the arguments that not every driver, or every mode of pgx, could send.
func makePortable(args []any) error {
	for i, arg := range args {
		switch value := arg.(type) {
		case []byte:
			if value == nil {
				args[i] = nil
			}
		case pgtype.ArrayGetter:
			types := typeMaps.Get().(*pgtype.Map)
			text, err := types.Encode(0, pgtype.TextFormatCode, arg, nil)
			typeMaps.Put(types)
			if err != nil {
				return err
			}
			args[i] = string(text)
		}
	}
	return nil
}
