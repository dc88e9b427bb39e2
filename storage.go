package kiln

import (
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// A convolution's weight is stored with its input channels innermost, which is how every fast kernel wants it.
// Users and files see PyTorch's order of axes; what is here converts between the two.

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

// toStorage returns the elements of v, or of some of its slices along axis 0, as they are stored.
func (v *Var) toStorage(data []byte) []byte {
	if v.order == nil {
		return data
	}
	return v.transposed(raw.Make(len(data)), data, v.typ.Shape[1])
}

func (v *Var) fromStorage(data []byte) []byte {
	if v.order == nil {
		return data
	}
	return v.transposed(raw.Make(len(data)), data, v.typ.Shape[2:].Size())
}

// transposed fills dst with src, in which it transposes each slice along axis 0, as a matrix with some number of rows.
func (v *Var) transposed(dst, src []byte, rows int) []byte {
	size, cols := v.typ.DType.Size(), v.typ.Shape[1:].Size()/max(rows, 1)
	for start := 0; start < len(src); start += rows * cols * size {
		for row := range rows {
			for col := range cols {
				copy(dst[start+(col*rows+row)*size:][:size], src[start+(row*cols+col)*size:])
			}
		}
	}
	return dst
}
