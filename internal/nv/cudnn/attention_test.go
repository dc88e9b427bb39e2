package cudnn_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/sim"
)

func denseStrides(heads, rows, columns int) cudnn.Strides {
	return cudnn.Strides{Batch: int64(heads * rows * columns), Head: int64(rows * columns), Row: int64(columns)}
}

// attention returns a forward pass in bf16 that writes its statistics, on dense tensors.
func attention(batch, heads, kvHeads, queries, keys, size, valueSize int) cudnn.Attention {
	return cudnn.Attention{
		Type: cudnn.BF16, Stats: true, Scale: float32(1 / math.Sqrt(float64(size))),
		Batch: batch, Heads: heads, KVHeads: kvHeads, QueryLen: queries, KeyLen: keys, HeadSize: size,
		ValueSize: valueSize,
		Q:         denseStrides(heads, queries, size), K: denseStrides(kvHeads, keys, size),
		V: denseStrides(kvHeads, keys, valueSize), O: denseStrides(heads, queries, valueSize),
	}
}

func causal(a cudnn.Attention) cudnn.Attention {
	a.Causal = true
	return a
}

func biased(a cudnn.Attention, s cudnn.Strides) cudnn.Attention {
	a.HasBias, a.Bias = true, s
	return a
}

// packed makes Q, K and V views of one [batch, tokens, 3, heads, size], and O one of [batch, tokens, heads, size].
func packed(a cudnn.Attention) cudnn.Attention {
	width := int64(a.Heads * a.HeadSize)
	a.O = cudnn.Strides{Batch: int64(a.QueryLen) * width, Head: int64(a.HeadSize), Row: width}
	a.Q = cudnn.Strides{Batch: 3 * a.O.Batch, Head: a.O.Head, Row: 3 * width}
	a.K, a.V = a.Q, a.Q
	return a
}

func backwardOf(a cudnn.Attention) cudnn.Attention {
	a.Backward, a.DO, a.DQ, a.DK, a.DV = true, a.O, a.Q, a.K, a.V
	return a
}

var (
	small = attention(2, 2, 2, 128, 128, 64, 64)

	attentionCases = []struct {
		name      string
		attention cudnn.Attention
	}{
		{"full", small},
		{"causal packed", causal(packed(attention(2, 3, 3, 256, 256, 64, 64)))},
		{"causal f16 odd length", with(causal(attention(1, 1, 1, 77, 77, 32, 32)),
			func(a *cudnn.Attention) { a.Type = cudnn.F16 })},
		{"causal more keys", causal(attention(2, 2, 2, 40, 100, 128, 128))},
		{"grouped", causal(attention(2, 4, 2, 128, 128, 64, 64))},
		{"one key head, narrow values", attention(2, 3, 1, 50, 70, 64, 32)},
		{"bias", biased(small, denseStrides(2, 128, 128))},
		{"shared bias, odd length", biased(causal(attention(2, 2, 2, 77, 77, 64, 64)), cudnn.Strides{Row: 77})},
		{"bias for each key", biased(small, cudnn.Strides{Batch: 128})},
		{"one query", attention(2, 4, 2, 1, 100, 64, 64)},
	}

	negative = attention(2, 2, 2, 197, 197, 64, 64)
	repeated = with(causal(attention(2, 4, 2, 512, 512, 64, 64)), func(a *cudnn.Attention) { a.Deterministic = true })
	dropping = with(attention(2, 2, 2, 192, 128, 128, 128), func(a *cudnn.Attention) { a.Dropout = 0.25 })
)

func openAttention(tb testing.TB, a cudnn.Attention) *rig {
	r := open(tb)
	if sim.Active() {
		tb.Skip("the simulator has no attention")
	}
	device := r.gpu.Device()
	if err := backwardOf(a).Supported(r.version, 10*device.Major+device.Minor); err != nil {
		tb.Skip(err)
	}
	return r
}

