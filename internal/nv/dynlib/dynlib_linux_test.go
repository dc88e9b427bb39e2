package dynlib

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// isolate hides the machine's own installs, and returns a function that compiles C into a shared library.
func isolate(t *testing.T) (build func(path, code string, flags ...string)) {
	gcc, tools := testenv.Program(t, "gcc", "gcc"), os.Getenv("PATH")
	for _, name := range []string{PathVar, "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV", "PATH", "HOME"} {
		t.Setenv(name, "")
	}
	chosen = ""
	return func(path, code string, flags ...string) {
		t.Helper()
		write(t, path, "")
		cmd := exec.CommandContext(t.Context(), gcc,
			append([]string{"-shared", "-fPIC", "-x", "c", "-o", path, "-"}, flags...)...)
		cmd.Stdin, cmd.Env = strings.NewReader(code), []string{"PATH=" + tools}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		t.Fatal(err)
	}
}

func opens(t *testing.T, spec Spec, procs *Table, want string) {
	t.Helper()
	if lib, err := Open(spec, procs); err != nil || lib.Path != want {
		t.Fatalf("opened %v, %v; want %s", lib, err, want)
	}
}

func TestVersionedNameAndOptionalSymbol(t *testing.T) {
	build, dir := isolate(t), t.TempDir()
	t.Setenv(PathVar, "/nowhere::"+dir)
	build(dir+"/libfake.so.12", `
		int store(int* out, int value) { *out = value; return -7; }
		const char* name(void) { return "fake"; }
		float half(int a, float b) { return a + b / 2; }`)
	var procs Table
	store, name, half, absent := procs.Need("store"), procs.Want("name"), procs.Need("half"), procs.Want("absent")
	opens(t, Spec{Files: []string{"libfake.so.13", "libfake.so.12"}}, &procs, dir+"/libfake.so.12")

	var out int32
	status := store.Call(uintptr(unsafe.Pointer(&out)), 5)
	if status != -7 || out != 5 || GoString(name.Word()) != "fake" {
		t.Errorf("store gave %d and %d, and name %q", status, out, GoString(name.Word()))
	}
	var halve func(int32, float32) float32
	half.Register(&halve)
	if halve(1, 3) != 2.5 {
		t.Errorf("half gave %v", halve(1, 3))
	}
	if absent.Found() || absent.Call() != Missing || absent.Fast(1) != Missing || absent.Word() != 0 {
		t.Error("a function that is not there was called")
	}
}

func TestSearchOrder(t *testing.T) {
	build, root := isolate(t), t.TempDir()+"/odd [name]"
	for name, dir := range map[string]string{
		PathVar: "named", "CUDA_HOME": "toolkit", "CONDA_PREFIX": "conda", "VIRTUAL_ENV": "venv",
		"PATH": "py/bin", "HOME": "home",
	} {
		t.Setenv(name, filepath.Join(root, dir))
	}
	write(t, root+"/py/bin/python3", "")
	order := []string{
		"named", "toolkit/targets/x86_64-linux/lib", "conda/lib", "venv/lib/python3.12/site-packages/nvidia/cu13/lib",
		"py/lib/python3.9/site-packages/nvidia/fake/lib", "home/.local/lib/python3.12/site-packages/nvidia/fake/lib",
	}
	for i := len(order) - 1; i >= 0; i-- {
		path := filepath.Join(root, order[i], "libordered.so.1")
		build(path, "")
		chosen = ""
		opens(t, Spec{Files: []string{"libordered.so.1"}}, new(Table), path)
	}

	// Once a library has come from the wheels, so does the next, but never the driver.
	wheels := filepath.Join(root, "venv/lib/python3.12/site-packages/nvidia")
	for _, path := range []string{
		wheels + "/a/lib/liba.so.1", wheels + "/b/lib/libb.so.1", root + "/conda/lib/libb.so.1",
	} {
		build(path, "")
	}
	opens(t, Spec{Files: []string{"liba.so.1"}}, new(Table), wheels+"/a/lib/liba.so.1")
	opens(t, Spec{Files: []string{"libb.so.1"}}, new(Table), wheels+"/b/lib/libb.so.1")
	if lib, err := Open(Spec{Files: []string{"libb.so.1"}, WithDriver: true}, new(Table)); err == nil {
		t.Errorf("took the driver from %s", lib.Path)
	}
}

func TestLoaderPath(t *testing.T) {
	var procs Table
	abs := procs.Need("abs")
	lib, err := Open(Spec{Files: []string{"libc.so.6"}}, &procs)
	if err != nil || !filepath.IsAbs(lib.Path) || abs.Fast(^uintptr(2)) != 3 {
		t.Errorf("opened %v, %v", lib, err)
	}
}

