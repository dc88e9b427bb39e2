package codegen

import (
	"math/bits"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// tiling says how a kernel's points are shared among threads.
//
// The dimensions are outer or inner. A team of threads has one outer point and shares out its inner ones, which are
// those that are reduced, if any are. The last dimension is walked a vector of lanes at a time.
type tiling struct {
	outer, inner []int
	rows         bool // the last dimension is inner, and a team's threads are neighbours
	lanes        int
	outerCount   int // in vectors, for whichever has the last dimension
	innerCount   int

	threads int // in a block
	team    int
	teams   int // in a block
	columns int // blocks across the outer points
	splits  int // blocks across the inner ones
	unroll  int // inner points that a thread has in flight at once
	serial  bool

	parts int // if above 0, the blocks, which take the columns in turn and leave partial sums
	kept  int // vectors of a long row that a block keeps in shared memory; the splits are then a cluster
}

const (
	blockThreads = 256
	// The blocks that keep long rows are small, so that many fit, and a thread reads few vectors at once.
	keptThreads, keptBlocks, keptInFlight = 128, 5, 2
	reservedShared                        = 2 << 10 // bytes, for a block's reductions and the driver
	// Resident is how many blocks of a split reduction, or of partial sums, each multiprocessor gets. They are all the
	// blocks there are, so they must fit at once, whatever registers they need.
	Resident = 2
)

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func ceilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }

func newTiling(k *loop.Kernel, target Target, bundled bool) tiling {
	t := tiling{lanes: 1, threads: blockThreads, team: 1, splits: 1, unroll: 1, inner: k.Select(true)}
	last, patch := len(k.Dims)-1, transposes(k)
	switch {
	case k.Scatters() && target.Deterministic: // one thread takes, in order, all the points that could collide
		store := k.Code[len(k.Code)-1]
		t.serial, t.inner = true, slices.DeleteFunc(ir.Range(len(k.Dims)), func(d int) bool {
			return store.Index.Step(d) != 0
		})
	case t.inner == nil && (patch || sharesParameters(k)):
		t.inner = ir.Range(last)
	}
	t.outer = slices.DeleteFunc(ir.Range(len(k.Dims)), func(d int) bool { return slices.Contains(t.inner, d) })
	t.rows = slices.Contains(t.inner, last)
	if last >= 0 && (!t.serial || !t.rows) {
		t.lanes = chooseLanes(k, target)
	}
	if sums := k.PartialSums(); sums != nil {
		t.parts, t.lanes = k.Code[sums[0]].Parts, min(t.lanes, 4)
	}
	t.outerCount, t.innerCount = k.Extent(t.outer), k.Extent(t.inner)
	if t.rows {
		t.innerCount /= t.lanes
	} else {
		t.outerCount /= t.lanes
	}

	streams := len(k.Where(func(_ int, in *loop.Instr) bool {
		return in.Kind == loop.Load && slices.ContainsFunc(t.inner, func(d int) bool { return in.Index.Step(d) != 0 })
	}))
	// inFlight is how many vectors of each tensor a thread can hold without running out of registers.
	inFlight := min(max(48/(max(streams, 1)*t.lanes), 1), 4)
	switch {
	case t.serial || len(t.inner) == 0:
	case t.parts > 0:
		t.tileSummedRows(k)
	case patch && !k.Revisits() && t.rows != slices.Contains(t.inner, last-1):
		t.tilePatches(k, target, inFlight)
	case t.rows:
		t.tileRows(k, target, bundled, inFlight)
	case k.Reduces():
		t.tileColumns(target, inFlight)
	default:
		across := min(t.outerCount, blockThreads)
		for across > 32 && t.outerCount%across != 0 {
			across -= 32
		}
		t.team, t.unroll = blockThreads/across, inFlight
		t.teams, t.splits = across, ceilDiv(t.innerCount, t.team*t.unroll)
	}
	if t.splits > 1 && k.Reduces() && t.kept == 0 { // with so few blocks, each thread must ask for more at a time
		t.unroll = min(max(80/(max(streams, 1)*t.lanes), 1), 8, ceilDiv(t.innerCount, t.splits*t.team))
	}
	if t.teams == 0 {
		t.teams = t.threads / t.team
	}
	t.columns = ceilDiv(t.outerCount, t.teams)
	return t
}

