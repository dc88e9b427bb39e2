//go:build unix

package dynlib

import (
	"os"
	"path/filepath"
	"strings"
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

// isAbsent tells a file that the loader did not find from one that it found and refused.
func isAbsent(file string, err error) bool {
	return strings.HasPrefix(err.Error(), file+": cannot open") || strings.Contains(err.Error(), "(no such file)")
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
