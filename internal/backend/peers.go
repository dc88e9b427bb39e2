package backend

import (
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Peers is one worker's link to the others of its job. All of them must ask for the same sums in the same order.
type Peers interface {
	// Begin is called once for each collective of a run, before that is queued. Its error refuses the run.
	Begin() error
	// Err says why the job has failed, if it has. Results that were on their way are then not to be trusted.
	Err() error
	// Sum replaces each part by its sum over the workers, and waits for that.
	Sum(parts []Part) error
}

// Part is dense elements on the host.
type Part struct {
	DType ir.DType
	Data  []byte
}

// DevicePeers can also sum on a GPU. A GPU whose peers cannot goes through the host, and has no CUDA graph.
type DevicePeers interface {
	Peers
	// Launch queues the sums on a raw stream, which may be capturing. The stream's context is current.
	Launch(stream uintptr, parts []DevicePart) error
}

// DevicePart is dense elements on a GPU. In and Out may be the same.
type DevicePart struct {
	DType   ir.DType
	Count   int
	In, Out uintptr
}

// AllReduce is the composite that sums each of its first inputs over the workers. One more input may follow, which is
// not read: a result of the collective before, which keeps their order whatever else the compiler moves.
type AllReduce struct {
	Peers Peers
	Types []ir.Type
}

// Name implements [ir.Composite].
func (*AllReduce) Name() string { return "all-reduce" }

// Native implements [ir.Native].
func (*AllReduce) Native() {}

// Expand is never needed: every back end claims the composite, and its inputs are detached.
func (*AllReduce) Expand(in []*ir.Node) []*ir.Node {
	in[0].Builder().Fail("a sum over workers has no gradient")
	return nil
}

// Call implements [ir.HostCall]. A result may share its memory with its own input.
func (a *AllReduce) Call(in, out [][]byte) error {
	var parts []Part
	for i, t := range a.Types {
		if len(out[i]) == 0 {
			continue
		}
		if &out[i][0] != &in[i][0] {
			copy(out[i], in[i])
		}
		parts = append(parts, Part{t.DType, out[i]})
	}
	return a.Peers.Sum(parts)
}
