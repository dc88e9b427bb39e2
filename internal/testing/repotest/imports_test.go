package repotest

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/kiln/kiln"

type goPackage struct {
	ImportPath, Name, Dir, Doc, Export string
	Imports, GoFiles, XTestGoFiles     []string
	Module                             struct{ Path string }
}

// folder is the package's place in the module, which for the root is "kiln".
func folder(importPath string) (name string, ours bool) {
	if importPath == module {
		return "kiln", true
	}
	return strings.CutPrefix(importPath, module+"/")
}

func (p goPackage) public() bool {
	return p.Module.Path == module && p.Name != "main" && len(p.GoFiles) > 0 &&
		!strings.Contains(p.ImportPath, "/internal/")
}

func list(t *testing.T, args ...string) (packages []goPackage) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("go",
		append([]string{"list", "-json=ImportPath,Name,Dir,Doc,Export,Imports,GoFiles,XTestGoFiles,Module"},
			args...)...)
	cmd.Dir, cmd.Stderr = Root(t), &stderr
	out, err := cmd.Output()
	for stream := json.NewDecoder(bytes.NewReader(out)); err == nil && stream.More(); {
		var p goPackage
		err = stream.Decode(&p)
		packages = append(packages, p)
	}
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	return packages
}

// layers returns the row of each folder in the architecture's table of packages.
func layers(t *testing.T) map[string]int {
	text, err := os.ReadFile(filepath.Join(Root(t), "docs", "architecture.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(text), "## Packages")
	section, _, _ = strings.Cut(section, "\n## ")
	rows := map[string]int{}
	for row, cell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(section, -1) {
		for _, name := range regexp.MustCompile("`([^`{]+)\\{?([^`}]*)\\}?`").FindAllStringSubmatch(cell, -1) {
			for ending := range strings.SplitSeq(name[2], ",") { // as in internal/{a,b}
				rows[name[1]+ending] = row
			}
		}
	}
	return rows
}

func TestImportsPointDown(t *testing.T) {
	rows, used := layers(t), map[string]bool{}
	row := func(name string) int {
		for ; name != "."; name = path.Dir(name) {
			if row, found := rows[name]; found {
				used[name] = true
				return row
			}
		}
		return 0
	}
	for _, p := range list(t, "./...") {
		from, _ := folder(p.ImportPath)
		if row(from) == 0 && len(p.GoFiles) > 0 { // a folder of tests alone has no place
			t.Errorf("%s is not in the table of docs/architecture.md", from)
		}
		for _, imported := range p.Imports {
			if to, ours := folder(imported); ours && row(to) > 0 && row(to) < row(from) {
				t.Errorf("%s imports %s, which is above it in docs/architecture.md", from, to)
			}
		}
	}
	for name := range rows {
		if !used[name] {
			t.Errorf("docs/architecture.md lists %s, which is no package", name)
		}
	}
}

func TestTheCoreLinksLittle(t *testing.T) {
	allowed := []string{
		"", module, "github.com/ebitengine/purego", "golang.org/x/sys", // the first is the standard library
		"github.com/KimMachineGun/automemlimit", "github.com/pbnjay/memory",
	}
	for _, p := range list(t, "-deps", ".", "./nn", "./optim") {
		if !slices.Contains(allowed, p.Module.Path) ||
			slices.Contains([]string{"net/http", "text/template", "testing"}, p.ImportPath) {
			t.Errorf("a program that imports only kiln, nn and optim links %s", p.ImportPath)
		}
	}
}

func TestPublicPackagesHaveAnOverviewAndAnExample(t *testing.T) {
	for _, p := range list(t, "./...") {
		if !p.public() {
			continue
		}
		example := slices.ContainsFunc(p.XTestGoFiles, func(name string) bool {
			text, err := os.ReadFile(filepath.Join(p.Dir, name))
			return err == nil && bytes.Contains(text, []byte("\nfunc Example")) &&
				bytes.Contains(text, []byte("// Output:"))
		})
		if p.Doc == "" || !example {
			t.Errorf("%s needs a package comment, and an Example function with its output", p.ImportPath)
		}
	}
}
