// Package cpu is the back end for the host's processor. Matrix products and convolutions go to the kernels of
// package simd. Fused kernels are run a tile at a time, each op a vector primitive over values that stay in the
// first-level cache. Results do not depend on the number of threads.
package cpu

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/raw"
)

type device struct {
	backend.Host
	pool    *simd.Pool
	workers []worker

	arena backend.Arena
}

// Open returns the back end, with a number of threads.
func Open(threads int) (backend.Device, error) {
	if _, err := simd.Level(); err != nil {
		return nil, err
	}
	return &device{pool: simd.NewPool(threads), workers: make([]worker, threads)}, nil
}

// Hardware describes the processor.
var Hardware = sync.OnceValue(func() string {
	name := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			name = strings.TrimSpace(value)
			break
		}
	}
	level, _ := simd.Level()
	return fmt.Sprintf("%s (%s)", name, level)
})

func (d *device) Name() (id, hardware string) {
	return "cpu", fmt.Sprintf("%s, %d threads", Hardware(), d.pool.Threads())
}

func (d *device) Close() error {
	d.pool.Close()
	d.arena, d.workers = backend.Arena{}, nil
	return nil
}

type executable struct {
	device     *device
	plan       *compiler.Plan
	actions    map[*compiler.Step]action
	collective bool
	fallible   int // steps, up to the last that runs a user's code
}

// action runs one step of a plan.
type action func(m *memory) error

func (d *device) Compile(ctx context.Context, g *ir.Graph, opts backend.Options) (backend.Executable, error) {
	return builder{d, ctx, opts}.compile(g)
}

// builder makes the actions of an executable.
type builder struct {
	*device
	ctx  context.Context
	opts backend.Options
}

func (b builder) compile(g *ir.Graph) (e *executable, err error) {
	e = &executable{device: b.device, actions: map[*compiler.Step]action{}}
	prepare := func(steps []*compiler.Step) (err error) {
		for i, s := range steps {
			if s.Call != nil && runsUserCode(s.Call) {
				e.fallible = i + 1
			}
			if s.Call == nil {
				e.actions[s] = b.kernels(s.Kernels)
			} else {
				e.actions[s], err = implementationOf(s.Call).prepare(b, s)
			}
			err = cmp.Or(err, b.ctx.Err())
			if err != nil {
				return err
			}
			e.collective = e.collective || s.Collective()
		}
		return nil
	}
	target := compiler.Target{
		Claim: claim, Accept: accept, Prepare: prepare, Lanes: 1, HalfRight: true, FlopsPerByte: 10,
	}
	e.plan, err = compiler.Compile(b.ctx, g, target, b.opts)
	return e, err
}

func (e *executable) Memory() (working, more int64) {
	return int64(e.plan.Arena), e.device.arena.Growth(e.plan.Arena)
}

func (e *executable) Vars() []backend.VarUse { return e.plan.Vars }

func (e *executable) Close() error { return e.device.arena.Release(e) }

func (e *executable) Run(ctx context.Context, vars []backend.Buffer, in, out []backend.Value) (backend.Pending, error) {
	arena, err := e.device.arena.Reserve(e.device, e, e.plan.Arena)
	if err != nil {
		return nil, err
	}
	m := &memory{arena: arena.(*backend.HostBuffer).Data, vars: vars, in: in, out: out, literals: e.plan.Literals}
	m.undo = newUndoLog(ctx, e.collective)
	for i, s := range e.plan.Steps {
		m.undo.needed = i < e.fallible
		err := m.undo.before(m, s)
		if err == nil {
			err = e.device.Timed(func() error { return e.actions[s](m) }, s.Describe)
		}
		if err != nil {
			m.undo.restore()
			return nil, err
		}
	}
	return nil, nil
}

// memory is what one run works on.
type memory struct {
	arena    []byte
	vars     []backend.Buffer
	in, out  []backend.Value
	literals [][]byte
	undo     *undoLog
}

func (m *memory) of(s *loop.Storage) []byte {
	switch s.Place {
	case loop.Input:
		return m.in[s.Index].Bytes()
	case loop.Output:
		return m.out[s.Index].Bytes()
	case loop.Variable:
		return m.vars[s.Index].(*backend.HostBuffer).Data
	case loop.Literal:
		return m.literals[s.Index]
	}
	return m.arena[s.Index:][:s.Bytes]
}

// bytes returns an operand's buffer, from its first element on.
func (m *memory) bytes(o compiler.Operand) []byte {
	return m.of(o.Buffer.Storage)[o.Offset*o.Buffer.DType.Size():]
}

func (m *memory) floats(o compiler.Operand) []float32 { return raw.As[float32](m.bytes(o)) }

// stored returns an operand of float32 or of a 16-bit type, as it lies.
func (m *memory) stored(o compiler.Operand) simd.Floats {
	f := simd.Floats{Data: m.bytes(o)}
	switch o.Buffer.DType {
	case ir.BF16:
		f.Format = simd.BF16
	case ir.F16:
		f.Format = simd.F16
	}
	return f
}
