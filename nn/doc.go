// Package nn has the layers and losses of neural networks, with PyTorch's options, defaults, initial values and
// weight names.
//
// A model is a plain Go struct whose exported fields hold layers and variables; [kiln.Vars] finds them. A layer
// holds no values, so it is safe to share between engines and goroutines. Most layers are also plain functions,
// which take their weights as operands.
//
// An [Option] that a layer does not have, or a value that makes no sense, is an error from the first run that uses
// the layer.
package nn
