package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// callerTx is a caller's transaction, of either library.
type callerTx interface {
	query(context.Context, []statement) error
}

type pgxTx struct{ tx pgx.Tx }

func (p pgxTx) query(ctx context.Context, statements []statement) error {
	if err := p.checkEncoding(statements); err != nil {
		return err
	}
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

// checkEncoding refuses names that the server would take for another encoding, and store as other characters.
func (p pgxTx) checkEncoding(statements []statement) error {
	conn := p.tx.Conn()
	if conn == nil { // a wrapper need not have one
		return nil
	}
	encoding := conn.PgConn().ParameterStatus("client_encoding")
	if encoding == "UTF8" || encoding == "SQL_ASCII" {
		return nil
	}
	for _, st := range statements {
		if slices.ContainsFunc(st.args, isTextBeyondASCII) {
			return fmt.Errorf("the transaction's client_encoding is %s, which would garble a name: connect with client_encoding=UTF8", encoding)
		}
	}
	return nil
}

func isTextBeyondASCII(arg any) bool {
	text, _ := arg.(string)
	if nullable, ok := arg.(pgtype.Text); ok {
		text = nullable.String
	}
	return strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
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
