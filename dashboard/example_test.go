package dashboard_test

import (
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/dashboard"
)

func ExampleNew() {
	s, err := belfry.New(belfry.Options{}, belfry.ScheduleDefinition{Name: "report", Trigger: belfry.Cron("@daily"), Job: succeed})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/belfry/", http.StripPrefix("/belfry", dashboard.New(dashboard.Options{
		Scheduler: s,
		Logger:    slog.New(slog.DiscardHandler),
		Authorize: func(r *http.Request, a dashboard.Action) (string, error) {
			user := r.Header.Get("X-Forwarded-User") // set by a proxy that has signed them in
			if user != "ada" {
				return user, errors.New("only ada may " + string(a.Verb) + " " + a.Target)
			}
			return user, nil
		},
	})))

	for _, user := range []string{"ada", "bob"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/belfry/api/pause?name=report", nil)
		r.Header.Set("X-Forwarded-User", user)
		mux.ServeHTTP(w, r)
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 200 {"message":"Paused report"}
	// 403 {"error":"only ada may pause report"}
}
