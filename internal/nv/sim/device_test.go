package sim_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvml"
	"github.com/kiln/kiln/internal/nv/nvrtc"
	"github.com/kiln/kiln/internal/nv/sim"
)

func TestDefaultDevice(t *testing.T) {
	onGPU(t, func(g gpu) {
		d := must(driver.DeviceAt(0))
		got := []any{
			sim.Active(), must(driver.DeviceCount()), must(d.Name()), must(d.TotalMemory()),
			must(d.Attribute(driver.MultiprocessorCount)),
			must(d.Attribute(driver.ComputeCapabilityMajor)), must(d.Attribute(driver.ComputeCapabilityMinor)),
		}
		if want := []any{true, 1, "Simulated GPU", int64(4 << 30), 4, 9, 0}; !slices.Equal(got, want) {
			g.Errorf("got %v, want %v", got, want)
		}
		h := must(cudnn.NewHandle())
		g.ok(h.SetStream(g.stream), h.Destroy())
		if h.Destroy() == nil {
			g.Error("a cuDNN handle was destroyed twice")
		}
	})
}

func TestDescribedDevices(t *testing.T) {
	onGPU(t, func(g gpu) {
		var names []string
		for i := range must(driver.DeviceCount()) {
			names = append(names, must(must(driver.DeviceAt(i)).Name()))
		}
		if want := []string{"small one", "busy", "broken"}; !slices.Equal(names, want) {
			g.Fatalf("visible: %q, want %q", names, want)
		}
		free, total, err := nvml.Memory(must(driver.Device(0).UUID()))
		if free != 1<<20 || total != 8<<20 || err != nil {
			g.Errorf("NVML: %d of %d bytes free, %v", free, total, err)
		}
		g.refused("busy", errOf(driver.Device(1).Retain()), driver.ErrDeviceUnavailable)
		g.refused("a cubin for 9.0 on 8.6", errOf(driver.LoadModule(compile(appendDigit))), 209)
		g.refused("broken", errOf(driver.Device(2).Retain()), 214)
	}, sim.Visible("3,0,1,7,2"), sim.Devices(
		sim.Device{Name: "busy", Busy: true}, sim.Device{Name: "broken", Broken: true}, sim.Device{},
		sim.Device{Name: "small one", Memory: 8 << 20, Free: 1 << 20, SM: 86}))
}

func TestNoDevice(t *testing.T) {
	for name, option := range map[string]sim.Option{"installed": sim.Devices(), "visible": sim.Visible("")} {
		t.Run(name, func(t *testing.T) {
			if sim.Inside(t, option) {
				gpu{T: t}.refused("Init", driver.Init(), driver.ErrNoDevice)
			}
		})
	}
}

func TestOlderDriver(t *testing.T) {
	onGPU(t, func(g gpu) {
		if version := must(driver.Version()); version != 12040 {
			g.Errorf("version %d", version)
		}
		if _, minor, err := nvrtc.Version(); minor < 1000 || err != nil {
			g.Errorf("NVRTC's minor version is %d, which a real one might have; error %v", minor, err)
		}
	}, sim.Driver(12040))
}

func TestMemory(t *testing.T) {
	onGPU(t, func(g gpu) {
		free := func() int64 { n, _, _ := driver.MemoryInfo(); return n }
		a := must(driver.Alloc(9 << 20))
		expect(g, "fresh memory", a+9<<20-4, uint32(0xffffffff))
		g.refused("too much", errOf(driver.Alloc(2<<20)), driver.ErrOutOfMemory)
		g.refused("a fill past the end", g.stream.Memset(a+1, 0, 9<<20), driver.ErrInvalidValue)
		g.ok(g.stream.Memset(a, 7, 2), g.stream.Copy(a+5<<20, a+1, 2))
		expect[byte](g, "a copy", a+5<<20, 7, 0xff)
		expect[byte](g, "untouched memory", a+4<<20, 0xff)
		if free() != 1<<20 {
			g.Errorf("%d bytes are free", free())
		}
		g.ok(driver.Free(a))
		g.refused("a second free", driver.Free(a), driver.ErrInvalidValue)

		must(driver.Alloc(1))
		g.ok(driver.Device(0).Release())
		g.refused("a released context", errOf(driver.Alloc(1)), 709)
		open(g.T, 0)
		if free() != 10<<20 {
			g.Errorf("%d bytes are free in a new context", free())
		}
		g.refused("a stream of the old context", g.stream.Synchronize(), 400)
	}, sim.Devices(sim.Device{Memory: 10 << 20}))
}

func TestContexts(t *testing.T) {
	onGPU(t, func(g gpu) {
		g.refused("a fresh thread", elsewhere(func() error { return errOf(driver.Alloc(4)) }), 201)
		a, f, event := upload[int32](g, 5), kernel(appendDigit), must(driver.NewEvent(false))

		other := open(g.T, 1)
		b := upload[int32](other, 0)
		g.refused("another's stream", g.stream.Memset(b, 0, 4), 400)
		g.refused("another's memory", other.stream.Memset(a, 0, 4), 201)
		g.refused("another's function", launch(f, other.stream, 1, 1, b, 1), 400)
		g.refused("another's event", event.Record(other.stream), 400)
		g.ok(other.stream.CopyPeer(b, other.context, a, g.context, 4))
		expect[int32](other, "a copy between devices", b, 5)

		g.ok(launch(kernel(appendDigit), other.stream, 1, 1, a, 1))
		g.refused("a kernel on another's memory", other.stream.Synchronize(), 700)
	}, sim.Devices(sim.Device{}, sim.Device{}))
}
