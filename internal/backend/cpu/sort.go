package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

type sortItem struct {
	key int64
	at  int32
}

// argSort keeps up to twice as many of a row's elements as are wanted, and then drops the worse half. Most of a long
// row is then skipped after one comparison.
func (b builder) argSort(s *compiler.Step) (action, error) {
	sort := s.Call.Attr.(ir.ArgSort)
	dtype, length := s.In[0].Buffer.DType, s.In[0].Shape[1]
	first := func(items []sortItem) []sortItem {
		slices.SortFunc(items, func(a, b sortItem) int {
			return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.at, b.at))
		})
		return items[:sort.Count]
	}
	return func(m *memory) error {
		b.parallel(s.In[0].Shape[0], func(_, row int) {
			data := m.bytes(s.In[0])[row*length*dtype.Size():]
			items, full, worst := make([]sortItem, 0, min(max(2*sort.Count, 32), length)), false, int64(0)
			for i := range length {
				key := sortKey(dtype.Get(data, i))
				if sort.Descending {
					key = ^key
				}
				if full && key >= worst {
					continue
				}
				if len(items) == cap(items) {
					items = first(items)
					full, worst = true, items[sort.Count-1].key
				}
				items = append(items, sortItem{key, int32(i)})
			}
			order := raw.As[int32](m.bytes(s.Out[0]))[row*sort.Count:]
			for i, item := range first(items) {
				order[i] = item.at
			}
		})
		return nil
	}, nil
}

// sortKey returns an integer that is ordered as the element is, with NaN last.
func sortKey(s ir.Scalar) int64 {
	if math.IsNaN(s.F) {
		return math.MaxInt64
	}
	bits := int64(math.Float64bits(s.F))
	sign := bits >> 63
	return (bits&math.MaxInt64 ^ sign) - sign + s.I
}
