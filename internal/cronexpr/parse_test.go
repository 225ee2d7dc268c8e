package cronexpr

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry/internal/triggertext"
)

// meaning is an expression without its text.
func meaning(e *Expr) Expr {
	m := *e
	m.text, m.zone.Location = "", nil
	return m
}

var synonyms = [][2]string{
	{"17 3 * * *", "0 17 3 * * *"},
	{"8/20 * * * *", "8,28,48 * * * *"},
	{"0 20-3/3 * * *", "0 20,23,2 * * *"},
	{"0 0 27-3/2 * *", "0 0 27,29,31,2 * *"},
	{"0 0 1 November-feb *", "0 0 1 1,2,11,12 *"},
	{"0 0 */31 */12 */7", "0 0 1 1 0"},
	{"0 0 * * THU-7", "0 0 * * 4,5,6,0"},
	{"0 0 * * 7-2", "0 0 * * 0,1,2"},
	{"0 0 * * 7-7", "0 0 * * 0"},
	{"0 0 * * 0-7", "0 0 * * 0-6"},
	{"0 0 * * 7/3", "0 0 * * 0,3,6"},
	{"0 0 * * MON/3", "0 0 * * 1,4,0"},
	{"0 0 * * FRI-TUE/2", "0 0 * * 5,0,2"},
	{"0 0 * * 7L,7#2", "0 0 * * sundayl,SUN#2"},
	{"0 0 ?/2 * ?", "0 0 */2 * *"},
	{"0 0 L,* * TUE", "0 0 * * TUE"},
	{"0 0 9 * 2L,*/1", "0 0 9 * *"},
	{"4 5 6 ? * TUE#2,*/2 *", "4 5 6 * * 2#2,0/2"},
	{"007 08 09 * *", "7 8 9 * *"},
	{"0 0 * Sept. Tues,weds, THURS", "0 0 * 9 2-4"},
	{"0 0 * * thurL", "0 0 * * 4L"},
	{"0 , 30 9 * * Mon - Fri", "0,30 9 * * 1-5"},
	{"@annually", "0 0 1 1 *"},
	{"@monthly", "0 0 1 * *"},
	{"@Weekly", "0 0 * * SUN"},
	{"@midnight", "0 0 * * *"},
	{"@hourly", "0 * * * *"},
}

func TestSynonyms(t *testing.T) {
	for _, pair := range synonyms {
		if a, b := meaning(mustParse(t, pair[0], nil)), meaning(mustParse(t, pair[1], nil)); a != b {
			t.Errorf("%q and %q differ:\n%+v\n%+v", pair[0], pair[1], a, b)
		}
	}
}

