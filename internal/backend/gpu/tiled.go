package gpu

import (
	"fmt"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/driver"
)

// worthTiling is the least number of multiplications in a product for which a kernel of our own is worth compiling.
const worthTiling = 1 << 24

func (b *builder) claimTiled(n *ir.Node) (compiler.Claim, bool) {
	claim, ok := compiler.ProductClaim(n)
	return claim, ok && b.device.sm() == 90 && b.opts.Tuning == backend.Measured && driver.HasTensorMaps() &&
		n.In[0].DType.IsHalf() && n.Size() == n.Dim(-2)*n.Dim(-1) && min(n.Dim(-2), n.Dim(-1)) > 1 &&
		n.Size()*n.In[0].Dim(-1) >= worthTiling
}

func finishOf(s *compiler.Step) codegen.Finish {
	p := s.Product()
	return codegen.Finish{
		Rows: s.Call.Dim(-2), Columns: s.Call.Dim(-1), Result: s.Out[0].Buffer, Stored: !s.ResultInRegisters,
		C: p.C.Buffer, Alpha: p.Alpha.Buffer, Beta: p.Beta.Buffer, Epilogue: s.Epilogue,
	}
}

// tiled returns our own product, with each size of tile that may be the best.
func (b *builder) tiled(s *compiler.Step, saved []byte) (candidates []*candidate, _ error) {
	p := s.Product()
	left, right := p.A.Matrix(), p.B.Matrix()
	if left.Leading%8 != 0 || right.Leading%8 != 0 || min(alignment(p.A), alignment(p.B)) < vectorBytes ||
		p.Alpha.Offset+p.Beta.Offset != 0 {
		return nil, nil
	}
	product := codegen.Tiled{
		Finish: finishOf(s), Inner: left.Cols, Element: p.A.Buffer.DType,
		AAlongK: !left.Transposed, BAlongK: right.Transposed, Bias: p.Bias.Buffer != nil,
	}
	operands := func(q *queue) error {
		for _, o := range []compiler.Operand{p.A, p.B} {
			m := o.Matrix()
			if m.Transposed {
				m.Rows, m.Cols = m.Cols, m.Rows
			}
			if err := q.args.TensorMap(q.operand(o), m.Rows, m.Cols, 2*m.Leading); err != nil {
				return err
			}
		}
		q.args.Pointer(q.operand(p.Bias))
		return nil
	}
	for _, tile := range product.Tiles(b.codeTarget()) {
		name := fmt.Append(nil, tile)
		if saved != nil && string(saved) != string(name) {
			continue
		}
		k, tail, partials, ok := product.Generate(tile, b.codeTarget())
		if !ok {
			continue
		}
		c := b.generated(k, operands)
		if tail != nil {
			c = inTurn(c, b.kernels([]*loop.Kernel{tail}))
			c.giveScratch(partials)
		}
		c.saved = func() []byte { return name }
		candidates = append(candidates, c)
	}
	return candidates, nil
}

// giveScratch places buffers of a candidate's own after the rest of its scratch memory.
func (c *candidate) giveScratch(buffers []*loop.Buffer) {
	for _, b := range buffers {
		b.Storage = &loop.Storage{Place: loop.Scratch, Index: aligned(c.scratch), Bytes: b.Bytes()}
		c.scratch = b.Storage.Index + b.Bytes()
	}
}
