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

// array is a parameter that is empty, and not NULL, if values is nil.
func array[T any](values []T) pgtype.FlatArray[T] {
	if values == nil {
		return []T{}
	}
	return values
}

// subscripts returns the numbers from 1 to n. The planner takes an array for short, where it would take
// generate_series for 1,000 rows, and make its hash tables that large.
func subscripts(n int) pgtype.FlatArray[int32] {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i + 1)
	}
	return numbers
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

// parameters counts those that a statement's text has so far.
type parameters int

// next returns the placeholder of one more.
func (p *parameters) next(sqlType string) string {
	*p++
	return placeholder(int(*p), sqlType)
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
