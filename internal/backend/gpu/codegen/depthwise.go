package codegen

import (
	_ "embed"
	"fmt"

	"github.com/kiln/kiln/internal/compiler/ir"
)

//go:embed depthwise.cuh
var depthwisePrelude string

const (
	depthwiseThreads = 128
	filterRegisters  = 100
)

// Depthwise is a convolution with one filter for each channel, on which cuDNN can take ten times as long as the bytes
// warrant.
type Depthwise struct {
	ir.Conv
	DType ir.DType
	Batch int
}

// Fits reports whether there are kernels for the convolution.
func (d Depthwise) Fits() bool {
	last := len(d.In) - 1
	return last < 2 && d.DType != ir.F64 && ir.Shape(d.Size).Size() <= filterRegisters && d.Stride[last] <= 4 &&
		max((d.Size[last]-1)*d.Dilation[last], d.Before[last]) <= 64 &&
		d.Batch*d.Groups*max(ir.Shape(d.In).Size(), ir.Shape(d.Out()).Size()) < 1<<30
}

// Generate returns kernels to launch in turn. Each takes the addresses of the two operands, the result and the scratch
// memory that the first asks for.
func (d Depthwise) Generate(target Target) []Kernel {
	two := func(values []int, unused int) (_, _ int) {
		values = append([]int{unused}, values...)
		return values[len(values)-2], values[len(values)-1]
	}
	taps, lanes := ir.Shape(d.Size).Size(), 16/d.DType.Size()
	for lanes*taps > filterRegisters || d.Groups%lanes != 0 {
		lanes /= 2
	}
	rows, columns := two(d.Out(), 1)
	strip := min(16/lanes, 8)
	if _, stride := two(d.Stride, 1); d.Result == ir.ConvInput {
		rows, columns = two(d.In, 1)
		strip = ceilDiv(strip, stride) * stride
	}
	across := min(ceilPow2(d.Groups/lanes), 32)
	for across > 8 && d.Groups/lanes%across != 0 {
		across /= 2
	}
	tiles, resident := ceilDiv(d.Groups/lanes, across), 3
	splits := min(ceilDiv(d.Batch*rows*ceilDiv(columns, strip), depthwiseThreads/across),
		max(resident*target.Multiprocessors/tiles, 1))

	sizes := fmt.Sprintf("N = %d, C = %d, V = %d, T = %d, Across = %d, Splits = %d",
		d.Batch, d.Groups, lanes, strip, across, splits)
	for _, s := range []struct {
		name   string
		values []int
		unused int
	}{
		{"", d.In, 1}, {"O", d.Out(), 1}, {"K", d.Size, 1}, {"S", d.Stride, 1}, {"D", d.Dilation, 1},
		{"P", d.Before, 0},
	} {
		h, w := two(s.values, s.unused)
		sizes += fmt.Sprintf(", %sH = %d, %[1]sW = %[3]d", s.name, h, w)
	}
	kernel := func(call string, blocks int) Kernel {
		return Kernel{Blocks: blocks, Threads: depthwiseThreads, Source: depthwisePrelude + fmt.Sprintf(`
struct D { enum { %s }; };
extern "C" __global__ void __launch_bounds__(%d, %d) %s(const %s* a, const %[5]s* b, %[5]s* out, float* scratch, u32*) {
  Depthwise<D, %[5]s>().%s;
}
`, sizes, depthwiseThreads, resident, Entry, storedType[d.DType], call)}
	}
	calls := [...]string{
		ir.ConvInput: "input(a, b, out)", ir.ConvWeight: "weight(a, b, scratch)", ir.ConvOutput: "forward(a, b, out)",
	}
	kernels := []Kernel{kernel(calls[d.Result], tiles*splits)}
	if d.Result != ir.ConvWeight {
		return kernels
	}
	kernels[0].Scratch = 4 * splits * taps * d.Groups
	return append(kernels, kernel("total(scratch, out)", ceilDiv(taps*d.Groups, 8)))
}
