package demo

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unicode/utf8"
)

const (
	leastText    = 2048 // bytes
	heldOutShare = 16   // one part in this many
)

// Source is a tree of files to learn from.
type Source struct {
	Name  string
	Files fs.FS
	// GoOnly leaves out all but Go that people wrote: no tests, vendored packages or generated tables.
	GoOnly bool
}

// Toolchain returns the source of Go's own library and tools, if this machine has it.
func Toolchain(ctx context.Context) (_ Source, found bool) {
	root := os.Getenv("GOROOT")
	if root == "" {
		cmd := exec.CommandContext(ctx, "go", "env", "GOROOT")
		cmd.Env = append(os.Environ(), "GOTOOLCHAIN=local") // or a go.mod nearby could start a download
		out, err := cmd.Output()
		if err != nil {
			return Source{}, false
		}
		root = strings.TrimSpace(string(out))
	}
	dir := filepath.Join(root, "src")
	_, err := os.Stat(filepath.Join(dir, "fmt", "print.go"))
	return Source{Name: dir, Files: os.DirFS(dir), GoOnly: true}, root != "" && err == nil
}

// corpus is the text of some files, end to end.
type corpus struct {
	training, heldOut []byte
	files             int
}

// read takes up to limit bytes from text files all over the tree, the same ones each time. It holds out whole files
// or, where those would be too little or too much, the end of the text. It calls skip for what cannot be read.
func (s Source) read(ctx context.Context, limit int, skip func(error)) (c corpus, err error) {
	paths, err := s.list(ctx, skip)
	if err != nil {
		return c, err
	}
	rand.New(rand.NewPCG(0, 0)).Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	var all []byte
	var starts []int
	for _, path := range paths {
		if err := ctx.Err(); err != nil {
			return c, err
		}
		if limit-len(all) < utf8.UTFMax {
			break
		}
		if text, err := s.text(path, limit-len(all)); err != nil {
			skip(err)
		} else if len(text) > 0 {
			starts, all = append(starts, len(all)), append(all, text...)
		}
	}
	if len(all) < leastText {
		return c, fmt.Errorf("%s has %d bytes of UTF-8 text, and the demo needs at least %d",
			s.Name, len(all), leastText)
	}
	share := len(all) / heldOutShare
	cut := len(all) - share
	for _, start := range starts {
		if held := len(all) - start; share <= held && held <= 3*share {
			cut = start
		}
	}
	return corpus{all[:cut], all[cut:], len(starts)}, nil
}

func (s Source) list(ctx context.Context, skip func(error)) (paths []string, err error) {
	err = fs.WalkDir(s.Files, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil && path == ".":
			return fmt.Errorf("%s: %w", s.Name, err)
		case err != nil:
			skip(err)
		case path == ".":
		case s.ignores(entry) && entry.IsDir():
			return fs.SkipDir
		case !s.ignores(entry) && entry.Type().IsRegular():
			paths = append(paths, path)
		}
		return ctx.Err()
	})
	return paths, err
}

func (s Source) ignores(entry fs.DirEntry) bool {
	name := entry.Name()
	switch {
	case strings.HasPrefix(name, "."):
		return true
	case entry.IsDir():
		return s.GoOnly && (name == "testdata" || name == "vendor" || name == "_gen")
	}
	return s.GoOnly && (!strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"))
}

// text returns up to limit bytes of a file, or nothing if its start shows that it is not the kind wanted.
func (s Source) text(path string, limit int) ([]byte, error) {
	file, err := s.Files.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, int64(min(limit, 1024))))
	if err != nil {
		return nil, err
	}
	// The last character may be cut off.
	binary := bytes.IndexByte(head, 0) >= 0 || len(head)-len(bytes.ToValidUTF8(head, nil)) >= utf8.UTFMax
	if binary || s.GoOnly && bytes.Contains(head, []byte("DO NOT EDIT")) {
		return nil, nil
	}
	rest, err := io.ReadAll(io.LimitReader(file, int64(limit-len(head))))
	return append(head, rest...), err
}

// prompt returns what the sample starts with: a function if the text is Go, and otherwise some held-out words.
func (c corpus) prompt() []byte {
	if bytes.Contains(c.heldOut, []byte("\nfunc ")) {
		return []byte("}\n\nfunc ")
	}
	return c.heldOut[:24]
}
