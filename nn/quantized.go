package nn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/raw"
)

// QuantizedWeight is a matrix that is stored as integers of 8 or 4 bits, with a float16 scale for each group of
// neighbours in a row. [Affine] takes it as a weight, and [QuantizedWeight.Take] looks up its rows.
//
// It is zeros until it is filled or loaded. [kiln.Vars] finds two buffers in it, so it is saved with a model and never
// trained. Gradients pass through it to the input.
type QuantizedWeight struct {
	quantizedVars

	layout  ir.Quantized
	options options
}

// quantizedVars holds the variables, whose names carry the version of their layout.
type quantizedVars struct {
	Codes  *kiln.Var `kiln:"codes_v1"`
	Scales *kiln.Var `kiln:"scales_v1"`
}

// GroupSize sets how many neighbours in a row of a [QuantizedWeight] share a scale: 32, the default, or 64.
func GroupSize(n int) Option { return option("GroupSize", n) }

// NewQuantizedWeight returns a matrix [rows, columns] in 8 or 4 bits. Its option is [GroupSize].
func NewQuantizedWeight(rows, columns, bits int, opts ...Option) *QuantizedWeight {
	w := &QuantizedWeight{options: parse(opts, "GroupSize")}
	w.layout = ir.Quantized{Rows: rows, Columns: columns, Bits: bits, Group: get(w.options, "GroupSize", 32)}
	w.options.require(bits == 8 || bits == 4, "a quantized weight has 8 or 4 bits, not %d", bits)
	w.options.require(w.layout.Group == 32 || w.layout.Group == 64,
		"a group has 32 or 64 elements, not %d", w.layout.Group)
	w.options.require(rows > 0 && columns > 0 && ir.Shape{rows, columns}.Check() == nil,
		"a quantized weight cannot have %d rows and %d columns", rows, columns)
	if w.options.err == nil {
		codes, scales := w.layout.Types()
		w.Codes = kiln.NewBuffer(kiln.Uint8, kiln.Init{}, codes.Shape...)
		w.Scales = kiln.NewBuffer(kiln.Float16, kiln.Init{}, scales.Shape...)
	}
	return w
}

// Shape returns the numbers of rows and of columns.
func (w *QuantizedWeight) Shape() []int { return []int{w.layout.Rows, w.layout.Columns} }

func (w *QuantizedWeight) check() error {
	if w == nil || w.Codes == nil && w.options.err == nil {
		return errors.New("the quantized weight is nil or empty: make one with NewQuantizedWeight")
	}
	return w.options.err
}

// read returns the codes and the scales, in x's trace.
func (w *QuantizedWeight) read(x kiln.Tensor) (codes, scales *ir.Node) {
	if err := w.check(); err != nil {
		x.Graph().Fail("%v", err)
	}
	return node(x.Graph().Read(w.Codes)), node(x.Graph().Read(w.Scales))
}

// times returns x times the transpose of the matrix.
func (w *QuantizedWeight) times(x kiln.Tensor) *ir.Node {
	codes, scales := w.read(x)
	if x.Rank() == 0 || x.Dim(-1) != w.layout.Columns {
		x.Graph().Fail("the input is %v and the weight %v: their last axes must agree", node(x).Type, w.Shape())
	}
	return w.layout.Times(node(x), codes, scales)
}

// Take maps integers [...] to Float32 rows [..., columns], as an [Embedding] does. An index outside the matrix fails
// the run.
func (w *QuantizedWeight) Take(index kiln.Tensor) kiln.Tensor {
	codes, scales := w.read(index)
	n := node(index)
	if !n.DType.IsInt() {
		index.Graph().Fail("the index is %v, not an integer type", n.Type)
	}
	bridge.CheckIndex(index, w.layout.Rows)
	return tensor(w.layout.Take(codes, scales, n.Reshape(n.Size())).Reshape(append(index.Shape(), w.layout.Columns)...))
}

// Set quantizes an array of floats [rows, columns], and gives the weight that value on an engine.
func (w *QuantizedWeight) Set(eng *kiln.Engine, a *kiln.Array) error {
	return w.Fill(eng, func(yield func(*kiln.Array, error) bool) { yield(a, nil) })
}

