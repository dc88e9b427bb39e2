package simd

import (
	"math"

	"github.com/kiln/kiln/internal/raw"
)

// Heads is a tensor with the axes [batch, head, position, width]. Strides are not negative, and the last is 1.
type Heads struct {
	Floats
	Strides [4]int
}

func (h *Heads) offset(batch, head, position int) int {
	return batch*h.Strides[0] + head*h.Strides[1] + position*h.Strides[2]
}

// Attention describes Out = softmax(Scale*Q*Kᵀ + Bias)*V. Each of Groups heads of K and V serves Heads/Groups
// neighbouring heads of Q. A query that sees no key gives zeros. No size is zero.
//
// A key that Causal or a bias of -Inf hides from all of a block of queries is not read, nor is its value.
type Attention struct {
	Batch, Heads, Groups, Queries, Keys int
	Width, ValueWidth                   int
	Scale                               float32
	Causal                              bool // a query sees the keys up to its own position
	RoundToBF16                         bool // Q, K and V are rounded as they are read

	Q, K, V, Out Heads
	// Bias, if it has data, is [Batch, Heads, Queries, Keys]. Any of its strides may be 0.
	Bias Heads
	// LogSumExp, if set, gets that of each query's scores, as [Batch, Heads, Queries].
	LogSumExp []float32
	// Places, if set, gives the positions in K and V of a sequence's keys from one on.
	Places func(dst []int, batch, key int)
}

const (
	// blockRows bounds the queries, of all heads in a group, that share one reading of the keys.
	blockRows = 32 * stripRows
	// scoreRows is how many of them have scores at a time. Those stay in the first-level cache.
	scoreRows = 4 * stripRows
	// chunkKeys is how many keys are read at a time.
	chunkKeys = 256
)

var minusInf = float32(math.Inf(-1))

// An attentionJob is an Attention divided into tasks. The rows of a group are its heads' queries, ordered by position
// and then by head. Each task takes a block of rows through the keys a chunk at a time, with a running softmax.
type attentionJob struct {
	Attention
	groupHeads int
	blocks     division

	// Where there are too few blocks to occupy many threads, as in decoding, each is several tasks, which take its
	// chunks in turn. Their partial results are merged in order.
	slices   int
	partials []float32
}

// Attention computes a. The result does not depend on the number of threads.
func (p *Pool) Attention(a *Attention) {
	const enoughTasks, leastSlice = 32, 2 * chunkKeys
	job := &attentionJob{Attention: *a, groupHeads: a.Heads / a.Groups, slices: 1}
	rows := job.groupHeads * a.Queries
	job.blocks = divide(rows, ceilDiv(rows, blockRows), stripRows)
	blocks := a.Batch * a.Groups * job.blocks.count
	if rows <= 2*scoreRows {
		job.slices = max(min(a.Keys/leastSlice, enoughTasks/blocks), 1)
	}
	if job.slices == 1 {
		p.For(blocks, func(worker, i int) {
			b := job.block(&p.spaces[worker], i)
			b.totals = grow(b.totals, job.stateSize())
			b.finish(b.attend(b.totals, 0))
		})
		return
	}
	p.staging = grow(p.staging, blocks*job.slices*job.stateSize())
	job.partials = p.staging
	p.For(blocks*job.slices, func(worker, i int) {
		job.block(&p.spaces[worker], i/job.slices).attend(job.partials[i*job.stateSize():], i%job.slices)
	})
	p.For(blocks, func(worker, i int) {
		b := job.block(&p.spaces[worker], i)
		partial := func(slice int) softmaxState { return b.state(job.partials[(i*job.slices+slice)*job.stateSize():]) }
		for slice := 1; slice < job.slices; slice++ {
			partial(0).merge(partial(slice))
		}
		b.finish(partial(0))
	})
}

// A softmaxState is the running result of some rows: the greatest score so far, the sum of exp(score - peak), and
// the sum of the values weighted by the same.
type softmaxState struct {
	peaks, sums, values []float32
	width               int
}

