package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// Because adds the cause with which a context ended to the error that it led to.
func Because(cause, err error) error {
	if cause == nil || errors.Is(err, cause) {
		return err
	}
	return fmt.Errorf("%w: %w", cause, err)
}

// Outlast returns a context for a store call that is worth finishing although ctx ends. It ends a
// short time after ctx does, or after now if that already has, and for the same cause.
func Outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = clocks.Sleep(longer, clockwork.NewRealClock(), storeGrace) // either way, the time is up
		cancel(context.Cause(ctx))
	})
	return longer, func() {
		stop()
		cancel(nil)
	}
}
