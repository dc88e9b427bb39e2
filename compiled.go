package kiln

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// compiled is a program for one set of input types.
type compiled struct {
	step            *engine.Step
	inputs, results []ir.Type
	kept            map[string]*Var
	users           int // guarded by the program's mu: runs under way, and one for being among its variants
}

func (r *recording) compile(ctx context.Context, e *Engine, config compileConfig) (*compiled, error) {
	if config.backend.Tuning > backend.Deterministic {
		return nil, fmt.Errorf("%d is not a way of tuning", config.backend.Tuning)
	}
	if dir := os.Getenv("KILN_DUMP"); dir != "" && config.backend.Dump == nil {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return nil, fmt.Errorf("KILN_DUMP: %w", err)
		}
		file, err := os.CreateTemp(dir, "program-*.txt")
		if err != nil {
			return nil, fmt.Errorf("KILN_DUMP: %w", err)
		}
		defer func() { _ = file.Close() }()
		config.backend.Dump = file
	}
	constants := !config.mode.training && !config.backend.Unfused && e.Device() != "ref"
	step, err := e.core.Compile(ctx, r.graph, r.Trace, config.backend, constants)
	if err != nil {
		return nil, err
	}
	if step.Note != "" {
		e.logger.Info(step.Note)
	}
	return &compiled{step: step, inputs: r.graph.Inputs, results: r.results, kept: r.kept}, nil
}

// execute queues the step, on the engine's variables or those of a state.
func (c *compiled) execute(ctx context.Context, e *Engine, state *State, out, in []*Array) (err error) {
	arrays := slices.Concat(in, out)
	values := make([]backend.Value, len(arrays), len(arrays)+2)
	for i, a := range arrays {
		if i >= len(in) {
			values[i].Host = a.host
		} else if a.engine != e { // on the host, or brought there from another engine
			values[i].Host, err = a.bytes(ctx)
			if err != nil {
				return fmt.Errorf("input %d: %w", i, err)
			}
		}
	}
	run, err := e.core.Execute(ctx, c.step, state.inner(), func() (_, _ []backend.Value, _ error) {
		for i, a := range arrays {
			if a.engine == e && a.buffer == nil {
				return nil, nil, errFreed
			} else if a.engine == e {
				values[i].Device = a.buffer
			}
		}
		return values[:len(in)], values[len(in):], nil
	})
	for i := 0; run != nil && i < len(out); i++ {
		out[i].run = run
	}
	return err
}

func checkResults(e *Engine, want []ir.Type, out, in []*Array) error {
	if len(out) != len(want) {
		return fmt.Errorf("the program has %d results, and there are %d arrays for them", len(want), len(out))
	}
	for i, a := range out {
		switch err := a.check(); {
		case err != nil:
			return fmt.Errorf("result %d: %w", i, err)
		case !a.typ.Same(want[i]):
			return fmt.Errorf("result %d is %v, and its array is %v", i, want[i], a.typ)
		case a.engine != nil && a.engine != e:
			return fmt.Errorf("the array for result %d is on another engine", i)
		case slices.ContainsFunc(slices.Concat(out[:i], in), a.overlaps):
			return fmt.Errorf("the array for result %d is also an input or another result", i)
		case a.engine == nil:
			_ = a.run.Finish(context.Background()) // so that the earlier run does not fill it later
		}
	}
	return nil
}
