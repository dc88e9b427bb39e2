package cudnn

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Operands are the device addresses of one run, each aligned to 16 bytes. Those that the operation does not
// use are ignored.
type Operands struct {
	X, W, Y uintptr // of a [Conv]; a backward pass has gradients in them, as [Pass] says

	Q, K, V, O, Stats uintptr // of an [Attention]
	DO, DQ, DK, DV    uintptr
	Bias              uintptr
	Seed, Offset      uintptr // with dropout, an int64 each, read when the work runs
}

var operandFields = map[string]func(*Operands) uintptr{
	"X":      func(o *Operands) uintptr { return o.X },
	"W":      func(o *Operands) uintptr { return o.W },
	"Y":      func(o *Operands) uintptr { return o.Y },
	"Bias":   func(o *Operands) uintptr { return o.Bias },
	"Q":      func(o *Operands) uintptr { return o.Q },
	"K":      func(o *Operands) uintptr { return o.K },
	"V":      func(o *Operands) uintptr { return o.V },
	"O":      func(o *Operands) uintptr { return o.O },
	"Stats":  func(o *Operands) uintptr { return o.Stats },
	"DO":     func(o *Operands) uintptr { return o.DO },
	"DQ":     func(o *Operands) uintptr { return o.DQ },
	"DK":     func(o *Operands) uintptr { return o.DK },
	"DV":     func(o *Operands) uintptr { return o.DV },
	"Seed":   func(o *Operands) uintptr { return o.Seed },
	"Offset": func(o *Operands) uintptr { return o.Offset },
}

// Plan is one way to run an [Operation], built for one model of GPU.
type Plan struct {
	Workspace int64 // bytes that Run needs

	op        Operation
	key       string
	choice    choice
	compiled  bool  // it holds kernels that were compiled for it
	scratchAt int64 // in the workspace, after the engine's part

	mu    sync.Mutex // guards the rest, and keeps runs apart
	scope scope
	desc  descriptor
	graph *graph // nil once the plan is destroyed
}

// String names the engine and its knobs, whose numbers hold for one version of cuDNN.
func (p *Plan) String() string {
	if p.compiled {
		return p.choice.String() + ", compiled"
	}
	return p.choice.String()
}

// finish builds the plan's descriptor and takes a share of g. If it fails, it releases all that the plan has.
func (p *Plan) finish(g *graph, settings ...setting) error {
	p.desc = p.scope.build(kindPlan, settings...)
	p.scratchAt = get(&p.scope, p.desc, planWorkspace)
	if g.scratch > 0 {
		p.scratchAt = roundUp(p.scratchAt)
	}
	p.Workspace = p.scratchAt + g.scratch
	err := p.scope.err
	if limit := p.op.policy().maxWorkspace; err == nil && limit != 0 && p.Workspace > max(limit, 0) {
		err = fmt.Errorf("it needs %d bytes of workspace, and the limit is %d", p.Workspace, limit)
	}
	if err != nil {
		p.scope.close()
		return err
	}
	p.graph = g
	g.users.Add(1)
	return nil
}

// Run queues the operation on the handle's stream. The workspace is aligned to 256 and has p.Workspace bytes,
// whose contents matter neither before nor after; if that is none, it may be 0.
func (p *Plan) Run(h Handle, o Operands, workspace uintptr) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.run(h, &o, workspace); err != nil {
		return fmt.Errorf("%v, by %v: %w", p.op, p, err)
	}
	return nil
}

func (p *Plan) run(h Handle, o *Operands, workspace uintptr) error {
	if p.graph == nil {
		return errDestroyed
	}
	if p.Workspace > 0 && (workspace == 0 || workspace%workspaceAlign != 0) {
		return fmt.Errorf("the workspace, at %#x, is missing or not aligned to %d", workspace, workspaceAlign)
	}
	bindings := p.graph.bindings
	defer runtime.KeepAlive(bindings)
	ids, addresses := make([]int64, len(bindings)), make([]uintptr, len(bindings))
	for i, b := range bindings {
		ids[i] = b.id
		switch {
		case b.operand != nil:
			addresses[i] = b.operand(o)
			if addresses[i] == 0 || addresses[i]%tensorAlign != 0 {
				return fmt.Errorf("%s, at %#x, is missing or not aligned to %d", b.name, addresses[i], tensorAlign)
			}
		case b.scalar != nil:
			addresses[i] = uintptr(unsafe.Pointer(b.scalar))
		default:
			addresses[i] = workspace + uintptr(p.scratchAt+b.offset)
		}
	}
	for i, b := range bindings {
		if b.words > 0 {
			var stream driver.Stream
			err := check(cudnnGetStream, cudnnGetStream.Call(uintptr(h), uintptr(unsafe.Pointer(&stream))))
			if err := cmp.Or(err, stream.Fill(addresses[i], uint32(b.fill), b.words)); err != nil {
				return fmt.Errorf("setting %s: %w", b.name, err)
			}
		}
	}

	var s scope
	defer s.close()
	pack := s.build(kindPack, packWorkspace.is(workspace), packPointers.is(addresses...), packIDs.is(ids...))
	if s.err != nil {
		return s.err
	}
	return driver.Relaxed(func() error {
		return check(backendExecute, backendExecute.Fast(uintptr(h), uintptr(p.desc), uintptr(pack)))
	})
}

var errDestroyed = errors.New("the plan is destroyed")

// Destroy releases the plan. Its queued runs must have ended, and graphs that captured one must not be launched again.
func (p *Plan) Destroy() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.graph != nil {
		p.scope.close()
		p.graph.release()
		p.graph = nil
	}
}
