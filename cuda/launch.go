package cuda

import (
	"errors"
	"fmt"
	"math"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Dim is an extent in up to three dimensions. A Y or Z of 0 counts as 1.
type Dim struct{ X, Y, Z int }

// Config is the shape of a launch.
type Config struct {
	Grid   Dim // in blocks; with an X of 0, nothing is launched
	Block  Dim // in threads
	Shared int // bytes of dynamic shared memory for each block, up to [Device.SharedMemory]

	// Overlap lets the kernel start before the one ahead of it in the stream has ended, from compute
	// capability 9. It must then run the PTX instruction griddepcontrol.wait before it touches that one's data.
	Overlap bool
}

// Elementwise returns the shape with a thread for each of n elements, in blocks of 256. The last block may reach
// past n, so the kernel must compare its index with n.
func Elementwise(n int) Config {
	const threads = 256
	blocks := n / threads
	if n%threads > 0 {
		blocks++
	} else if n < 0 {
		blocks = n // for Launch to refuse
	}
	return Config{Grid: Dim{X: blocks}, Block: Dim{X: threads}}
}

// Launch queues kernel. Each argument is checked against its parameter:
//
//   - A pointer takes a *[Buffer] of its type, or of bytes; or nil; or an address as a uintptr.
//   - An integer or a bool takes any Go integer whose value fits, or a bool.
//   - A float or a double takes a float32 or a float64.
//   - A struct takes its bytes, as a []byte.
//
// Types come from the kernel's text. Where that hides them, as a cubin, a typedef or a macro does, only sizes
// are checked, and a number keeps its kind: pass 2.0, not 2, for a float. Before driver 550 sizes too come only
// from the text; without them nothing is checked, and numbers need Go types of the exact size.
func (s *Stream) Launch(kernel *Kernel, config Config, args ...any) error {
	op := "Launch"
	if kernel != nil {
		op = kernel.launchOp
	}
	return s.run(op, func(k *call) error {
		f, err := k.c.function(kernel)
		if err != nil {
			return err
		}
		shape, err := f.shape(config, &k.c.device)
		if err != nil {
			return err
		}
		if err := k.bind(s, f.params, args); err != nil || config.Grid.X == 0 {
			return err
		}
		k.c.launched.Store(kernel)
		return k.timed(s, kernel.name, func() error { return f.handle.Launch(s.handle, shape, &k.args) })
	})
}

// shape checks a config against the limits of the kernel and of every GPU.
func (f *function) shape(c Config, d *Device) (driver.Config, error) {
	const maxGridYZ, maxBlockXY, maxBlockZ = 65535, 1024, 64
	g, b := c.Grid, c.Block
	within := func(d Dim, x, y, z int) bool { return min(d.X, d.Y, d.Z) >= 0 && d.X <= x && d.Y <= y && d.Z <= z }
	var err error
	switch {
	case !within(g, math.MaxInt32, maxGridYZ, maxGridYZ):
		err = fmt.Errorf("the grid %v is not within %v", g, Dim{math.MaxInt32, maxGridYZ, maxGridYZ})
	case b.X == 0:
		err = errors.New("the block has no threads")
	case !within(b, maxBlockXY, maxBlockXY, maxBlockZ):
		err = fmt.Errorf("the block %v is not within %v", b, Dim{maxBlockXY, maxBlockXY, maxBlockZ})
	case b.X*max(b.Y, 1)*max(b.Z, 1) > f.maxThreads:
		err = fmt.Errorf("the block %v has more than the %d threads that this kernel can have", b, f.maxThreads)
	case c.Shared < 0 || c.Shared > d.SharedMemory:
		err = fmt.Errorf("a block on this GPU has from 0 to %d bytes of shared memory, not %d", d.SharedMemory,
			c.Shared)
	default:
		err = f.allowShared(c.Shared)
	}
	return driver.Config{
		Grid: [3]int{g.X, g.Y, g.Z}, Block: [3]int{b.X, b.Y, b.Z},
		Shared: c.Shared, Overlap: c.Overlap && d.Major >= 9,
	}, err
}
