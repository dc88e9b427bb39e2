package driver

import (
	"errors"
	"runtime"
	"unsafe"

	"github.com/kiln/kiln/internal/raw"
)

var cuTensorMapEncodeTiled = procs.Want("cuTensorMapEncodeTiled")

// Values of CUtensorMapDataType, CUtensorMapSwizzle and CUtensorMapL2promotion.
const (
	tensorMapUint16      = 1
	tensorMapSwizzle128  = 3
	tensorMapPromote256  = 3
	tensorMapBytes       = 128
	tensorMapSwizzleSpan = 64 // elements
)

// HasTensorMaps reports whether the driver can describe a matrix to the copy engine of compute capability 9.0.
func HasTensorMaps() bool { return cuTensorMapEncodeTiled.Found() }

// TensorMap adds a CUtensorMap of a matrix of 16-bit elements, which is copied in boxes of 64 by 64 with a 128-byte
// swizzle. What lies outside it reads as zeros. Its address and its pitch, in bytes, must be multiples of 16.
func (a *Args) TensorMap(address uintptr, rows, columns, pitch int) error {
	if !HasTensorMaps() {
		return errors.New("the driver has no tensor maps")
	}
	encoded := raw.Make(4 * tensorMapBytes) // which is long enough to be aligned to 64
	shape := &struct {
		dims       [2]uint64
		pitch      uint64
		box, steps [2]uint32
	}{
		[2]uint64{uint64(columns), uint64(rows)}, uint64(pitch),
		[2]uint32{tensorMapSwizzleSpan, tensorMapSwizzleSpan}, [2]uint32{1, 1},
	}
	defer runtime.KeepAlive(shape)
	status := cuTensorMapEncodeTiled.Call(uintptr(unsafe.Pointer(&encoded[0])), tensorMapUint16, 2, address,
		uintptr(unsafe.Pointer(&shape.dims)), uintptr(unsafe.Pointer(&shape.pitch)),
		uintptr(unsafe.Pointer(&shape.box)), uintptr(unsafe.Pointer(&shape.steps)),
		0, tensorMapSwizzle128, tensorMapPromote256, 0)
	a.Bytes(encoded[:tensorMapBytes])
	return check(cuTensorMapEncodeTiled, status)
}
