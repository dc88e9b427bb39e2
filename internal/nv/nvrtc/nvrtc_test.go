package nvrtc

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln/internal/nv/kcache"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/testenv"
)

const code = `
extern "C" __global__ void plain(float* x) { x[threadIdx.x] *= FACTOR; }
template <class T> __global__ void fancy(T* x) { x[threadIdx.x] += FACTOR; }
`

func source(factor int) Source {
	return Source{Code: code, SM: 80, Options: []string{fmt.Sprint("-DFACTOR=", factor)},
		Kernels: []string{"plain", "fancy<double>"}}
}

func needCompiler(t *testing.T) {
	t.Helper()
	if sim.Active() {
		t.Skip("tests the real compiler")
	}
	major, minor, err := Version()
	testenv.Need(t, "nvrtc", err)
	t.Logf("NVRTC %d.%d", major, minor)
}

// The result must be machine code: a driver refuses PTX from a newer NVRTC.
func TestCompileInParallel(t *testing.T) {
	needCompiler(t)
	cubins := make([][]byte, 8)
	var wg sync.WaitGroup
	for i := range cubins {
		wg.Go(func() {
			bin, err := Compile(source(2 + i/2))
			if err != nil || !slices.Equal(bin.Symbols, []string{"plain", "_Z5fancyIdEvPT_"}) {
				t.Errorf("got %v, %v", bin.Symbols, err)
				return
			}
			bin.Cubin[20] = byte(elf.EV_CURRENT) // CUDA 12 puts its own version here, which package elf refuses
			f, err := elf.NewFile(bytes.NewReader(bin.Cubin))
			if err != nil || f.Machine != elf.EM_CUDA || f.Section(".text.plain") == nil {
				t.Errorf("the result is not a cubin with the kernel's code: %v", err)
			} else {
				cubins[i], _ = f.Section(".text.plain").Data()
			}
		})
	}
	wg.Wait()
	for i := 1; i < len(cubins); i++ {
		if same := bytes.Equal(cubins[i], cubins[i-1]); same != (i%2 == 1) {
			t.Errorf("compiles %d and %d gave the same code: %v", i-1, i, same)
		}
	}
}

// The list of targets decides which install is taken, so it must be what the compiler takes.
func TestSupports(t *testing.T) {
	needCompiler(t)
	for _, sm := range []int{61, 75, 89, 100, 103, 120, 121} {
		src := source(2)
		src.SM = sm
		if _, err := Compile(src); (err == nil) != (Supports(sm) == nil) {
			t.Errorf("sm_%d: Compile gives %v, and Supports %v", sm, err, Supports(sm))
		}
	}
}

func TestErrors(t *testing.T) {
	needCompiler(t)
	for want, src := range map[string]Source{
		"mine.cu(2): error":    {Name: "mine.cu", Code: "\nnonsense x;", SM: 80},
		"has no target sm_999": {SM: 999},
		"--no-such-option":     {SM: 80, Options: []string{"--no-such-option"}},
		"absent":               {SM: 80, Kernels: []string{"absent"}},
		"make no cubin":        {Options: []string{"-arch=compute_80"}},
		"zero byte":            {Code: "\x00", SM: 80},
	} {
		_, err := Compile(src)
		if refusal, ok := errors.AsType[*CompileError](err); !ok || !strings.Contains(refusal.Log, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCached(t *testing.T) {
	needCompiler(t)
	dir := t.TempDir()
	t.Setenv(kcache.DirVar, dir)
	compile := func(src Source, wantEntries int) (Binary, os.FileInfo) {
		t.Helper()
		bin, err := Cached(src)
		entries, _ := filepath.Glob(filepath.Join(dir, "*"))
		if err != nil || len(entries) != wantEntries {
			t.Fatalf("the cache has %d entries, want %d: %v", len(entries), wantEntries, err)
		}
		info, _ := os.Stat(entries[0])
		return bin, info
	}
	cold, written := compile(source(2), 1)
	warm, kept := compile(source(2), 1)
	if !os.SameFile(written, kept) || !bytes.Equal(cold.Cubin, warm.Cubin) ||
		!slices.Equal(cold.Symbols, warm.Symbols) {
		t.Error("the second compile did not come from the cache")
	}

	otherGPU, otherCode, including := source(2), source(2), source(2)
	otherGPU.SM = 90
	otherCode.Code += "\n"
	for i, src := range []Source{source(3), otherGPU, otherCode} {
		compile(src, 2+i)
	}
	headers := t.TempDir()
	if err := os.WriteFile(filepath.Join(headers, "mine.h"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	including.Code, including.Options = "#include <mine.h>"+code, append(including.Options, "-I"+headers)
	compile(including, 4)
}
