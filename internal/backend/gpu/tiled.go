package gpu

import (
	"fmt"
	"slices"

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
	if c, isConv := n.Attr.(ir.Conv); isConv && isPointwise(c) && b.computedIn(n).IsHalf() {
		claim = compiler.ConvClaim(n)
		ok = n.In[0].Dim(1)%8 == 0 && n.In[1].Dim(1)%8 == 0 && n.Results[0].Shape[1]%8 == 0
	}
	return claim, ok && b.tiledTerms() > 0 && claim.Flops >= 2*worthTiling
}

// isPointwise reports whether a convolution's result or its input's gradient is a product of pixels by a matrix.
func isPointwise(c ir.Conv) bool {
	return c.Groups == 1 && c.Result != ir.ConvWeight && slices.Max(slices.Concat(c.Size, c.Stride, []int{1})) == 1 &&
		slices.Max(slices.Concat(c.Before, c.After, []int{0})) == 0
}

// productOf returns the operands of a product, or of a pointwise convolution as one.
func productOf(s *compiler.Step) ir.Product[compiler.Operand] {
	c, ok := s.Call.Attr.(ir.Conv)
	if !ok {
		return s.Product()
	}
	matrix := func(o compiler.Operand) compiler.Operand { // whose channels are last
		o.Shape, o.Strides = ir.Shape{o.Shape.Size() / o.Shape[1], o.Shape[1]}, []int{o.Shape[1], 1}
		return o
	}
	if c.Result == ir.ConvInput {
		return ir.Product[compiler.Operand]{A: matrix(s.In[1]), B: matrix(s.In[0])}
	}
	w := matrix(s.In[1])
	slices.Reverse(w.Shape)
	slices.Reverse(w.Strides)
	return ir.Product[compiler.Operand]{A: matrix(s.In[0]), B: w}
}

// describeTiled returns a step's product, or false if its operands do not lie as the kernel needs.
func describeTiled(s *compiler.Step) (product codegen.Tiled, ok bool) {
	p := productOf(s)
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

// tiled returns our own product, with each size of tile that may be the best.
func (b *builder) tiled(s *compiler.Step, saved []byte) (candidates []*candidate, _ error) {
	product, ok := describeTiled(s)
	if !ok {
		return nil, nil
	}
	p := productOf(s)
	matrices := p.Matrices()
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
	return candidates, nil
}

// giveScratch places buffers of a candidate's own after the rest of its scratch memory.
func (c *candidate) giveScratch(buffers []*loop.Buffer) {
	for _, b := range buffers {
		b.Storage = &loop.Storage{Place: loop.Scratch, Index: aligned(c.scratch), Bytes: b.Bytes()}
		c.scratch = b.Storage.Index + b.Bytes()
	}
}
