package codegen

import (
	_ "embed"
	"fmt"

	"github.com/kiln/kiln/internal/compiler/ir"
)

//go:embed attention.cuh
var attentionPrelude string

// Attention is the forward pass of 16-bit attention, which needs compute capability 8.0. attention.cuh describes it.
type Attention struct {
	Batch, Heads, Groups, Queries, Keys, Width int
	Element                                    ir.DType
	Scale                                      float64
	// The distances between neighbours along the batch, the heads and the rows. The bias's are nil if there is none.
	Q, K, V, Bias []int
	// Capacity, if above 0, is the number of keys among which each sequence's are found by their places.
	Capacity int
	Place    ir.DType
}

// Decodes reports whether there are few enough queries for the kernel to run at the speed of memory.
func (d Attention) Decodes() bool { return d.Heads/d.Groups*d.Queries <= 16 }

// Fits reports whether the kernel takes such sizes.
func (d Attention) Fits() bool {
	const maxKeys, maxCached = 1 << 17, 1 << 16 // the second in elements, of the keys that each warp reads
	return (d.Width == 32 || d.Width == 64 || d.Width == 128) && d.Keys <= maxKeys &&
		(d.Decodes() || d.Keys*d.Width <= maxCached)
}

// Generate returns the kernel. Its parameters are the addresses of q, k, v, the bias, the places, the result, whose
// tokens are outermost, and the log-sum-exp; and then those of any [Kernel].
func (d Attention) Generate(target Target) Kernel {
	rows, warps, groups := d.Heads/d.Groups*d.Queries, 8, d.Batch*d.Groups
	if d.Width > 64 || rows > 8 { // which take more registers
		warps = 4
	}
	const maxSplits = 16
	splits := max(min(2*target.Multiprocessors/groups, ceilDiv(d.Keys, 32*warps), maxSplits), 1)
	if !d.Decodes() {
		splits = ceilDiv(rows, 16*warps)
	}
	out := Kernel{Blocks: groups * splits, Threads: 32 * warps}
	var before, attributes string
	if splits > 1 && d.Decodes() && splits <= target.Cluster {
		before, attributes = clusterPrelude+"#define CLUSTERED\n", fmt.Sprintf("__cluster_dims__(%d, 1, 1) ", splits)
	} else if splits > 1 && d.Decodes() {
		out.Scratch, out.Counters = 4*out.Blocks*rows*(d.Width+2), groups
	}
	resident := 2
	if d.Width == 32 {
		resident = 640 / out.Threads
	}
	strides := ""
	for i, along := range [][]int{d.Q, d.K, d.V, append(d.Bias, 0, 0, 0)} {
		strides += fmt.Sprintf("  static constexpr i64 %sBatch = %d, %[1]sHead = %[3]d, %[1]sRow = %[4]d;\n",
			[]string{"Q", "K", "V", "Bias"}[i], along[0], along[1], along[2])
	}
	out.Source = before + attentionPrelude + fmt.Sprintf(`
struct P {
  typedef %s Element;
  typedef %s Place;
  static constexpr int Heads = %d, Groups = %d, Queries = %d, Keys = %d, Width = %d;
  static constexpr int Capacity = %d, Warps = %d, Splits = %d;
  static constexpr bool Biased = %t;
  static constexpr float Scale = %s;
%s};
extern "C" __global__ void `+attributes+`__launch_bounds__(%d, %d) %s(const %[1]s* q, const %[1]s* k, const %[1]s* v,
    const %[1]s* bias, const %[2]s* places, %[1]s* out, float* stats, float* scratch, u32* counters) {
  Attention<P>().run(q, k, v, bias, places, out, stats, scratch, counters);
}
`, storedType[d.Element], storedType[d.Place], d.Heads, d.Groups, d.Queries, d.Keys, d.Width, d.Capacity, warps, splits,
		d.Bias != nil, literal(ir.F32, ir.Scalar{F: d.Scale}), strides, out.Threads, resident, Entry)
	return out
}
