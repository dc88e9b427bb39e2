package models

import "github.com/kiln/kiln/nn"

// NewMLP returns linear layers of the given widths, from the input's to the output's, with an activation between them.
func NewMLP(activation nn.Layer, widths ...int) nn.Sequential {
	var layers nn.Sequential
	for i := 1; i < len(widths); i++ {
		if i > 1 {
			layers = append(layers, activation)
		}
		layers = append(layers, nn.NewLinear(widths[i-1], widths[i]))
	}
	return layers
}
