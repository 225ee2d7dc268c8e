package claim

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/runlog"
)

func sealed(body string) []byte { return appendChecksum([]byte(body), []byte(body)) }

// version1 is a record as released. It must read the same for ever.
const version1 = `belfry 1
serial 12
trigger "CRON_TZ=Europe/Paris 0 2 * * *"
began 2030-01-01T00:00:01Z
since 2030-01-01T00:00:02Z
due 2030-01-01T00:00:03Z
completed 2030-01-01T00:00:04Z
requested 2030-01-01T00:00:05Z
paused true
manual true
token 1893456000000000
run.due 2030-01-01T00:00:06Z
run.earliest 2030-01-01T00:00:07Z
run.previous 2030-01-01T00:00:08Z
run.started 2030-01-01T00:00:09Z
run.renewed 2030-01-01T00:00:10.000000001Z
run.manual true
run.recover true
run.attempt 3
run.crashes 2
run.nonce 77
run.lease 30000000000
run.instance "é \"x\""
last.due 2030-01-01T00:00:11Z
last.started 2030-01-01T00:00:12Z
last.completed 2030-01-01T00:00:13Z
last.manual true
last.attempt 4
last.outcome 3
last.instance "y"
last.error "two\ncrc lines"
`

func fullRecord() *Record {
	at := func(s int) time.Time { return time.Date(2030, 1, 1, 0, 0, s, 0, time.UTC) }
	r := &Record{
		Cursor: plan.Cursor{
			History: plan.History{Since: at(2), DueAt: at(3), CompletedAt: at(4)},
			Began:   at(1), RequestedAt: at(5), Paused: true, LastManual: true,
		},
		Settings: Settings{Trigger: "CRON_TZ=Europe/Paris 0 2 * * *"}, serial: 12, Token: 1893456000000000,
		Run: Claim{
			Occurrence: plan.Occurrence{DueAt: at(6), StartAt: at(7), Previous: at(8), Manual: true},
			Instance:   `é "x"`, StartedAt: at(9), Attempt: 3,
			nonce: 77, lease: 30 * time.Second, recover: true, renewedAt: at(10).Add(1), crashes: 2,
		},
		Last: runlog.Run{
			DueAt: at(11), StartedAt: at(12), CompletedAt: at(13), Attempt: 4, Manual: true,
			Outcome: runlog.TimedOut, Err: errors.New("two\ncrc lines"), Instance: "y",
		},
	}
	r.History.add(&r.Last)
	return r
}

func TestARecordOfTheFirstReleaseOpensWhole(t *testing.T) {
	want, stored := fullRecord(), sealed(version1)
	if got, err := Decode(stored); err != nil || !reflect.DeepEqual(got, want) || !strings.HasSuffix(string(stored), "\ncrc b2e9cd24\n") {
		t.Errorf("read %+v, %v\nwant %+v", got, err, want)
	}
	if got := want.encode(); !strings.HasPrefix(string(got), version1+"history.id ") {
		t.Errorf("wrote\n%s", got)
	}
}

func TestEveryNewFieldReadsBack(t *testing.T) {
	want := fullRecord()
	at := want.Last.CompletedAt
	span := plan.Span{Trigger: "@daily", History: plan.History{Since: at, DueAt: at}, Through: at}
	want.Settings = Settings{want.Trigger, "g", 1, 2, 3, true}
	want.Backlog, want.Carried = []plan.Span{span}, &plan.Occurrence{DueAt: at}
	want.Backfill = &plan.Backfill{ID: "b", From: at, Until: at, Done: 1, Total: 2, Rest: span, Previous: at}
	want.Run.Stuck, want.Run.Backfill, want.Run.Passed = true, "b", plan.Passed{First: at, Count: 2}
	want.removedAt, want.forgottenAt, want.adoption = at, at, 9
	for _, outcome := range []runlog.Outcome{runlog.Succeeded, runlog.Canceled} {
		want.Last.Outcome, want.Last.Backfill = outcome, "a"
		want.History.add(&want.Last)
	}
	if got, err := Decode(want.encode()); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v\nwant %+v", got, err, want)
	}
}

func TestFieldsOfALaterReleaseSurviveAWrite(t *testing.T) {
	r, err := Decode(sealed("belfry 1\nnovel 1 2\ntoken 5\nserial 1\nnewer \"x\"\n"))
	if err != nil {
		t.Fatal(err)
	}
	r.Pause()
	if got, want := string(r.encode()), "belfry 1\nserial 1\npaused true\ntoken 5\nnovel 1 2\nnewer \"x\"\n"; !strings.HasPrefix(got, want) {
		t.Errorf("wrote\n%s", got)
	}
}

func TestEveryDamageIsSeen(t *testing.T) {
	stored := sealed(version1)
	for i := range stored {
		flipped := []byte(string(stored))
		flipped[i] ^= 4
		for _, data := range [][]byte{flipped, stored[:i]} {
			if _, err := Decode(data); err == nil {
				t.Fatalf("read %q", data)
			}
		}
	}
}

func TestALongErrorIsCut(t *testing.T) {
	r := Record{Last: runlog.Run{Err: errors.New("x" + strings.Repeat("é", 1<<20))}}
	got, err := Decode(r.encode())
	if err != nil || len(got.Last.Err.Error()) != maxStoredErr-1 {
		t.Errorf("got %d bytes, %v", len(got.Last.Err.Error()), err)
	}
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add([]byte(version1))
	f.Add([]byte("belfry 1\nrun.attempt 18446744073709551615\n\n"))
	f.Add([]byte("belfry 1\npaused true\npaused true\nmanual \nmanual true\n"))
	f.Add([]byte("belfry 1\ndue 9999-12-31T23:00:00-05:00\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = Decode(body)                    // must not panic
		r, err := Decode(sealed(string(body))) // which the fuzzer would never guess
		if err != nil {
			return
		}
		written := r.encode()
		again, err := Decode(written)
		if err != nil || string(again.encode()) != string(written) {
			t.Errorf("%q was written as %q, and then as %q, %v", body, written, again.encode(), err)
		}
	})
}
