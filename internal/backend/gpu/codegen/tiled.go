package codegen

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

var (
	//go:embed hopper.cuh
	hopperPrelude string
	//go:embed tiled.cuh
	tiledPrelude string
)

func tiledPreludes() string { return copiesPrelude + clusterPrelude + hopperPrelude + tiledPrelude }

// Tiled is a product of two 16-bit matrices, or a sum of such, on the tensor cores of compute capability 9.0, with its
// epilogue inside. tiled.cuh describes the kernel.
type Tiled struct {
	Finish
	Inner   []int // of each product in the sum
	Element ir.DType
	// AAlongK and BAlongK are set if an operand's neighbouring elements are those that are summed over.
	AAlongK, BAlongK bool
	Bias             bool
	// Taps, for a convolution, says where A's rows lie in an image. Inner is then the channels of one tap.
	Taps Taps
}

// Tile is the part of the result that a warpgroup makes at a time, the number of blocks that share their B, and the
// warpgroups in each that take tiles. With three an epilogue may take twice as long unseen, but has fewer registers.
type Tile struct{ Rows, Columns, Cluster, Groups int }

func (t Tile) threads() int { return 128 * (t.Groups + 1) }

// BoxRows is how many rows of an operand the copy engine fetches at a time.
const BoxRows = 64

const (
	boxBytes     = 64 * 64 * 2
	enoughStages = 4
	maxStages    = 8
	// A block's epilogues hide behind its multiplying if it takes so many turns, of so many steps along K.
	hidingTurns, hidingSteps = 4, 12
)

// Tiles returns the tiles that are worth trying, the likely best first. Small ones are for a product that has too few
// large ones to give every multiprocessor several.
func (p Tiled) Tiles(target Target) []Tile {
	tiles := p.sizes(target)
	if first := tiles[0]; p.computes() && p.Rows*p.Columns > 2*target.Multiprocessors*first.Rows*first.Columns {
		first.Groups = 3
		tiles = append(tiles, first)
	}
	return tiles
}

// computes reports whether the epilogue may take longer for its arithmetic than for its memory.
func (p Tiled) computes() bool {
	return p.Epilogue != nil && slices.ContainsFunc(p.Epilogue.Code, func(in loop.Instr) bool {
		return in.Kind == loop.Random || in.Kind == loop.Compute && in.Op.Info().Cost >= ir.OpExp.Info().Cost
	}) && p.Result.DType.IsHalf()
}

func (p Tiled) sizes(target Target) []Tile {
	count := ceilDiv(p.Rows, 128) * ceilDiv(p.Columns, 128)
	switch {
	case count >= 2*target.Multiprocessors && p.Columns <= 64:
		return []Tile{{128, 64, 1, 2}}
	case count >= 6*target.Multiprocessors && p.Rows > 128:
		return []Tile{{128, 128, 2, 2}}
	case 2*count > target.Multiprocessors && p.Rows > 128:
		return []Tile{{128, 128, 2, 2}, {64, 128, 2, 2}}
	case p.Rows > 64:
		return []Tile{{64, 64, 1, 2}, {64, 128, 2, 2}}
	}
	return []Tile{{64, 64, 1, 2}}
}

// TiledCode is what runs a [Tiled], in this order.
type TiledCode struct {
	// Products has the kernel. If the epilogue reads the result's first row, one that makes that comes before it. Their
	// parameters are a tensor map of each operand, the address of the bias, and then those of any [Kernel].
	Products []Kernel
	// Tail, if the epilogue has reductions, finishes them from the Partials that it leaves.
	Tail     *loop.Kernel
	Partials []*loop.Buffer
}

// tileOrder is how the blocks share the tiles. A cluster takes one tile for each of its blocks in a turn.
type tileOrder struct {
	clusters int
	each     int // turns that a cluster takes, at least
	band     int // turns go down so many before they go across, so that those in flight share their operands
	// carries is set if a warp carries its reductions from tile to tile.
	carries bool
	parts   int    // partial results of each reduction
	part    string // the expression for a warp's place among them
}

// order prefers, where there are sums of columns, that each block keeps to the same ones.
func (p Tiled) order(tile Tile, target Target, sums sumKind) tileOrder {
	down, across := ceilDiv(p.Rows, tile.Rows*tile.Cluster), ceilDiv(p.Columns, tile.Columns)
	warps := 4 * tile.Groups
	o := tileOrder{clusters: min(down*across, target.Multiprocessors/tile.Cluster), band: 16 / tile.Cluster}
	o.each = down * across / o.clusters
	switch sharing := o.clusters / across; {
	case sums == rowSums:
		o.parts, o.part = across, "tile.column / P::TileColumns"
	case sums == totalSums:
		o.carries, o.parts = true, warps*o.clusters*tile.Cluster
		o.part = "blockIdx.x * 4 * P::Groups + threadIdx.x / 32"
	case sums == columnSums && down > 2*sharing && 20*sharing*across >= 19*o.clusters:
		o.clusters, o.band, o.carries, o.parts = sharing*across, 1, true, warps*sharing*tile.Cluster
		o.part = "tile.row / P::TileRows * 4 * P::Groups + threadIdx.x / 32"
	default:
		o.parts, o.part = 4*down*tile.Cluster, "tile.row / P::TileRows * 4 + threadIdx.x / 32 % 4"
	}
	return o
}

