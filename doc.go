// Package kiln trains and runs neural networks, on NVIDIA GPUs or the CPU, with no cgo.
//
// A step is a Go function over tensors. An [Engine] calls it once for each set of input shapes to record a graph
// of the whole step, compiles that graph, and from then on replays it:
//
//	eng, err := kiln.Open("auto")
//	...
//	model := nn.Sequential{nn.NewLinear(440, 2048), nn.Sigmoid, nn.NewLinear(2048, 3000)}
//	opt := optim.NewSGD(kiln.Vars(model), 0.01, optim.Momentum(0.9))
//	step := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
//		loss := nn.CrossEntropy(model.Forward(in[0]), in[1])
//		opt.Minimize(loss)
//		return []kiln.Tensor{loss}
//	}, kiln.Training())
//	out, err := step.Run(ctx, frames, labels)
//
// # Three kinds of value
//
// A [Tensor] exists only while a step is traced, and owns no memory. An [Array] holds data that goes into or comes
// out of a run. A [Var] describes something that lasts between runs, such as a weight; each engine holds its own
// value of it.
//
// A Go value that the function reads, and any branch it takes, is frozen into the trace. What should change from
// run to run, such as a learning rate, must be an input or a variable. Make models and optimizers outside the
// function: variables made inside it are new, and start afresh, with each set of shapes.
//
// # Errors
//
// Ops return no error. A misuse stops the trace, and [Program.Run] returns the op, the shapes and the line of your
// code. Bad data, such as a label out of range, gives a [*DataError]: the run that met it changes no variable,
// nor does any later one until the error has been returned, and the engine stays usable.
//
// # Goroutines and memory
//
// Engines, programs and variables are safe to use from many goroutines, and runs take effect in the order in
// which they were queued. A [Graph] and its tensors belong to the goroutine that was handed them.
//
// An engine owns the variables' values and the working memory of its programs. Host arrays are ordinary Go
// memory. An array on a device is yours until you call [Array.Free] or close the engine.
package kiln
