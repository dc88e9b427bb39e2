package cuda

import (
	"cmp"
	"time"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Bandwidth measures copies between pinned host memory and the GPU, in bytes a second: five of 64 MiB each way,
// after one to warm up, timed by events.
func (c *Context) Bandwidth() (toDevice, toHost float64, err error) {
	const size, copies = 64 << 20, 5
	err = c.run("Bandwidth", func(k *call) (err error) {
		s, err := k.newStream(nil, nil)
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, k.closeNow(&s.resource)) }()
		host, err := k.allocatePinned(size)
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, s.handle.Synchronize(), k.closeNow(&host.resource)) }()
		device, err := k.allocate(s, size)
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, k.closeNow(&device.resource)) }()

		up, upErr := timeCopies(s, copies, func() error {
			return s.handle.CopyToDevice(device.addr, host.pinned, size)
		})
		down, downErr := timeCopies(s, copies, func() error {
			return s.handle.CopyToHost(host.pinned, device.addr, size)
		})
		toDevice, toHost = size*copies/max(up, 1).Seconds(), size*copies/max(down, 1).Seconds()
		return cmp.Or(upErr, downErr)
	})
	if err != nil {
		return 0, 0, err
	}
	return toDevice, toHost, nil
}

func timeCopies(s *Stream, copies int, queue func() error) (d time.Duration, err error) {
	var events [2]driver.Event
	for i, count := range []int{1, copies} {
		for range count {
			if err := queue(); err != nil {
				return 0, err
			}
		}
		events[i], err = recordTime(s)
		if err != nil {
			return 0, err
		}
		defer func() { err = cmp.Or(err, events[i].Destroy()) }()
	}
	if err := events[1].Synchronize(); err != nil {
		return 0, err
	}
	return events[1].Since(events[0])
}
