package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// implementation runs one kind of call.
type implementation struct {
	claim func(n *ir.Node) (compiler.Claim, bool)
	// fuses, if set, reports whether it can run a step's prologue and epilogue inside the call.
	fuses   func(s *compiler.Step) bool
	prepare func(b builder, s *compiler.Step) (action, error)
}

// implementations lists them all. A call goes to the first that claims it.
func implementations() []implementation {
	return []implementation{
		{claim: compiler.ProductClaim, prepare: builder.matMul, fuses: func(s *compiler.Step) bool {
			return s.Call.DType == ir.F32 && s.Out[0].Matrix().Batch == 1 && finishesBlocks(s)
		}},
		{claim: claimConv, prepare: builder.conv, fuses: func(s *compiler.Step) bool {
			return s.Call.Attr.(ir.Conv).Result == ir.ConvOutput && finishesBlocks(s)
		}},
		{claim: claimQuantized, prepare: builder.quantizedMatMul, fuses: func(s *compiler.Step) bool {
			return !s.Call.Attr.(ir.QuantizedMatMul).Backward && finishesBlocks(s)
		}},
		{claim: claimIntegers, prepare: builder.integerMatMul, fuses: finishesBlocks},
		{claim: claimAttention, prepare: builder.attention},
		{claim: claimAny[*ir.Scan], prepare: builder.scan},
		{claim: claimAny[ir.ArgSort], prepare: builder.argSort},
		{claim: claimAny[ir.HostCall], prepare: builder.hostCall},
	}
}

func implementationOf(n *ir.Node) *implementation {
	for _, im := range implementations() {
		if _, ok := im.claim(n); ok {
			return &im
		}
	}
	return nil
}

func claim(n *ir.Node) (compiler.Claim, bool) {
	if im := implementationOf(n); im != nil {
		return im.claim(n)
	}
	return compiler.Claim{}, false
}

// accept takes every fusion that it can run: a block that is still in the cache is never slower to read.
func accept(fusions []compiler.Fusion) ([]bool, error) {
	accepted := make([]bool, len(fusions))
	for i, f := range fusions {
		fuses := implementationOf(f.Call.Call).fuses
		accepted[i] = fuses != nil && fuses(f.Joined)
	}
	return accepted, nil
}

// claimAny claims every composite of one type, with row-major operands.
func claimAny[T any](n *ir.Node) (compiler.Claim, bool) {
	_, ok := n.Attr.(T)
	return compiler.Claim{Accepts: compiler.Aligned(n)}, ok
}

func claimConv(n *ir.Node) (compiler.Claim, bool) {
	if _, ok := n.Attr.(ir.Conv); !ok || n.In[0].DType == ir.F64 {
		return compiler.Claim{}, false
	}
	return compiler.ConvClaim(n), true
}

// finishesBlocks reports whether a step has only an epilogue, which can run on any block of the result by itself.
func finishesBlocks(s *compiler.Step) bool {
	k, result := s.Epilogue, s.Out[0].Buffer
	if s.Prologue != nil || k.Size() != result.Len || k.Reduces() || k.Scatters() || innerDims(k) != nil {
		return false
	}
	samePlace := loop.Index{Steps: ir.Shape(k.Dims).Strides()}
	return !slices.ContainsFunc(k.Code, func(in loop.Instr) bool {
		return in.Buffer == result && !in.Index.Equal(samePlace)
	})
}

func epilogue(s *compiler.Step) *program {
	if s.Epilogue == nil {
		return nil
	}
	return newProgram(s.Epilogue)
}
