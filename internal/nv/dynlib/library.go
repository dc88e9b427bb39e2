package dynlib

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Spec says how to find one library.
type Spec struct {
	Name        string   // for messages: "cuBLASLt"
	Files       []string // versioned file names, the preferred first
	Companions  []string // patterns of files beside the library that it opens by bare name
	WithDriver  bool     // it is installed with the driver, never with a toolkit
	InstallHint string   // how to install it

	// Check, if set, can refuse a file, so that the search goes on. It must not call [Open].
	Check func(*Candidate) error
}

// Library is an open library.
type Library struct {
	Path string // the file that was opened
}

// NotFoundError tells where a library was looked for.
type NotFoundError struct {
	Spec    Spec
	Tried   []string // folders, and the loader's path
	Refused []string // files that exist but cannot be used, each with the reason
}

func (e *NotFoundError) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s not found: tried %s in %s", e.Spec.Name, strings.Join(e.Spec.Files, ", "),
		strings.Join(e.Tried, ", "))
	for _, reason := range e.Refused {
		b.WriteString("; " + reason)
	}
	fmt.Fprintf(&b, "; %s, or name its folder in %s", e.Spec.InstallHint, PathVar)
	return b.String()
}

var (
	openMu sync.Mutex
	chosen string // the source of the first library that is not the driver's
)

// Open loads the first file of spec that has every function that procs needs and passes its Check, and binds procs to
// it. Its error is a [*NotFoundError].
func Open(spec Spec, procs *Table) (*Library, error) {
	openMu.Lock()
	defer openMu.Unlock()
	missing := &NotFoundError{Spec: spec}
	for _, src := range searchOrder(spec.WithDriver, chosen) {
		for _, dir := range src.dirs {
			if dir == loaderDir {
				missing.Tried = append(missing.Tried, src.name)
			} else if !slices.Contains(missing.Tried, dir) {
				missing.Tried = append(missing.Tried, dir)
			}
		}
		for _, file := range spec.Files {
			for _, dir := range src.dirs {
				lib, err := openIn(dir, file, spec, procs)
				if err != nil && !slices.Contains(missing.Refused, err.Error()) {
					missing.Refused = append(missing.Refused, err.Error())
				}
				if lib == nil {
					continue
				}
				if chosen == "" && !spec.WithDriver && src.name != PathVar {
					chosen = src.name
				}
				return lib, nil
			}
		}
	}
	return nil, missing
}

// openIn returns neither a library nor an error if the file is not there.
func openIn(dir, file string, spec Spec, procs *Table) (*Library, error) {
	path := file
	if dir != loaderDir {
		var err error
		path, err = filepath.Abs(filepath.Join(dir, file))
		if err != nil || !exists(path) {
			return nil, nil
		}
		openCompanions(filepath.Dir(path), spec.Companions)
	}
	handle, err := open(path)
	if err != nil {
		if dir == loaderDir && isAbsent(file, err) {
			return nil, nil
		}
		return nil, fmt.Errorf("%s does not load: %w", path, err)
	}
	addrs, err := procs.lookUp(handle)
	if err != nil {
		closeLibrary(handle)
		return nil, fmt.Errorf("%s is too old: %w", path, err)
	}
	if dir == loaderDir {
		if full := pathOf(handle, slices.Max(append(addrs, 0))); full != "" {
			path = full
			openCompanions(filepath.Dir(path), spec.Companions)
		}
	}
	if spec.Check != nil {
		candidate := &Candidate{path, []uintptr{handle}}
		if err := spec.Check(candidate); err != nil {
			candidate.close()
			return nil, fmt.Errorf("%s cannot be used: %w", path, err)
		}
	}
	procs.bind(addrs)
	return &Library{Path: path}, nil
}

// openCompanions keeps a library with no search path of its own from picking up another install's files.
func openCompanions(dir string, patterns []string) {
	for _, pattern := range patterns {
		for _, path := range glob(dir, pattern) {
			_, _ = open(path) // the library itself reports a companion that it cannot do without
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
