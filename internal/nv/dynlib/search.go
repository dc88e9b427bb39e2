package dynlib

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// PathVar is the environment variable that lists folders to search first.
const PathVar = "KILN_CUDA_PATH"

// loaderDir stands for the system loader's own search.
const loaderDir = ""

// A source is one install, which may spread its libraries over several folders.
type source struct {
	name string
	dirs []string
}

func searchOrder(withDriver bool, preferred string) []source {
	named := source{PathVar, distinct(filepath.SplitList(os.Getenv(PathVar)))}
	rest := []source{{"the loader's path", []string{loaderDir}}}
	if withDriver {
		return []source{named, rest[0], {"the driver's folders", driverDirs}}
	}
	if os.Getenv("KILN_CUDA_PATH_ONLY") == "1" {
		return []source{named}
	}
	for _, root := range toolkitRoots() {
		rest = append(rest, source{root, under(root, toolkitLibDirs)})
	}
	if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
		rest = append(rest, source{prefix, under(prefix, condaLibDirs)})
	}
	for _, prefix := range pythonPrefixes() {
		for _, site := range under(prefix, sitePackages) {
			rest = append(rest, source{site, under(site, wheelLibDirs)})
		}
	}
	if i := slices.IndexFunc(rest, func(s source) bool { return s.name == preferred }); i > 0 {
		rest = slices.Concat(rest[i:i+1], rest[:i], rest[i+1:])
	}
	return append([]source{named}, rest...)
}

func toolkitRoots() []string {
	roots := []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH")}
	if nvcc, err := exec.LookPath("nvcc"); err == nil {
		roots = append(roots, filepath.Dir(filepath.Dir(nvcc)))
	}
	for _, pattern := range toolkitPatterns {
		found, _ := filepath.Glob(pattern)
		slices.Reverse(found) // the newest first
		roots = append(roots, found...)
	}
	return distinct(roots)
}

// pythonPrefixes does not follow links: a virtual environment's python is a link out of it.
func pythonPrefixes() []string {
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	for _, name := range []string{"python3", "python"} {
		if python, err := exec.LookPath(name); err == nil {
			prefixes = append(prefixes, filepath.Dir(filepath.Dir(python)), filepath.Dir(python))
		}
	}
	return distinct(append(prefixes, pipPrefixes()...))
}

// under returns what exists below root and matches a pattern.
func under(root string, patterns []string) []string {
	var found []string
	for _, pattern := range patterns {
		found = append(found, glob(root, pattern)...)
	}
	return found
}

// glob takes root literally, whatever characters it has.
func glob(root, pattern string) []string {
	found, _ := fs.Glob(os.DirFS(root), pattern)
	for i, name := range found {
		found[i] = filepath.Join(root, name)
	}
	return found
}

func distinct(names []string) []string {
	var kept []string
	for _, name := range names {
		if name != "" && !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept
}