// Fill is [QuantizedWeight.Set] for rows that come in order, any number at a time, so that they need never all be in
// memory. An array may be reused once it has been yielded. After an error, the weight is as it was.
func (w *QuantizedWeight) Fill(eng *kiln.Engine, pieces iter.Seq2[*kiln.Array, error]) error {
	if err := w.check(); err != nil {
		return err
	}
	if eng == nil || pieces == nil {
		return errors.New("the engine or the sequence of rows is nil")
	}
	q, err := newRowQuantizer(w.layout)
	if err != nil {
		return err
	}
	defer batches.Put(q.memory)
	for piece, err := range pieces {
		if err == nil {
			err = q.add(piece)
		}
		if err != nil {
			return err
		}
	}
	if q.done != w.layout.Rows {
		return fmt.Errorf("the quantized weight has %d rows, but was given %d", w.layout.Rows, q.done+q.waiting)
	}
	return bridge.Engine(eng).Do(context.Background(), func(s *engine.Store) error {
		return s.Take([]engine.Var{bridge.Var(w.Codes), bridge.Var(w.Scales)}, [][]byte{q.Codes, q.Scales})
	})
}

// rowQuantizer collects rows until it has enough whole panels to quantize side by side.
type rowQuantizer struct {
	simd.Quantized
	columns       int
	batch         []float32
	memory        *[]float32 // that holds the batch
	done, waiting int        // rows
}

// batches lets the weights of a model share one batch, whose garbage would otherwise outweigh them.
var batches = sync.Pool{New: func() any { return new([]float32) }}

func newRowQuantizer(layout ir.Quantized) (*rowQuantizer, error) {
	const batchFloats = 1 << 20
	codes, scales := layout.Types()
	if err := backend.CheckHostMemory(int64(codes.Bytes() + scales.Bytes())); err != nil {
		return nil, err
	}
	q := &rowQuantizer{columns: layout.Columns, Quantized: simd.Quantized{
		Rows: layout.Rows, Cols: layout.PaddedColumns(), Bits: layout.Bits, Group: layout.Group,
		Codes: raw.Make(codes.Bytes()), Scales: raw.Make(scales.Bytes()),
	}}
	rows := max(batchFloats/q.columns/ir.PanelRows, 1) * ir.PanelRows
	size := min(rows, q.Rows) * q.columns
	q.memory = batches.Get().(*[]float32)
	if len(*q.memory) < size {
		*q.memory = make([]float32, size)
	}
	q.batch = (*q.memory)[:size]
	return q, nil
}

func (q *rowQuantizer) add(piece *kiln.Array) error {
	data, err := bridge.ArrayData(piece)
	if err != nil {
		return err
	}
	d, shape := ir.DType(piece.DType()), piece.Shape()
	if !d.IsFloat() || len(shape) != 2 || shape[1] != q.columns || q.done+q.waiting+shape[0] > q.Rows {
		return fmt.Errorf("the quantized weight is [%d %d], and cannot take %v%v from row %d on",
			q.Rows, q.columns, d, shape, q.done+q.waiting)
	}
	for given := q.columns * d.Size(); len(data) > 0 && err == nil; {
		rows := min(len(data)/given, len(q.batch)/q.columns-q.waiting)
		widen(q.batch[q.waiting*q.columns:][:rows*q.columns], data[:rows*given], d)
		data, q.waiting = data[rows*given:], q.waiting+rows
		if q.waiting*q.columns == len(q.batch) || q.done+q.waiting == q.Rows {
			err = q.flush()
		}
	}
	return err
}

func widen(dst []float32, src []byte, d ir.DType) {
	switch d {
	case ir.BF16:
		simd.FromBF16(dst, raw.As[uint16](src))
	case ir.F16:
		simd.FromF16(dst, raw.As[uint16](src))
	default:
		ir.ConvertInto(raw.Bytes(dst), src, d, ir.F32)
	}
}

func (q *rowQuantizer) flush() error {
	var group sync.WaitGroup
	share := (q.waiting/ir.PanelRows/runtime.GOMAXPROCS(0) + 1) * ir.PanelRows
	errs := make([]error, (q.waiting+share-1)/share)
	for i := range errs {
		row := i * share
		group.Go(func() {
			errs[i] = q.SetRows(q.done+row, min(share, q.waiting-row), q.batch[row*q.columns:], q.columns)
		})
	}
	group.Wait()
	q.done, q.waiting = q.done+q.waiting, 0
	return cmp.Or(errs...)
}
