package gpu

import (
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// implementation is one way to run a kind of call.
type implementation struct {
	name string
	// claim says whether it takes a node, and how it wants the operands laid out. All that take one node agree on that.
	claim func(b *builder, n *ir.Node) (compiler.Claim, bool)
	// prologue and epilogue are set if it can run such kernels inside the call.
	prologue, epilogue bool
	// candidates returns its ways to run a step: none, or an error, leaves the step to the others. Given what a
	// candidate had as saved, it may return that one alone.
	candidates func(b *builder, s *compiler.Step, saved []byte) ([]*candidate, error)
	// untimed has it taken without a trial, unless one above it has a candidate.
	untimed bool
}

// implementations lists them all. The tuner times the candidates of those that take a step against each other.
func implementations() []implementation {
	return []implementation{
		{name: "user", claim: claimAny[UserCall], candidates: (*builder).userCall, untimed: true},
		{name: "collective", claim: claimAny[*backend.Collective], candidates: (*builder).collective, untimed: true},
		{name: "loop", claim: claimScan, candidates: (*builder).scan, untimed: true},
		{name: "depthwise", claim: (*builder).claimDepthwise, candidates: (*builder).depthwiseConv, untimed: true},
		{name: "recurrent", claim: claimProduct, epilogue: true, candidates: (*builder).recurrent, untimed: true},
		{name: "vector", claim: (*builder).claimVector, prologue: true, candidates: (*builder).vector, untimed: true},
		{
			name: "quantized", claim: (*builder).claimQuantized, prologue: true, candidates: (*builder).quantized,
			untimed: true,
		},
		{name: "integer", claim: claimAny[ir.IntegerMatMul], candidates: (*builder).integerMatMul, untimed: true},
		{name: "decode", claim: (*builder).claimDecode, candidates: (*builder).ownAttention, untimed: true},
		{name: "flash dropout", claim: (*builder).claimFlashDropout, candidates: (*builder).flash, untimed: true},
		{name: "loss", claim: (*builder).claimLoss, candidates: (*builder).loss, untimed: true},
		{name: "cuBLASLt", claim: claimProduct, candidates: (*builder).blasProduct},
		{name: "transposed", claim: (*builder).claimTransposed, candidates: (*builder).transposedProduct},
		{name: "tiled", claim: (*builder).claimTiled, epilogue: true, candidates: (*builder).tiled},
		{name: "tiled convolution", claim: (*builder).claimTiledConv, epilogue: true, candidates: (*builder).tiledConv},
		{name: "cuDNN convolution", claim: (*builder).claimConv, candidates: (*builder).conv},
		{name: "flash", claim: (*builder).claimFlash, candidates: (*builder).timedFlash},
		{name: "cuDNN attention", claim: (*builder).claimAttention, candidates: (*builder).attention},
		{name: "short attention", claim: (*builder).claimShortAttention, candidates: (*builder).ownAttention},
		{name: "expansion", candidates: (*builder).expansion, untimed: true},
	}
}

func (b *builder) claim(n *ir.Node) (compiler.Claim, bool) {
	for _, im := range implementations() {
		if im.claim == nil {
			continue
		}
		if claim, ok := im.claim(b, n); ok {
			return claim, true
		}
	}
	return compiler.Claim{}, false
}

// takes reports whether an implementation is one to ask for a step's candidates. One with no claim takes any call that
// others have claimed.
func (im implementation) takes(b *builder, s *compiler.Step) bool {
	if s.Prologue != nil && !im.prologue || s.Epilogue != nil && !im.epilogue {
		return false
	}
	if im.claim == nil {
		return true
	}
	_, ok := im.claim(b, s.Call)
	return ok
}

func claimAny[T any](_ *builder, n *ir.Node) (compiler.Claim, bool) {
	_, ok := n.Attr.(T)
	return compiler.Claim{}, ok
}

func claimProduct(_ *builder, n *ir.Node) (compiler.Claim, bool) { return compiler.ProductClaim(n) }

// UserCall is a composite whose kernels a user launches, given the addresses of dense row-major operands.
type UserCall interface {
	ir.Native
	Launch(s *cuda.Stream, in, out []uintptr) error
}

func (*builder) userCall(s *compiler.Step, _ []byte) ([]*candidate, error) {
	return only(func(q *queue) error {
		return s.Call.Attr.(UserCall).Launch(q.stream, q.operands(s.In), q.operands(s.Out))
	})
}

// endsInKernel reports whether the last thing that a step queues is known to be a kernel.
func endsInKernel(s *compiler.Step) bool {
	_, foreign := s.Attr().(ir.Native)
	return !foreign
}
