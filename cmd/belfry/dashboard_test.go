package main_test

import (
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/belfry-go/belfry/workload"
)

var loopbackURL = regexp.MustCompile(`http://127\.0\.0\.1:(\d+)/`)

// visit returns the status and the body of a GET or, given a form, of a POST.
func visit(t *testing.T, address, host string, form url.Values) (int, string) {
	t.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form.Encode()))
	must(t, err)
	request.Host = host
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

func TestDashboard(t *testing.T) {
	onAllStores(t, func(t *testing.T, f fleet) {
		host := f.host(succeed, "report")
		pause := func(address string) bool {
			visit(t, address+"api/pause", "", url.Values{"name": {"report"}})
			report, err := host.ReadExclusive(t.Context(), "report")
			must(t, err)
			return report.State.Paused
		}
		viewer := f.start("dashboard")
		address := loopbackURL.FindStringSubmatch(viewer.await("(read-only)"))
		operator := loopbackURL.FindString(f.start("dashboard", "--allow-actions", "--show-contents", "--json").await("url"))

		for name, want := range map[string]int{"": 200, "LOCALHOST:8080": 200, "[::1]:1": 200, "example.com": 403, "localhost.example.com": 403} {
			status, _ := visit(t, address[0], name, nil)
			equal(t, "the status for the host "+name, status, want)
		}
		equal(t, "the pause through a read-only dashboard", pause(address[0]), false)
		equal(t, "the pause with --allow-actions", pause(operator), true)
		if f.tasks != nil {
			id := f.submit(workload.TaskOptions{})
			_, hidden := visit(t, address[0]+"task?id="+id, "", nil)
			contains(t, hidden, "send-mail")
			lacks(t, hidden, "private words")
			_, shown := visit(t, operator+"task?id="+id, "", nil)
			contains(t, shown, "private words")
		}

		f.fails("address already in use", "dashboard", "--port", address[1])
		must(t, viewer.Process.Signal(os.Interrupt))
		equal(t, "the exit code", viewer.exitCode(), 0)
	})
}
