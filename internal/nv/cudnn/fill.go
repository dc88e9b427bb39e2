package cudnn

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

// Only the padding mask of older versions of cuDNN needs this call of the driver's, so it is bound on first use.
var (
	driverProcs      dynlib.Table
	cuMemsetD32Async = driverProcs.Need("cuMemsetD32Async")

	loadFill = sync.OnceValue(func() error {
		_, err := dynlib.Open(dynlib.Spec{
			Name:       "the NVIDIA driver",
			Files:      []string{dynlib.Pick("libcuda.so.1", "nvcuda.dll")},
			WithDriver: true,
		}, &driverProcs)
		return err
	})
)

// fill queues the setting of some 32-bit words on the handle's stream. Unlike a copy from the host, it can be captured.
func (h Handle) fill(dst uintptr, value uint32, words int64) error {
	if err := loadFill(); err != nil {
		return err
	}
	var stream driver.Stream
	if err := check(cudnnGetStream, cudnnGetStream.Call(uintptr(h), uintptr(unsafe.Pointer(&stream)))); err != nil {
		return err
	}
	if status := cuMemsetD32Async.Fast(dst, uintptr(value), uintptr(words), uintptr(stream)); status != 0 {
		return fmt.Errorf("%s: %w", cuMemsetD32Async.Name, driver.Status(status))
	}
	return nil
}