func TestString(t *testing.T) {
	for text, want := range map[string]string{
		"\t5  4 lw\tjan-Mar  fril\r\n":        "5 4 LW JAN-MAR FRIL",
		" @DAILY ":                            "@daily",
		"TZ=UTC 5 4 * * *":                    "5 4 * * *",
		"TZ=Etc/UTC 5 4 * * *":                "5 4 * * *",
		"cron_tz = america/new_york\t@weekly": "CRON_TZ=America/New_York @weekly",
		"TZ=local 5 4 * * *":                  "CRON_TZ=Local 5 4 * * *",
		"TZ=Etc/GMT+5 5 4 * * *":              "CRON_TZ=-05:00 5 4 * * *",
	} {
		if got := mustParse(t, text, nil).String(); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

// mistakes holds wrong text, then what its error must say.
var mistakes = [][]string{
	{" \t", "empty"},
	{"TZ=UTC", "empty"},
	{"5 4 *", "expected 5 fields", "found 3"},
	{"5 24 * * *", `hour "24"`, "0 to 23", "write 0 for midnight"},
	{"60 4 * * *", `minute "60"`, "write 0"},
	{"5 4 0 * *", `day of month "0"`, "1 to 31"},
	{"5 4 * 3,14 *", `month "14"`, "1 to 12"},
	{"5 4 * * 18446744073709551617", "day of week", "out of range (0 to 7)"},
	{"5 4 * * TUESD", `day of week "TUESD"`, "name such as MON"},
	{"+5 4 * * *", `minute "+5"`, "not a number"},
	{"*-5 4 * * *", `minute "*-5"`},
	{"5- 4 * * *", `minute "5-"`, "each side"},
	{"5,,6 4 * * *", `minute "5,,6"`, "comma"},
	{"/5 4 * * *", "write */5"},
	{"*/0 4 * * *", `minute "*/0"`, "1 to 60"},
	{"*/75 * * * *", `minute "*/75"`, "60 values", `"@every 75m"`},
	{"TZ=Asia/Tokyo */75 * * * *", `"CRON_TZ=Asia/Tokyo @every 75m"`},
	{"0 */36 * * *", `hour "*/36"`, `"@every 36h"`},
	{"5 4 */45 * *", "write 1 in its place", "RRULE:FREQ=DAILY;INTERVAL=45"},
	{"*/100,1-7 * * * *", `minute "*/100"`, "write 0 in its place", "RRULE:FREQ=MINUTELY;INTERVAL=100"},
	{"5 4 * */18 *", `month "*/18"`, "12 values"},
	{"? 4 * * *", `minute "?"`, "write *"},
	{"5 4 L-0 * *", `day of month "L-0"`, "1 to 30"},
	{"5 4 3-9W * *", "single day"},
	{"5 4 0W * *", "out of range"},
	{"5 4 * * L", "FRIL"},
	{"5 4 * * 2#7", `day of week "2#7"`, "1 to 5"},
	{"5 h(1-6) * * *", `hour "h(1-6)"`, "Jenkins", "1 to 6", "Jitter"},
	{"H(0-29)/10 * * * *", "write 0-29/10"},
	{"H/20 * * * *", "Jenkins", "write */20"},
	{"cron(5 4 ? * 2-6 *)", "AWS", `write "5 4 ? * MON-FRI"`},
	{"cron(5 4 ? * 3#1 2031)", `write "5 4 ? * TUE#1", which runs every year`},
	{"cron(5 4)", "AWS", "first five fields"},
	{"rate(2 days)", "AWS", `"@every 48h"`},
	{"5 4 ? * 1,7 *", `hour "?"`, "AWS", `write "5 4 ? * SUN,SAT"`},
	{"5 4 * * ? 2031", "AWS", `write "5 4 * * ?"`},
	{"0 5 4 * * ? 2031", `year "2031"`, "Quartz", `write "0 5 4 * * ?"`},
	{"0 5 4 ? * 2/2 *", `day of week "2/2"`, "Sunday is 1", `write "0 5 4 ? * MON/2"`},
	{"0 5 4 ? * 0 *", `day of week "0"`, "names"},
	{"@Reboot", "not a time", "Once"},
	{"@fortnightly", `"@fortnightly"`, "@weekly", "@every", "@rate", "@delay", "@at"},
	{"@daily /opt/report", `"/opt/report"`, `write "@daily"`},
	{"5，35 4 * * *", `minute "5，35"`, "full-width comma", `write "5,35 4 * * *"`},
	{"5 4 * * \x1b[0m", "day of week", "U+001B", "control character"},
	{"5 4 * * ſun", "not ASCII"},
	{"5 4 * * * /opt/report", "command", `write "5 4 * * *"`},
	{"5 4 * * 1 www cd /srv && make", `"www cd /srv && make"`, "command", `write "5 4 * * 1"`},
	{"0 5 4 * * 1 ./report -v", "command", `write "0 5 4 * * 1"`},
	{"5 4 * * MON ,WED", `write "5 4 * * MON,WED"`},
	{"5 4 * * MON #2", `write "5 4 * * MON#2"`},
	{"5 4 * * MON WED FRI", `write "5 4 * * MON,WED,FRI"`},
	{"5 4 * * * asia/tokyo", `write "CRON_TZ=Asia/Tokyo 5 4 * * *"`},
	{"0 5 4 * * 1 (UTC)", `write "CRON_TZ=UTC 0 5 4 * * 1"`},
	{"5 4 * * * TZ=+0530", `write "CRON_TZ=+05:30 5 4 * * *"`},
	{"Asia/Tokyo 5 4 * * *", `write "CRON_TZ=Asia/Tokyo 5 4 * * *"`},
	{"@daily Asia/Tokyo", `write "CRON_TZ=Asia/Tokyo @daily"`},
	{"5 4 * * * EDT", "CRON_TZ=", "America/New_York"},
	{"TZ=Asia/Seoul 5 4 * * * Asia/Tokyo", "another zone"},
	{"TZ=Asia/Tokyo 5 4 * * * /opt/report", `write "CRON_TZ=Asia/Tokyo 5 4 * * *"`},
	{"TZ=Asia/Tokyo 5，35 4 * * *", `write "CRON_TZ=Asia/Tokyo 5,35 4 * * *"`},
	{"TZ=Asia/Tokyo 0 5 4 ? * 2 *", `write "CRON_TZ=Asia/Tokyo 0 5 4 ? * MON"`},
	{"TZ=IST 5 4 * * *", "Asia/Kolkata", "Europe/Dublin", "Asia/Jerusalem"},
	{"TZ=tokyo 5 4 * * *", "write Asia/Tokyo"},
	{"TZ=Europe/Atlantis 5 4 * * *", `time zone "Europe/Atlantis"`, `import _ "time/tzdata"`},
	{"TZ=Europe//Paris 5 4 * * *", "write a name"},
	{"TZ=UTC+2 5 4 * * *", "sign", "+02:00 for east", "-02:00 for west"},
	{"TZ=GMT-3:30 5 4 * * *", "-03:30 for west", "+03:30 for east"},
	{"TZ=+24:00 5 4 * * *", "offset"},
	{"TZ=", "time zone"},
	{"5 4 * * *" + strings.Repeat(" ", 1016), "1025 bytes", "1024"},
	{"TZ=Asia/Tokyo " + strings.Repeat("5,", 500) + "5 4 * * *", "with its time zone"},
}

func TestErrors(t *testing.T) {
	for _, row := range mistakes {
		_, err := Parse(row[0], nil)
		for _, want := range row[1:] {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.40q: error %v lacks %s", row[0], err, want)
			}
		}
	}
}

func TestNoHintForAPlainSlip(t *testing.T) {
	for _, text := range []string{"0 5 31 * * *", "0 5 4 * * 9", "0 5 4 * * FRI#9"} {
		if _, err := Parse(text, nil); err == nil || strings.Contains(err.Error(), "AWS") || strings.Contains(err.Error(), "command") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestNoHintChangesTheMeaning(t *testing.T) {
	for _, text := range []string{
		"5 4 * * MON to FRI", "5 4 * * * except Sunday", "5 4 * * * pm", "5 4 * * * Paris time", "5 4 * * * Europe/Pariss",
		"5 4 * * * Europe/Paris /opt/report", "@daily 09:00", "@daily at noon", "@weekly Monday", "5 4 * * * -1",
		"*/90 9-17 * * *", "*/90 * * * MON", "*/90,5 * * * *", "* */36 * * *", "5 */36 * * *", "TZ=Asia/Tokyo 0 */48 * * *",
	} {
		_, err := Parse(text, nil)
		if err == nil || strings.Contains(err.Error(), `write "`) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestLeastGap(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"* * * * * *":        time.Second,
		"*/25 * * * *":       10 * time.Minute,
		"10,55 0,59 9 * * *": 45 * time.Second,
		"5,55 9,10 * * *":    10 * time.Minute,
		"0 1,23 * * *":       2 * time.Hour,
		"0 1,23 * * MON":     22 * time.Hour,
		"0 9 * * MON,THU":    3 * day,
		"0 9 1,30 * *":       day,
		"@monthly":           28 * day,
		"0 0 29 2 *":         1461 * day,
	} {
		if got := mustParse(t, text, nil).LeastGap(); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestLongestText(t *testing.T) {
	text := strings.Repeat("5,", 507) + "15 4 * * *"
	if got := mustParse(t, text, nil).String(); len(got) != triggertext.MaxLength {
		t.Errorf("got %d bytes", len(got))
	}
}

// More texts than the cache holds, each in several zones at once.
func TestParseKeepsTextsAndZonesApart(t *testing.T) {
	var wg sync.WaitGroup
	for offset := 1; offset <= 3; offset++ {
		wg.Go(func() {
			for i := range 24 * 60 {
				text := fmt.Sprintf("%d %d * * *", i%60, i/60)
				e, err := Parse(text, time.FixedZone("", offset*3600))
				if want := fmt.Sprintf("at %02d:%02d every day, UTC+0%d:00", i/60, i%60, offset); err != nil || e.English() != want {
					t.Errorf("%q: got %v, %v; want %s", text, e, err, want)
				}
			}
		})
	}
	wg.Wait()
}

func FuzzParse(f *testing.F) {
	for _, pair := range synonyms {
		f.Add(pair[0], int64(1.9e9))
		f.Add("TZ=Australia/Lord_Howe "+pair[1], int64(-1))
	}
	for _, row := range mistakes {
		f.Add(row[0], int64(0))
	}
	f.Fuzz(func(t *testing.T, text string, unix int64) {
		e, err := Parse(text, nil)
		if err != nil {
			return
		}
		for _, same := range []string{e.String(), strings.ToLower(text)} {
			if again := mustParse(t, same, nil); again.String() != e.String() || meaning(again) != meaning(e) {
				t.Errorf("%q is %q, but %q is %q", text, e, same, again)
			}
		}
		if next := e.Next(time.Unix(unix, 0)); !next.IsZero() && next.Unix() <= unix {
			t.Errorf("%q after %d: got %v", text, unix, next)
		}
		if english := e.English(); strings.Contains(english, "  ") || strings.Contains(english, " ,") {
			t.Errorf("%q: a part is missing from %q", text, english)
		}
	})
}
