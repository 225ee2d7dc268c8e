package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry/dashboard"
)

func (a *app) dashboardCommand() *cobra.Command {
	var port uint16
	var allowActions, showContents bool
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve the dashboard on this computer",
		Long: `Serve the dashboard on 127.0.0.1 until Ctrl-C, and print its address.

It asks for no password, so anyone who can log in to this computer can use it.
It is read-only, and hides the contents of tasks, unless told otherwise.`,
		Example: `  belfry dashboard
  belfry dashboard --port 8080 --allow-actions --show-contents`,
		Args: checkArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options := dashboard.Options{
				ShowContents: showContents,
				Location:     a.zone.Location,
				Logger:       slog.New(slog.NewTextHandler(a.errOut, nil)), // which escapes control characters
			}
			mode := readOnly
			if allowActions {
				mode = readWrite
				options.Authorize = func(*http.Request, dashboard.Action) (string, error) { return "local user", nil }
			}
			return a.withStore(cmd.Context(), mode, func(s *store) error {
				options.Scheduler, options.Tasks = s.exclusive, s.tasks
				return a.serve(cmd.Context(), port, options)
			})
		},
	}
	cmd.Flags().Uint16VarP(&port, "port", "p", 0, "the `port` to listen on (default: a free one)")
	cmd.Flags().BoolVar(&allowActions, "allow-actions", false, "let visitors pause, run, retry, cancel and delete")
	cmd.Flags().BoolVar(&showContents, "show-contents", false, "show the payloads, results and logs of tasks")
	return cmd
}

func (a *app) serve(ctx context.Context, port uint16, options dashboard.Options) error {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return fmt.Errorf("cannot serve the dashboard: %v", err) //nolint:errorlint // wrapped, it would pass for a lost reply of the store
	}
	defer listener.Close()
	address := fmt.Sprintf("http://%s/", listener.Addr())
	err = a.result(map[string]string{"url": address}, func() {
		a.line("The dashboard is at %s%s", address, when(options.Authorize == nil, " (read-only)"))
	})
	if err != nil {
		return err
	}

	server := &http.Server{Handler: onlyLocalHosts(dashboard.New(options)), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends the requests that outlast it
	return nil
}

// onlyLocalHosts refuses a request that names another host. Otherwise a web page could point its own name
// at 127.0.0.1, and read the dashboard through the user's browser. Any port will do, as a tunnel changes it.
func onlyLocalHosts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch strings.ToLower((&url.URL{Host: r.Host}).Hostname()) {
		case "localhost", "127.0.0.1", "::1":
			next.ServeHTTP(w, r)
		default:
			http.Error(w, "This dashboard answers only to the host localhost or 127.0.0.1.", http.StatusForbidden)
		}
	})
}
