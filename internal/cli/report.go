package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/kiln/kiln/internal/job"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job/report"
)

func init() { register[reportCommand]("report", "Lay training runs side by side in one HTML page.") }

type reportCommand struct {
	Out       string   `default:"runs.html" placeholder:"FILE" help:"${report_out}"`
	Overwrite bool     `help:"Let --out replace a file that is not a page."`
	Dirs      []string `arg:"" name:"dir" help:"The --out folders of runs, finished or not."`
}

func (*reportCommand) Help() string {
	return `The page has charts of loss, accuracy, learning rate and speed, and marks the options in which the runs ` +
		`differ. It is one file and needs no network.

Example:

  kiln report --out rates.html exp/fast exp/slow`
}

func (c *reportCommand) run(_ context.Context, con *job.Console) error {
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
		return write(con.Stdout)
	}
	page := job.Output{Flag: "--out", Path: c.Out, Overwrite: c.Overwrite, What: "an HTML page", Matches: c.isPage}
	if err := page.Write(write); err != nil {
		return err
	}
	_, err := fmt.Fprintln(con.Stdout, c.Out)
	return err
}

// isPage goes by the file's start or, for other text, by its name at the end of any links.
func (c *reportCommand) isPage(r *bufio.Reader) bool {
	head, _ := r.Peek(headSize)
	if bytes.HasPrefix(bytes.ToLower(head), []byte("<!doctype html")) {
		return true
	}
	return filepath.Ext(atomicfile.Resolve(c.Out)) == ".html" && recognize(c.Out, head) == nil &&
		!bytes.Contains(head, []byte{0})
}
