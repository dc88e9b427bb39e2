package ir

// Quantized describes a matrix [Rows, Columns] that is stored as integers of 8 or 4 bits. Each Group neighbours in a
// row, 32 or 64, share a scale, and an element is (code - 2^(Bits-1)) * scale.
//
// Rows are stored in panels of [PanelRows], so that a vector's lanes are different rows and a product adds nothing
// across lanes. The last panel and the last group are padded.
//
//   - The codes are bytes [panels, words in a row, PanelRows, 4]. In 8 bits a word holds four neighbours. In 4 bits it
//     holds eight: the first four in the low halves of its bytes, and the next four in the high halves.
//   - The scales are [panels, groups in a row, PanelRows].
type Quantized struct {
	Rows, Columns, Bits, Group int
	WideScales                 bool // they are float32, and not float16
}

// PanelRows is the number of rows of a [Quantized] matrix that are stored together.
const PanelRows = 32

const wordBytes = 4

func (q Quantized) panels() int { return (q.Rows + PanelRows - 1) / PanelRows }
func (q Quantized) groups() int { return (q.Columns + q.Group - 1) / q.Group }

// PaddedColumns returns the length of a row in whole groups.
func (q Quantized) PaddedColumns() int { return q.groups() * q.Group }

// Types returns those of the codes and the scales.
func (q Quantized) Types() (codes, scales Type) {
	words := q.PaddedColumns() * q.Bits / 8 / wordBytes
	scales = Type{F16, Shape{q.panels(), q.groups(), PanelRows}}
	if q.WideScales {
		scales.DType = F32
	}
	return Type{U8, Shape{q.panels(), words, PanelRows, wordBytes}}, scales
}

// values returns float32 rows, padded, given their codes [R, words, 4] and their scales [R, groups].
func (q Quantized) values(codes, scales *Node) *Node {
	x, rows := codes.Cast(F32), codes.Shape[0]
	if q.Bits == 4 {
		x = x.Unsqueeze(2).Broadcast(Shape{rows, codes.Shape[1], 2, wordBytes})
		high := x.Scale(1.0 / 16).Unary(OpFloor)
		x = x.Iota(2).Not().Select(x.Sub(high.Scale(16)), high)
	}
	x = x.Shift(-float64(int(1)<<(q.Bits-1))).Reshape(rows, q.groups(), q.Group)
	return x.Mul(scales.Cast(F32).Unsqueeze(2)).Reshape(rows, q.PaddedColumns())
}

// Widened returns the whole matrix in float32, with padded rows.
func (q Quantized) Widened(codes, scales *Node) *Node {
	byRow := func(stored *Node) *Node {
		stored = stored.Swap(1, 2)
		return stored.Reshape(stored.Shape[1:].With(0, q.panels()*PanelRows)...)
	}
	return q.values(byRow(codes), byRow(scales)).Slice(0, 0, q.Rows, 1)
}

// Take returns the float32 rows [R, Columns] at the indexes [R], and widens no others. The scales get no gradient.
func (q Quantized) Take(codes, scales, index *Node) *Node {
	index = index.Cast(I32).Unsqueeze(1)
	index = index.Binary(OpMax, index.Scalar(0)).Binary(OpMin, index.Scalar(float64(q.Rows-1)))
	panel, lane := index.Div(index.Scalar(PanelRows)), index.Binary(OpRem, index.Scalar(PanelRows))
	places := func(stored *Node) *Node {
		steps := stored.Shape[1]
		return panel.Scale(float64(steps)).Add(index.b.Iota(I32, Shape{1, steps}, 1)).Scale(PanelRows).Add(lane)
	}
	words := codes.Reshape(1, codes.Size()/wordBytes, wordBytes).Gather(1, places(codes).Unsqueeze(2))
	factors := scales.Reshape(1, scales.Size()).Gather(1, places(scales)).Detach()
	return q.values(words, factors).Slice(1, 0, q.Columns, 1)
}

// Times returns x [..., Columns] times the transpose of the matrix. Only x gets a gradient.
func (q Quantized) Times(x, codes, scales *Node) *Node {
	x = x.Float()
	last := x.Rank() - 1
	rows := x.Reshape(x.Shape[:last].Size(), q.Columns).Pad(1, 0, q.PaddedColumns()-q.Columns, 0)
	return QuantizedMatMul{Weight: q}.of(rows, codes, scales).Reshape(x.Shape.With(last, q.Rows)...)
}

// QuantizedMatMul multiplies x [M, padded columns] by the transpose of a matrix, whose codes and scales follow x.
// A kernel may round x to 8 bits, with a scale for each 32 neighbours in a row.
type QuantizedMatMul struct {
	Weight Quantized
	// Backward multiplies x [M, Rows] by the matrix itself, as the gradient does.
	Backward bool
}

func (m QuantizedMatMul) of(x, codes, scales *Node) *Node {
	columns := m.Weight.Rows
	if m.Backward {
		columns = m.Weight.PaddedColumns()
	}
	return Apply(m, []Type{{x.DType, x.Shape.With(1, columns)}}, x, codes, scales)[0]
}

// Name implements [Composite].
func (QuantizedMatMul) Name() string { return "QuantizedMatMul" }

// Expand implements [Composite].
func (m QuantizedMatMul) Expand(in []*Node) []*Node {
	x := in[0]
	w := m.Weight.Widened(in[1], in[2]).Cast(x.DType)
	if !m.Backward {
		w = w.T()
	}
	return []*Node{x.MatMul(w)}
}

// Grad implements [Differentiable].
func (m QuantizedMatMul) Grad(in, _, dy []*Node) []*Node {
	m.Backward = !m.Backward
	return []*Node{m.of(dy[0], in[1], in[2]), nil, nil}
}

// QuantizedProducts is [Products] for matrices with the same columns, bits and groups. The codes and the scales of each
// follow the rows. Only the compiler makes one.
type QuantizedProducts struct{ Weights []Quantized }

// Of applies the composite.
func (p QuantizedProducts) Of(in ...*Node) *Node {
	width := 0
	for _, w := range p.Weights {
		width += w.Rows
	}
	return Apply(p, []Type{{in[0].DType, in[0].Shape.With(1, width)}}, in...)[0]
}

// Name implements [Composite].
func (QuantizedProducts) Name() string { return "QuantizedMatMul" }

// Expand implements [Composite].
func (p QuantizedProducts) Expand(in []*Node) []*Node {
	var parts []*Node
	for i, w := range p.Weights {
		parts = append(parts, QuantizedMatMul{Weight: w}.Expand([]*Node{in[0], in[1+2*i], in[2+2*i]})...)
	}
	return []*Node{Concat(1, parts...)}
}
