package cuda

import (
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Nothing here lets an argument escape, by calling its methods or printing it: a launch would then allocate
// for each number that it is passed.

// bind checks args against params, which is nil if unknown, and puts them in k.args.
func (k *call) bind(s *Stream, params []param, args []any) error {
	if params != nil && len(args) != len(params) {
		return fmt.Errorf("the kernel takes %d arguments, not %d", len(params), len(args))
	}
	k.args.Reset()
	for i, arg := range args {
		var p param
		if params != nil {
			p = params[i]
		}
		var err error
		r, elem, isBuffer := asBuffer(arg)
		if isBuffer {
			err = p.checkBuffer(elem)
		} else {
			err = p.addValue(&k.args, arg)
		}
		if isBuffer && err == nil {
			var addr uintptr
			addr, err = k.use(s, r, readWrite)
			k.args.Pointer(addr)
		}
		if errors.Is(err, errMismatch) {
			return fmt.Errorf("argument %d is %v, which does not suit the parameter %v", i+1, reflect.TypeOf(arg), p)
		} else if err != nil {
			return fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	if params == nil { // the driver reads as many as the kernel has, so keep it from reading past the list
		for range 64 {
			k.args.Word(0)
		}
	}
	return nil
}

var errMismatch = errors.New("mismatch")

func asBuffer(arg any) (r region, elem scalar, ok bool) {
	switch b := arg.(type) {
	case *Buffer[float32]:
		return b.region(), scalar{floating, 4}, true
	case *Buffer[float64]:
		return b.region(), scalar{floating, 8}, true
	case *Buffer[uint8]:
		return b.region(), scalar{}, true // bytes suit any pointer
	case *Buffer[int8]:
		return b.region(), scalar{integer, 1}, true
	case *Buffer[int16]:
		return b.region(), scalar{integer, 2}, true
	case *Buffer[uint16]:
		return b.region(), scalar{integer, 2}, true
	case *Buffer[int32]:
		return b.region(), scalar{integer, 4}, true
	case *Buffer[uint32]:
		return b.region(), scalar{integer, 4}, true
	case *Buffer[int64]:
		return b.region(), scalar{integer, 8}, true
	case *Buffer[uint64]:
		return b.region(), scalar{integer, 8}, true
	}
	return region{}, scalar{}, false
}

func (p param) canBe(c class) bool { return p.class == unknown || p.class == c }

func (p param) takesAddress() bool { return p.canBe(pointer) && (p.size == 0 || p.size == 8) }

func (p param) checkBuffer(elem scalar) error {
	if !p.takesAddress() || p.elem.class != unknown && elem.class != unknown && p.elem != elem {
		return errMismatch
	}
	return nil
}

// addValue adds an argument that is not a buffer.
func (p param) addValue(args *driver.Args, arg any) error {
	v := reflect.ValueOf(arg)
	switch kind := v.Kind(); {
	case kind == reflect.Invalid && p.takesAddress():
		args.Pointer(0)
	case kind == reflect.Uintptr && p.takesAddress():
		args.Word(v.Uint())
	case kind == reflect.Bool && p.canBe(integer) && p.size <= 8:
		if v.Bool() {
			args.Word(1)
		} else {
			args.Word(0)
		}
	case v.CanInt() && p.canBe(integer) && p.size <= 8:
		return p.addInteger(args, uint64(v.Int()), v.Int() < 0, kind == reflect.Int)
	case v.CanUint() && p.canBe(integer) && p.size <= 8:
		return p.addInteger(args, v.Uint(), false, kind == reflect.Uint)
	case v.CanFloat() && p.canBe(floating) && (p.size == 4 || p.size == 0 && kind == reflect.Float32):
		args.Float32(float32(v.Float()))
	case v.CanFloat() && p.canBe(floating) && (p.size == 8 || p.size == 0):
		args.Float64(v.Float())
	default:
		b, ok := arg.([]byte)
		if !ok || p.class != unknown {
			return errMismatch
		}
		if p.size != 0 && p.size != len(b) {
			return fmt.Errorf("it has %d bytes but the parameter has %d", len(b), p.size)
		}
		args.Bytes(b)
	}
	return nil
}

// addInteger adds the integer whose two's complement is bits.
func (p param) addInteger(args *driver.Args, bits uint64, negative, unsized bool) error {
	if p.size == 0 {
		if unsized {
			return errors.New("the parameter's size is unknown, so pass a sized integer such as int32")
		}
		args.Word(bits)
		return nil
	}
	largest := uint64(math.MaxUint64) >> (64 - 8*p.size)
	switch {
	case negative && (p.unsigned || ^bits > largest/2):
		return fmt.Errorf("%d does not fit the parameter %v", int64(bits), p)
	case !negative && (bits > largest || p.signed && bits > largest/2):
		return fmt.Errorf("%d does not fit the parameter %v", bits, p)
	}
	args.Word(bits)
	return nil
}
