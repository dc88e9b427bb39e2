package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job/report"
)

func init() {
	register("report", "Lay training runs side by side in one HTML page.", func() command { return &reportCommand{} })
}

type reportCommand struct {
	Out  string   `default:"runs.html" placeholder:"FILE" help:"The page to write, or - for standard output (default: runs.html)."`
	Dirs []string `arg:"" name:"dir" help:"The --out folders of runs, finished or not."`
}

func (*reportCommand) Help() string {
	return `The page has charts of loss, accuracy, learning rate and speed, and marks the options in which the runs differ. It is one file and needs no network.

Example:

  kiln report --out rates.html exp/fast exp/slow`
}

func (c *reportCommand) run(_ context.Context, con *console) error {
	var runs []report.Run
	for _, dir := range c.Dirs {
		run, err := report.Read(dir)
		if err != nil {
			return err
		}
		runs = append(runs, run)
	}
	write := func(w io.Writer) error { return report.WritePage(w, runs...) }
	if c.Out == "-" {
		return write(con.stdout)
	}
	if err := atomicfile.Write(c.Out, write); err != nil {
		return err
	}
	_, err := fmt.Fprintln(con.stdout, c.Out)
	return err
}
