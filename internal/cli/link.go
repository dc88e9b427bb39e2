package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/kiln/kiln/internal/job"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln/internal/kaldi/tools"
)

func init() { register[linkCommand]("link", "Make links to kiln under the names of Kaldi's tools.") }

// kaldiTool finds the tool that a command line names, through a link or as its first argument.
func kaldiTool(args []string) (name string, rest []string, found bool) {
	for i, arg := range args[:min(len(args), 2)] {
		if i == 0 {
			arg = strings.TrimSuffix(filepath.Base(arg), ".exe")
		}
		if tools.Summary(arg) != "" {
			return arg, args[i+1:], true
		}
	}
	return "", nil, false
}

// runKaldiTool catches no signal: like Kaldi's, a tool that waits on a pipe must end at the first.
func runKaldiTool(name string, args []string) int {
	return tools.Run(context.Background(), name, args, os.Stdin, os.Stdout, os.Stderr)
}

// kaldiToolHelp lists the tools in kiln's help. They parse their own arguments.
func kaldiToolHelp() (options []kong.Option) {
	for _, name := range tools.Names() {
		options = append(options, kong.DynamicCommand(name, tools.Summary(name), "Kaldi's tools:", &struct{}{}))
	}
	return options
}

type linkCommand struct {
	Dir string `arg:"" help:"The folder for the links, which is made if need be."`
}

func (*linkCommand) Help() string {
	return `With that folder before Kaldi's on PATH, an nnet1 recipe trains with kiln. Links to kiln that are there ` +
		`already are renewed; any other file of a tool's name is an error.

Example:

  kiln link ~/kiln-tools
  export PATH=~/kiln-tools:$PATH    # at the end of the recipe's path.sh`
}

func (c *linkCommand) run(_ context.Context, con *job.Console) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	link, suffix := os.Symlink, ""
	if runtime.GOOS == "windows" { // where a symbolic link takes a privilege
		link, suffix = os.Link, ".exe"
	}
	var paths []string
	for _, name := range tools.Names() {
		path := filepath.Join(c.Dir, name+suffix)
		if !replaceable(path, self) {
			return fmt.Errorf("%s exists and is no link to kiln; choose a folder of its own for the links", path)
		}
		paths = append(paths, path)
	}
	if err := os.MkdirAll(c.Dir, 0o777); err != nil {
		return err
	}
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := link(self, path); err != nil {
			return err
		}
	}
	_, err = fmt.Fprintf(con.Stdout, "%d links in %s; put it before Kaldi's folders on PATH\n", len(paths), c.Dir)
	return err
}

// replaceable reports whether path is free, or a link to this program or to another of its name.
func replaceable(path, self string) bool {
	if target, err := os.Readlink(path); err == nil {
		return filepath.Base(target) == filepath.Base(self)
	}
	there, err := os.Stat(path)
	if err != nil {
		return true
	}
	program, err := os.Stat(self)
	return err == nil && os.SameFile(there, program)
}
