package belfry

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
)

// LastRun lets the simulation read a stored record. owed says whether a run is still to be finished.
func LastRun(data []byte) (last RunRecord, owed bool) {
	r, _ := decodeRecord(data)
	return r.last, !r.run.due.IsZero()
}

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

func fullRecord() record {
	at := func(s int) time.Time { return time.Date(2030, 1, 1, 0, 0, s, 0, time.UTC) }
	return record{
		agenda: agenda{History: History{at(2), at(3), at(4)}, began: at(1), requestedAt: at(5), paused: true, lastManual: true},
		serial: 12, trigger: "CRON_TZ=Europe/Paris 0 2 * * *", token: 1893456000000000,
		run: claim{
			occurrence: occurrence{due: at(6), start: at(7), previous: at(8), manual: true}, attempt: 3, startedAt: at(9),
			holder:    holder{nonce: 77, instance: `é "x"`, lease: 30 * time.Second, recover: true},
			renewedAt: at(10).Add(1), crashes: 2,
		},
		last: RunRecord{at(11), at(12), at(13), 4, true, TimedOut, errors.New("two\ncrc lines"), "y"},
	}
}

func TestRecordFormat(t *testing.T) {
	want, stored := fullRecord(), appendChecksum([]byte(version1))
	if got, err := decodeRecord(stored); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v\nwant %+v", got, err, want)
	}
	if got := want.encode(); string(got) != string(stored) || !strings.HasSuffix(string(got), "\ncrc b2e9cd24\n") {
		t.Errorf("wrote\n%s", got)
	}
}

func TestFieldsOfALaterReleaseSurviveAWrite(t *testing.T) {
	r, err := decodeRecord(appendChecksum([]byte("belfry 1\nnovel 1 2\ntoken 5\nserial 1\nnewer \"x\"\n")))
	if err != nil {
		t.Fatal(err)
	}
	r.pause(time.Time{})
	if got, want := string(r.encode()), "belfry 1\nserial 1\npaused true\ntoken 5\nnovel 1 2\nnewer \"x\"\n"; !strings.HasPrefix(got, want) {
		t.Errorf("wrote\n%s", got)
	}
}

func TestEveryDamageIsSeen(t *testing.T) {
	stored := appendChecksum([]byte(version1))
	for i := range stored {
		flipped := []byte(string(stored))
		flipped[i] ^= 4
		for _, data := range [][]byte{flipped, stored[:i]} {
			if _, err := decodeRecord(data); err == nil {
				t.Fatalf("read %q", data)
			}
		}
	}
}

func TestALongErrorIsCut(t *testing.T) {
	r := record{last: RunRecord{Err: errors.New("x" + strings.Repeat("é", 1<<20))}}
	got, err := decodeRecord(r.encode())
	if err != nil || len(got.last.Err.Error()) != maxStoredErr-1 {
		t.Errorf("got %d bytes, %v", len(errorText(got.last.Err)), err)
	}
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add([]byte(version1))
	f.Add([]byte("belfry 1\nrun.attempt 18446744073709551615\n\n"))
	f.Add([]byte("belfry 1\npaused true\npaused true\nmanual \nmanual true\n"))
	f.Add([]byte("belfry 1\ndue 9999-12-31T23:00:00-05:00\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = decodeRecord(body)                    // must not panic
		r, err := decodeRecord(appendChecksum(body)) // which the fuzzer would never guess
		if err != nil {
			return
		}
		written := r.encode()
		again, err := decodeRecord(written)
		if err != nil || string(again.encode()) != string(written) {
			t.Errorf("%q was written as %q, and then as %q, %v", body, written, again.encode(), err)
		}
	})
}
