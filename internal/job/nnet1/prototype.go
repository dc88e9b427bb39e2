package nnet1

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// hiddenLayers is a flag such as 6x2048.
type hiddenLayers struct{ count, width int }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *hiddenLayers) UnmarshalText(text []byte) error {
	const maxCount, maxWidth = 1000, 1 << 16
	count, width, _ := strings.Cut(string(text), "x")
	h.count, _ = strconv.Atoi(count)
	h.width, _ = strconv.Atoi(width)
	if h.count < 1 || h.count > maxCount || h.width < 1 || h.width > maxWidth {
		return fmt.Errorf("%q is not up to %d layers, an x, and up to %d units, such as 6x2048",
			text, maxCount, maxWidth)
	}
	return nil
}

func (h hiddenLayers) String() string { return fmt.Sprintf("%dx%d", h.count, h.width) }

// MarshalText implements [encoding.TextMarshaler].
func (h hiddenLayers) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// prototype describes a sigmoid network with the starting weights of Kaldi's recipes.
func (h hiddenLayers) prototype(inputs, classes int) string {
	var text strings.Builder
	layer := func(in, out int, spread float64, settings, activation string) {
		deviation := spread * 3.5 * math.Sqrt(2/float64(in+out))
		fmt.Fprintf(&text, "<AffineTransform> <InputDim> %d <OutputDim> %d <ParamStddev> %f %s\n",
			in, out, deviation, settings)
		fmt.Fprintf(&text, "<%s> <InputDim> %d <OutputDim> %d\n", activation, out, out)
	}
	const biases = "<BiasMean> -2 <BiasRange> 4"
	layer(inputs, h.width, math.Sqrt(1.0/12), biases, "Sigmoid") // inputs vary more than sigmoids do
	for range h.count - 1 {
		layer(h.width, h.width, 1, biases, "Sigmoid")
	}
	layer(h.width, classes, 1, "<BiasMean> 0 <BiasRange> 0 <BiasLearnRateCoef> 0.1", "Softmax")
	return text.String()
}
