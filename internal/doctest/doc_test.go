// Package doctest_test checks the README and the manual: their code compiles, and their links lead
// somewhere.
package doctest_test

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func pages(t *testing.T) []string {
	manual, _ := filepath.Glob("../../docs/*.md")
	if len(manual) == 0 {
		t.Fatal("there is no manual")
	}
	return append(manual, "../../README.md", "../../CONTRIBUTING.md")
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```")

// Each page is a package. A block holds declarations, or else the statements of a function that
// returns an error. It may use what testdata/given.go declares, unless the page declares that itself.
func TestCodeCompiles(t *testing.T) {
	const givenPath = "testdata/given.go"
	files := token.NewFileSet()
	header, _, _ := strings.Cut(read(t, givenPath), "\n)\n")
	header += "\n)\n"
	config := types.Config{Importer: compiled(t, files, givenPath), Error: func(err error) {
		if !strings.Contains(err.Error(), "and not used") {
			t.Error(err)
		}
	}}
	for _, page := range pages(t) {
		text := read(t, page)
		var blocks []*ast.File
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			code := fmt.Sprintf("\n//line %s:%d\n%s", page, 1+strings.Count(text[:at[2]], "\n"), text[at[2]:at[3]])
			block, err := parser.ParseFile(files, "", header+code, 0)
			if err != nil {
				block, err = parser.ParseFile(files, "", header+"func _() error {"+code+"return nil }", 0)
			}
			if err != nil {
				t.Fatal(err)
			}
			blocks = append(blocks, block)
		}
		given, err := parser.ParseFile(files, givenPath, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		given.Decls = slices.DeleteFunc(given.Decls, func(d ast.Decl) bool {
			return slices.ContainsFunc(blocks, func(b *ast.File) bool { return b.Scope.Lookup(declared(d)) != nil })
		})
		_, _ = config.Check(page, files, append(blocks, given), nil) // Error has had them all
	}
}

func declared(d ast.Decl) string {
	if f, ok := d.(*ast.FuncDecl); ok {
		return f.Name.Name
	}
	if v, ok := d.(*ast.GenDecl).Specs[0].(*ast.ValueSpec); ok {
		return v.Names[0].Name
	}
	return ""
}

// compiled returns an importer of the packages that a file imports.
func compiled(t *testing.T, files *token.FileSet, path string) types.Importer {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}", path)
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		name, export, _ := strings.Cut(strings.TrimSpace(line), "=")
		exports[name] = export
	}
	return importer.ForCompiler(files, "gc", func(name string) (io.ReadCloser, error) { return os.Open(exports[name]) })
}

var (
	link        = regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, m := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(read(t, page), ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == m[2]
			}) {
				t.Errorf("%s: %s has no heading %s", page, target, m[2])
			}
		}
	}
}
