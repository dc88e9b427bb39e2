package codegen

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// Finish is all that is done with the sums of a matrix product.
type Finish struct {
	Rows, Columns int
	Result        *loop.Buffer
	// Stored is set if the result is written, and not only passed to the epilogue.
	Stored bool
	// C, Alpha and Beta are set if the result is Alpha times the sums, plus Beta times C.
	C, Alpha, Beta *loop.Buffer
	Epilogue       *loop.Kernel // or nil
}

// epilogue is a [Finish] as one kernel, whose first dimensions span the product's rows and the rest its columns.
type epilogue struct {
	*loop.Kernel
	sums          *loop.Buffer // which it loads the product's as
	rows, columns []int        // dimensions
	width         int
	// readsFirstRow is set if it loads that from the stored result, as the pivot of a batch norm's sums.
	readsFirstRow bool
}

// kernel returns the finish as one kernel, or false unless each of its points is an element of the product, and reads
// no row but its own and the first.
func (f Finish) kernel() (e epilogue, ok bool) {
	e.sums, e.width = f.Result, f.Columns
	at := loop.Index{Steps: []int{f.Columns, 1}}
	head := loop.NewBuilder([]int{f.Rows, f.Columns}, make([]bool, 2))
	load := func(b *loop.Buffer, at loop.Index) int {
		return head.Add(loop.Instr{Kind: loop.Load, DType: b.DType, Buffer: b, Index: at})
	}
	var value int
	if f.C == nil {
		value = load(e.sums, at)
	} else {
		e.sums = &loop.Buffer{DType: ir.F32, Len: f.Result.Len}
		scaled := func(b, factor *loop.Buffer) int {
			return head.Compute(ir.OpMul, ir.F32, load(b, at), load(factor, loop.Index{}))
		}
		value = head.Compute(ir.OpAdd, ir.F32, scaled(e.sums, f.Alpha), scaled(f.C, f.Beta))
	}
	// Unless the result differs from the sums, the epilogue loads those, and need not keep to its own column.
	result := f.Result
	if f.C == nil {
		result = &loop.Buffer{DType: f.Result.DType, Len: f.Result.Len, Storage: f.Result.Storage}
	}
	if f.Stored {
		head.Add(loop.Instr{Kind: loop.Store, DType: result.DType, Buffer: result, Index: at, Args: []int{value}})
	}
	e.Kernel = head.Simplify()
	if f.Epilogue != nil {
		if f.Epilogue.Size() != f.Rows*f.Columns {
			return e, false
		}
		e.Kernel, _ = loop.Merge(e.Kernel, f.Epilogue)
	}
	if e.Kernel == nil || e.Revisits() {
		return e, false
	}
	e.Kernel = e.Prune(func(*loop.Buffer) bool { return true }).Cut(f.Rows)
	if e.Kernel == nil {
		return e, false
	}
	for d := range e.Dims {
		if e.Extent(e.rows) < f.Rows {
			e.rows = append(e.rows, d)
		} else {
			e.columns = append(e.columns, d)
		}
	}
	for i, in := range e.Code {
		_, most := in.Index.Range(e.Dims)
		if in.Buffer == e.sums && f.Stored && f.C == nil && f.Rows > 1 && len(in.Operands()) == 0 && most < f.Columns {
			e.Code[i].Buffer, e.readsFirstRow = result, true
		}
	}
	return e, e.columns != nil && !slices.ContainsFunc(e.Code, func(in loop.Instr) bool {
		return in.Buffer == e.sums && !e.inOwnRow(in)
	})
}

func (e epilogue) inOwnRow(load loop.Instr) bool {
	strides := ir.Shape(e.Dims).Strides()
	least, most := e.columnOf(load).Range(e.Dims)
	return load.Args == nil && load.Index.Terms == nil && least >= 0 && most < e.width &&
		!slices.ContainsFunc(e.rows, func(d int) bool { return load.Index.Step(d) != strides[d] })
}

// columnOf returns the column at which an instruction loads the sums.
func (e epilogue) columnOf(load loop.Instr) loop.Index {
	column := loop.Index{Base: load.Index.Base, Steps: make([]int, len(e.Dims))}
	for _, d := range e.columns {
		column.Steps[d] = load.Index.Step(d)
	}
	return column
}

// keepsTo reports whether each group of so many neighbouring columns reads only its own sums, in whole vectors.
func (e epilogue) keepsTo(group, lanes int) bool {
	shape, last := ir.Shape(e.Dims[len(e.rows):]), len(e.Dims)-1
	if e.Dims[last]%lanes != 0 {
		return false
	}
	for _, in := range e.Code {
		for column := 0; in.Buffer == e.sums && column < e.width; column += lanes {
			from := in.Index.Base
			for i, position := range shape.Unravel(column) {
				from += position * in.Index.Step(e.columns[i])
			}
			if from/group != column/group || from%lanes != 0 || lanes > 1 && in.Index.Step(last) != 1 {
				return false
			}
		}
	}
	return true
}

func (e epilogue) instructions(kind loop.Kind) []int {
	return e.Where(func(_ int, in *loop.Instr) bool { return in.Kind == kind })
}

// reduces reports whether all of some dimensions are reduced.
func (e epilogue) reduces(dims []int) bool {
	return !slices.ContainsFunc(dims, func(d int) bool { return !e.Reduced[d] })
}

// sumKind is what an epilogue's reductions give a result for.
type sumKind int

const (
	noSums sumKind = iota
	columnSums
	rowSums
	totalSums
)

// sumsOf returns the kind of the reductions, or false unless they are of whole rows or columns, and each store goes
// with either the elements or the reductions.
func (e epilogue) sumsOf() (_ sumKind, ok bool) {
	byRow, byColumn, reduced := e.Varies(e.rows), e.Varies(e.columns), len(e.Select(true))
	anyStore := func(is func(i int) bool) bool { return slices.ContainsFunc(e.instructions(loop.Store), is) }
	switch {
	case reduced == 0:
		return noSums, !anyStore(func(i int) bool { return !byRow[i] })
	case reduced == len(e.Dims):
		return totalSums, !anyStore(func(i int) bool { return !byRow[i] && byColumn[i] })
	case e.reduces(e.rows):
		return columnSums, reduced == len(e.rows)
	}
	return rowSums, e.reduces(e.columns) && reduced == len(e.columns) &&
		!anyStore(func(i int) bool { return !byRow[i] && byColumn[i] })
}
