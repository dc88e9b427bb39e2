package backend

import (
	"context"
	"sync"
	"time"

	"github.com/kiln/kiln/internal/format/profile"
	"github.com/kiln/kiln/internal/raw"
)

// Host is the memory of a back end that computes on the host, and does so before Run returns.
type Host struct {
	mu          sync.Mutex
	inUse, peak int64
	recorder    *profile.Recorder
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
	if err := CheckHostMemory(h.count(0) + int64(bytes)); err != nil {
		return nil, err
	}
	return h.Take(raw.Make(bytes))
}

// Take implements [Device].
func (h *Host) Take(data []byte) (Buffer, error) {
	h.count(len(data))
	return &HostBuffer{Data: data, host: h}, nil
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

// Room implements [Device].
func (h *Host) Room() (int64, error) { return hostLimit() - h.count(0), nil }

// Profile implements [Device].
func (h *Host) Profile(r *profile.Recorder) { h.recorder = r }

var origin = time.Now()

// Timed runs a step and, while there is a profile, adds it under the name and position that describe gives.
func (h *Host) Timed(step func() error, describe func() (name, pos string)) error {
	if h.recorder == nil {
		return step()
	}
	start := time.Since(origin)
	err := step()
	took := time.Since(origin) - start
	name, pos := describe()
	h.recorder.Add(profile.Span{Name: name, Pos: pos, Track: "cpu", Start: start, Duration: took})
	return err
}
