package dynlib

import (
	"fmt"
	"path/filepath"
	"slices"
)

// Candidate is a library that is open but not yet chosen. If it is refused it is closed, with all that was opened for
// it, so that the next one's files of the same names are not taken for loaded.
type Candidate struct {
	path    string
	handles []uintptr
}

// OpenPart opens a file that the library itself will need: the one beside it, or else the loader's.
func (c *Candidate) OpenPart(file string) error {
	path := filepath.Join(filepath.Dir(c.path), file)
	if !exists(path) {
		path = file
	}
	handle, err := open(path)
	if err != nil {
		return fmt.Errorf("it needs %s: %w", file, err)
	}
	c.handles = append(c.handles, handle)
	return nil
}

// Proc returns a function of the library's or of a part's, the last opened first. It may not be found.
func (c *Candidate) Proc(name string) *Proc {
	for _, handle := range slices.Backward(c.handles) {
		if addr := symbol(handle, name); addr != 0 {
			return &Proc{Name: name, addr: addr}
		}
	}
	return &Proc{Name: name}
}

func (c *Candidate) close() {
	for _, handle := range slices.Backward(c.handles) {
		closeLibrary(handle)
	}
}
