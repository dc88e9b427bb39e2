package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/enginetest"
	"github.com/kiln/kiln/nn"
)

// On a GPU, a kernel along rows takes subtotals for the sums down columns. These shapes end inside a group of rows,
// and inside a thread's share of a row.
func TestColumnSumsBesideRows(t *testing.T) {
	f := formula(func(in ...tensor) tensors {
		y := nn.NormalizeLayer(in[0].Add(in[3]), in[1], in[2])
		return tensors{y.Mul(in[4]).Mul(1.0 / 64)}
	})
	for _, shape := range [][]int{{2201, 120}, {3, 1101, 81}, {9001, 30}} {
		width := shape[len(shape)-1]
		in := arrays{et.Random(1, shape...), et.Random(2, width), et.Random(3, width), et.Random(4, width), et.Random(5, shape...)}
		conform(t, fmt.Sprint(shape), f.gradients, et.TolF32, in)
		t.Run(fmt.Sprint(shape, " has subtotals"), func(t *testing.T) {
			var plan strings.Builder
			et.Run(t, et.Open(t, "cuda"), formula(f.gradients).step, in, kiln.Dump(&plan))
			if !strings.Contains(plan.String(), "rows the sum of") {
				t.Error("the plan has none")
			}
		})
	}
}

// A group's channels are short runs in a channels-last image, so its statistics are taken in two stages.
func TestGroupNormOfChannelsLastImages(t *testing.T) {
	conform(t, "12 channels in 3 groups", formula(func(in ...tensor) tensors {
		x := in[0].Permute(0, 3, 1, 2)
		grouped := x.Reshape(3, 3, 4, -1)
		return tensors{nn.NormalizeGroups(x, 3, in[1], in[2]).Mul(1.0 / 16), grouped.Max(2, 3), grouped.Greater(0).Sum(2, 3)}
	}).withGradients, et.TolF32, arrays{et.Random(1, 3, 33, 31, 12), et.Random(2, 12), et.Random(3, 12)})
}