// newAttentionData returns random inputs, and NaN for the results.
func newAttentionData(r *rig, a cudnn.Attention) attentionData {
	random := func(n int) []float64 { return r.normal(n, 1) }
	tensor := func(typ cudnn.Type, s cudnn.Strides, heads, rows, columns int, values func(int) []float64) view {
		n := max(a.Batch*int(s.Batch), heads*int(s.Head), rows*int(s.Row), columns)
		return view{r.array(typ, values(n)), s, 0, a.Batch, heads, rows, columns}
	}
	qkv := func(values func(int) []float64) (q, k, v view) {
		q = tensor(a.Type, a.Q, a.Heads, a.QueryLen, a.HeadSize, values)
		if width := a.Heads * a.HeadSize; a.Q.Row == int64(3*width) {
			return q, with(q, func(k *view) { k.start = width }), with(q, func(v *view) { v.start = 2 * width })
		}
		return q, tensor(a.Type, a.K, a.KVHeads, a.KeyLen, a.HeadSize, values),
			tensor(a.Type, a.V, a.KVHeads, a.KeyLen, a.ValueSize, values)
	}
	d := attentionData{
		Attention: a,
		o:         tensor(a.Type, a.O, a.Heads, a.QueryLen, a.ValueSize, nans),
		do:        tensor(a.Type, a.O, a.Heads, a.QueryLen, a.ValueSize, random),
		stats:     tensor(cudnn.F32, denseStrides(a.Heads, a.QueryLen, 1), a.Heads, a.QueryLen, 1, nans),
		bias:      tensor(a.Type, a.Bias, a.Heads, a.QueryLen, a.KeyLen, random),
		seed:      r.array(cudnn.F64, integer(12345)),
		offset:    r.array(cudnn.F64, integer(0)),
	}
	d.q, d.k, d.v = qkv(random)
	d.dq, d.dk, d.dv = qkv(nans)
	return d
}

// integer returns the values of an F64 array that has the bits of an int64.
func integer(n uint64) []float64 { return []float64{math.Float64frombits(n)} }

func (d attentionData) operands() cudnn.Operands {
	return cudnn.Operands{
		Q: d.q.address(), K: d.k.address(), V: d.v.address(), O: d.o.address(), Stats: d.stats.address(),
		Bias: d.bias.address(),
		DO:   d.do.address(), DQ: d.dq.address(), DK: d.dk.address(), DV: d.dv.address(), Seed: d.seed.addr,
		Offset: d.offset.addr,
	}
}

// near checks the length of the error against that of want.
func (r *rig) near(name string, got, want view, tolerance float64) {
	r.Helper()
	r.read(got.array)
	g, w := got.dense(), want.dense()
	var squares float64
	worst, bad := 0, 0
	for i := range w {
		miss := g[i] - w[i]
		squares += miss * miss
		if math.IsNaN(miss) {
			bad++
		} else if !(math.Abs(miss) <= math.Abs(g[worst]-w[worst])) {
			worst = i
		}
	}
	report, relative := r.Logf, math.Sqrt(squares/dot(w, w))
	if !(relative <= tolerance) {
		report = r.Errorf
	}
	report("%s: relative error %.2g of %g allowed; %d NaN in %d; the worst is %g for %g, at row %d, column %d",
		name, relative, tolerance, bad, len(w), g[worst], w[worst], worst/got.columns, worst%got.columns)
}

// check replays a capture of each pass, made before any other run of its plan.
func (d attentionData) check(r *rig, forward *cudnn.Plan, tolerance float64) (backward *cudnn.Plan) {
	r.Helper()
	want := d.reference()
	r.capture(forward, d.operands(), 1)()
	r.near("O", d.o, want.o, tolerance)
	r.near("Stats", d.stats, want.stats, 1e-3)

	backward = r.plan(backwardOf(d.Attention))
	r.capture(backward, d.operands(), 2)() // The second run finds the first one's sums in the workspace.
	r.near("DQ", d.dq, want.dq, tolerance)
	r.near("DK", d.dk, want.dk, tolerance)
	r.near("DV", d.dv, want.dv, tolerance)
	return backward
}

const attentionTolerance = 0.01

func TestAttention(t *testing.T) {
	for _, test := range attentionCases {
		t.Run(test.name, func(t *testing.T) {
			r := openAttention(t, test.attention)
			newAttentionData(r, test.attention).check(r, r.plan(test.attention), attentionTolerance)
		})
	}
}

func TestAttentionWithoutStats(t *testing.T) {
	a := with(causal(small), func(a *cudnn.Attention) { a.Stats = false })
	r := openAttention(t, a)
	d := newAttentionData(r, a)
	r.run(r.plan(a), with(d.operands(), func(o *cudnn.Operands) { o.Stats = 0 }))
	r.near("O", d.o, d.reference().o, attentionTolerance)
}

// TestAttentionNegativeScores has a last tile of keys that is not full, and scores near -128.
func TestAttentionNegativeScores(t *testing.T) {
	r := openAttention(t, negative)
	d := newAttentionData(r, negative)
	d.q.eachRow(func(_ int, row []float64) { row[0] = 32 })
	d.k.eachRow(func(_ int, row []float64) { row[0] = -32 })
	r.write(d.q.array, d.q.values)
	r.write(d.k.array, d.k.values)
	d.check(r, r.plan(negative), 0.05) // The first column of DQ is a sum of large terms that cancel.
}

