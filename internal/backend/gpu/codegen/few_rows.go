package codegen

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// FewRows is the input of a product whose time goes to reading its weights.
type FewRows struct {
	Rows, Inner int
	Element     ir.DType
	// Early is set if no kernel near this one writes the weights.
	Early bool
	// Prologue, if set, makes the rows, as the whole of Input. Every block runs it, and the first stores the rest.
	Prologue *loop.Kernel
	Input    *loop.Buffer
}

const (
	maxPrologueBytes  = 40 << 10 // of shared memory
	maxPrologueBlocks = 8        // that it would take as a kernel of its own
)

// prologueCode is what a prologue adds to a kernel. The call leaves x pointing at the rows. The prefetch brings its
// small variables, such as a norm's weight, into the L2 cache.
type prologueCode struct{ function, parameters, prefetch, call string }

// prologue returns the code, unless the prologue is too large, and gives the kernel its buffers.
func (v FewRows) prologue(out *Kernel) (p prologueCode, ok bool) {
	if v.Prologue == nil {
		return p, true
	}
	w := newWriter(v.Prologue, newTiling(v.Prologue, Target{Multiprocessors: 1}, true))
	w.shares = v.Input
	p.function = "DEV void prologue" + w.function()
	if v.Input.Len != v.Rows*v.Inner || v.Input.Bytes() > maxPrologueBytes || v.Prologue.Scatters() ||
		w.scratch > 0 || w.columns*w.splits > maxPrologueBlocks {
		return p, false
	}
	args := ""
	for i, b := range w.buffers {
		if b == v.Input {
			args += ", rows"
			continue
		}
		args += fmt.Sprint(", b", i)
		p.parameters += fmt.Sprintf("%s* b%d, ", storedType[b.DType], i)
		if b.Storage.Place == loop.Variable && b.Bytes() <= 128*blockThreads {
			p.prefetch += fmt.Sprintf(
				"  if (blockIdx.x == 0 && threadIdx.x < %d) prefetch((u8*)b%d + 128 * threadIdx.x);\n",
				ceilDiv(b.Bytes(), 128), i)
		}
	}
	out.Buffers = slices.DeleteFunc(w.buffers, func(b *loop.Buffer) bool { return b == v.Input })
	p.call = fmt.Sprintf(`  __shared__ double shared[%d];
  __shared__ Pack<%s, 8> packs[%d];
  %[2]s* rows = packs[0].e;
  FOR(block, %[4]d) prologue(block, shared, nullptr, nullptr%s);
  __syncthreads();
  x = rows;
`, max(w.shared/8, 1), storedType[v.Element], v.Input.Len/8, w.columns*w.splits, args)
	return p, true
}

// start puts the statement that fetches the weights before the wait for the last kernel, if it can.
func (v FewRows) start(p prologueCode, fetch string) string {
	first := fmt.Sprintf("  assume(threadIdx.x < %d);\n%s", blockThreads, p.prefetch)
	if v.Early {
		return first + "  launchNext();\n  " + fetch + "\n  begin();\n"
	}
	return first + "  begin();\n  " + fetch + "\n"
}
