package dynlib

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

var (
	driverDirs      = []string{`C:\Program Files\NVIDIA Corporation\NVSMI`}
	toolkitPatterns = []string{`C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v*`}
	toolkitLibDirs  = []string{"bin/x64", "bin"}
	condaLibDirs    = []string{"Library/bin/x64", "Library/bin", "bin"}
	sitePackages    = []string{"Lib/site-packages", "Python3*/site-packages"}
	wheelLibDirs    = []string{"nvidia/*/bin/x86_64", "nvidia/*/bin"}
)

// pipPrefixes are where pip installs outside any environment.
func pipPrefixes() []string {
	if data := os.Getenv("APPDATA"); data != "" {
		return []string{filepath.Join(data, "Python")}
	}
	return nil
}

// Pick returns the one of two file names that this system uses.
func Pick(_, windows string) string { return windows }

// open never searches the working folder.
func open(path string) (uintptr, error) {
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.IsAbs(path) {
		flags = windows.LOAD_WITH_ALTERED_SEARCH_PATH // its own folder holds what it depends on
	}
	handle, err := windows.LoadLibraryEx(path, 0, flags)
	if err != nil && !filepath.IsAbs(path) {
		for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
			if full := filepath.Join(dir, path); filepath.IsAbs(full) && exists(full) {
				return open(full)
			}
		}
	}
	return uintptr(handle), err
}

// closeLibrary ignores a failure: a library that stays open only takes memory.
func closeLibrary(handle uintptr) { _ = windows.FreeLibrary(windows.Handle(handle)) }

// WordOnNewThread is [Proc.Word], with no arguments. On Windows no thread keeps a library loaded.
func (p *Proc) WordOnNewThread() uintptr { return p.Word() }

// isAbsent tells a file that the loader did not find from one that it found and refused.
func isAbsent(_ string, err error) bool { return errors.Is(err, windows.ERROR_MOD_NOT_FOUND) }

func symbol(handle uintptr, name string) uintptr {
	addr, err := windows.GetProcAddress(windows.Handle(handle), name)
	if err != nil {
		return 0
	}
	return addr
}

func pathOf(handle, _ uintptr) string {
	buf := make([]uint16, windows.MAX_LONG_PATH)
	n, err := windows.GetModuleFileName(windows.Handle(handle), &buf[0], uint32(len(buf)))
	if err != nil {
		return ""
	}
	return windows.UTF16ToString(buf[:n])
}
