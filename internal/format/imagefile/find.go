package imagefile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Find returns the files at any depth under dir whose names end as a PNG's or a JPEG's, in the order of their names.
// It leaves out hidden files and folders, and follows links, except to a folder that it is already inside.
func Find(dir string) ([]string, error) { return find(dir, nil) }

func find(dir string, inside []os.FileInfo) (paths []string, err error) {
	info, err := os.Stat(dir)
	if err != nil || slices.ContainsFunc(inside, func(outer os.FileInfo) bool { return os.SameFile(outer, info) }) {
		return nil, err
	}
	files, folders, err := List(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range files {
		switch strings.ToLower(filepath.Ext(name)) {
		case ".png", ".jpg", ".jpeg":
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	for _, name := range folders {
		more, err := find(filepath.Join(dir, name), append(inside, info))
		if err != nil {
			return nil, err
		}
		paths = append(paths, more...)
	}
	return paths, nil
}

// List returns the sorted names in dir that are not hidden. A link counts as what it points to, and as a file if
// that is missing.
func List(dir string) (files, folders []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name, kind := entry.Name(), entry.Type()
		if kind&os.ModeSymlink != 0 {
			kind = 0
			if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
				kind = info.Mode().Type()
			}
		}
		switch {
		case strings.HasPrefix(name, "."):
		case kind.IsDir():
			folders = append(folders, name)
		case kind.IsRegular():
			files = append(files, name)
		}
	}
	return files, folders, err
}
