// Package repotest tests the repository as a whole: the direction of its imports, and its manual.
// It also reads the manual for the tests of other packages.
package repotest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// Root returns the module's folder. A test that runs away from the source, or without Go, skips.
func Root(t *testing.T) string {
	t.Helper()
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	root := strings.TrimSpace(string(out))
	if err == nil {
		_, err = os.Stat(filepath.Join(root, "README.md"))
	}
	testenv.Need(t, "source", err)
	return root
}

// Page is README.md or a page of docs.
type Page struct {
	Path   string
	Prose  string // all that is outside the blocks
	Blocks []Block
}

// Block is fenced code.
type Block struct {
	Language string
	Code     string
	Line     int    // of the code's start, from 1
	Above    string // the line before the fence
}

// Manual returns every page.
func Manual(t *testing.T) (pages []Page) {
	t.Helper()
	root := Root(t)
	paths, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	for _, path := range append(paths, filepath.Join(root, "README.md")) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		page, above := Page{Path: path}, ""
		var open *Block
		for i, line := range strings.Split(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n") {
			switch language, fence := strings.CutPrefix(strings.TrimSpace(line), "```"); {
			case fence && open == nil:
				open = &Block{Language: language, Line: i + 2, Above: above}
			case fence:
				page.Blocks, open = append(page.Blocks, *open), nil
			case open != nil:
				open.Code += line + "\n"
			default:
				page.Prose += line + "\n"
			}
			above = line
		}
		if open != nil {
			t.Fatalf("%s:%d: the block has no end", path, open.Line)
		}
		pages = append(pages, page)
	}
	return pages
}
