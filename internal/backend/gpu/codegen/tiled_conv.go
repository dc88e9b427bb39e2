package codegen

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

//go:embed tiled_conv.cuh
var tiledConvPrelude string

// Taps makes a [Tiled] a convolution, as tiled_conv.cuh describes. Each slice has an entry for each axis of the image,
// the outermost first. The zero Taps is a plain product.
type Taps struct {
	// Out is the number of windows, and First where the first one starts.
	Out, First, Size, Stride, Dilation []int
	// Flipped is set if the weight's taps are taken from the last to the first, as for the input's gradient.
	Flipped bool
}

func (t Taps) source() string {
	if t.Size == nil {
		return ""
	}
	var axes []string
	for i := range slices.Backward(t.Size) {
		axes = append(axes,
			fmt.Sprintf("{%d, %d, %d, %d, %d}", t.Out[i], t.First[i], t.Size[i], t.Stride[i], t.Dilation[i]))
	}
	return tiledConvPrelude + fmt.Sprintf(`
struct W {
  static constexpr int Rank = %d, Taps = %d;
  static constexpr bool Flipped = %t;
  static DEV Axis axis(int i) { constexpr Axis all[] = {%s}; return all[i]; }
};
`, len(axes), ir.Shape(t.Size).Size(), t.Flipped, strings.Join(axes, ", "))
}