// Generate returns the code, unless the epilogue does not fit.
func (p Tiled) Generate(tile Tile, target Target) (code TiledCode, ok bool) {
	e, ok := p.kernel()
	lanes := 16 / e.sums.DType.Size()
	if !ok || !e.keepsTo(tile.Columns, lanes) {
		return code, false
	}
	if e.readsFirstRow {
		first := p
		first.Finish = Finish{Rows: min(p.Rows, 64), Columns: p.Columns, Result: p.Result, Stored: true}
		code, _ = first.Generate(Tile{64, 64, 1, 2}, target)
	}
	w := tiledWriter{epilogue: e, tile: tile}
	w.writer = newWriter(e.Kernel, tiling{outer: e.columns, inner: e.rows, lanes: lanes, unroll: 1})
	w.sums, ok = e.sumsOf()
	if !ok {
		return code, false
	}
	order := p.order(tile, target, w.sums)
	if w.sums != noSums {
		code.Tail, code.Partials = e.Tail(order.parts)
	}
	if slices.ContainsFunc(code.Partials, func(b *loop.Buffer) bool { return b.DType != ir.F32 }) {
		return code, false
	}
	w.buffers = append(slices.DeleteFunc(w.buffers, func(b *loop.Buffer) bool { return b == e.sums }),
		code.Partials...)

	maps, terms, steps := p.terms()
	room := tile.room(e.sums.DType, 0, target)
	w.planLoads(steps >= hidingSteps && order.each >= hidingTurns, room.spare(min(steps+1, enoughStages), target))
	room = tile.room(e.sums.DType, w.slots*w.slotBytes(), target)
	w.line("const %s;", terms)
	w.partials = code.Partials
	w.body(p.Bias, order)

	out := Kernel{
		Blocks: order.clusters * tile.Cluster, Threads: tile.threads(),
		Shared: room.bytes(), Buffers: w.buffers, Specific: true,
	}
	out.Source = tiledPreludes() + p.Taps.source() + p.constants(tile, steps, order, room, "") + fmt.Sprintf(`
extern "C" __global__ void __cluster_dims__(P::Cluster, 1, 1) __launch_bounds__(%d, 1) %s(
    %s, const P::Element* bias%s, u8*, u32*) {
%s}
`, tile.threads(), Entry, maps, w.parameters(), &w.text)
	code.Products = append(code.Products, out)
	return code, room.stages >= 2
}

// tileRoom is how a block uses its shared memory, in bytes: for stages of the operands, for staging results of some
// type, and for an epilogue's loads.
type tileRoom struct {
	result                          ir.DType
	stages, stage, staging, fetched int
}

func (t Tile) room(result ir.DType, fetched int, target Target) tileRoom {
	r := tileRoom{
		result: result, stage: (t.Rows+t.Columns)/64*boxBytes + 16, staging: 64 * t.Groups * t.Columns * result.Size(),
		fetched: fetched,
	}
	r.stages = min(r.spare(0, target)/r.stage, maxStages)
	return r
}

func (r tileRoom) bytes() int { return r.stages*r.stage + r.staging + r.fetched }

// spare returns what would be left with so many stages.
func (r tileRoom) spare(stages int, target Target) int {
	r.stages = stages
	return target.SharedMemory - r.bytes()
}

// constants returns the struct P that tiled.cuh takes, with some more members.
func (p Tiled) constants(tile Tile, steps int, order tileOrder, room tileRoom, more string) string {
	return fmt.Sprintf(`
struct P {
  typedef %s Element;
  typedef %s Result;
  static constexpr int Rows = %d, Columns = %d, Steps = %d, TileRows = %d, TileColumns = %d, Cluster = %d, Stages = %d;
  static constexpr int Groups = %d, Band = %d, Fetched = %d;
  static constexpr bool AAlongK = %t, BAlongK = %t;%s
%s};
`, storedType[p.Element], storedType[room.result], p.Rows, p.Columns, steps, tile.Rows, tile.Columns, tile.Cluster,
		room.stages, tile.Groups, order.band, room.fetched, p.AAlongK, p.BAlongK, more, p.mma(tile))
}

// terms returns the parameters for the operands, the declaration of the terms that read them, and their steps along K.
func (p Tiled) terms() (parameters, declaration string, steps int) {
	var maps, terms []string
	for i, inner := range p.Inner {
		for _, side := range []string{"left", "right"} {
			maps = append(maps, fmt.Sprint("const __grid_constant__ TensorMap ", side, i))
		}
		own := ceilDiv(inner, 64) * ir.Shape(p.Taps.Size).Size()
		terms, steps = append(terms, fmt.Sprintf("{&left%d, &right%[1]d, %d}", i, own)), steps+own
	}
	kind := "Term"
	if p.Taps.Size != nil {
		kind = "ConvTerm<W>"
	}
	return strings.Join(maps, ", "), fmt.Sprintf("%s terms[] = {%s}", kind, strings.Join(terms, ", ")), steps
}

// mma returns the function that adds 64 rows by 16 of A, times B, to the sums.
func (p Tiled) mma(tile Tile) string {
	n := tile.Columns / 2
	names, operands := sumOperands(n, "+f")
	transposed := map[bool]int{false: 1}
	return fmt.Sprintf(`  static DEV void mma(float (&s)[%d], u64 a, u64 b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%v.%[3]v {%s}, %%%[1]d, %%%[5]d, 1, 1, 1, %d, %d;"
      : %s : "l"(a), "l"(b));
  }
`, n, tile.Columns, p.Element, names, n+1, transposed[p.AAlongK], transposed[p.BAlongK], operands)
}

// sumOperands returns the lists that give an instruction the first n of the sums s.
func sumOperands(n int, constraint string) (inInstruction, inC string) {
	names, operands := make([]string, n), make([]string, n)
	for i := range n {
		names[i], operands[i] = fmt.Sprint("%", i), fmt.Sprintf(`%q(s[%d])`, constraint, i)
	}
	return strings.Join(names, ", "), strings.Join(operands, ", ")
}