// TestAttentionRepeats wants the same bits from deterministic plans, and from what they are restored to.
func TestAttentionRepeats(t *testing.T) {
	r := openAttention(t, repeated)
	d, forward := newAttentionData(r, repeated), r.plan(repeated)
	backward := d.check(r, forward, attentionTolerance)
	again := func(name string, forward, backward *cudnn.Plan) {
		results := map[string]view{"O": d.o, "Stats": d.stats, "DQ": d.dq, "DK": d.dk, "DV": d.dv}
		first := map[string][]float64{}
		for key, v := range results {
			first[key] = v.values
			r.write(v.array, nans(len(v.values)))
		}
		r.run(forward, d.operands())
		r.run(backward, d.operands())
		for key, v := range results {
			if !slices.Equal(r.read(v.array), first[key]) {
				t.Errorf("%s: %s has other bits", name, key)
			}
		}
	}
	again("the same plans", forward, backward)
	again("restored plans", r.roundTrip(repeated, forward), r.roundTrip(backwardOf(repeated), backward))
}

// TestAttentionDropout sees the mask by taking the identity for V, which makes O the weights.
func TestAttentionDropout(t *testing.T) {
	r := openAttention(t, dropping)
	d, forward := newAttentionData(r, dropping), r.plan(dropping)
	values := slices.Clone(d.v.values)
	d.v.eachRow(func(i int, row []float64) {
		clear(row)
		row[i] = 1
	})
	r.write(d.v.array, d.v.values)
	replay := r.capture(forward, d.operands(), 1)
	weights := func(offset uint64) []float64 {
		r.write(d.offset, integer(offset))
		replay()
		return r.read(d.o.array)
	}
	first, second := weights(0), weights(1<<20)
	var dropped, both float64
	for i := range first {
		if first[i] == 0 {
			dropped++
			if second[i] == 0 {
				both++
			}
		}
	}
	rate := float64(dropping.Dropout)
	if got := dropped / float64(len(first)); !(math.Abs(got-rate) < 0.01) {
		t.Errorf("%.4f of the weights are dropped, want %v", got, rate)
	}
	if got := both / dropped; !(math.Abs(got-rate) < 0.02) {
		t.Errorf("another offset drops %.4f of the same weights, want %v", got, rate)
	}
	d.kept = weights(0)
	if !slices.Equal(d.kept, first) {
		t.Error("the same offset drops other weights")
	}
	r.write(d.v.array, values)
	d.check(r, forward, attentionTolerance)
}

func TestSupported(t *testing.T) {
	wide := attention(1, 2, 2, 64, 64, 256, 256)
	for _, test := range []struct {
		attention   cudnn.Attention
		version, sm int
		want        string
		noEngine    bool
	}{
		{backwardOf(small), 91002, 80, "", false},
		{backwardOf(wide), 91900, 90, "", false},
		{wide, 91900, 80, "", false},
		{with(wide, func(a *cudnn.Attention) { a.Q.Batch = 0 }), 91900, 90, "", false},
		{backwardOf(wide), 91900, 80, "at most 128", true},
		{small, 91900, 75, "compute capability 8", true},
		{small, 91001, 90, "9.10.1", true},
		{small, 90100, 90, "9.6 or later", true},
		{backwardOf(repeated), 91900, 100, "deterministic", true},
		{attention(1, 2, 2, 64, 64, 20, 20), 91900, 90, "multiples of 8", true},
		{attention(1, 2, 2, 64, 1, 64, 64), 91900, 90, "2 keys", true},
		{with(small, func(a *cudnn.Attention) { a.Type = cudnn.F32 }), 91900, 90, "f16 or bf16", true},
		{with(small, func(a *cudnn.Attention) { a.K.Row = 68 }), 91900, 90, "strides of K", true},
		{with(small, func(a *cudnn.Attention) { a.Backward = true }), 91900, 90, "strides of DO", true},
		{with(small, func(a *cudnn.Attention) { a.Scale = 0 }), 91900, 90, "scale", true},
		{with(small, func(a *cudnn.Attention) { a.Dropout = 2 }), 91900, 90, "dropout is 2", false},
		{attention(1, 3, 2, 64, 64, 64, 64), 91900, 90, "must divide", false},
		{cudnn.Attention{}, 91900, 90, "must be positive", false},
	} {
		err := test.attention.Supported(test.version, test.sm)
		if test.want != "" {
			wantError(t, err, test.want)
		} else if err != nil {
			t.Error(err)
		}
		if errors.Is(err, cudnn.ErrNoEngine) != test.noEngine {
			t.Errorf("%v: whether it wraps ErrNoEngine should be %v", err, test.noEngine)
		}
	}
}
