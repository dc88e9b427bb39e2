package nn_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func TestRotate(t *testing.T) {
	const heads, length, width = 3, 5, 6
	x := enginetest.Random(1, 2, heads, length, width)
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		traces := 0
		rotate := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			traces++
			return []kiln.Tensor{nn.Rotate(in[0], 10000, nn.Offset(in[1]))}
		})
		for _, offset := range []*kiln.Array{kiln.Scalar(0), kiln.Scalar(1_000_003), kiln.NewArray([]int32{7, 2})} {
			want, offsets := enginetest.Floats(t, x), enginetest.Floats(t, offset)
			for row := range len(want) / width {
				position, pairs := offsets[row/(heads*length)%len(offsets)]+float64(row%length), want[row*width:]
				for i := range width / 2 {
					sin, cos := math.Sincos(position / math.Pow(10000, 2*float64(i)/width))
					a, b := pairs[i], pairs[i+width/2]
					pairs[i], pairs[i+width/2] = a*cos-b*sin, a*sin+b*cos
				}
			}
			enginetest.Near(t, fmt.Sprint("from ", offsets), enginetest.Call(t, rotate, x, offset)[0],
				kiln.NewArray(want, x.Shape()...), enginetest.TolF32)
		}
		if traces != 2 {
			t.Errorf("%d traces, want one for each shape of offset", traces)
		}
	})
}
