package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

// endpoint plays all the customers, and prints what they receive.
type endpoint struct {
	began time.Time

	mu             sync.Mutex
	received       map[string][]string
	refused        bool
	inFlight, most int
}

func newEndpoint() *endpoint { return &endpoint{began: time.Now(), received: map[string][]string{}} }

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	customer, event := r.FormValue("customer"), r.FormValue("event")
	e.count(1)
	defer e.count(-1)
	time.Sleep(120 * time.Millisecond) // the customer's own work

	e.mu.Lock()
	defer e.mu.Unlock()
	answer := "200"
	if customer == "globex" && event == "2" && !e.refused {
		e.refused, answer = true, "429, retry after 1 s"
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	} else {
		e.received[customer] = append(e.received[customer], event)
	}
	fmt.Printf("%4.1fs  %-5s sends %-7s event %s: %s\n", time.Since(e.began).Seconds(), r.FormValue("worker"), customer, event, answer)
}

func (e *endpoint) count(n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.inFlight += n
	e.most = max(e.most, e.inFlight)
}

func (e *endpoint) summary() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var text strings.Builder
	for _, customer := range customers {
		fmt.Fprintf(&text, "%s received %s\n", customer, strings.Join(e.received[customer], " "))
	}
	fmt.Fprintf(&text, "At most %d were in flight at once.\n", e.most)
	return text.String()
}
