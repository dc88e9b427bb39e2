package kiln

import (
	"io"

	"github.com/kiln/kiln/internal/backend"
)

// A CompileOption configures a program.
type CompileOption interface{ apply(*compileConfig) }

type compileConfig struct {
	mode                     modes
	eager, checked, onDevice bool
	buckets                  []Bucket
	backend                  backend.Options
}

type compileOption func(*compileConfig)

func (o compileOption) apply(c *compileConfig) { o(c) }

// A Mode applies to a whole program, as a [CompileOption], or to a part of its trace, through [Graph.With].
type Mode struct{ set func(*modes) }

type modes struct {
	training  bool
	precision Precision
	reduce    func(grads []Tensor) []Tensor // over workers, or nil
}

func (m Mode) apply(c *compileConfig) { m.change(&c.mode) }

func (m Mode) change(to *modes) {
	if m.set != nil {
		m.set(to)
	}
}

// Training turns on what layers do only while they learn, such as dropout.
func Training() Mode { return Mode{func(m *modes) { m.training = true }} }

// Inference is the opposite of [Training], and the default.
func Inference() Mode { return Mode{func(m *modes) { m.training = false }} }

// WithPrecision sets the precision. A gradient is computed in the precision of its forward op.
func WithPrecision(p Precision) Mode { return Mode{func(m *modes) { m.precision = p }} }

// Eager calls the function anew on every run and computes it op by op. Inside it, [Tensor.Value] returns a
// tensor's value and printing a tensor shows it. It is slow, and meant for looking inside a step.
func Eager() CompileOption {
	return compileOption(func(c *compileConfig) {
		c.eager = true
		Plain().apply(c)
	})
}

// Checked tests the result of every op. The first one that makes a NaN, or an infinity that goes on to be a NaN or a
// result, fails the run with a [*DataError] that names it. It is slow.
func Checked() CompileOption { return compileOption(func(c *compileConfig) { c.checked = true }) }

// Plain compiles without fusing, tuning or saving memory. It gives the same results, to rounding, more slowly: a way to
// rule the compiler out.
func Plain() CompileOption {
	return compileOption(func(c *compileConfig) {
		c.backend.Unfused = true
		c.backend.Tuning = max(c.backend.Tuning, backend.Heuristic)
	})
}

// OnDevice makes [Program.Run] leave its results on the device, ready to feed another run.
// Call [Array.Free] on each when done.
func OnDevice() CompileOption { return compileOption(func(c *compileConfig) { c.onDevice = true }) }

// Dump writes the graph after each of the compiler's passes, then the plan and the kernels, as text.
// Setting the environment variable KILN_DUMP to a folder does the same for every program, a file to each.
func Dump(w io.Writer) CompileOption {
	return compileOption(func(c *compileConfig) { c.backend.Dump = w })
}

// Tuning is how a GPU program chooses among the algorithms for a matrix product or convolution. It is a
// [CompileOption]. The CPU has one algorithm for each, and is always deterministic.
type Tuning uint8

// The ways of choosing.
const (
	// Measured times the candidates once, and keeps the choice on disk. It is the default.
	Measured = Tuning(backend.Measured)
	// Heuristic takes the library's first suggestion, and so starts sooner.
	Heuristic = Tuning(backend.Heuristic)
	// Deterministic takes only algorithms with which two runs agree bit for bit.
	Deterministic = Tuning(backend.Deterministic)
)

func (t Tuning) apply(c *compileConfig) { c.backend.Tuning = backend.Tuning(t) }

// WorkspaceLimit caps the scratch memory, in bytes, that one call into a GPU library may use.
func WorkspaceLimit(bytes int64) CompileOption {
	return compileOption(func(c *compileConfig) { c.backend.Workspace = max(bytes, 1) })
}

// MemoryLimit caps the bytes that a program takes on its device, for its variables and to work in. A step that is over
// that, as one that does not fit the device, takes a language model's scores in chunks, and computes again in its
// backward pass what is cheapest to. The engine logs the cost. If that is not enough, the run fails with the memory
// that it needs.
func MemoryLimit(bytes int64) CompileOption {
	return compileOption(func(c *compileConfig) { c.backend.MemoryLimit = max(bytes, 1) })
}
