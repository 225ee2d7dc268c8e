package main_test

import (
	"regexp"
	"strings"
	"testing"
)

var listedCommand = regexp.MustCompile(`(?m)^  ([a-z-]+) `)

func TestEveryCommandHasAnExample(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	visited := 0
	var visit func(path string)
	visit = func(path string) {
		visited++
		help := s.ok(strings.Fields(path + " --help")...)
		_, examples, _ := strings.Cut(help, "\nExamples:\n")
		examples, rest, _ := strings.Cut(examples, "\n\n")
		contains(t, examples, "belfry"+path)
		for example := range strings.Lines(examples) {
			checkExample(s, strings.TrimSpace(example))
		}
		if commands, ok := strings.CutPrefix(rest, "Available Commands:\n"); ok {
			commands, _, _ = strings.Cut(commands, "\n\n")
			for _, match := range listedCommand.FindAllStringSubmatch(commands, -1) {
				visit(path + " " + match[1])
			}
		}
	}
	visit("")
	if visited < 30 {
		t.Errorf("only %d commands were found", visited)
	}
}

var shellWord = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)

// checkExample runs a line of help with no store, which it must come to need unless it works without one.
func checkExample(s shell, line string) {
	s.t.Helper()
	line, isCommand := strings.CutPrefix(line, "belfry ")
	if !isCommand || strings.Contains(line, "--db") {
		return
	}
	line, _, _ = strings.Cut(line, " > ")
	line, _, _ = strings.Cut(line, " | ")
	var args []string
	for _, word := range shellWord.FindAllString(line, -1) {
		args = append(args, strings.Trim(word, `"'`))
	}
	if r := s.run("", args...); r.code != 0 {
		contains(s.t, r.stderr, "no store is named")
	}
}

func TestWrongUsage(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for args, cause := range map[string]string{
		"taks":                           `unknown command "taks": did you mean "tasks"?`,
		"Tasks rety":                     `did you mean "retry"?`,
		"help tasks nothing":             `unknown command "nothing"`,
		"completion csh":                 `unknown command "csh"`,
		"tasks --stat failed":            `unknown flag: --stat See "belfry tasks --help"`,
		"tasks --\x1b[2J":                `--\x1b[2J`,
		"tasks --limit -1":               `invalid argument "-1"`,
		"tasks show":                     "ID is missing",
		"schedules show nightly report":  `unexpected argument "report"`,
		"schedules backfill report":      `"from" not set`,
		"schedules --stored --exclusive": "[exclusive stored]",
		"queues limit mail":              "at least one of the flags",
		"queues limit mail --rate 10":    "such as 100/s",
		"queues limit mail --rate 0/s":   "queues pause",
		"queues limit mail --rate 1/x":   "not a duration",
		"cron @daily --zone Mars/Base":   "no such time zone",
		"cron @daily --count 0":          "--count is 0",
		"cron 61 0 1 1 1":                "61",
	} {
		s.fails(cause, strings.Fields(args)...)
	}
	contains(t, s.ok("completion", "bash"), "__start_belfry")
}

func TestCron(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	shown := s.ok("cron", "CRON_TZ=Europe/Paris 0 9 * * mon-fri", "--after", "2030-03-29", "-n", "2", "--zone", "utc")
	contains(t, shown, "at 09:00 every weekday, Europe/Paris",
		"Fri 2030-03-29 09:00:00 CET Fri 2030-03-29 08:00:00 UTC Mon 2030-04-01 09:00:00 CEST Mon 2030-04-01 07:00:00 UTC")
	contains(t, s.ok("cron", "@at 2020-01-01T00:00:00Z"), "no occurrence to come")

	for after, next := range map[string]string{
		"2030-07-01":                "2030-06-30T23:30:00Z",
		" 2030-07-01  14:00 ":       "2030-07-01T13:30:00Z",
		"2030-07-01 14:00:00 UTC":   "2030-07-01T15:30:00Z",
		"2030-10-27t02:30:00+01:00": "2030-10-27T03:00:00Z",
	} {
		contains(t, s.ok("cron", "@every", "90m", "--after", after, "--zone", "Europe/Paris", "-n", "1", "--json"), `"next":["`+next+`"]`)
	}
	for _, unclear := range []string{"2030-03-31 02:30", "2030-10-27 02:30"} {
		s.fails("when the clocks change", "cron", "@daily", "--zone", "Europe/Paris", "--after", unclear)
	}
}
