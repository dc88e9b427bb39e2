package atomicfile

import (
	"bufio"
	"cmp"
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

// File is a path, and what writes its contents, which is buffered. With no Fill, it is a file that must not exist.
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
func Write(path string, fill func(io.Writer) error) error {
	if err := replace([]File{{Resolve(path), fill}}); err != nil {
		return fmt.Errorf("writing %s: %w", path, errors.Unwrap(err))
	}
	return nil
}

// Replace is like [Write], but replaces a symbolic link and leaves its target alone.
//
// Several files are a set that is valid only with the last, such as a model after its transform. Nothing changes until
// all are on the disk. The old last file then goes first and the new one comes last, so a kill never leaves a mixed set
// that looks whole.
func Replace(files ...File) error {
	if err := replace(files); err != nil {
		return fmt.Errorf("writing %w", err)
	}
	return nil
}

func replace(files []File) error {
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
		staged[i], err = f.stage()
		if err != nil {
			return fmt.Errorf("%s: %w", f.Path, cause(err, staged[i]))
		}
	}
	if last := len(files) - 1; last > 0 && staged[last] != "" {
		files, staged = append([]File{{Path: files[last].Path}}, files...), append([]string{""}, staged...)
	}
	for i, f := range files {
		if err := f.commit(staged[i]); err != nil {
			return fmt.Errorf("%s: %w", f.Path, errors.Unwrap(err))
		}
		staged[i] = ""
		syncFolder(filepath.Dir(f.Path))
	}
	return nil
}

// commit moves the staged contents into place, or removes a file that has none.
func (f File) commit(staged string) error {
	if staged != "" {
		return os.Rename(staged, f.Path)
	}
	if f.Fill != nil {
		return nil
	}
	if err := os.Remove(f.Path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// stage writes the contents beside the file, and returns their name, also with an error. It is "" if there are none, or
// if they went to the path itself.
func (f File) stage() (name string, err error) {
	if f.Fill == nil {
		return "", nil
	}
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
	if own, err := os.Lstat(f.Path); err == nil && exists && own.Mode().IsRegular() {
		_ = file.Chmod(old.Mode().Perm()) // Some file systems have no permissions.
	}
	err = buffered(file, f.Fill)
	if err == nil {
		err = file.Sync()
	}
	return file.Name(), cmp.Or(err, file.Close())
}

// Check reports why [Replace] could not write a file at path, if it could not. It changes nothing.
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
			_ = os.Remove(dir + entry.Name())
		}
	}
}

// temporary says where a file's contents are staged. Its name may be too long to add to, so its checksum stands for it.
func temporary(path string) (dir, prefix string) {
	dir, _ = filepath.Split(path) // not cleaned, since "link/.." is not "."
	return cmp.Or(dir, "."+string(filepath.Separator)), fmt.Sprintf(".tmp-%08x-",
		crc32.ChecksumIEEE([]byte(filepath.Base(path))))
}

func createBeside(path string) (*os.File, error) {
	dir, prefix := temporary(path)
	name := dir + prefix + rand.Text()
	// os.CreateTemp would make the file private, whatever the umask says.
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return file, cause(err, name)
}

// Resolve follows symbolic links, and returns the path that [Write] replaces.
func Resolve(path string) string {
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

// ReplaceInFolders is [Replace], which first makes the files' folders.
func ReplaceInFolders(files ...File) error {
	for _, file := range files {
		if file.Fill == nil {
			continue
		}
		if err := os.MkdirAll(filepath.Dir(file.Path), 0o777); err != nil {
			return err
		}
	}
	return Replace(files...)
}
