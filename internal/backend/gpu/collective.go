package gpu

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/raw"
)

// allReduce runs a sum over workers.
func (b *builder) allReduce(s *compiler.Step, _ []byte) ([]*candidate, error) {
	sum := s.Call.Attr.(*backend.AllReduce)
	if !slices.Contains(b.peers, sum.Peers) {
		b.peers = append(b.peers, sum.Peers)
	}
	parts := func(q *queue) (parts []backend.DevicePart) {
		for i, t := range sum.Types {
			if t.Shape.Size() > 0 {
				parts = append(parts, backend.DevicePart{
					DType: t.DType, Count: t.Shape.Size(), In: q.operand(s.In[i]), Out: q.operand(s.Out[i]),
				})
			}
		}
		return parts
	}
	if peers, ok := sum.Peers.(backend.DevicePeers); ok {
		return only(func(q *queue) error { return peers.Launch(q.raw.Stream(), parts(q)) })
	}
	b.waitsForHost = true
	return only(func(q *queue) error { return sumOnHost(q, sum.Peers, parts(q)) })
}

func sumOnHost(q *queue, peers backend.Peers, parts []backend.DevicePart) (err error) {
	stream, host := q.handle(), make([]backend.Part, len(parts))
	for i, p := range parts {
		host[i] = backend.Part{DType: p.DType, Data: raw.Make(p.Count * p.DType.Size())}
		err = errors.Join(err, stream.CopyToHost(unsafe.Pointer(&host[i].Data[0]), p.In, int64(len(host[i].Data))))
	}
	err = errors.Join(err, stream.Synchronize())
	if err != nil {
		return err
	}
	err = peers.Sum(host)
	if err != nil {
		return err
	}
	for i, p := range parts {
		err = errors.Join(err, stream.CopyToDevice(p.Out, unsafe.Pointer(&host[i].Data[0]), int64(len(host[i].Data))))
	}
	err = errors.Join(err, stream.Synchronize())
	runtime.KeepAlive(host)
	return err
}

// sharedFlight is a run with collectives. One that is given up on ends as if it had been done.
type sharedFlight struct {
	*flight
	peers []backend.Peers
}

// Wait implements [backend.Pending].
func (f sharedFlight) Wait(ctx context.Context) error {
	err := f.flight.Wait(ctx)
	if err != nil && errors.Is(err, ctx.Err()) {
		return err
	}
	for _, peers := range f.peers {
		if cause := peers.Err(); cause != nil {
			return cause
		}
	}
	return err
}