func (j *attentionJob) stateSize() int { return roundUp(j.blocks.size*(j.ValueWidth+2), lineFloats) }

func (s softmaxState) row(r int) []float32 { return s.values[r*s.width:][:s.width] }

// raise makes a row's peak at least the given one.
func (s softmaxState) raise(r int, peak float32) {
	if peak > s.peaks[r] {
		if s.sums[r] != 0 {
			factor := exp(s.peaks[r] - peak)
			s.sums[r] *= factor
			MulScalar(s.row(r), s.row(r), factor)
		}
		s.peaks[r] = peak
	}
}

func (s softmaxState) merge(other softmaxState) {
	for r, sum := range other.sums {
		if sum != 0 {
			s.raise(r, other.peaks[r])
			factor := exp(other.peaks[r] - s.peaks[r])
			s.sums[r] += factor * sum
			AXPY(s.row(r), other.row(r), factor, s.row(r))
		}
	}
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }

// attentionSpace is the memory that a worker keeps for attention.
type attentionSpace struct {
	queries, gathered, packedKeys, scores, totals []float32

	bias, bestBias [chunkKeys]float32
	places         [chunkKeys]int
	halves         []uint16
}

// A queryBlock is a worker's view of one block of rows.
type queryBlock struct {
	*attentionJob
	*attentionSpace
	tile                    *tile
	batch, group, row, rows int

	// The chunk in hand, less the hidden keys at its ends. The keys are in panels, unless the rows are few.
	key, count   int
	runs         []keyRun
	keys, values Matrix
}

// A keyRun is some visible keys of a chunk that are stored one after another.
type keyRun struct{ at, count, place int }

// block returns block i. A group's later blocks come first, since they take longest under Causal.
func (j *attentionJob) block(w *workspace, i int) *queryBlock {
	b, group := &w.queryBlock, i/j.blocks.count
	*b = queryBlock{attentionJob: j, attentionSpace: &w.attention, tile: &w.tile, runs: b.runs}
	b.batch, b.group = group/j.Groups, group%j.Groups
	b.row, b.rows = j.blocks.part(j.blocks.count - 1 - i%j.blocks.count)
	return b
}

func (b *queryBlock) state(memory []float32) softmaxState {
	values, rest := memory[:b.rows*b.ValueWidth], memory[b.rows*b.ValueWidth:]
	return softmaxState{peaks: rest[:b.rows], sums: rest[b.rows:][:b.rows], values: values, width: b.ValueWidth}
}

// position returns the head and the query of a row.
func (b *queryBlock) position(r int) (head, query int) {
	return b.group*b.groupHeads + (b.row+r)%b.groupHeads, (b.row + r) / b.groupHeads
}

func (b *queryBlock) rowOffset(h *Heads, r int) int {
	head, query := b.position(r)
	return h.offset(b.batch, head, query)
}

// reach returns how many of count keys, from one on, Causal lets a row see.
func (b *queryBlock) reach(r, key, count int) int {
	if !b.Causal {
		return count
	}
	_, query := b.position(r)
	return min(max(query+1-key, 0), count)
}

// fewRows reports whether dot products with the keys cost less than packing them.
func (b *queryBlock) fewRows() bool { return b.rows <= 2*stripRows }

// attend takes the block through a slice's chunks.
func (b *queryBlock) attend(memory []float32, slice int) softmaxState {
	state := b.state(memory)
	Fill(state.peaks, minusInf)
	clear(state.sums)
	clear(state.values)
	loaded := false
	for key, end := slice*chunkKeys, b.reach(b.rows-1, 0, b.Keys); key < end; key += b.slices * chunkKeys {
		b.findVisible(key, min(chunkKeys, end-key))
		if b.count == 0 {
			continue
		}
		if !loaded {
			b.loadQueries()
			loaded = true
		}
		b.loadKeys()
		b.values = b.load(&b.V, b.ValueWidth, b.fewRows())
		for row := 0; row < b.rows; row += scoreRows {
			b.addChunk(state, row, min(scoreRows, b.rows-row))
		}
	}
	b.keys, b.values, b.tile.b = Matrix{}, Matrix{}, nil
	return state
}

