package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

type event struct {
	URL    string
	Number int
}

// deliverKind's result is the customer's status code. The task's partition is the customer.
var deliverKind = workload.NewKind[event, int]("deliver", workload.TaskOptions{Queue: "webhooks", Timeout: 10 * time.Second})

// work needs to know nothing of the limits, which are stored with the queue.
func work(ctx context.Context) error {
	db, err := sqlite.Open(ctx, *dbPath, sqlite.Options{})
	if err != nil {
		return err
	}
	defer db.Close()
	// With one slot each, both workers are needed to reach the limit.
	s, err := workload.New(workload.Options{Store: db.Tasks(), MaxConcurrent: 1, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	if err := deliverKind.Handle(s, deliver); err != nil {
		return err
	}
	return s.Run(untilInputCloses(ctx))
}

func deliver(ctx context.Context, t *workload.Task, e event) (int, error) {
	query := url.Values{"customer": {t.Partition()}, "event": {strconv.Itoa(e.Number)}, "worker": {*workerName}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.URL+"?"+query.Encode(), nil)
	if err != nil {
		return 0, belfry.Permanent(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()

	seconds, err := strconv.Atoi(response.Header.Get("Retry-After"))
	switch {
	case response.StatusCode == http.StatusTooManyRequests && err == nil:
		return 0, belfry.RetryAfter(errors.New("the customer asks us to slow down"), time.Duration(seconds)*time.Second)
	case response.StatusCode != http.StatusOK:
		return 0, fmt.Errorf("the customer answered %s", response.Status)
	}
	return response.StatusCode, nil
}
