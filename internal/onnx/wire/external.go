package wire

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/raw"
)

// locate returns a folder and, inside it, the file that a model names. With links followed, that must lie in or below
// the model's folder, or beside the file that the model itself is a link to, as in Hugging Face's cache.
func locate(model, name string) (folder, file string, err error) {
	if !filepath.IsLocal(name) {
		return "", "", fmt.Errorf("its file %q is outside the model's folder", name)
	}
	model, err = besideItsFile(model, name)
	if err != nil {
		return "", "", err
	}
	named, _ := filepath.Split(model) // Dir would drop a ".." that follows a link
	paths := []string{named + ".", named + filepath.Clean(name), model}
	for i := range paths {
		paths[i], err = resolve(paths[i])
		if err != nil {
			return "", "", err
		}
	}
	folder, target, store := paths[0], paths[1], filepath.Dir(paths[2])
	if filepath.Dir(target) == store {
		folder = store
	}
	file, err = filepath.Rel(folder, target)
	if err != nil || !filepath.IsLocal(file) {
		return "", "", fmt.Errorf("its file %q is a link that escapes from the model's folder, to %s", name, target)
	}
	return folder, file, nil
}

// besideItsFile returns the first path of a model that has a named file in its folder. It follows a link only to
// another link, as to a model in Hugging Face's cache, where the last target lies among files that are not its own.
func besideItsFile(model, name string) (string, error) {
	const maxLinks = 40
	for links := 0; ; links++ {
		folder, _ := filepath.Split(model)
		_, missing := os.Stat(folder + filepath.Clean(name))
		if !errors.Is(missing, fs.ErrNotExist) {
			return model, nil
		}
		target, err := os.Readlink(model)
		if err != nil {
			return "", fmt.Errorf("its file %q is not beside the model: %w", name, errors.Unwrap(missing))
		}
		if !filepath.IsAbs(target) {
			target = folder + target
		}
		if _, err := os.Readlink(target); err != nil || links == maxLinks {
			return "", fmt.Errorf("its file %q is not beside the link %s: %w", name, model, errors.Unwrap(missing))
		}
		model = target
	}
}

// resolve returns an absolute path that has no links.
func resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = here + string(filepath.Separator) + path
	}
	return filepath.EvalSymlinks(path)
}

// rereads is how many times over a model's tensors may cover an external file, which tied weights do.
const rereads = 4

func (r *reader) external(where map[string]string, size int64) ([]byte, error) {
	name := where["location"]
	if r.path == "" {
		return nil, fmt.Errorf("it is in the file %q, and the model has no folder", name)
	}
	folder, inside, err := locate(r.path, name)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(folder, inside)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	span := map[string]int64{"offset": 0, "length": size}
	for _, key := range []string{"offset", "length"} {
		text, given := where[key]
		if !given {
			continue
		}
		span[key], err = strconv.ParseInt(text, 10, 64)
		if err != nil || span[key] < 0 {
			return nil, fmt.Errorf("its %s is %q", key, text)
		}
	}
	r.taken[path] += size
	r.loaded += size
	switch {
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%q is not a plain file", name)
	case span["length"] != size:
		return nil, fmt.Errorf("it takes %d bytes, but its length is %d", size, span["length"])
	case size > info.Size()-span["offset"]:
		return nil, fmt.Errorf("%q is cut off: it has %d bytes, and %d are needed from %d on",
			name, info.Size(), size, span["offset"])
	case r.taken[path] > rereads*info.Size():
		return nil, fmt.Errorf("the tensors in %q add up to more than %d times its size", name, rereads)
	case backend.CheckHostMemory(r.loaded) != nil:
		return nil, fmt.Errorf("with it the weights take %d MiB, which is more than this machine's memory",
			r.loaded>>20)
	}
	file, err := os.OpenInRoot(folder, inside)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := raw.Make(int(size))
	_, err = io.ReadFull(io.NewSectionReader(file, span["offset"], size), data)
	return data, err
}