// readBias returns the bias at an offset for count keys, from one on.
func (b *queryBlock) readBias(offset, key, count int) []float32 {
	if b.Bias.Strides[3] == 0 {
		Fill(b.bias[:count], b.Bias.read(b.bias[:1], offset)[0])
		return b.bias[:count]
	}
	return b.Bias.read(b.bias[:count], offset+key)
}

// greatestBias returns, for count keys from one on, the greatest bias of the rows that reach them. It returns nil
// if it finds early that none is hidden.
func (b *queryBlock) greatestBias(key, count int) []float32 {
	if b.Bias.Data == nil {
		return nil
	}
	best, previous := b.bestBias[:count], b.rowOffset(&b.Bias, b.rows-1)
	copy(best, b.readBias(previous, key, count))
	if MinOf(best) > minusInf {
		return nil
	}
	for r := b.rows - 2; r >= 0; r-- {
		offset, n := b.rowOffset(&b.Bias, r), b.reach(r, key, count)
		if offset != previous && n > 0 {
			Max(best[:n], best, b.readBias(offset, key, n))
		}
		previous = offset
	}
	return best
}

// findVisible takes in hand those of count keys, from one on, that some row sees.
func (b *queryBlock) findVisible(key, count int) {
	best := b.greatestBias(key, count)
	b.runs, b.count = b.runs[:0], 0
	if best == nil && b.Places == nil {
		b.key, b.count, b.runs = key, count, append(b.runs, keyRun{0, count, key})
		return
	}
	if best != nil && MaxOf(best) == minusInf {
		return
	}
	if b.Places != nil {
		b.Places(b.places[:count], b.batch, key)
	}
	for i := range count {
		if best != nil && best[i] == minusInf {
			continue
		}
		if b.count == 0 {
			b.key = key + i
		}
		at, place, last := key+i-b.key, key+i, len(b.runs)-1
		if b.Places != nil {
			place = b.places[i]
		}
		if last >= 0 && at == b.count && place == b.runs[last].place+b.runs[last].count {
			b.runs[last].count++
		} else {
			b.runs = append(b.runs, keyRun{at, 1, place})
		}
		b.count = at + 1
	}
}

func (b *queryBlock) round(values []float32) {
	if b.RoundToBF16 {
		if len(b.halves) < len(values) {
			b.halves = make([]uint16, len(values))
		}
		roundToBF16(values, b.halves)
	}
}

func (b *queryBlock) loadQueries() {
	b.queries = grow(b.queries, b.rows*b.Width)
	for r := range min(b.groupHeads, b.rows) {
		b.Q.readRows(b.queries[r*b.Width:], b.groupHeads*b.Width,
			b.rowOffset(&b.Q, r), b.Q.Strides[2], ceilDiv(b.rows-r, b.groupHeads), b.Width)
	}
	b.round(b.queries)
}

// load returns the chunk's keys or values, with zeros for the hidden ones. With borrow, it may leave them in place.
func (b *queryBlock) load(h *Heads, width int, borrow bool) Matrix {
	offset := func(run keyRun) int { return h.offset(b.batch, b.group, run.place) }
	if borrow && len(b.runs) == 1 && h.Format == F32 && !b.RoundToBF16 {
		m := Matrix{raw.As[float32](h.Data)[offset(b.runs[0]):], h.Strides[2], 1}
		m.check("a head", b.count, width)
		return m
	}
	b.gathered = grow(b.gathered, chunkKeys*(b.Width+b.ValueWidth))
	dst, done := b.gathered, 0
	if h == &b.V {
		dst = dst[chunkKeys*b.Width:]
	}
	for _, run := range b.runs {
		clear(dst[done*width : run.at*width])
		h.readRows(dst[run.at*width:], width, offset(run), h.Strides[2], run.count, width)
		done = run.at + run.count
	}
	b.round(dst[:done*width])
	return Matrix{dst, width, 1}
}

