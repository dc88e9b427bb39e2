package repotest

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// standard is what a fragment may use of the standard library without importing it.
var standard = []string{
	"bytes", "context", "errors", "fmt", "io", "io/fs", "log", "log/slog", "math", "math/rand/v2", "net/http", "os",
	"os/signal", "slices", "strings", "sync",
	"syscall", "time",
}

var (
	given = regexp.MustCompile(`^\s*<!-- given: (.*) -->$`)
	// fileName starts the blocks of a page that make one package together.
	fileName = regexp.MustCompile(`^// \w+\.go\n`)
)

// source makes a file of a block. One with no package clause is a fragment: the body of a function whose parameters
// are ctx, eng, and any in a comment on the line above the block, such as <!-- given: x, y kiln.Tensor, n int -->.
func source(path string, b Block, imports string) (text string, fragment bool) {
	code := fmt.Sprintf("//line %s:%d:1\n%s", path, b.Line, b.Code)
	if regexp.MustCompile(`(?m)^package `).MatchString(b.Code) {
		return code, false
	}
	var parameters string
	if found := given.FindStringSubmatch(b.Above); found != nil {
		parameters = found[1]
	}
	return fmt.Sprintf("package p\n%s//line %s:%d:1\n"+
		"func _(ctx context.Context, eng *kiln.Engine, %s) error {{\n%s}\nreturn nil }",
		imports, path, b.Line-2, parameters, code), true
}

func TestGoBlocksCompile(t *testing.T) {
	if testing.Short() {
		t.Skip("needs the packages built without the race detector")
	}
	paths := standard
	for _, p := range list(t, "./...") {
		if p.public() {
			paths = append(paths, p.ImportPath)
		}
	}
	var imports string
	for _, path := range paths {
		imports += fmt.Sprintf("import %q\n", path)
	}
	exports := map[string]string{}
	for _, p := range list(t, append([]string{"-export", "-deps"}, paths...)...) {
		exports[p.ImportPath] = p.Export
	}
	files := token.NewFileSet()
	compiled := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})

	check := func(fragment bool, parsed ...*ast.File) {
		config := types.Config{Importer: compiled, Error: func(err error) {
			if unused := strings.Contains(err.Error(), "and not used"); !unused || !fragment {
				t.Error(err)
			}
		}}
		_, _ = config.Check("p", files, parsed, nil) // Error has had them all
	}
	blocks := 0
	for _, page := range Manual(t) {
		var named []*ast.File
		for _, b := range page.Blocks {
			if b.Language != "go" {
				continue
			}
			blocks++
			text, fragment := source(page.Path, b, imports)
			switch file, err := parser.ParseFile(files, "", text, parser.SkipObjectResolution); {
			case err != nil:
				t.Error(err)
			case fileName.MatchString(b.Code):
				named = append(named, file)
			default:
				check(fragment, file)
			}
		}
		check(false, named...)
	}
	if blocks == 0 {
		t.Error("the manual has no Go")
	}
}

// anchor is the name by which GitHub links to a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(regexp.MustCompile(`[^\pL\pN _-]`).ReplaceAllString(strings.ToLower(heading), ""), " ",
		"-")
}

func TestLinksResolve(t *testing.T) {
	pages := Manual(t)
	headings := map[string]bool{}
	for _, page := range pages {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page.Prose, -1) {
			headings[page.Path+"#"+anchor(heading[1])] = true
		}
	}
	listed := map[string]bool{}
	for _, page := range pages {
		prose := regexp.MustCompile("`[^`]*`").ReplaceAllString(page.Prose, "code")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(prose, -1) {
			target := page.Path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page.Path), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !headings[target+link[2]] {
				t.Errorf("%s: the link to %s%s leads nowhere", page.Path, link[1], link[2])
			}
			listed[target] = listed[target] || filepath.Base(page.Path) == "README.md"
		}
	}
	for _, page := range pages {
		if filepath.Base(page.Path) != "README.md" && !listed[page.Path] {
			t.Errorf("README.md has no link to %s", page.Path)
		}
	}
}
