package comm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Op is how an all-reduce combines elements.
type Op uint8

// The ops.
const (
	Sum Op = iota
	Max
	Min
)

// Every collective on the host starts with an exchange of headers, so that ranks which have fallen out of step get
// an error and not each other's bytes. A header has a length, a checksum of the call, and the start of its text.
const (
	headerBytes = 128
	sumAt       = 8
	textAt      = 12
)

// runCollective runs one collective. Its body gets the length that each rank gave.
func (w *Worker) runCollective(
	ctx context.Context, call string, length int, body func(ctx context.Context, lengths []int) error,
) error {
	if err := ctx.Err(); err != nil {
		return cmp.Or(w.Err(), err)
	}
	w.hostLock.Lock()
	defer w.hostLock.Unlock()
	if err := w.Begin(); err != nil {
		return err
	}
	w.onHost.start()
	defer w.onHost.stop()
	ctx, release := w.jobContext(ctx)
	defer release()
	lengths, err := w.exchangeHeaders(ctx, call, length)
	if err == nil {
		err = body(ctx, lengths)
	}
	switch {
	case err == nil:
		return nil
	case !namesRank(err):
		err = fmt.Errorf("%s: %w", call, err)
	}
	return w.transportFailed(err)
}

func (w *Worker) exchangeHeaders(ctx context.Context, call string, length int) ([]int, error) {
	all := raw.Make(w.Size * headerBytes)
	header := func(rank int) []byte { return all[rank*headerBytes:][:headerBytes] }
	text := func(rank int) []byte { return bytes.TrimRight(header(rank)[textAt:], "\x00") }
	own := header(w.Rank)
	binary.LittleEndian.PutUint64(own, uint64(length))
	binary.LittleEndian.PutUint32(own[sumAt:], crc32.ChecksumIEEE([]byte(call)))
	copy(own[textAt:], call)
	if err := w.link.allGather(ctx, all); err != nil {
		return nil, err
	}
	lengths := make([]int, w.Size)
	for rank := range lengths {
		if !bytes.Equal(header(rank)[sumAt:], header(0)[sumAt:]) {
			return nil, Failf("rank %d is out of step: it began %s, and rank 0 began %s", rank, text(rank), text(0))
		}
		lengths[rank] = int(binary.LittleEndian.Uint64(header(rank)))
	}
	return lengths, nil
}

// Barrier returns when every rank has called it.
func (w *Worker) Barrier(ctx context.Context) error {
	return w.runCollective(ctx, "Barrier", 0, func(context.Context, []int) error { return nil })
}

// AllReduce combines a part with those of the other ranks, in place. Here and below, call describes the collective
// in a way that must be the same on every rank.
func (w *Worker) AllReduce(ctx context.Context, call string, op Op, part backend.Part) error {
	return w.runCollective(ctx, call, 0, func(ctx context.Context, _ []int) error {
		return w.reduce(ctx, op, []backend.Part{part})
	})
}

// Sum implements [backend.Peers].
func (w *Worker) Sum(parts []backend.Part) error {
	return w.runCollective(context.Background(), fmt.Sprint("a step's sum of ", typesOf(parts)), 0,
		func(ctx context.Context, _ []int) error { return w.reduce(ctx, Sum, parts) })
}

// Gather implements [backend.Peers].
func (w *Worker) Gather(parts []backend.Part) error {
	call := fmt.Sprint("a step's gathering of ", typesOf(parts))
	return w.runCollective(context.Background(), call, 0, func(ctx context.Context, _ []int) error {
		for _, p := range parts {
			if err := w.gatherInPlace(ctx, p.Data); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *Worker) gatherInPlace(ctx context.Context, all []byte) error {
	if len(all) <= pieceBytes {
		return w.link.allGather(ctx, all)
	}
	for rank, share := 0, len(all)/w.Size; rank < w.Size; rank++ {
		for piece := range slices.Chunk(all[rank*share:][:share], pieceBytes) {
			if err := w.link.broadcast(ctx, piece, rank); err != nil {
				return err
			}
		}
	}
	return nil
}

func typesOf(parts []backend.Part) []ir.Type {
	types := make([]ir.Type, len(parts))
	for i, p := range parts {
		types[i] = ir.Type{DType: p.DType, Shape: ir.Shape{len(p.Data) / p.DType.Size()}}
	}
	return types
}

// pieceBytes bounds what a transport gets at once: MPI counts in 32 bits, and NCCL needs room on the GPU.
const pieceBytes = 32 << 20

// Broadcast overwrites data with the root's, which has the same length.
func (w *Worker) Broadcast(ctx context.Context, call string, root int, data []byte) error {
	return w.runCollective(ctx, call, 0, func(ctx context.Context, _ []int) error {
		for piece := range slices.Chunk(data, pieceBytes) {
			if err := w.link.broadcast(ctx, piece, root); err != nil {
				return err
			}
		}
		return nil
	})
}

// AllGather returns every rank's bytes, whose lengths may differ. Each is aligned for any element.
func (w *Worker) AllGather(ctx context.Context, call string, data []byte) ([][]byte, error) {
	each := make([][]byte, w.Size)
	return each, w.runCollective(ctx, call, len(data), func(ctx context.Context, lengths []int) error {
		for rank, length := range lengths {
			each[rank] = raw.Make(length)
		}
		longest := slices.Max(lengths)
		share := min(longest, pieceBytes/w.Size)
		all := raw.Make(w.Size * share)
		for at := 0; at < longest; at += share {
			copy(all[w.Rank*share:][:share], data[min(at, len(data)):])
			if err := w.link.allGather(ctx, all); err != nil {
				return err
			}
			for rank, length := range lengths {
				copy(each[rank][min(at, length):], all[rank*share:][:share])
			}
		}
		return nil
	})
}
