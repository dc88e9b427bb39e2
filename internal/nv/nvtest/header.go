package nvtest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// IncludeVar is the environment variable that lists the folders of NVIDIA's headers.
const IncludeVar = "KILN_CUDA_INCLUDE"

// ABI is what a binding assumes about a header.
type ABI struct {
	Header    string
	Functions []string       // declared, and not renamed by a macro to a newer version
	Values    map[string]any // C expressions, and the integers that Go has for them
	Since13   map[string]any // likewise, for what CUDA 12's headers may lack
}

// Check compiles and runs a C program that prints the header's value for each assumption.
func (abi ABI) Check(t *testing.T) {
	t.Helper()
	folders := filepath.SplitList(os.Getenv(IncludeVar))
	if len(folders) == 0 {
		testenv.Need(t, "headers", errors.New(IncludeVar+" names no folder of CUDA's headers"))
	}
	gcc := testenv.Program(t, "headers", "gcc")

	var src strings.Builder
	fmt.Fprintf(&src, "#include <stdio.h>\n#include <stddef.h>\n#include <cuda.h>\n#include <%s>\n", abi.Header)
	src.WriteString("#define TEXT(x) #x\n#define EXPANDED(x) TEXT(x)\nint main(void) {\n")
	for _, name := range abi.Functions {
		fmt.Fprintf(&src, "(void)sizeof(&%[1]s); printf(\"%%s\\t%%s\\t%%s\\n\", %[1]q, EXPANDED(%[1]s), %[1]q);\n",
			name)
	}
	values := func(table map[string]any) {
		for _, expr := range slices.Sorted(maps.Keys(table)) {
			fmt.Fprintf(&src, "printf(\"%%s\\t%%lld\\t%%s\\n\", %q, (long long)(%s), \"%d\");\n", expr, expr,
				table[expr])
		}
	}
	values(abi.Values)
	src.WriteString("#if CUDA_VERSION >= 13000\n")
	values(abi.Since13)
	src.WriteString("#endif\nreturn 0;\n}\n")

	program := filepath.Join(t.TempDir(), "abi")
	args := []string{"-w", "-x", "c", "-o", program, "-"}
	for _, folder := range folders {
		args = append(args, "-I", folder)
	}
	compile := exec.CommandContext(t.Context(), gcc, args...)
	compile.Stdin = strings.NewReader(src.String())
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, out)
	}
	out, err := exec.CommandContext(t.Context(), program).Output()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if want := len(abi.Functions) + len(abi.Values); err != nil || len(lines) < want {
		t.Fatalf("the program printed %d lines of %d: %v", len(lines), want, err)
	}
	for _, line := range lines {
		if f := strings.Split(line, "\t"); f[1] != f[2] {
			t.Errorf("%s is %s in %s, but %s in Go", f[0], f[1], abi.Header, f[2])
		}
	}
}
