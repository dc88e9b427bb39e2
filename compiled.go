package kiln

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// compiled is a program for one set of input types.
type compiled struct {
	*recording
	inputs []ir.Type
	exe    backend.Executable

	maker     *compiled // of its constants, if it has any
	keys      []compiler.Key
	constants map[*ir.Var]*Var

	users int // guarded by the program's mu: runs under way, and one for being among its variants

	// The engine's lock guards the rest: the values of its variables, as of one generation and for one state.
	generation int
	state      *State
	values     []*value
	buffers    []backend.Buffer
}

func (e *Engine) compile(ctx context.Context, r *recording, config compileConfig) (_ *compiled, err error) {
	defer recoverError(&err)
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
	c := &compiled{recording: r, inputs: r.graph.Inputs}
	if !config.mode.training && !config.backend.Unfused && e.Device() != "ref" {
		if err := e.splitConstants(ctx, c, config.backend); err != nil {
			return nil, err
		}
	}
	if c.exe, err = e.device.Compile(ctx, r.graph, config.backend); err != nil {
		_ = e.locked(context.Background(), func() error { return e.releaseConstants(c) })
		return nil, err
	}
	r.graph = nil
	return c, nil
}

// discard releases a variant. A device that fails to release memory has failed altogether, and says so at its
// next use, so there is no error to return.
func (e *Engine) discard(c *compiled) {
	_ = e.locked(context.Background(), func() error {
		for _, v := range c.kept {
			if val := e.values[v.ir]; val != nil {
				delete(e.values, v.ir)
				_ = val.buffer.Free()
			}
		}
		return errors.Join(e.releaseConstants(c), c.exe.Close())
	})
}
