package migrate

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestScripts(t *testing.T) {
	files := fstest.MapFS{"migrations/002_b.sql": {Data: []byte("B;")}, "migrations/001_a.sql": {Data: []byte("A;")}}
	want := []string{"A;\nINSERT INTO m (version) VALUES (1);\n", "B;\nINSERT INTO m (version) VALUES (2);\n"}
	if got := Scripts(files, "m"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	delete(files, "migrations/001_a.sql")
	defer func() {
		if recover() == nil {
			t.Error("a gap in the numbers was accepted")
		}
	}()
	Scripts(files, "m")
}

func TestPending(t *testing.T) {
	for _, c := range []struct {
		version   int
		byHand    bool
		want, err string
	}{
		{version: 0, want: "ab"},
		{version: 1, want: "b"},
		{version: 2},
		{version: 2, byHand: true},
		{version: 1, byHand: true, err: "SkipMigrations"},
		{version: 3, err: "version 3, newer"},
		{version: 3, byHand: true, err: "version 3, newer"},
	} {
		got, err := Pending([]string{"a", "b"}, c.version, c.byHand)
		if strings.Join(got, "") != c.want || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
