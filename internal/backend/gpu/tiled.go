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

// tiledTerms returns the most products that our own kernel adds together, or 0 if there is no such kernel.
func (b *builder) tiledTerms() int {
	if !b.hopper() || b.opts.Tuning != backend.Measured {
		return 0
	}
	return 8
}

func (b *builder) claimTiled(n *ir.Node) (compiler.Claim, bool) {
	claim, ok := compiler.ProductClaim(n)
	return claim, ok && b.tiledTerms() > 0 && n.In[0].DType.IsHalf() && n.Size() == n.Dim(-2)*n.Dim(-1) &&
		min(n.Dim(-2), n.Dim(-1)) > 1 && claim.Flops >= 2*worthTiling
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
	matrices := p.Matrices()
	product := codegen.Tiled{
		Finish: finishOf(s), Element: p.A.Buffer.DType,
		AAlongK: !p.A.Matrix().Transposed, BAlongK: p.B.Matrix().Transposed, Bias: p.Bias.Buffer != nil,
	}
	for i, o := range matrices {
		m := o.Matrix()
		if m.Leading%8 != 0 || alignment(o) < vectorBytes || m.Transposed != matrices[i%2].Matrix().Transposed ||
			p.Alpha.Offset+p.Beta.Offset != 0 {
			return nil, nil
		}
		if i%2 == 0 {
			product.Inner = append(product.Inner, m.Cols)
		}
	}
	operands := func(q *queue) error {
		for _, o := range matrices {
			m := o.Matrix()
			if m.Transposed {
				m.Rows, m.Cols = m.Cols, m.Rows
			}
			rows := driver.Axis{Length: m.Rows, Pitch: 2 * m.Leading}
			if err := q.args.TensorMap(q.operand(o), m.Cols, rows); err != nil {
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
