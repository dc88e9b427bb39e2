//go:build unix

package dynlib

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/ebitengine/purego"
)

var (
	driverDirs      = []string{"/usr/lib/wsl/lib", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib"}
	toolkitPatterns = []string{"/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"}
	toolkitLibDirs  = []string{"lib64", "targets/*/lib", "lib"}
	condaLibDirs    = []string{"lib", "targets/*/lib"}
	sitePackages    = []string{"lib/python3*/*-packages", "lib64/python3*/*-packages"}
	wheelLibDirs    = []string{"nvidia/*/lib"}
)

// pipPrefixes are where pip installs outside any environment.
func pipPrefixes() []string {
	if home, err := os.UserHomeDir(); err == nil {
		return []string{filepath.Join(home, ".local"), "/usr/local"}
	}
	return []string{"/usr/local"}
}

// Pick returns the one of two file names that this system uses.
func Pick(unix, _ string) string { return unix }

func open(path string) (uintptr, error) {
	return purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_LOCAL)
}

func closeLibrary(handle uintptr) { _ = purego.Dlclose(handle) } // one that stays open only takes memory

// WordOnNewThread is [Proc.Word], with no arguments, on a thread that has ended when it returns. The loader does not
// unload a library while a thread that has used its C++ thread-local variables lives.
func (p *Proc) WordOnNewThread() (result uintptr) {
	create := Proc{addr: symbol(purego.RTLD_DEFAULT, "pthread_create")}
	join := Proc{addr: symbol(purego.RTLD_DEFAULT, "pthread_join")}
	if !p.Found() {
		return 0
	}
	var thread uintptr
	status := create.Call(uintptr(unsafe.Pointer(&thread)), 0, p.addr, 0)
	if status != 0 {
		return p.Word()
	}
	join.Call(thread, uintptr(unsafe.Pointer(&result)))
	return result
}

// isAbsent tells a file that the loader did not find from one that it found and refused. dlopen has no error codes, so
// this looks where the loader does.
func isAbsent(file string, _ error) bool {
	known, _ := os.ReadFile("/etc/ld.so.cache")
	holds := func(dir string) bool { return exists(filepath.Join(dir, file)) }
	return !bytes.Contains(known, []byte(file+"\x00")) &&
		!slices.ContainsFunc(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), holds)
}

func symbol(handle uintptr, name string) uintptr {
	addr, err := purego.Dlsym(handle, name)
	if err != nil {
		return 0
	}
	return addr
}

func pathOf(_, inside uintptr) string {
	var info struct{ file, base, name, addr uintptr }
	dladdr := Proc{addr: symbol(purego.RTLD_DEFAULT, "dladdr")}
	dladdr.Call(inside, uintptr(unsafe.Pointer(&info)))
	return GoString(info.file)
}
