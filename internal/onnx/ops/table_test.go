package ops

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

var updateOps = flag.Bool("update", false, "rewrite the list of ops in onnx.md")

func TestDocsListTheOps(t *testing.T) {
	const marker = "<!-- The rest is written by: go test ./internal/onnx/ops -update -->\n\n"
	const path = "../../../docs/onnx.md"
	page, err := os.ReadFile(path)
	testenv.Need(t, "source", err)
	prose, list, _ := strings.Cut(string(page), marker)
	if *updateOps {
		if err := os.WriteFile(path, []byte(prose+marker+markdown()), 0o666); err != nil {
			t.Fatal(err)
		}
	} else if list != markdown() {
		t.Error("onnx.md is out of date: run this test with -update")
	}
}

// markdown lists the ops, and then the attributes of which only some values are supported.
func markdown() string {
	names := slices.Sorted(maps.Keys(table))
	standard := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return fusedOps[name].trace != nil })
	var text strings.Builder
	for line := range slices.Chunk(standard, 8) {
		text.WriteString(strings.Join(line, ", ") + ",\n")
	}
	list := strings.TrimSuffix(text.String(), ",\n") + ".\n\nFrom ONNX Runtime's optimisers:\n\n"
	for _, name := range slices.Sorted(maps.Keys(fusedOps)) {
		list += "- " + name + "\n"
	}
	list += "\n| Op | Attribute | Supported values |\n|---|---|---|\n"
	for _, name := range names {
		for attr := range strings.FieldsSeq(table[name].attrs) {
			if attr, values, ok := strings.Cut(strings.TrimPrefix(attr, "!"), "="); ok {
				list += fmt.Sprintf("| %s | `%s` | %s |\n", name, attr, strings.ReplaceAll(values, "|", ", "))
			}
		}
	}
	return list
}
