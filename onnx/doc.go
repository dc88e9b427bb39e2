// Package onnx brings in models from ONNX files, such as PyTorch's exports. They go through the same compiler as
// those written in Go.
//
//	model, err := onnx.Load("model.onnx")
//	...
//	out, err := model.Compile(eng).Run(ctx, map[string]*kiln.Array{"image": image})
//
// A [Model] is an ordinary model: [kiln.Vars] finds its weights, and [Model.Apply] or [Model.Forward] makes it a
// part of any step, so it can be trained or given a new head.
//
// [Export] goes the other way, and writes an inference function for other runtimes.
//
// A model shares no memory with its file, and each engine holds its own values of the weights. Models and programs
// are safe to use from many goroutines.
package onnx
