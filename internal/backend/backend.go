// Package backend is the interface between an engine and what runs its graphs. A back end allocates, copies,
// compiles and runs.
//
// An engine makes one call at a time, except that Compile, and the methods of Pending, may be called at any moment
// from any goroutine. Work takes effect in the order of the calls.
package backend

import (
	"context"
	"io"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/profile"
)

// Device is a back end, open on one processor.
type Device interface {
	// Name returns what opens this device again, such as "cuda:1", and what hardware it is.
	Name() (id, hardware string)
	// Alloc returns zeroed memory.
	Alloc(bytes int) (Buffer, error)
	// Take returns memory that holds data, which is aligned for its elements. A host keeps data itself.
	Take(data []byte) (Buffer, error)
	// Write fills dst. The caller may reuse src as soon as it returns.
	Write(dst Buffer, src []byte) error
	// Read waits for earlier work, and copies src out.
	Read(dst []byte, src Buffer) error
	Copy(dst, src Buffer) error
	Compile(ctx context.Context, g *ir.Graph, opts Options) (Executable, error)
	// Wait returns when all earlier work is done.
	Wait(ctx context.Context) error
	// Profile has later runs time each of their steps, until it is called with nil.
	Profile(r *profile.Recorder)
	// Memory returns the bytes held now, and the most that ever were.
	Memory() (inUse, peak int64)
	// Room returns how many more bytes could be allocated.
	Room() (int64, error)
	Close() error
}

// Buffer is memory on a device.
type Buffer interface{ Free() error }

// Options say how to compile. None of them changes a result by more than rounding.
type Options struct {
	Unfused bool // every op is a kernel of its own
	Tuning  Tuning
	// Workspace is the most scratch memory, in bytes, that one library call may use. 0 leaves it to the back end.
	Workspace int64
	Dump      io.Writer // if set, receives each stage as text
	// MemoryLimit, if above 0, is the most bytes for a step's variables and working memory. The engine keeps to it by
	// way of Saving.
	MemoryLimit int64
	Saving      *Saving
}

// Saving asks for a step to work in less memory, by computing some values in chunks, or twice. The compiler fills in
// its guesses.
type Saving struct {
	Bytes int64   // that are left to save; none once that has been tried
	Saved int64   // fewer than were asked for, if no more can be
	Time  float64 // that it adds, as a share of the step's
}

// Tuning is how a back end chooses among the algorithms for one op.
type Tuning uint8

// The ways of choosing.
const (
	Measured Tuning = iota
	Heuristic
	Deterministic
)

// Executable is a compiled graph.
type Executable interface {
	// Vars lists the variables that Run needs. Compiling may add caches, which have a Source.
	Vars() []VarUse
	// Memory returns the bytes that a run works in, and how many of those the device has yet to allocate.
	Memory() (working, more int64)
	// Run queues the step. Host inputs may be reused as soon as it returns. Host outputs are filled by the time
	// that the Pending, which is nil if the step is already done, says so. No output may share memory with an
	// input or another output.
	Run(ctx context.Context, vars []Buffer, in, out []Value) (Pending, error)
	Close() error
}

// VarUse is a variable of an executable.
type VarUse struct {
	Var     *ir.Var
	Written bool
}

// Uses lists the variables of a graph.
func Uses(g *ir.Graph) []VarUse {
	written := map[*ir.Var]bool{}
	for _, u := range g.Updates {
		written[u.Var] = true
	}
	var uses []VarUse
	for _, v := range g.Vars() {
		uses = append(uses, VarUse{v, written[v]})
	}
	return uses
}

// Value is a dense row-major tensor: on the device if Device is set, and otherwise on the host.
type Value struct {
	Host   []byte
	Device Buffer
}

// Pending is a step that has been queued.
type Pending interface {
	// Done reports whether Wait would return at once.
	Done() bool
	Wait(ctx context.Context) error
}
