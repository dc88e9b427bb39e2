package backend

import (
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Peers is one worker's link to the others of its job. All of them must ask for the same collectives in the same order.
type Peers interface {
	// Begin is called once for each collective of a run, before that is queued. Its error refuses the run.
	Begin() error
	// Err says why the job has failed, if it has. Results that were on their way are then not to be trusted.
	Err() error
	// Sum replaces each part by its sum over the workers, and waits for that.
	Sum(parts []Part) error
	// Gather fills in the other workers' equal shares of each part, and waits for that.
	Gather(parts []Part) error
}

// Part is dense elements on the host.
type Part struct {
	DType ir.DType
	Data  []byte
}

// DevicePeers can also run collectives on a GPU. A GPU whose peers cannot goes through the host, and has no CUDA graph.
type DevicePeers interface {
	Peers
	// Launch queues a collective on a raw stream, which may be capturing. The stream's context is current.
	Launch(stream uintptr, kind Exchange, parts []DevicePart) error
}

// DevicePart is dense elements on a GPU, of which In has Count. In and Out may be the same.
type DevicePart struct {
	DType   ir.DType
	Count   int
	In, Out uintptr
}

// Exchange is what a [Collective] does with each of its inputs.
type Exchange uint8

// The exchanges.
const (
	AllReduce     Exchange = iota // sums it over the workers
	ReduceScatter                 // gives each worker its share of that sum
	AllGather                     // joins the workers' shares
)

// Collective is the composite that exchanges each of its first inputs with the other workers. One more input may
// follow, which is not read: a result of the collective before, which keeps their order whatever else the compiler
// moves.
type Collective struct {
	Peers Peers
	Kind  Exchange
	Rank  int       // unless it is an AllReduce
	Types []ir.Type // of those inputs
}

// Name implements [ir.Composite].
func (c *Collective) Name() string {
	return [...]string{"all-reduce", "reduce-scatter", "all-gather"}[c.Kind]
}

// Native implements [ir.Native].
func (*Collective) Native() {}

// Expand is never needed: every back end claims the composite, and its inputs are detached.
func (*Collective) Expand(in []*ir.Node) []*ir.Node {
	in[0].Builder().Fail("a sum over workers has no gradient")
	return nil
}

// Call implements [ir.HostCall]. The result of an AllReduce may share its memory with its own input.
func (c *Collective) Call(in, out [][]byte) error {
	parts := make([]Part, 0, len(c.Types))
	for i, t := range c.Types {
		whole := out[i]
		switch {
		case len(whole) == 0:
			continue
		case c.Kind == AllGather:
			copy(whole[c.Rank*len(in[i]):], in[i])
		case c.Kind == ReduceScatter:
			whole = raw.Make(len(in[i]))
			copy(whole, in[i])
		case &whole[0] != &in[i][0]:
			copy(whole, in[i])
		}
		parts = append(parts, Part{t.DType, whole})
	}
	if c.Kind == AllGather {
		return c.Peers.Gather(parts)
	}
	err := c.Peers.Sum(parts)
	for i := 0; c.Kind == ReduceScatter && i < len(parts); i++ {
		copy(out[i], parts[i].Data[c.Rank*len(out[i]):])
	}
	return err
}
