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

// collective runs an exchange with the other workers.
func (b *builder) collective(s *compiler.Step, _ []byte) ([]*candidate, error) {
	c := s.Call.Attr.(*backend.Collective)
	if !slices.Contains(b.peers, c.Peers) {
		b.peers = append(b.peers, c.Peers)
	}
	peers, ok := c.Peers.(backend.DevicePeers)
	if !ok {
		b.waitsForHost = true
		return only(func(q *queue) error { return exchangeOnHost(q, c, s) })
	}
	return only(func(q *queue) error {
		var parts []backend.DevicePart
		for i, t := range c.Types {
			if t.Shape.Size() > 0 {
				parts = append(parts, backend.DevicePart{
					DType: t.DType, Count: t.Shape.Size(), In: q.operand(s.In[i]), Out: q.operand(s.Out[i]),
				})
			}
		}
		return peers.Launch(q.raw.Stream(), c.Kind, parts)
	})
}

func exchangeOnHost(q *queue, c *backend.Collective, s *compiler.Step) (err error) {
	stream, in, out := q.handle(), make([][]byte, len(c.Types)), make([][]byte, len(c.Types))
	for i, t := range c.Types {
		in[i], out[i] = raw.Make(t.Bytes()), raw.Make(s.Call.Results[i].Bytes())
		if len(in[i]) > 0 {
			err = errors.Join(err, stream.CopyToHost(unsafe.Pointer(&in[i][0]), q.operand(s.In[i]), int64(len(in[i]))))
		}
	}
	if err := errors.Join(err, stream.Synchronize()); err != nil {
		return err
	}
	if err := c.Call(in, out); err != nil {
		return err
	}
	for i, data := range out {
		if len(data) > 0 {
			err = errors.Join(err, stream.CopyToDevice(q.operand(s.Out[i]), unsafe.Pointer(&data[0]), int64(len(data))))
		}
	}
	err = errors.Join(err, stream.Synchronize())
	runtime.KeepAlive(out)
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
