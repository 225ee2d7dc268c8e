package postgres

import (
	"iter"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// A batch goes to the server as one array for each column, which unnest turns back into rows.

// column returns one field of each item.
func column[T, F any](items []T, field func(*T) F) pgtype.FlatArray[F] {
	values := make([]F, len(items))
	for i := range items {
		values[i] = field(&items[i])
	}
	return values
}

// sparse is column for a field that is mostly unset. It leaves out the unset values at the end, and
// unnest fills their places with NULL.
func sparse[T any, F comparable](items []T, field func(*T) F) pgtype.FlatArray[F] {
	var unset F
	for len(items) > 0 && field(&items[len(items)-1]) == unset {
		items = items[:len(items)-1]
	}
	return column(items, field)
}

// sparseBytes is sparse for bytes, which are unset if they are nil.
func sparseBytes[T any](items []T, field func(*T) []byte) pgtype.FlatArray[[]byte] {
	values := column(items, field)
	for len(values) > 0 && values[len(values)-1] == nil {
		values = values[:len(values)-1]
	}
	return values
}

// times is sparse for a time.
func times[T any](items []T, field func(*T) time.Time) pgtype.FlatArray[pgtype.Timestamptz] {
	return sparse(items, func(item *T) pgtype.Timestamptz { return timestamp(field(item)) })
}

// array is a parameter that is empty, and not NULL, if values is nil.
func array[T any](values []T) pgtype.FlatArray[T] {
	if values == nil {
		return []T{}
	}
	return values
}

// timestamp gives NULL for the zero time.
func timestamp(t time.Time) pgtype.Timestamptz {
	if t.IsZero() {
		return pgtype.Timestamptz{}
	}
	return pgtype.Timestamptz{Time: t, Valid: true}
}

// uuid gives NULL for the empty ID.
func uuid(id driver.TaskID) pgtype.UUID { return pgtype.UUID{Bytes: sqlstore.ID(id), Valid: id != ""} }

// placeholder returns the parameter with the given number and type, such as $1::int8.
func placeholder(number int, sqlType string) string {
	return "$" + strconv.Itoa(number) + "::" + sqlType
}

// chunks splits a batch into parts that make statements of a bearable size.
func chunks[T any](all []T, size func(*T) int) iter.Seq[[]T] {
	const maxRows, maxBytes = 5000, 4 << 20
	return func(yield func([]T) bool) {
		start, bytes := 0, 0
		for i := range all {
			bytes += size(&all[i])
			if bytes < maxBytes && i+1-start < maxRows && i+1 < len(all) {
				continue
			}
			if !yield(all[start : i+1]) {
				return
			}
			start, bytes = i+1, 0
		}
	}
}
