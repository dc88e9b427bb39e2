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
	ok = ok && n.In[0].DType.IsHalf() && n.Size() == n.Dim(-2)*n.Dim(-1) && min(n.Dim(-2), n.Dim(-1)) > 1
	return claim, ok && b.tiledTerms() > 0 && claim.Flops >= 2*worthTiling
}

// describeTiled returns a step's product, or false if its operands do not lie as the kernel needs.
func describeTiled(s *compiler.Step, p ir.Product[compiler.Operand]) (product codegen.Tiled, ok bool) {
	left, right, matrices := p.A.Matrix(), p.B.Matrix(), p.Matrices()
	product = codegen.Tiled{
		Finish: codegen.Finish{
			Rows: left.Rows, Columns: right.Cols, Result: s.Out[0].Buffer, Stored: !s.ResultInRegisters,
			C: p.C.Buffer, Alpha: p.Alpha.Buffer, Beta: p.Beta.Buffer, Epilogue: s.Epilogue,
		},
		Element: p.A.Buffer.DType, AAlongK: !left.Transposed, BAlongK: right.Transposed, Bias: p.Bias.Buffer != nil,
	}
	for i, o := range matrices {
		m := o.Matrix()
		if m.Leading%8 != 0 || alignment(o) < vectorBytes || m.Transposed != matrices[i%2].Matrix().Transposed {
			return product, false
		}
		if i%2 == 0 {
			product.Inner = append(product.Inner, m.Cols)
		}
	}
	return product, p.Alpha.Offset+p.Beta.Offset == 0
}

func (b *builder) tiled(s *compiler.Step, saved []byte) ([]*candidate, error) {
	return b.tiledProduct(s, s.Product(), saved), nil
}

func (b *builder) tiledProduct(s *compiler.Step, p ir.Product[compiler.Operand], saved []byte) []*candidate {
	product, ok := describeTiled(s, p)
	if !ok {
		return nil
	}
	return b.tiles(product, saved, matricesThen(p.Matrices(), p.Bias))
}

// matricesThen returns a lead for [builder.generated] that passes tensor maps of some 16-bit matrices, and then the
// addresses of other operands.
func matricesThen(matrices []compiler.Operand, others ...compiler.Operand) func(q *queue) error {
	rest := addresses(others...)
	return func(q *queue) error {
		for _, o := range matrices {
			if err := mapMatrix(q, o, codegen.BoxRows); err != nil {
				return err
			}
		}
		return rest(q)
	}
}

func mapMatrix(q *queue, o compiler.Operand, boxRows int) error {
	m := o.Matrix()
	if m.Transposed {
		m.Rows, m.Cols = m.Cols, m.Rows
	}
	return q.args.TensorMap(q.operand(o), boxRows, m.Cols, driver.Axis{Length: m.Rows, Pitch: 2 * m.Leading})
}

// tiles returns our own product with each size of tile that may be the best. operands adds its first arguments.
func (b *builder) tiles(product codegen.Tiled, saved []byte, operands func(q *queue) error) (candidates []*candidate) {
	for _, tile := range product.Tiles(b.codeTarget()) {
		name := fmt.Append(nil, tile)
		if saved != nil && string(saved) != string(name) {
			continue
		}
		code, ok := product.Generate(tile, b.codeTarget())
		if !ok {
			continue
		}
		var parts []*candidate
		for _, k := range code.Products {
			parts = append(parts, b.generated(k, operands))
		}
		if code.Tail != nil {
			parts = append(parts, b.kernels([]*loop.Kernel{code.Tail}))
		}
		c := inTurn(parts...)
		c.giveScratch(code.Partials)
		c.saved = func() []byte { return name }
		candidates = append(candidates, c)
	}
	return candidates
}

// giveScratch places buffers of a candidate's own after the rest of its scratch memory.
func (c *candidate) giveScratch(buffers []*loop.Buffer) {
	for _, b := range buffers {
		b.Storage = &loop.Storage{Place: loop.Scratch, Index: aligned(c.scratch), Bytes: b.Bytes()}
		c.scratch = b.Storage.Index + b.Bytes()
	}
}
