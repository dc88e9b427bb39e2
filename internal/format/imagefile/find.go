package imagefile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	plainEndings = []string{".png", ".jpg", ".jpeg"}
	// A file with one of these endings is an image, if only a broken one.
	imageEndings = append([]string{".jpe", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff"}, plainEndings...)
	// Cameras' raw files start as a TIFF does, but the image that a TIFF reader finds in them is a thumbnail.
	rawEndings = []string{".3fr", ".arw", ".cr2", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".pef", ".sr2", ".srw"}
)

func ending(path string) string { return strings.ToLower(filepath.Ext(path)) }

// isImage reports whether a file is named as an image, or starts as one.
func isImage(path string) (is bool) {
	if slices.Contains(imageEndings, ending(path)) {
		return true
	}
	inspect(path, func(f file) {
		_, err := f.format()
		is = err == nil && !slices.Contains(rawEndings, ending(path))
	})
	return is
}

// Find returns the images at any depth under dir, and the other files, each in the order of their names.
// It leaves out hidden files and folders, and follows links, except to a folder that it is already inside.
func Find(dir string) (images, others []string, err error) { return find(dir, nil) }

func find(dir string, inside []os.FileInfo) (images, others []string, err error) {
	info, err := os.Stat(dir)
	if err != nil || slices.ContainsFunc(inside, func(outer os.FileInfo) bool { return os.SameFile(outer, info) }) {
		return nil, nil, err
	}
	files, folders, err := List(dir)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range files {
		if path := filepath.Join(dir, name); isImage(path) {
			images = append(images, path)
		} else {
			others = append(others, path)
		}
	}
	for _, name := range folders {
		moreImages, moreOthers, err := find(filepath.Join(dir, name), append(inside, info))
		if err != nil {
			return nil, nil, err
		}
		images, others = append(images, moreImages...), append(others, moreOthers...)
	}
	return images, others, nil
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
