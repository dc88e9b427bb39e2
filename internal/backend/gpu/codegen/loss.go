package codegen

import (
	_ "embed"
	"fmt"

	"github.com/kiln/kiln/internal/compiler/ir"
)

//go:embed loss.cuh
var lossKernels string

// Loss is an [ir.ProductLoss] on the tensor cores of compute capability 9.0. loss.cuh describes the kernels.
type Loss struct {
	Rows, Inner, Columns, Classes int
	AAlongK, BAlongK              bool // as for [Tiled]
	Bias                          bool
}

// LossBoxRows is how many rows of the errors a warp writes at a time.
const LossBoxRows = 16

// Generate returns two kernels, to run in turn on the same scratch memory. Before the parameters of any [Kernel] come:
//
//  1. tensor maps of the rows, the weights and, in boxes of [LossBoxRows], the errors; and the addresses of the labels,
//     the floors and the bias
//  2. the addresses of the labels, the floors and the three results
func (l Loss) Generate(target Target) [2]Kernel {
	p := Tiled{
		Finish:  Finish{Rows: l.Rows, Columns: l.Columns},
		Element: ir.BF16, AAlongK: l.AAlongK, BAlongK: l.BAlongK,
	}
	tile := Tile{128, 128, 2, 3}
	order, room := p.order(tile, target, noSums), tile.room(ir.BF16, 0, target)
	order.band *= 2 // the weights are far larger than the rows, and are read once for each band
	scratch := 4 * l.Rows * (2*ceilDiv(l.Columns, tile.Columns) + 1)
	head := tiledPreludes() + p.constants(tile, ceilDiv(l.Inner, 64), order, room, fmt.Sprintf(`
  static constexpr int Classes = %d;
  static constexpr i64 Scratch = %d;
  static constexpr bool Biased = %t;`, l.Classes, scratch, l.Bias))
	kernels := [2]Kernel{
		{Blocks: order.clusters * tile.Cluster, Threads: tile.threads(), Shared: room.bytes()},
		{Blocks: ceilDiv(l.Rows, 32), Threads: 1024},
	}
	shareSource(kernels[:], head, lossKernels, scratch)
	return kernels
}
