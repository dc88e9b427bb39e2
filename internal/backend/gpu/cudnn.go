package gpu

import (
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
	d.dnnOnce.Do(func() {
		err := d.planning(func(cudnn.Handle) (err error) { // which shows that it starts on this GPU
			d.dnn, err = cudnn.Version()
			return err
		})
		if err != nil {
			d.logger.Warn("convolutions and attention run without cuDNN, and would be faster with it", "reason", err)
		}
	})
	return d.dnn
}

// computedIn returns the type that a composite's narrow inputs have once the precision is applied.
func (b *builder) computedIn(n *ir.Node) ir.DType {
	d := n.Precision.Narrow(n.In[0].DType)
	if d == ir.BF16 && b.device.sm() < 80 {
		return ir.F32
	}
	return d
}

// probe reports whether cuDNN has an engine for an operation. It compiles none.
func (b *builder) probe(op cudnn.Operation) bool {
	if found, known := b.probed[op]; known {
		return found
	}
	key := kcache.NewKey("cudnn probe", fmt.Sprint(b.device.dnnVersion()), b.device.info.Name, fmt.Sprintf("%#v", op))
	if found, _ := kcache.Default().Get(key); string(found) == "found" {
		b.probed[op] = true
		return true
	}
	err := b.device.planning(func(handle cudnn.Handle) error { return cudnn.Probe(handle, op) })
	if err != nil {
		b.device.logger.Debug("running without cuDNN", "reason", err)
		b.probed[op] = false
		return false
	}
	kcache.Default().Put(key, []byte("found"))
	b.probed[op] = true
	return true
}

// dnnCandidates returns up to some number of cuDNN's plans for a step.
func (b *builder) dnnCandidates(
	s *compiler.Step, op cudnn.Operation, most int, saved []byte, operands func(in, out []uintptr) cudnn.Operands,
) (candidates []*candidate, err error) {
	plans, fresh := []*cudnn.Plan{b.plans[op]}, b.plans[op] == nil
	anew := false
	if fresh {
		err = b.device.planning(func(handle cudnn.Handle) (err error) {
			plans[0], err = cudnn.Restore(handle, op, saved)
			if err != nil {
				anew = true
				plans, err = cudnn.Plans(handle, op, most)
			}
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	for _, plan := range plans {
		c := &candidate{scratch: int(plan.Workspace), anew: anew, launch: func(q *queue) error {
			handle, err := q.raw.DNN()
			if err != nil {
				return err
			}
			return plan.Run(cudnn.Handle(handle), operands(q.operands(s.In), q.operands(s.Out)), q.scratch)
		}}
		c.saved = func() (data []byte) { // if that fails, the next compile asks the library again
			_ = b.device.planning(func(cudnn.Handle) (err error) { data, err = plan.MarshalBinary(); return err })
			return data
		}
		if fresh {
			b.cleanups = append(b.cleanups, func() error { plan.Destroy(); return nil })
			c.decided = func(won bool) {
				if won {
					b.plans[op] = plan
				} else {
					_ = b.device.planning(func(cudnn.Handle) error { plan.Destroy(); return nil })
				}
			}
		}
		candidates = append(candidates, c)
	}
	return candidates, nil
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

func (b *builder) claimConv(n *ir.Node) (compiler.Claim, bool) {
	if _, ok := n.Attr.(ir.Conv); !ok || b.device.dnnVersion() == 0 {
		return compiler.Claim{}, false
	}
	return compiler.ConvClaim(n), b.probe(b.describeConv(n))
}

func (b *builder) describeConv(n *ir.Node) cudnn.Conv {
	c, d := n.Attr.(ir.Conv), b.computedIn(n)
	x, w, y := ir.ConvParts(c, ir.Types(n.In), n.Results[0])
	passes := [...]cudnn.Pass{
		ir.ConvInput: cudnn.BackwardData, ir.ConvWeight: cudnn.BackwardWeights, ir.ConvOutput: cudnn.Forward,
	}
	op := cudnn.Conv{
		Pass: passes[c.Result], Type: dnnTypes[d], TF32: d == ir.F32 && n.Precision != ir.PrecisionFP32,
		Batch: x.Shape[0], InChannels: x.Shape[1], OutChannels: y.Shape[1], Groups: c.Groups, Rank: max(len(c.In), 2),
		Deterministic: b.opts.Tuning == backend.Deterministic, MaxWorkspace: b.opts.Workspace,
	}
	if op.MaxWorkspace == 0 { // so that scratch memory stays in proportion to the model
		op.MaxWorkspace = int64(max((x.Shape.Size()+w.Shape.Size()+y.Shape.Size())*d.Size(), 16<<20))
	}
	op.In[0], op.Kernel[0] = 1, 1
	for i := range c.In {
		at := op.Rank - len(c.In) + i
		op.In[at], op.Kernel[at], op.Stride[at], op.Dilation[at] = c.In[i], c.Size[i], c.Stride[i], c.Dilation[i]
		op.PadBefore[at], op.PadAfter[at] = c.Before[i], c.After[i]
	}
	return op
}

func (b *builder) conv(s *compiler.Step, saved []byte) ([]*candidate, error) {
	return b.dnnCandidates(s, b.describeConv(s.Call), b.suggestions(), saved,
		func(in, out []uintptr) (o cudnn.Operands) {
			o.X, o.W, o.Y = ir.ConvParts(s.Call.Attr.(ir.Conv), in, out[0])
			return o
		})
}
