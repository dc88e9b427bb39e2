package bench

import (
	"math"
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// quantize gives a decoder random matrices of 8 or 4 bits. Its table has 8 either way, as a pretrained model's does.
func (m *decoder) quantize(eng *kiln.Engine, bits int) (err error) {
	random := rand.New(rand.NewPCG(3, 4))
	weight := func(like *kiln.Var, bits int) *nn.QuantizedWeight {
		const repeat = 61 // rows that differ, since drawing them all would take longer than the benchmark
		rows, columns := like.Shape()[0], like.Shape()[1]
		w, values := nn.NewQuantizedWeight(rows, columns, bits), make([]float32, repeat*columns)
		for i := range values {
			values[i] = float32((2*random.Float64() - 1) / math.Sqrt(float64(columns)))
		}
		if err != nil {
			return w
		}
		err = w.Fill(eng, func(yield func(*kiln.Array, error) bool) {
			for left := rows; left > 0; left -= repeat {
				count := min(left, repeat)
				if !yield(kiln.NewArray(values[:count*columns], count, columns), nil) {
					return
				}
			}
		})
		return w
	}
	m.Model.table, m.Attention = weight(m.Model.Tokens.Weight, 8), nil
	for _, b := range m.Model.Blocks {
		for _, l := range []*adapted{b.Q, b.K, b.V, b.O, b.Gate, b.Up, b.Down} {
			l.quantized = weight(l.Base.Weight, bits)
		}
	}
	return err
}
