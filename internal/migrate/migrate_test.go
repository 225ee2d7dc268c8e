package migrate

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	_ "modernc.org/sqlite"
)

func scriptsOf(texts ...string) []string {
	files := fstest.MapFS{}
	for i, text := range texts {
		files[fmt.Sprintf("migrations/%03d_a.sql", i+1)] = &fstest.MapFile{Data: []byte(text)}
	}
	return Scripts(files, "INSERT INTO m")
}

func TestMistakesInTheFilesPanic(t *testing.T) {
	for name, file := range map[string]string{
		"002_gap.sql":  "",
		"001_self.sql": "-- compatible from: 1\n",
		"001_word.sql": "-- compatible from: all\n",
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("the file was accepted")
				}
			}()
			Scripts(fstest.MapFS{"migrations/" + name: {Data: []byte(file)}}, "INSERT INTO m")
		})
	}
}

func TestWhichReleasesOpenWhichSchema(t *testing.T) {
	scripts := scriptsOf(
		"CREATE TABLE m (version INTEGER, compatible_from INTEGER);",
		"-- compatible from: 1\nCREATE TABLE a (x);",
		"DROP TABLE a;",
		"-- compatible from: 1\nCREATE TABLE b (x);", // which does not undo the one before
		"-- compatible from: 4\nCREATE TABLE c (x);",
	)
	oldestRelease := map[int]int{1: 1, 2: 1, 3: 3, 4: 3, 5: 4} // for each version of the schema

	db, err := sql.Open("sqlite", t.TempDir()+"/a.db")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	ask := func(query string) (n int, err error) {
		err = db.QueryRow(query).Scan(&n)
		return n, err
	}
	for i, script := range scripts {
		if _, err := db.Exec(script); err != nil {
			t.Fatal(err)
		}
		version := i + 1
		for release := 1; release <= len(scripts); release++ {
			pending, err := Pending(scripts[:release], "m", ask)
			refused := err != nil && strings.Contains(err.Error(), "upgrade Belfry")
			if refused != (release < oldestRelease[version]) || len(pending) != max(release-version, 0) {
				t.Errorf("release %d on version %d has %d scripts pending, and the error %v", release, version, len(pending), err)
			}
		}
	}
}

func TestAllow(t *testing.T) {
	for _, c := range []struct {
		pending        int
		skip, readOnly bool
		want           string
	}{
		{pending: 2},
		{skip: true, readOnly: true},
		{pending: 1, skip: true, want: "version 2, this release of Belfry needs 3, and SkipMigrations"},
		{pending: 3, readOnly: true, want: "tables are not there, and ReadOnly"},
		{pending: 1, skip: true, want: "run `belfry migrate`, or apply the SQL from PendingMigrations"},
		{pending: 1, readOnly: true, want: "run `belfry migrate`, or apply the SQL from PendingMigrations"},
	} {
		err := Allow(3, c.pending, c.skip, c.readOnly)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