func (b *queryBlock) loadKeys() {
	b.keys = b.load(&b.K, b.Width, true)
	if b.fewRows() {
		return
	}
	cols := active.panelCols
	b.packedKeys = grow(b.packedKeys, chunkKeys*b.Width)
	for j := 0; j < b.count; j += cols {
		Transpose(b.packedKeys[j*b.Width:], cols, b.keys.from(j, 0), b.keys.RowStride, min(cols, b.count-j), b.Width)
	}
}

// scoreStride is the distance between rows of scores.
const scoreStride = chunkKeys + lineFloats

// score computes the scores of some rows for the chunk's first count keys.
func (b *queryBlock) score(row, rows, count int) {
	b.scores = grow(b.scores, scoreRows*scoreStride)
	t, queries := b.tile, b.queries[row*b.Width:]
	t.rows, t.cols, t.alpha, t.beta, t.aheads = rows, count, b.Scale, 0, 0
	t.aRow, t.aStrip, t.aDepth, t.c, t.ldc = b.Width, stripRows*b.Width, 1, b.scores, scoreStride
	if b.fewRows() {
		t.a, t.b, t.bPanel, t.depth = queries, b.keys.Data, b.keys.RowStride, b.Width
		active.dots(t)
		return
	}
	t.bPanel, t.bDepth = active.panelCols*b.Width, active.panelCols
	for k := 0; k < b.Width; k += maxDepth {
		t.a, t.b, t.depth = queries[k:], b.packedKeys[k*t.bDepth:], min(maxDepth, b.Width-k)
		active.multiply(t)
		t.beta = 1
	}
}

// addChunk adds the chunk in hand to the running results of some rows.
func (b *queryBlock) addChunk(state softmaxState, row, rows int) {
	count := b.reach(row+rows-1, b.key, b.count)
	if count == 0 {
		return
	}
	b.score(row, rows, count)
	scoresOf := func(r int) []float32 { return b.scores[(r-row)*scoreStride:][:count] }
	// The peaks have a loop of their own, so that no row's exponentials wait for its peak.
	for r := row; r < row+rows; r++ {
		scores := scoresOf(r)[:b.reach(r, b.key, count)]
		if b.Bias.Data != nil && len(scores) > 0 {
			active.addBias(scores, scores, b.readBias(b.rowOffset(&b.Bias, r), b.key, len(scores)))
		}
		state.raise(r, active.peak(scores))
	}
	for r := row; r < row+rows; r++ {
		scores, n := scoresOf(r), b.reach(r, b.key, count)
		state.sums[r] += active.expSum(scores[:n], finitePeak(state.peaks[r]))
		clear(scores[n:])
	}
	t := b.tile
	t.cols, t.depth, t.alpha, t.beta = b.ValueWidth, count, 1, 1
	t.a, t.aRow, t.aStrip = b.scores, scoreStride, stripRows*scoreStride
	t.b, t.bPanel, t.bDepth = b.values.Data, active.panelCols, b.values.RowStride
	t.c, t.ldc = state.values[row*b.ValueWidth:], b.ValueWidth
	active.multiply(t)
}

// finitePeak returns what to subtract from scores with the given peak, which is -Inf if all are hidden.
func finitePeak(peak float32) float32 {
	if peak == minusInf {
		return 0
	}
	return peak
}

// finish stores the block's results.
func (b *queryBlock) finish(state softmaxState) {
	for r, sum := range state.sums {
		if sum == 0 {
			sum = 1
			clear(state.row(r))
		}
		MulScalar(state.row(r), state.row(r), 1/sum)
		head, query := b.position(r)
		b.Out.write(b.Out.offset(b.batch, head, query), state.row(r))
		if b.LogSumExp != nil {
			logSum := float32(math.Log(float64(sum)))
			b.LogSumExp[(b.batch*b.Heads+head)*b.Queries+query] = logSum + finitePeak(state.peaks[r])
		}
	}
}
