// Package cuda drives NVIDIA GPUs from Go, without cgo. It needs only the driver; NVRTC, cuBLASLt, cuRAND and
// cuDNN each load on first use.
//
//	gpu, err := cuda.Open("auto")
//	defer gpu.Close()
//	s := gpu.Stream()
//	x, err := cuda.Alloc[float32](s, n)
//	err = x.Write(ctx, s, values)
//	err = s.Launch(kernel, cuda.Elementwise(n), x, n)
//	err = x.Read(ctx, s, values)
//
// # Ownership
//
// A [Context] owns the streams, events, graphs and buffers made from it, and its last Close releases them all.
// Each can be released sooner; the garbage collector never does it. Releasing is safe while queued work, a call
// on another goroutine or a [Graph] still uses the thing, because the release takes effect after them. Any later
// use is an error that wraps [ErrClosed]. The exceptions are what the package cannot see: the slice from
// [Buffer.Host] and the addresses and handles from a [Raw] must not be used after their owner is released.
//
// # Order and aliasing
//
// Work on one [Stream] runs in order, and calls return once it is queued unless they take a context.Context.
// Work on different streams runs in any order unless an [Event] ties it; the package orders only a buffer's
// allocation before its first use on a stream, and its reuse after its last. [Buffer.Slice], [Buffer.Bytes] and
// [View] share memory with their buffer. No Go memory is kept after a call returns.
//
// # Goroutines
//
// Everything is safe from any goroutine, and no caller needs to lock a thread. A [Raw] is for the goroutine of
// its callback only.
//
// # Faults
//
// A kernel's illegal access ends all use of GPUs in the process. It shows in some later call, usually the next
// wait; from then on every call returns an error that wraps [ErrFault] and names that first fault.
package cuda
