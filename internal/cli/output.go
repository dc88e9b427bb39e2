package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/internal/format/atomicfile"
)

// output is a file that a flag tells a command to write.
//
// Models come in too many formats to be recognised, so the rule is the other way round: without --overwrite, a file is
// replaced only if it is empty, or is what this flag writes.
type output struct {
	flag, path string
	overwrite  bool
	inputs     []string // the files that the command reads
	// earlier reports whether a file holds an earlier output of this kind, which is what describes.
	earlier func(r *bufio.Reader) bool
	what    string
}

// check reports why the file may not be replaced, if it may not.
func (o output) check() error {
	found, err := os.Stat(o.path)
	if o.overwrite || err != nil || !found.Mode().IsRegular() || found.Size() == 0 {
		return nil
	}
	if err := checkApart(o.flag, o.path, o.inputs); err != nil {
		return err
	}
	file, err := os.Open(o.path)
	if err != nil {
		return fmt.Errorf("%s: %w", o.flag, err)
	}
	defer file.Close()
	if o.earlier(bufio.NewReader(file)) {
		return nil
	}
	return fmt.Errorf("%s would replace %s, which is not %s; choose another name, or add --overwrite", o.flag, o.path, o.what)
}

// checkWritable is check for a command that has long work to do first.
func (o output) checkWritable() error {
	path := o.path
	if o.followsLinks() {
		path = atomicfile.Resolve(path)
	}
	if err := atomicfile.Check(path); err != nil {
		return fmt.Errorf("%s: %w", o.flag, err)
	}
	return o.check()
}

// followsLinks is true of /dev/stdout and the like even under --overwrite.
func (o output) followsLinks() bool {
	dir := filepath.Dir(o.path)
	return !o.overwrite || dir == "/dev" || dir == "/dev/fd"
}

// write writes the file whole or not at all.
func (o output) write(fill func(io.Writer) error) error {
	if err := o.check(); err != nil {
		return err
	}
	if o.followsLinks() {
		return atomicfile.Write(o.path, fill)
	}
	return atomicfile.Replace(atomicfile.File{Path: o.path, Fill: fill})
}

// checkApart returns an error if a flag's file is one that the command reads, under any name.
func checkApart(flag, path string, inputs []string) error {
	for _, input := range inputs {
		if sameFile(input, path) {
			return fmt.Errorf("%s would replace %s, which this command reads; choose another name, or add --overwrite", flag, input)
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