// sharesParameters reports whether a large kernel reads vectors, such as a bias, that depend on its last dimension
// alone. A thread then keeps them for several rows, or reading them would take longer than reading the data.
func sharesParameters(k *loop.Kernel) bool {
	last := len(k.Dims) - 1
	if last < 1 || k.Size() < 1<<21 || k.Size()/k.Dims[last] < 64 {
		return false
	}
	along, across := k.Varies([]int{last}), k.Varies(ir.Range(last))
	return len(k.Where(func(i int, in *loop.Instr) bool { return in.Kind == loop.Load && along[i] && !across[i] })) > 0
}

// transposes reports whether a large kernel reads or writes a tensor that lies along its last dimension but one.
func transposes(k *loop.Kernel) bool {
	last := len(k.Dims) - 1
	if last < 1 || k.Size() < 1<<20 || min(k.Dims[last-1], k.Dims[last]) < 32 || k.Scatters() {
		return false
	}
	return slices.ContainsFunc(k.Code, func(in loop.Instr) bool {
		return in.Buffer != nil && 2*in.Buffer.Len > k.Size() && in.Index.Step(last-1) == 1 && in.Index.Step(last) >= 32
	})
}

// tilePatches gives each warp a patch of the last two dimensions, of which one is inner. Were it a line along either,
// the accesses along the other would each go to a line of the cache of their own.
func (t *tiling) tilePatches(k *loop.Kernel, target Target, inFlight int) {
	across := 4 // vectors along the last dimension
	if t.lanes < 4 {
		across = 8
	}
	t.team = blockThreads / across
	if t.rows {
		t.team = across
	}
	t.unroll = min(ceilDiv(t.innerCount, t.team), inFlight)
	t.splits = ceilDiv(t.innerCount, t.team*t.unroll)
	if k.Reduces() {
		t.split(ceilDiv(t.outerCount, blockThreads/t.team), target)
	}
}

// chooseLanes makes the accesses of the largest tensors 16 bytes wide, if the kernel has the threads to spare.
func chooseLanes(k *loop.Kernel, target Target) int {
	last, lanes := len(k.Dims)-1, 1
	for _, in := range k.Code {
		if (in.Kind == loop.Load || in.Kind == loop.Store) && in.Index.Step(last) == 1 {
			lanes = max(lanes, min(16/in.Buffer.DType.Size(), 8))
		} else if in.Kind == loop.Random {
			lanes = max(lanes, 4)
		}
	}
	if (k.Dims[last] == 16 || k.Dims[last] == 32) && !k.Reduces() && !k.Scatters() && dividesAlongLast(k) {
		lanes = k.Dims[last]
	}
	if k.Scatters() && k.Code[len(k.Code)-1].Op == ir.OpAdd { // the widest atomic addition
		lanes = min(lanes, 4)
	}
	if len(k.Code) > 256 || !k.Reduces() && k.Size() < 128*target.Multiprocessors {
		lanes = 1
	}
	for k.Dims[last]%lanes != 0 {
		lanes /= 2
	}
	return lanes
}

// dividesAlongLast reports whether a kernel takes the position along its last dimension apart, as one does that
// gathers a window's taps. If a thread has all of that dimension, the parts are constants.
func dividesAlongLast(k *loop.Kernel) bool {
	along, across := k.Varies([]int{len(k.Dims) - 1}), k.Varies(ir.Range(len(k.Dims)-1))
	return len(k.Where(func(i int, in *loop.Instr) bool {
		return in.Kind == loop.Compute && in.Op == ir.OpDiv && in.DType.IsInt() && along[i] && !across[i]
	})) > 0
}

