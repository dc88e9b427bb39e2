package gpu

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/kcache"
)

var dnnTypes = map[ir.DType]cudnn.Type{ir.F16: cudnn.F16, ir.BF16: cudnn.BF16, ir.F32: cudnn.F32, ir.F64: cudnn.F64}

// dnnVersion returns cuDNN's version, or 0, with a note the first time, if it cannot be used.
func (d *device) dnnVersion() int {
	version, err := cudnn.Version()
	if err != nil {
		d.noted.Do(func() {
			d.logger.Warn("convolutions and attention run without cuDNN, and would be faster with it", "reason", err)
		})
		return 0
	}
	return version
}

// computedIn returns the type that a composite's narrow inputs have once the precision is applied.
func (b *builder) computedIn(n *ir.Node) ir.DType {
	d := n.In[0].DType
	if d == ir.F32 && n.Precision == ir.PrecisionBF16 {
		d = ir.BF16
	}
	if d == ir.BF16 && b.device.sm() < 80 {
		return ir.F32
	}
	return d
}

// refusal says that cuDNN turned out to have no engine for a composite. The graph is then compiled again, with that
// one expanded.
type refusal struct {
	key string
	err error
}

func (r *refusal) Error() string { return r.err.Error() }

// dnnCall describes a step to cuDNN.
type dnnCall struct {
	op       cudnn.Operation
	key      string // under which a refusal is remembered
	choices  int    // plans worth timing
	operands func(in, out []uintptr) cudnn.Operands
}

func (c dnnCall) run(r *cuda.Raw, plan *cudnn.Plan, in, out []uintptr, workspace uintptr) error {
	handle, err := r.DNN()
	if err != nil {
		return err
	}
	return plan.Run(cudnn.Handle(handle), c.operands(in, out), workspace)
}

func (b *builder) dnn(s *compiler.Step, c dnnCall) (launcher, error) {
	if b.plans[c.op] == nil {
		plan, err := b.choosePlan(s, c)
		if errors.Is(err, cudnn.ErrNoEngine) {
			return nil, &refusal{c.key, err}
		} else if err != nil {
			return nil, err
		}
		b.plans[c.op], b.cleanups = plan, append(b.cleanups, func() error { plan.Destroy(); return nil })
	}
	plan := b.plans[c.op]
	reserve(s, plan.Workspace)
	return func(q *queue) error {
		return c.run(q.raw, plan, q.operands(s.In), q.operands(s.Out), q.address(s.Scratch))
	}, nil
}

func (b *builder) choosePlan(s *compiler.Step, c dnnCall) (chosen *cudnn.Plan, err error) {
	d := b.device
	if b.opts.Tuning != backend.Measured {
		c.choices = 1
	}
	key := kcache.NewKey("cudnn", fmt.Sprint(d.dnnVersion(), c.choices), d.info.Name, fmt.Sprintf("%#v", c.op))
	var plans []*cudnn.Plan
	err = d.planning(func(handle cudnn.Handle) (err error) {
		if data, ok := kcache.Default().Get(key); ok {
			if chosen, err = cudnn.Restore(handle, c.op, data); err == nil {
				return nil
			}
		}
		chosen = nil
		plans, err = cudnn.Plans(handle, c.op, c.choices)
		return err
	})
	if err != nil || chosen != nil {
		return chosen, err
	}
	candidates := make([]candidate, len(plans))
	for i, plan := range plans {
		candidates[i] = candidate{plan.Workspace, func(r *cuda.Raw, in, out []uintptr, workspace uintptr) error {
			return c.run(r, plan, in, out, workspace)
		}}
	}
	best, measured := d.fastest(s, candidates)
	return plans[best], d.planning(func(cudnn.Handle) error {
		if data, err := plans[best].MarshalBinary(); err == nil && (measured || len(plans) == 1) {
			kcache.Default().Put(key, data)
		}
		for i, plan := range plans {
			if i != best {
				plan.Destroy()
			}
		}
		return nil
	})
}

// planning lends a handle that no run uses, since compiling goes on beside runs.
func (d *device) planning(f func(cudnn.Handle) error) error {
	d.tuning.Lock()
	defer d.tuning.Unlock()
	return d.side.Do(func(r *cuda.Raw) error {
		handle, err := r.DNN()
		if err != nil {
			return err
		}
		return f(cudnn.Handle(handle))
	})
}

func convKey(c ir.Conv, n *ir.Node) string { return fmt.Sprint(c, n.In[0].Shape, n.In[1].Shape) }

func (b *builder) takesConv(n *ir.Node, c ir.Conv) bool {
	return b.device.dnnVersion() > 0 && !b.refused[convKey(c, n)]
}

func (b *builder) conv(s *compiler.Step, c ir.Conv) (launcher, error) {
	x, w, y := ir.ConvParts(c, s.In, s.Out[0])
	op := cudnn.Conv{
		Pass: [...]cudnn.Pass{ir.ConvInput: cudnn.BackwardData, ir.ConvWeight: cudnn.BackwardWeights, ir.ConvOutput: cudnn.Forward}[c.Result],
		Type: dnnTypes[x.Buffer.DType], Batch: x.Shape[0], InChannels: x.Shape[1], OutChannels: y.Shape[1], Groups: c.Groups,
		Rank: max(len(c.In), 2), TF32: x.Buffer.DType == ir.F32 && s.Call.Precision != ir.PrecisionFP32,
		Deterministic: b.opts.Tuning == backend.Deterministic, MaxWorkspace: b.opts.Workspace,
	}
	if op.MaxWorkspace == 0 { // so that scratch memory stays in proportion to the model
		op.MaxWorkspace = int64(max(x.Buffer.Bytes()+w.Buffer.Bytes()+y.Buffer.Bytes(), 16<<20))
	}
	op.In[0], op.Kernel[0] = 1, 1
	for i := range c.In {
		at := op.Rank - len(c.In) + i
		op.In[at], op.Kernel[at], op.Stride[at], op.Dilation[at] = c.In[i], c.Size[i], c.Stride[i], c.Dilation[i]
		op.PadBefore[at], op.PadAfter[at] = c.Before[i], c.After[i]
	}
	return b.dnn(s, dnnCall{op, convKey(c, s.Call), timedAlgorithms, func(in, out []uintptr) (o cudnn.Operands) {
		o.X, o.W, o.Y = ir.ConvParts(c, in, out[0])
		return o
	}})
}
