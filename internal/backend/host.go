package backend

import (
	"context"
	"sync"

	"github.com/kiln/kiln/internal/raw"
)

// Host is the memory of a back end that computes on the host, and does so before Run returns.
type Host struct {
	mu          sync.Mutex
	inUse, peak int64
}

// HostBuffer is the Buffer of a Host.
type HostBuffer struct {
	Data []byte
	host *Host
}

// Bytes returns the memory of a value that belongs to a Host.
func (v Value) Bytes() []byte {
	if v.Device != nil {
		return v.Device.(*HostBuffer).Data
	}
	return v.Host
}

// Alloc implements [Device].
func (h *Host) Alloc(bytes int) (Buffer, error) {
	if err := checkHostMemory(h.count(0) + int64(bytes)); err != nil {
		return nil, err
	}
	h.count(bytes)
	return &HostBuffer{Data: raw.Make(bytes), host: h}, nil
}

func (h *Host) count(bytes int) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inUse += int64(bytes)
	h.peak = max(h.peak, h.inUse)
	return h.inUse
}

// Free implements [Buffer].
func (b *HostBuffer) Free() error {
	b.host.count(-len(b.Data))
	b.Data = nil
	return nil
}

// Write implements [Device].
func (*Host) Write(dst Buffer, src []byte) error {
	copy(dst.(*HostBuffer).Data, src)
	return nil
}

// Read implements [Device].
func (*Host) Read(dst []byte, src Buffer) error {
	copy(dst, src.(*HostBuffer).Data)
	return nil
}

// Copy implements [Device].
func (h *Host) Copy(dst, src Buffer) error { return h.Write(dst, src.(*HostBuffer).Data) }

// Wait implements [Device].
func (*Host) Wait(context.Context) error { return nil }

// Memory implements [Device].
func (h *Host) Memory() (inUse, peak int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.inUse, h.peak
}
