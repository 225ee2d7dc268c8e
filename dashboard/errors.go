package dashboard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// statusError is an error that knows its HTTP status.
type statusError struct {
	error
	status int
}

func withStatus(status int, err error) error { return statusError{err, status} }

func badRequest(format string, args ...any) error {
	return withStatus(http.StatusBadRequest, fmt.Errorf(format, args...))
}

func badParam(name, value, want string) error {
	return badRequest("%s is %.64q, but must be %s", name, value, want)
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

func isRefusal(err error) bool { return isAny(err, workload.ErrRefused, fs.ErrPermission) }

func statusOf(err error) int {
	var known statusError
	switch {
	case errors.As(err, &known):
		return known.status
	case isAny(err, belfry.ErrNotFound, workload.ErrNotFound):
		return http.StatusNotFound
	case isRefusal(err):
		return http.StatusForbidden
	case isAny(err, fs.ErrInvalid, workload.ErrTooLarge):
		return http.StatusBadRequest
	case isAny(err, workload.ErrNotRetryable, workload.ErrNotQueued, workload.ErrFinished, workload.ErrNewerRelease, belfry.ErrBackfillPending):
		return http.StatusConflict
	case isAny(err, belfry.ErrStopped, workload.ErrOverloaded, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// uncertainError is that of an action which may have taken effect all the same, as when the store's
// reply was lost.
type uncertainError struct{ cause error }

func (e uncertainError) Error() string { return "this may have been done: " + e.cause.Error() }
func (e uncertainError) Unwrap() error { return e.cause }

// markIfUncertain takes any error of an action to be uncertain, unless it is known to be a refusal.
func markIfUncertain(err error) error {
	if err == nil || errors.As(err, new(uncertainError)) {
		return err
	}
	if statusOf(err) < http.StatusInternalServerError || isAny(err, belfry.ErrStopped, workload.ErrOverloaded) {
		return err
	}
	return uncertainError{err}
}

// listRefusedError is Admit's refusal of a list of tasks. It may allow a narrower one.
type listRefusedError struct{ error }

func (e listRefusedError) Unwrap() error { return e.error }

// errorPage is the answer to a request that has failed.
type errorPage struct {
	Title     string `json:"-"`
	Error     string `json:"error"`
	Uncertain bool   `json:"uncertain,omitzero"`

	OffersFilter bool `json:"-"`
}

func (e errorPage) heading() string { return e.Title }

// Text returns the error without the name of the package that it comes from.
func (e errorPage) Text() string {
	return strings.TrimPrefix(strings.TrimPrefix(e.Error, "workload: "), "belfry: ")
}

func fail(w http.ResponseWriter, r *request, err error) {
	status := statusOf(err)
	data := errorPage{Title: http.StatusText(status), Error: err.Error(), Uncertain: errors.As(err, new(uncertainError))}
	data.OffersFilter = errors.As(err, new(listRefusedError))
	if data.Uncertain {
		data.Title = "Check before you try again"
	}
	r.begin()
	if respond(w, r, status, "error", data) != nil {
		http.Error(w, data.Error, status)
	}
}
