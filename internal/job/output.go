package job

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/internal/format/atomicfile"
)

// Output is a file that a flag tells a command to write.
//
// Models come in too many formats to be recognised, so the rule is the other way round: without --overwrite, a file is
// replaced only if it is empty, or is what this flag writes.
type Output struct {
	Flag, Path string
	Overwrite  bool
	Inputs     []string                      // the files that the command reads
	What       string                        // the flag writes, as in "a trace"
	Matches    func(file *bufio.Reader) bool // reports whether a file is that
}

// Check reports why the file may not be replaced, if it may not.
func (o Output) Check() error {
	found, err := os.Stat(o.Path)
	if o.Overwrite || err != nil || !found.Mode().IsRegular() || found.Size() == 0 {
		return nil
	}
	if err := checkApart(o.Flag, o.Path, o.Inputs); err != nil {
		return err
	}
	file, err := os.Open(o.Path)
	if err != nil {
		return fmt.Errorf("%s: %w", o.Flag, err)
	}
	defer file.Close()
	if o.Matches(bufio.NewReader(file)) {
		return nil
	}
	return fmt.Errorf("%s would replace %s, which is not %s; choose another name, or add --overwrite",
		o.Flag, o.Path, o.What)
}

// CheckWritable is Check for a command that has long work to do first. An empty path passes.
func (o Output) CheckWritable() error {
	path := o.Path
	if path == "" {
		return nil
	}
	if o.followsLinks() {
		path = atomicfile.Resolve(path)
	}
	if err := atomicfile.Check(path); err != nil {
		return fmt.Errorf("%s: %w", o.Flag, err)
	}
	return o.Check()
}

// followsLinks is true of /dev/stdout and the like even under --overwrite.
func (o Output) followsLinks() bool {
	dir := filepath.Dir(o.Path)
	return !o.Overwrite || dir == "/dev" || dir == "/dev/fd"
}

// Write writes the file whole or not at all.
func (o Output) Write(fill func(io.Writer) error) error {
	if err := o.Check(); err != nil {
		return err
	}
	if o.followsLinks() {
		return atomicfile.Write(o.Path, fill)
	}
	return atomicfile.Replace(atomicfile.File{Path: o.Path, Fill: fill})
}

// checkApart returns an error if a flag's file is one that the command reads, under any name.
func checkApart(flag, path string, inputs []string) error {
	for _, input := range inputs {
		if sameFile(input, path) {
			return fmt.Errorf("%s would replace %s, which this command reads; choose another name, or add --overwrite",
				flag, input)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// namesFileIn reports whether a path, as it is or through links, is that of a file in dir. The file need not exist.
func namesFileIn(path, dir, name string) bool {
	is := func(path string) bool {
		folder, base := filepath.Split(path)
		return base == name && sameFile(folder+".", dir)
	}
	return is(path) || is(atomicfile.Resolve(path))
}

// WriteFolder writes a set of files into the folder of --out. Without overwrite, it changes none that is there.
func WriteFolder(dir string, files []atomicfile.File, overwrite bool) error {
	for i, file := range files {
		files[i].Path = filepath.Join(dir, file.Path)
		output := Output{Flag: "--out", Path: files[i].Path, Overwrite: overwrite, What: "part of this model"}
		output.Matches = func(found *bufio.Reader) bool {
			theirs, ours := sha256.New(), sha256.New()
			_, err := found.WriteTo(theirs)
			return err == nil && file.Fill != nil && file.Fill(ours) == nil &&
				bytes.Equal(theirs.Sum(nil), ours.Sum(nil))
		}
		if err := output.Check(); err != nil {
			return err
		}
	}
	return atomicfile.ReplaceInFolders(files...)
}
