package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// File is a path, and what writes its contents, which is buffered.
type File struct {
	Path string
	Fill func(io.Writer) error
}

// Bytes returns a file with the given contents.
func Bytes(path string, contents []byte) File {
	return File{path, func(w io.Writer) error {
		_, err := w.Write(contents)
		return err
	}}
}

// Write replaces the file at path with what fill writes, which is buffered. If anything fails, the old file stays.
// A file that is replaced keeps its permissions, and a symbolic link keeps pointing at it.
// A device or a named pipe cannot be replaced, and is written directly.
func Write(path string, fill func(io.Writer) error) error { return WriteTogether(File{path, fill}) }

// WriteTogether is [Write] for several files. None is replaced until all are on the disk.
func WriteTogether(files ...File) error {
	staged := make([]string, len(files))
	defer func() {
		for _, name := range staged {
			if name != "" {
				_ = os.Remove(name)
			}
		}
	}()
	for i, f := range files {
		var err error
		if staged[i], err = f.stage(); err != nil {
			return fmt.Errorf("writing %s: %w", f.Path, cause(err, staged[i]))
		}
	}
	for i, f := range files {
		if staged[i] == "" {
			continue
		}
		if err := os.Rename(staged[i], resolve(f.Path)); err != nil {
			return fmt.Errorf("writing %s: %w", f.Path, errors.Unwrap(err))
		}
		syncFolder(filepath.Dir(staged[i]))
		staged[i] = ""
	}
	return nil
}

// stage writes the contents beside the file, and returns their name, also with an error. It is "" if they went to the
// path itself.
func (f File) stage() (name string, err error) {
	old, err := os.Stat(f.Path)
	exists := err == nil
	if exists && !old.Mode().IsRegular() {
		file, err := os.OpenFile(f.Path, os.O_WRONLY, 0)
		if err != nil {
			return "", errors.Unwrap(err)
		}
		return "", errors.Join(buffered(file, f.Fill), file.Close())
	}
	file, err := createBeside(f.Path)
	if err != nil {
		return "", err
	}
	defer func() {
		if name == "" { // Fill has panicked
			_ = file.Close()
			_ = os.Remove(file.Name())
		}
	}()
	if exists {
		_ = file.Chmod(old.Mode().Perm()) // Some file systems have no permissions.
	}
	if err = buffered(file, f.Fill); err == nil {
		err = file.Sync()
	}
	if closing := file.Close(); err == nil {
		err = closing
	}
	return file.Name(), err
}

// Check reports why a file could not be written at path, if it could not. It changes nothing.
func Check(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("cannot write %s: it is a folder", path)
	} else if err == nil && !info.Mode().IsRegular() {
		return nil
	}
	probe, err := createBeside(path)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// Tidy removes what killed writers of a file have left beside it. Nobody may be writing it.
func Tidy(path string) {
	dir, prefix := temporary(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// temporary says where a file's contents are staged. Its name may be too long to add to, so its checksum stands for it.
func temporary(path string) (dir, prefix string) {
	path = resolve(path)
	return filepath.Dir(path), fmt.Sprintf(".tmp-%08x-", crc32.ChecksumIEEE([]byte(filepath.Base(path))))
}

func createBeside(path string) (*os.File, error) {
	dir, prefix := temporary(path)
	name := filepath.Join(dir, prefix+rand.Text())
	// os.CreateTemp would make the file private, whatever the umask says.
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return file, cause(err, name)
}

// resolve follows symbolic links, so that they keep pointing at the file.
func resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func buffered(f *os.File, fill func(io.Writer) error) error {
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		return err
	}
	return w.Flush()
}

// cause reduces a failure of the temporary file to its reason, since that name means nothing to the user.
func cause(err error, temporary string) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok && e.Path == temporary {
		return e.Err
	}
	return err
}

// syncFolder makes a rename outlast a power cut, on the systems that can sync a folder.
func syncFolder(dir string) {
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync()
		_ = d.Close()
	}
}
