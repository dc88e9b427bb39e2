package kiln

import (
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// A convolution's weight is stored with its input channels innermost, which is how every fast kernel wants it.
// Users and files see PyTorch's order of axes; what is here converts between the two.

func init() {
	bridge.ChannelsLast = func(v any) { v.(*Var).storeIn(ir.ChannelsLast(len(v.(*Var).typ.Shape))) }
	bridge.StoreLike = func(v, other any) { v.(*Var).storeIn(other.(*Var).order) }
}

// storeIn sets the order of a variable that has not been used yet.
func (v *Var) storeIn(order []int) {
	if order == nil {
		return
	}
	v.order, v.ir.Shape = order, make(ir.Shape, len(order))
	for i, axis := range order {
		v.ir.Shape[i] = v.typ.Shape[axis]
	}
}

func (v *Var) shown(n *ir.Node) *ir.Node {
	if v.order == nil {
		return n
	}
	return n.Permute(ir.Inverse(v.order)...)
}

func (v *Var) stored(n *ir.Node) *ir.Node {
	if v.order == nil {
		return n
	}
	return n.Permute(v.order...)
}

func (v *Var) toStorage(data []byte) []byte {
	if v.order == nil {
		return data
	}
	return transposeEach(data, v.typ.Shape[1], v.typ.Shape[2:].Size(), v.typ.DType.Size())
}

func (v *Var) fromStorage(data []byte) []byte {
	if v.order == nil {
		return data
	}
	return transposeEach(data, v.typ.Shape[2:].Size(), v.typ.Shape[1], v.typ.DType.Size())
}

// transposeEach transposes each of a run of matrices whose elements have the given size.
func transposeEach(data []byte, rows, cols, size int) []byte {
	if rows <= 1 || cols <= 1 {
		return data
	}
	out := raw.Make(len(data))
	for start := 0; start < len(data); start += rows * cols * size {
		for row := range rows {
			for col := range cols {
				copy(out[start+(col*rows+row)*size:][:size], data[start+(row*cols+col)*size:])
			}
		}
	}
	return out
}