func (t *tiling) tileRows(k *loop.Kernel, target Target, bundled bool, inFlight int) {
	t.team = min(max(ceilPow2(ceilDiv(t.innerCount, 4)), min(32, ceilPow2(t.innerCount))), blockThreads)
	for t.team < min(blockThreads, t.innerCount) && t.outerCount*t.team < 512*target.Multiprocessors {
		t.team *= 2
	}
	if k.Revisits() && !bundled && t.innerCount > 4*blockThreads {
		t.threads = min(ceilPow2(ceilDiv(t.innerCount, 4)), 512)
		t.team = t.threads
		t.keepRow(k, target)
		if t.kept > 0 {
			inFlight = keptInFlight
		}
	}
	each := ceilDiv(t.innerCount, t.team)
	t.unroll = min(each, inFlight)
	if each*t.lanes <= 32 && each <= 8 && k.Revisits() {
		t.unroll = each // the row stays in registers from pass to pass
	}
	if !k.Revisits() {
		t.split(ceilDiv(t.outerCount, t.threads/t.team), target)
	}
}

// isStreamed reports whether an instruction is a plain load of a tensor about as large as its kernel, which so comes
// from memory.
func isStreamed(k *loop.Kernel, in *loop.Instr) bool {
	return in.IsPlainLoad() && 2*in.Buffer.Len > k.Size()
}

// revisited returns the loads along a kernel's rows that come before a reduction, and are needed again after it.
func revisited(k *loop.Kernel) []int {
	inner, stages := k.Varies(k.Select(true)), k.Stages()
	isReduce := func(i int) bool { return k.Code[i].Kind == loop.Reduce }
	first := k.Needs(k.Where(func(i int, _ *loop.Instr) bool { return isReduce(i) && stages[i] == 1 }), nil)
	again := k.Needs(k.Where(func(i int, _ *loop.Instr) bool { return inner[i] && stages[i] > 0 }), isReduce)
	return k.Where(func(i int, in *loop.Instr) bool {
		return isStreamed(k, in) && first[i] && again[i] && inner[i] && in.Index.Step(len(k.Dims)-1) == 1
	})
}

// keepRow keeps a row that is too long for registers in shared memory, since the rows in flight would not all stay in
// the L2 cache. Several blocks must fit on a multiprocessor, so that some compute while others load and store.
func (t *tiling) keepRow(k *loop.Kernel, target Target) {
	bytes := 0
	for _, i := range revisited(k) {
		bytes += t.lanes * k.Code[i].Buffer.DType.Size()
	}
	if bytes == 0 || t.innerCount*t.lanes <= 32*t.threads {
		return
	}
	for splits, threads := 1, keptThreads; threads <= 512; {
		turn := threads * keptInFlight
		kept := t.innerCount/(splits*turn)*turn + min(t.innerCount%(splits*turn), turn)
		if kept*bytes+reservedShared <= target.SharedMemory/max(keptBlocks*keptThreads/threads, 2) {
			t.threads, t.team, t.splits, t.kept = threads, threads, splits, kept
			return
		}
		if splits < target.Cluster {
			splits *= 2
		} else {
			threads *= 4
		}
	}
}

// tileSummedRows gives a thread few enough of a row's elements for their sums to stay in registers.
func (t *tiling) tileSummedRows(k *loop.Kernel) {
	most := 16
	if len(k.PartialSums()) > 2 {
		most = 12
	}
	t.team = min(max(ceilPow2(ceilDiv(t.innerCount*t.lanes, most)), min(32, ceilPow2(t.innerCount))), blockThreads)
	t.unroll = ceilDiv(t.innerCount, t.team)
}

func (t *tiling) tileColumns(target Target, inFlight int) {
	across := min(ceilPow2(t.outerCount), 32/min(t.lanes, 4))
	for across*t.lanes > 16 && ceilDiv(t.outerCount, across) < target.Multiprocessors*3/4 &&
		t.innerCount*across <= 8*blockThreads {
		across /= 2 // too short to split, so more blocks must come from narrower ones
	}
	t.team = min(blockThreads/across, ceilPow2(t.innerCount))
	t.unroll = min(ceilDiv(t.innerCount, t.team), inFlight)
	t.split(ceilDiv(t.outerCount, blockThreads/t.team), target)
}

// split shares the inner points among several blocks, if that is what it takes to fill the GPU.
func (t *tiling) split(columns int, target Target) {
	t.splits = max(min(Resident*target.Multiprocessors/columns, t.innerCount/(8*t.team)), 1)
}

// straight reports whether a thread has all its inner points in flight at once, and so needs no loop.
func (t *tiling) straight() bool { return t.splits*t.team*t.unroll >= t.innerCount }
