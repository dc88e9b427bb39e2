// Package ir is the one representation of a step, from tracing to the back ends: a graph of pure operations on
// tensors of fixed shape.
//
// Nodes are immutable and belong to the [Builder] that made them. Methods on [Node] add to that builder, so
// gradient rules and expansions read like the formulas they stand for. They check shapes and types at once, and
// panic with an [*Error] that the engine returns as an ordinary error. A builder serves one goroutine; a finished
// [Graph] may be read by many.
package ir
