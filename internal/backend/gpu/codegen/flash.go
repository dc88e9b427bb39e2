package codegen

import (
	_ "embed"
	"fmt"
	"math"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

var (
	//go:embed flash.cuh
	flashPrelude string
	//go:embed flash_forward.cuh
	flashForward string
	//go:embed flash_backward.cuh
	flashBackward string
)

// Flash is 16-bit attention on the tensor cores of compute capability 9.0, for heads of [FlashWidth] elements. Its
// results have their tokens outermost. flash_forward.cuh and flash_backward.cuh describe the kernels.
type Flash struct {
	Batch, Heads, Groups, Queries, Keys int
	Element                             ir.DType
	Scale, Dropout                      float64
	Causal                              bool
	// Biased is set if a bias of 0 or -Inf hides some keys from all of a sequence's queries. BiasBatch is the distance
	// between the sequences' biases.
	Biased    bool
	BiasBatch int
}

// FlashWidth is the size of a head.
const FlashWidth = 64

const (
	flashTileBytes = 64 * 64 * 4
	flashCached    = 20 << 20 // bytes that blocks can count on finding in the L2 cache
)

// Fits reports whether the kernels take such sizes and settings.
func (f Flash) Fits() bool {
	const maxKeys, maxBlocks = 1 << 17, 1 << 22
	return f.Scale > 0 && f.Dropout < 1 && f.Keys <= maxKeys &&
		f.Batch*f.Heads*ceilDiv(max(f.Queries, f.Keys), 64) <= maxBlocks
}

// Forward returns the kernel. Its parameters are tensor maps of q, k and v; the addresses of the bias, the seed, the
// step, the result and the log-sum-exp; and then those of any [Kernel].
func (f Flash) Forward() Kernel {
	const stages = 5
	out := Kernel{
		Blocks: f.Batch * f.Heads * ceilDiv(f.Queries, 128), Threads: 256, Specific: true,
		Shared: 2*boxBytes*(1+stages) + 512,
	}
	if f.Biased {
		out.Shared += 8 * ceilDiv(f.Keys, 64)
	}
	section := f.section(f.Batch*f.Heads, 4*FlashWidth*f.Keys*f.Groups/f.Heads)
	out.Source = f.source(fmt.Sprintf("int Stages = %d, Shared = %d, Section = %d", stages, out.Shared, section)) +
		flashForward
	return out
}

// Backward returns three kernels, to run in turn on the same scratch memory. It takes the distances between neighbours
// along the batch, the heads and the rows of the forward result and of its gradient. If packed, the three gradients
// lie side by side. Before the parameters of any [Kernel] come:
//
//  1. the addresses of the result, the log-sum-exp, the result's gradient, the seed and the step
//  2. tensor maps of q, k, v and that gradient, and the addresses of the bias and of the gradients of k and v
//  3. the addresses of the gradients of q, k and v
func (f Flash) Backward(result, gradient []int, packed bool, target Target) [3]Kernel {
	const stages, handovers, factsBytes = 6, 3, 64 * 3 * 4
	joined, keyBlocks := f.joined(target), ceilDiv(f.Keys, 128)
	queryTiles, units := f.Batch*f.Heads*ceilDiv(f.Queries, 64), f.Batch*f.Heads/joined
	tiles, blocks := queryTiles, min(units*keyBlocks, target.Multiprocessors)
	if joined < f.Heads/f.Groups {
		tiles += 4 * f.Batch * f.Groups * keyBlocks
	}
	scratch := tiles*flashTileBytes + queryTiles*factsBytes + 4*128*keyBlocks + 16
	shared := 2*boxBytes*(stages+handovers+1) + stages*factsBytes + 256
	row := FlashWidth
	if packed {
		row *= 3
	}
	head := f.source(
		fmt.Sprintf("int Stages = %d, Shared = %d, Joined = %d, Blocks = %d, Section = %d",
			stages, shared, joined, blocks, f.section(units, 8*FlashWidth*f.Queries*joined)),
		fmt.Sprintf("i64 Scratch = %d, QueryPitch = %d, KeyPitch = %d", scratch, f.Heads*row, f.Groups*row),
		fmt.Sprintf("i64 OBatch = %d, OHead = %d, ORow = %d", result[0], result[1], result[2]),
		fmt.Sprintf("i64 DyBatch = %d, DyHead = %d, DyRow = %d", gradient[0], gradient[1], gradient[2]))
	kernels := [3]Kernel{
		{Blocks: queryTiles, Threads: 256},
		{Blocks: blocks, Threads: 512, Shared: shared},
		{Blocks: ceilDiv(tiles, 2), Threads: 256},
	}
	shareSource(kernels[:], head, flashBackward, scratch)
	return kernels
}

// joined returns how many of a group's heads a block takes through the same keys: as many as leave the work even.
func (f Flash) joined(target Target) int {
	longest, total := ceilDiv(f.Queries, 64), 0
	for block := range ceilDiv(f.Keys, 128) {
		if f.Causal {
			total += max(longest-2*block, 1)
		} else {
			total += longest
		}
	}
	for n := f.Heads / f.Groups; n > 1; n-- {
		if f.Heads/f.Groups%n == 0 && 2*n*longest*target.Multiprocessors <= f.Batch*f.Heads*total {
			return n
		}
	}
	return 1
}

// section returns how many units of work, each of so many bytes, are under way together.
func (f Flash) section(units, bytes int) int {
	if !f.Causal {
		return 1
	}
	return ceilDiv(units, ceilDiv(units, max(flashCached/max(bytes, 1), 1)))
}

// source returns all that comes before a pass's own code, with some more constants.
func (f Flash) source(constants ...string) string {
	threshold := uint32(min(math.Ceil(f.Dropout*(1<<32)), math.MaxUint32))
	float := func(x float64) string { return literal(ir.F32, ir.Scalar{F: x}) }
	constants = append(constants,
		fmt.Sprintf("int Batch = %d, Heads = %d, Groups = %d, Queries = %d, Keys = %d, BiasBatch = %d",
			f.Batch, f.Heads, f.Groups, f.Queries, f.Keys, f.BiasBatch),
		fmt.Sprintf("bool Causal = %t, Biased = %t", f.Causal, f.Biased), fmt.Sprintf("u32 Threshold = %du", threshold),
		fmt.Sprintf("float Scale = %s, Boost = %s", float(f.Scale), float(1/(1-f.Dropout))))
	return hopperPrelude + fmt.Sprintf("\nstruct P {\n  typedef %s Element;\n  static constexpr %s;\n%s%s};\n",
		storedType[f.Element], strings.Join(constants, ";\n  static constexpr "),
		f.mma("set", "=f", 0), f.mma("add", "+f", 1)) + flashPrelude
}

// mma returns a function that multiplies 16 columns of an operand in registers by 16 rows of a box, or of its
// transpose unless Across.
func (f Flash) mma(name, constraint string, adds int) string {
	names, operands := sumOperands(32, constraint)
	return fmt.Sprintf(`  template <int Across> static DEV void %s(float (&s)[32], const u32 (&a)[4], u64 b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.%v.%[2]v {%s}, {%%32, %%33, %%34, %%35}, %%36,"
      " %d, 1, 1, %%37;" : %s : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(Across));
  }
`, name, f.Element, names, adds, operands)
}
