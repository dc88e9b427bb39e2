package bench

import (
	"math"
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// quantizable is a model that also comes with matrices of 8 or 4 bits. Its table has 8 either way, as a pretrained
// model's does.
type quantizable interface {
	quantize(bits int, like func(weight *kiln.Var, bits int) *nn.QuantizedWeight)
}

// quantize gives a model random quantized matrices.
func quantize(eng *kiln.Engine, model quantizable, bits int) (err error) {
	random := rand.New(rand.NewPCG(3, 4))
	model.quantize(bits, func(like *kiln.Var, bits int) *nn.QuantizedWeight {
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
	})
	return err
}

func (m *decoder) quantize(bits int, like func(*kiln.Var, int) *nn.QuantizedWeight) {
	m.Model.table, m.Attention = like(m.Model.Tokens.Weight, 8), nil
	for _, b := range m.Model.Blocks {
		for _, l := range []*adapted{b.Q, b.K, b.V, b.O, b.Gate, b.Up, b.Down} {
			l.quantized = like(l.Base.Weight, bits)
		}
	}
}

func (m *bert) quantize(bits int, like func(*kiln.Var, int) *nn.QuantizedWeight) {
	m.Tokens = nn.Func(like(m.Tokens.(*nn.Embedding).Weight, 8).Take)
	for _, b := range m.Blocks {
		for _, l := range []*nn.Layer{&b.Q, &b.K, &b.V, &b.O, &b.Up, &b.Down} {
			floats := (*l).(*nn.Linear)
			w := like(floats.Weight, bits)
			*l = nn.Func(func(x kiln.Tensor) kiln.Tensor { return nn.Affine(x, w, floats.Bias) })
		}
	}
}
