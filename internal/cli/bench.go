package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/kiln/kiln/internal/job"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bench"
)

func init() { register[benchCommand]("bench", "Time whole training steps of standard workloads.") }

type benchCommand struct {
	Device     job.Device      `default:"auto" placeholder:"NAME" help:"${bench_device}"`
	JSON       bool            `help:"Print the figures as JSON."`
	Batch      *int            `min:"1" placeholder:"N" help:"Examples in a batch (default: the workload's own)."`
	Scale      *float64        `placeholder:"X" help:"Multiply the batch by this, such as 0.5 or 2."`
	Inference  bool            `help:"Time the forward pass alone."`
	Profile    string          `placeholder:"FILE" help:"${bench_profile}"`
	Overwrite  bool            `help:"Let --profile replace a file that is not a trace."`
	Memory     job.MemoryFlags `embed:""`
	Algorithms job.TuningFlags `embed:"" group:"GPU algorithms"`
	Cases      []string        `arg:"" optional:"" placeholder:"WORKLOAD:PRECISION" help:"${bench_cases}"`
}

func (*benchCommand) Help() string {
	return "A step is forward, loss, backward and update, on random inputs that are already on the device. " +
		"For embed, prompt, token, decode1 and decode32 it is one forward pass. " +
		"The figure is the median of seven blocks of about 0.15 s.\n\nExample:\n\n    kiln bench --json dnn:tf32 " +
		"dnn:bf16"
}

func (c *benchCommand) Validate() error {
	if c.Scale != nil && !(*c.Scale > 0 && *c.Scale <= math.MaxFloat64) {
		return fmt.Errorf("--scale is %v, and must be more than 0, and finite", *c.Scale)
	}
	c.Cases = bench.Expand(c.Cases)
	for _, name := range c.Cases {
		if _, err := bench.Parse(name); err != nil {
			return err
		}
	}
	return nil
}

func (c *benchCommand) run(ctx context.Context, con *job.Console) error {
	// This engine holds the device, and its claim, while each case gets a fresh one so that its memory is its own.
	opened := time.Now()
	holder, err := kiln.Open(string(c.Device), kiln.Logger(con.Log))
	if err != nil {
		return err
	}
	defer holder.Close()
	opening := time.Since(opened)
	if len(c.Cases) == 0 {
		c.Cases = bench.DefaultCases(holder.GPU() != nil)
	}
	for _, name := range c.Cases {
		if err := c.trace(name).CheckWritable(); err != nil {
			return err
		}
	}
	con.Printf("device %s (%s)", holder.Device(), holder.Hardware())
	results := map[string]bench.Result{}
	for _, name := range c.Cases {
		r, err := c.measure(ctx, con, name, holder.Device(), opening)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		results[name] = r
		line := fmt.Sprintf("%-14s %9.3f ms  (%.3f to %.3f)  %6d MiB  first step %.1f s",
			name, r.MS, r.Min, r.Max, r.PeakMiB, r.FirstStepS)
		if c.JSON {
			con.Printf("%s", line)
		} else {
			fmt.Fprintln(con.Stdout, line)
		}
	}
	if !c.JSON {
		return nil
	}
	return json.NewEncoder(con.Stdout).Encode(map[string]any{"hardware": holder.Hardware(), "cases": results})
}

// trace returns the file for a case's profile.
func (c *benchCommand) trace(name string) job.Output {
	path, ending := c.Profile, filepath.Ext(c.Profile)
	if path != "" && len(c.Cases) > 1 {
		path = strings.TrimSuffix(path, ending) + "-" + strings.ReplaceAll(name, ":", "-") + ending
	}
	return job.TraceFile(path, c.Overwrite)
}

func (c *benchCommand) measure(
	ctx context.Context, con *job.Console, name, device string, opening time.Duration,
) (r bench.Result, err error) {
	chosen, err := bench.Parse(name)
	if err != nil {
		return r, err
	}
	chosen.Inference, chosen.Batch = c.Inference, job.Or(c.Batch, chosen.Batch)
	if c.Scale != nil {
		chosen.ScaleBatch(*c.Scale)
	}
	opened := time.Now().Add(-opening)
	log := &mutedHandler{con.Log.Handler(), true} // the device has been announced, and this process has claimed it
	eng, err := kiln.Open(device, kiln.Logger(slog.New(log)))
	if err != nil {
		return r, err
	}
	defer eng.Close()
	log.muted = false
	r, trial, err := chosen.Measure(ctx, eng, opened, append(c.Algorithms.Options(), c.Memory.Option())...)
	if err != nil || c.Profile == "" {
		return r, err
	}
	profile, err := eng.StartProfile()
	if err != nil {
		return r, err
	}
	_, err = trial.Steps(ctx, 10)
	_, writing := job.EndProfile(con, profile, c.trace(name))
	return r, errors.Join(err, writing)
}

type mutedHandler struct {
	slog.Handler
	muted bool
}

func (h *mutedHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return !h.muted && h.Handler.Enabled(ctx, level)
}
