package cudnn

import "math"

// attentionGraph builds attention from small nodes. cuDNN picks its fused kernels by matching the whole
// pattern, so the nodes, their order and their types are those that NVIDIA's own front end emits.
type attentionGraph struct {
	*graph
	Attention
	version int

	scores, rows  layout  // [batch, heads, queries, keys] and [batch, heads, queries, 1]
	queries, keys *tensor // the lengths, if there is a padding mask
}

func (a Attention) describe(g *graph, version int) error {
	if err := a.validate(version); err != nil {
		return err
	}
	batch, heads, queries, keys := int64(a.Batch), int64(a.Heads), int64(a.QueryLen), int64(a.KeyLen)
	b := attentionGraph{graph: g, Attention: a, version: version,
		scores: rowMajor(batch, heads, queries, keys), rows: rowMajor(batch, heads, queries, 1)}
	if !a.Backward {
		b.forward()
		return g.err
	}
	// Up to 9.15.0, the keys that fill out the last tile turn dQ into NaN when scores are very negative,
	// unless a padding mask hides them.
	if version <= 91500 && keys%128 != 0 {
		b.queries, b.keys = g.lengths("the query lengths", batch, queries), g.lengths("the key lengths", batch, keys)
	}
	b.backward()
	return g.err
}

func (b attentionGraph) given(name string) *tensor { return b.operand(name, b.Type, b.layout(name)) }

func (b attentionGraph) givenTransposed(name string) *tensor {
	return b.operand(name, b.Type, b.layout(name).transposed())
}

func (b attentionGraph) forward() {
	s := b.causalMask(b.score(b.given("Q"), b.givenTransposed("K"), b.scalar("the scale", b.Scale)))

	top := b.reduce(b.virtual("the row maxima", F32, b.rows), reduceMax, s)
	e := b.apply("the exponentials", opExp, b.apply("the shifted scores", opSub, s, top))
	sum := b.reduce(b.virtual("the row sums", F32, b.rows), reduceAdd, e)
	stats := b.virtual
	if b.Stats {
		stats = b.operand
	}
	b.into(stats("Stats", F32, b.rows), opAdd, top, b.apply("the log of the row sums", opLog, sum))

	p := b.virtual("P", b.Type, b.scores)
	if b.Dropout == 0 {
		b.into(p, opDiv, e, sum)
	} else {
		kept := b.apply("the kept weights", opMul, b.apply("the weights", opDiv, e, sum), b.dropoutMask())
		b.into(p, opMul, kept, b.dropoutScale())
	}
	b.matmul(b.given("O"), p, b.given("V"), nil, nil, nil)
}

func (b attentionGraph) backward() {
	q, kT, vT, dO := b.given("Q"), b.givenTransposed("K"), b.givenTransposed("V"), b.given("DO")
	scale := b.scalar("the scale", b.Scale)

	dots := b.into(b.virtual("dO times O", F32, rowMajor(dO.dims...)), opMul, dO, b.given("O"))
	dots = b.reduce(b.virtual("the row sums of dO times O", F32, b.rows), reduceAdd, dots)
	delta := b.into(b.temporary("delta", b.rows.dims...), opMul, dots, b.scalar("the share kept", 1-b.Dropout))

	s := b.apply("the scores less Stats", opSub, b.paddingMask(b.score(q, kT, scale)), b.operand("Stats", F32, b.rows))
	if b.version < 91000 {
		s = b.paddingMask(s)
	}
	p := b.apply("P", opExp, b.causalMask(s))
	dP := b.matmul(b.virtual("dP", F32, b.scores), dO, vT, b.queries, b.keys, nil)

	kept := p
	var keepScale *tensor
	if b.Dropout > 0 {
		mask := b.dropoutMask()
		keepScale = b.dropoutScale()
		kept = b.apply("the boosted weights", opMul, b.apply("the kept weights", opMul, p, mask), keepScale)
		dP = b.apply("the kept dP", opMul, dP, mask)
	}
	b.keyGradient("DV", b.transpose("P transposed", b.Type, kept), dO)

	dS := b.apply("dS", opMul, b.apply("dP less delta", opSub, dP, delta), p)
	if keepScale != nil {
		dS = b.apply("the boosted dS", opMul, dS, keepScale)
	}
	dS = b.apply("the scaled dS", opMul, dS, scale)
	b.keyGradient("DK", b.transpose("dS transposed", b.Type, dS), q)

	// A float32 accumulator selects the engine that adds to it atomically.
	k, dQ := b.transpose("K upright", F32, kT), b.given("DQ")
	if b.Deterministic {
		b.matmul(dQ, dS, k, b.queries, nil, b.keys)
	} else {
		b.into(dQ, opIdentity, b.matmul(b.temporary("the dQ accumulator", dQ.dims...), dS, k, b.queries, nil, b.keys))
	}
}

// score returns the scaled and biased products of queries and keys.
func (b attentionGraph) score(q, kT, scale *tensor) *tensor {
	s := b.matmul(b.virtual("the products", F32, b.scores), q, kT, b.queries, b.keys, nil)
	s = b.apply("the scores", opMul, s, scale)
	if b.HasBias {
		s = b.apply("the biased scores", opAdd, s, b.operand("Bias", b.Type, b.biasLayout()))
	}
	return s
}

// keyGradient computes the operand of that name as x·y, summed over the query heads that share a key head.
// The engine keeps the unsummed gradient in its own workspace.
func (b attentionGraph) keyGradient(name string, x, y *tensor) {
	out := b.given(name)
	if b.Heads == b.KVHeads {
		b.matmul(out, x, y, b.keys, nil, b.queries)
		return
	}
	each := b.virtual(name+" of each query head", b.Type,
		rowMajor(out.dims[0], int64(b.Heads), out.dims[2], out.dims[3]))
	b.reduce(out, reduceAdd, b.matmul(each, x, y, b.keys, nil, b.queries))
}

func (b attentionGraph) causalMask(s *tensor) *tensor {
	if !b.Causal {
		return s
	}
	return b.applyMask(s,
		b.test("the causal mask", opAtLeast, b.index("the row", s, 2, F32), b.index("the column", s, 3, F32)))
}

func (b attentionGraph) paddingMask(s *tensor) *tensor {
	if b.keys == nil {
		return s
	}
	rows := b.test("the real rows", opLess, b.index("the padded row", s, 2, i32), b.queries)
	columns := b.test("the real columns", opLess, b.index("the padded column", s, 3, i32), b.keys)
	return b.applyMask(s, b.test("the padding mask", opAnd, rows, columns))
}

// applyMask gives no weight to the scores at which visible is false.
func (b attentionGraph) applyMask(s, visible *tensor) *tensor {
	lowest := float32(math.Inf(-1))
	if b.version < 91000 {
		lowest = -math.MaxFloat32
	}
	return b.apply("the scores under "+visible.name, opSelect, s, b.scalar("the hidden score", lowest), visible)
}

func (b attentionGraph) dropoutMask() *tensor {
	one := rowMajor(1, 1, 1, 1)
	return b.bernoulliMask(b.virtual("the dropout mask", F32, b.scores), float64(1-b.Dropout),
		b.operand("Seed", i64, one), b.operand("Offset", i64, one))
}

func (b attentionGraph) dropoutScale() *tensor { return b.scalar("the dropout scale", 1/(1-b.Dropout)) }