func TestCompanions(t *testing.T) {
	build, dir := isolate(t), t.TempDir()
	t.Setenv(PathVar, dir)
	build(dir+"/libpart.so.1.2", "", "-Wl,-soname,libpart.so.1.2")
	build(dir+"/libwhole.so.1",
		"#include <dlfcn.h>\nint finds(void) { return dlopen(\"libpart.so.1.2\", RTLD_LAZY) != 0; }", "-ldl")
	var procs Table
	finds := procs.Need("finds")
	opens(t, Spec{Files: []string{"libwhole.so.1"}, Companions: []string{"libpart.so.1.*"}}, &procs,
		dir+"/libwhole.so.1")
	if finds.Call() != 1 {
		t.Error("the library does not find the file beside it")
	}
}

func TestBadFilesAreReportedAndPassedOver(t *testing.T) {
	build, root := isolate(t), t.TempDir()
	t.Setenv(PathVar, root+"/damaged:"+root+"/old:"+root+"/good")
	write(t, root+"/damaged/libbad.so.2", "not a library")
	build(root+"/old/libbad.so.2", "void early(void) {}")
	var procs Table
	early, _ := procs.Need("early"), procs.Need("late")
	spec := Spec{Name: "Bad", Files: []string{"libbad.so.2", "libbad.so.1"}, InstallHint: "fetch it"}
	_, err := Open(spec, &procs)
	if _, ok := errors.AsType[*NotFoundError](err); !ok || early.Found() {
		t.Fatalf("got %v", err)
	}
	for _, want := range []string{
		"Bad not found", "libbad.so.1", root + "/good", "loader's path", "damaged/libbad.so.2 does not load",
		"lacks late", "fetch it", PathVar,
	} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("the error lacks %q: %v", want, err)
		}
	}
	build(root+"/good/libbad.so.1", "void early(void) {} void late(void) {}")
	opens(t, spec, &procs, root+"/good/libbad.so.1")
}

func TestKeepSignals(t *testing.T) {
	build, dir := isolate(t), t.TempDir()
	t.Setenv(PathVar, dir)
	build(dir+"/librude.so.1", "#include <signal.h>\nvoid meddle(int sig) { signal(sig, signal(sig, SIG_IGN)); }")
	var procs Table
	meddle := procs.Need("meddle")
	opens(t, Spec{Files: []string{"librude.so.1"}}, &procs, dir+"/librude.so.1")
	for _, sig := range guarded {
		var before, during, after action
		sigaction(sig, nil, &before)
		KeepSignals(func() {
			meddle.Call(uintptr(sig))
			sigaction(sig, nil, &during)
			KeepSignals(func() {}) // a call that starts meanwhile must not save the damage
			meddle.Call(uintptr(sig))
		})
		sigaction(sig, nil, &after)
		if during == before || after != before {
			t.Errorf("%v: the action was %x, then %x, then %x", sig, before, during, after)
		}
	}
}

// A refused install must be unloaded, or the next one would be linked to its part of the same name. This part stays
// loaded for as long as a thread that has called it lives, as cuDNN's does.
func TestARefusedInstallIsUnloaded(t *testing.T) {
	build, root := isolate(t), t.TempDir()
	t.Setenv(PathVar, root+"/1:"+root+"/2")
	for _, version := range []string{"1", "2"} {
		part := filepath.Join(root, version, "libpiece.so.1")
		build(part, `
			extern void* __dso_handle;
			int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);
			static void forget(void* p) {}
			long version(void) { __cxa_thread_atexit_impl(forget, 0, &__dso_handle); return VERSION; }`,
			"-DVERSION="+version, "-Wl,-soname,libpiece.so.1")
		build(filepath.Join(root, version, "libmain.so.1"), "long version(void); long ask(void) { return version(); }",
			"-x", "none", part, "-Wl,-rpath,$ORIGIN")
	}
	var procs Table
	ask := procs.Need("ask")
	opens(t, Spec{Files: []string{"libmain.so.1"}, Check: func(c *Candidate) error {
		if err := c.OpenPart("libpiece.so.1"); err != nil {
			return err
		}
		if c.Proc("version").WordOnNewThread() != 2 {
			return errors.New("it is the wrong version")
		}
		return nil
	}}, &procs, root+"/2/libmain.so.1")
	if got := ask.Word(); got != 2 {
		t.Errorf("the library uses part %d", got)
	}
}
