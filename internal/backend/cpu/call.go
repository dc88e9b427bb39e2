package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

func (builder) hostCall(s *compiler.Step) (action, error) {
	return func(m *memory) error {
		out := m.dense(s.Out)
		for i := 0; i < len(out) && !s.Collective(); i++ { // a collective's results may alias its inputs
			clear(out[i])
		}
		return s.Call.Attr.(ir.HostCall).Call(m.dense(s.In), out)
	}, nil
}

func (m *memory) dense(operands []compiler.Operand) [][]byte {
	blocks := make([][]byte, len(operands))
	for i, o := range operands {
		blocks[i] = m.bytes(o)[:o.Shape.Size()*o.Buffer.DType.Size()]
	}
	return blocks
}

func (b builder) conv(s *compiler.Step) (action, error) {
	d, c, finish := b.device, s.Call.Attr.(ir.Conv), epilogue(s)
	x, w, y := ir.ConvParts(c, s.In, s.Out[0])
	last3 := func(values []int, unused int) [3]int {
		return [3]int(append(slices.Repeat([]int{unused}, 3-len(values)), values...))
	}
	conv := simd.Conv{
		Batch: x.Shape[0], InChannels: x.Shape[1], OutChannels: y.Shape[1], Groups: c.Groups,
		In: last3(c.In, 1), Kernel: last3(c.Size, 1), Stride: last3(c.Stride, 1), Dilation: last3(c.Dilation, 1),
		PadBefore: last3(c.Before, 0), PadAfter: last3(c.After, 0),
	}
	return func(m *memory) error {
		conv := conv
		switch c.Result {
		case ir.ConvInput:
			d.pool.ConvBackwardData(&conv, m.floats(x), m.floats(y), m.floats(w))
		case ir.ConvWeight:
			d.pool.ConvBackwardWeights(&conv, m.floats(w), m.floats(x), m.floats(y))
		default:
			if finish != nil {
				conv.Finish = finish.finisher(d, m, conv.OutChannels)
			}
			d.pool.ConvForward(&conv, m.floats(y), m.floats(x), m.floats(w))
		}
		return nil
	}, nil
}

// scan compiles a loop's body, and returns what runs it at every step.
func (b builder) scan(s *compiler.Step) (action, error) {
	scan := s.Call.Attr.(*ir.Scan)
	body, err := b.compile(scan.Body)
	if err != nil {
		return nil, err
	}
	s.Scratch = &loop.Storage{Bytes: body.plan.Arena}
	return func(m *memory) error {
		all := slices.Concat(m.dense(s.In), m.dense(s.Out))
		values := make([]backend.Value, len(all))
		inner := &memory{
			arena: m.of(s.Scratch), in: values[:len(s.In)], out: values[len(s.In):],
			literals: body.plan.Literals, undo: m.undo,
		}
		for step := range scan.Steps {
			for i, slice := range compiler.ScanSlices(s, step) {
				values[i].Host = all[slice.Operand][slice.Offset:][:slice.Bytes]
				if step == 0 && i < scan.States {
					copy(values[i].Host, all[i])
				}
			}
			for _, part := range body.plan.Steps {
				err := m.undo.before(inner, part)
				if err != nil {
					return err
				}
				err = body.actions[part](inner)
				if err != nil {
					return err
				}
			}
		}
		return nil
	}, nil
}
