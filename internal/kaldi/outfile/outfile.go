// Package outfile looks after the files that a long run writes: it checks beforehand that they can be made, and
// replaces those that belong together only when all are whole.
package outfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/internal/atomicfile"
)

// Check reports why a file could not be written at path, if it could not. It changes nothing.
func Check(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("cannot write %s: it is a folder", path)
	} else if err == nil && !info.Mode().IsRegular() {
		return nil
	}
	probe, err := os.CreateTemp(filepath.Dir(resolve(path)), ".tmp-*")
	if err == nil {
		err = errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write %s: %w", path, cause.Err)
	}
	return err
}

// File is a path, and what writes its contents.
type File struct {
	Path string
	Fill func(io.Writer) error
}

// WriteTogether is [atomicfile.Write] for several files. If one cannot be written, none is replaced.
func WriteTogether(files ...File) error {
	if len(files) == 1 {
		return atomicfile.Write(files[0].Path, files[0].Fill)
	}
	var renames [][2]string
	defer func() {
		for _, r := range renames {
			_ = os.Remove(r[0])
		}
	}()
	for _, f := range files {
		path := resolve(f.Path)
		old, err := os.Stat(path)
		staged := path // a device or a named pipe cannot be replaced
		if err != nil || old.Mode().IsRegular() {
			staged = filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"-"+rand.Text())
			renames = append(renames, [2]string{staged, path})
		}
		if err := atomicfile.Write(staged, f.Fill); err != nil {
			return fmt.Errorf("writing %s: %w", f.Path, errors.Unwrap(err))
		}
		if err == nil && staged != path {
			_ = os.Chmod(staged, old.Mode().Perm()) // Some file systems have no permissions.
		}
	}
	for _, r := range renames {
		if err := os.Rename(r[0], r[1]); err != nil {
			return err
		}
	}
	return nil
}

// resolve follows symbolic links, so that they keep pointing at the file.
func resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
