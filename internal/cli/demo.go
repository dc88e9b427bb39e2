package cli

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/kiln/kiln/internal/job"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/demo"
)

// ownSource is what the demo learns from on a machine with no Go toolchain.
//
//go:embed *.go
var ownSource embed.FS

func init() {
	register[demoCommand]("demo", "Train a small transformer on text, and print what it writes.")
}

type demoCommand struct {
	Engine job.EngineFlags `embed:""`
	Time   *time.Duration  `placeholder:"DURATION" help:"${demo_time}"`
	Seed   uint64          `placeholder:"N" help:"${demo_seed}"`
	Dir    string          `arg:"" optional:"" help:"${demo_dir}"`
}

func (*demoCommand) Help() string {
	return "The model learns to predict the next byte. Its loss on held-out text goes to standard error as it falls, " +
		"and a sample to standard output. A GPU trains a larger model, in bf16, given a megabyte of text or more. " +
		"Hidden and binary files are left out, " +
		"and training ends early after twelve passes over a short text.\n\nExample:\n\n    kiln demo --time 1m ~/notes"
}

func (c *demoCommand) Validate() error {
	if c.Time != nil && *c.Time <= 0 {
		return errors.New("--time must be above 0")
	}
	return nil
}

func (c *demoCommand) run(ctx context.Context, con *job.Console) error {
	source, err := c.source(ctx)
	if err != nil {
		return err
	}
	eng, err := c.Engine.Open(con, kiln.BF16, kiln.Seed(c.Seed))
	if err != nil {
		return err
	}
	defer eng.Close()
	config := demo.Config{
		Source: source, Compile: c.Engine.Compile(), Seed: c.Seed, Printf: con.Printf, Duration: job.Or(c.Time, 0),
	}
	sample, err := demo.Run(ctx, eng, config)
	if err != nil {
		return err
	}
	con.Printf("a sample of what it writes:\n")
	_, err = fmt.Fprintln(con.Stdout, sample)
	return err
}

func (c *demoCommand) source(ctx context.Context) (demo.Source, error) {
	if c.Dir != "" {
		info, err := os.Stat(c.Dir)
		if err == nil && !info.IsDir() {
			err = fmt.Errorf("%s is not a folder", c.Dir)
		}
		return demo.Source{Name: c.Dir, Files: os.DirFS(c.Dir)}, err
	}
	if source, found := demo.Toolchain(ctx); found {
		return source, nil
	}
	return demo.Source{Name: "kiln's own source", Files: ownSource}, nil
}
