package driver

import (
	"errors"
	"runtime"
	"unsafe"

	"github.com/kiln/kiln/internal/raw"
)

var (
	cuTensorMapEncodeTiled  = procs.Want("cuTensorMapEncodeTiled")
	cuTensorMapEncodeIm2col = procs.Want("cuTensorMapEncodeIm2col")
)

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

// Axis is one of a tensor's: its length, and the distance between its neighbours in bytes.
type Axis struct{ Length, Pitch int }

// TensorMap adds a CUtensorMap of 16-bit elements, in rows of so many columns along up to four more axes. It is copied
// in boxes of 64 columns by boxRows along the first axis, with a 128-byte swizzle. What lies outside it reads as zeros,
// and is not written. Its address and its pitches must be multiples of 16.
func (a *Args) TensorMap(address uintptr, boxRows, columns int, axes ...Axis) error {
	if !HasTensorMaps() {
		return errors.New("the driver has no tensor maps")
	}
	encoded := raw.Make(4 * tensorMapBytes) // which is long enough to be aligned to 64
	shape := &struct {
		dims, pitches [5]uint64
		box, steps    [5]uint32
	}{box: [5]uint32{tensorMapSwizzleSpan, uint32(boxRows), 1, 1, 1}, steps: [5]uint32{1, 1, 1, 1, 1}}
	shape.dims[0] = uint64(columns)
	for i, axis := range axes {
		shape.dims[i+1], shape.pitches[i] = uint64(axis.Length), uint64(axis.Pitch)
	}
	defer runtime.KeepAlive(shape)
	status := cuTensorMapEncodeTiled.Call(uintptr(unsafe.Pointer(&encoded[0])), tensorMapUint16, uintptr(1+len(axes)),
		address, uintptr(unsafe.Pointer(&shape.dims)), uintptr(unsafe.Pointer(&shape.pitches)),
		uintptr(unsafe.Pointer(&shape.box)), uintptr(unsafe.Pointer(&shape.steps)),
		0, tensorMapSwizzle128, tensorMapPromote256, 0)
	a.Bytes(encoded[:tensorMapBytes])
	return check(cuTensorMapEncodeTiled, status)
}

// Walk is how windows move along one axis of an image: from First, by Stride, up to the axis's last pixel plus Beyond.
type Walk struct{ Length, First, Beyond, Stride int }

// ImageMap adds a CUtensorMap of dense channels-last images of 16-bit elements, with up to three axes, the innermost
// first. It is copied in boxes of 64 channels by 64 windows, and is otherwise like that of [Args.TensorMap].
func (a *Args) ImageMap(address uintptr, images, channels int, axes ...Walk) error {
	if !cuTensorMapEncodeIm2col.Found() {
		return errors.New("the driver has no tensor maps")
	}
	encoded := raw.Make(4 * tensorMapBytes)
	shape := &struct {
		dims, pitches [5]uint64
		lower, upper  [3]int32
		steps         [5]uint32
	}{steps: [5]uint32{1, 1, 1, 1, 1}}
	shape.dims[0], shape.pitches[0], shape.dims[1+len(axes)] = uint64(channels), 2*uint64(channels), uint64(images)
	for i, w := range axes {
		shape.dims[i+1], shape.pitches[i+1] = uint64(w.Length), shape.pitches[i]*uint64(w.Length)
		shape.lower[i], shape.upper[i], shape.steps[i+1] = int32(w.First), int32(w.Beyond), uint32(w.Stride)
	}
	defer runtime.KeepAlive(shape)
	status := cuTensorMapEncodeIm2col.Call(uintptr(unsafe.Pointer(&encoded[0])), tensorMapUint16, uintptr(2+len(axes)),
		address, uintptr(unsafe.Pointer(&shape.dims)), uintptr(unsafe.Pointer(&shape.pitches)),
		uintptr(unsafe.Pointer(&shape.lower)), uintptr(unsafe.Pointer(&shape.upper)),
		tensorMapSwizzleSpan, tensorMapSwizzleSpan, uintptr(unsafe.Pointer(&shape.steps)),
		0, tensorMapSwizzle128, tensorMapPromote256, 0)
	a.Bytes(encoded[:tensorMapBytes])
	return check(cuTensorMapEncodeIm2col, status)
}
