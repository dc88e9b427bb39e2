package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/nv/driver"
)

// leastGathered is the size in bytes of the least image that is gathered. Drivers up to CUDA 13.1 encode smaller ones'
// maps with a fault, which is known to show only on GPUs later than Hopper.
const leastGathered = 128 << 10

// claimTiledConv takes a 16-bit convolution's result, or its input's gradient, as a product of pixels by the weight.
func (b *builder) claimTiledConv(n *ir.Node) (compiler.Claim, bool) {
	c, ok := n.Attr.(ir.Conv)
	if !ok || b.tiledTerms() == 0 || c.Groups != 1 || c.Result == ir.ConvWeight || !b.computedIn(n).IsHalf() {
		return compiler.Claim{}, false
	}
	claim := compiler.ConvClaim(n)
	image, _ := imageAndWeight(c, n.In)
	ok = isPointwise(c) || canGather(c) && 2*image.Size() >= leastGathered
	return claim, ok && image.Dim(1)%8 == 0 && n.Results[0].Shape[1]%8 == 0 && claim.Flops >= 2*worthTiling
}

func imageAndWeight[T any](c ir.Conv, in []T) (image, weight T) {
	if c.Result == ir.ConvInput {
		return in[1], in[0]
	}
	return in[0], in[1]
}

func isPointwise(c ir.Conv) bool {
	return slices.Max(slices.Concat(c.Size, c.Stride, []int{1})) == 1 &&
		slices.Max(slices.Concat(c.Before, c.After, []int{0})) == 0
}

// canGather reports whether the copy engine can follow a convolution's windows. It has 16 bits for all their axes.
func canGather(c ir.Conv) bool {
	if len(c.In) > 3 {
		return false
	}
	for i, stride := range c.Stride {
		reach := max((c.Size[i]-1)*c.Dilation[i], c.Before[i], c.After[i])
		if stride > 8 || stride > 1 && c.Result == ir.ConvInput || reach >= 1<<(16/len(c.In)-1) {
			return false
		}
	}
	return true
}

func (b *builder) tiledConv(s *compiler.Step, saved []byte) ([]*candidate, error) {
	c := s.Call.Attr.(ir.Conv)
	image, weight := imageAndWeight(c, s.In)
	if isPointwise(c) {
		matrix := func(o compiler.Operand) compiler.Operand { // whose channels are last
			o.Shape, o.Strides = ir.Shape{o.Shape.Size() / o.Shape[1], o.Shape[1]}, []int{o.Shape[1], 1}
			return o
		}
		p := ir.Product[compiler.Operand]{A: matrix(image), B: matrix(weight)}
		if c.Result == ir.ConvOutput {
			slices.Reverse(p.B.Shape)
			slices.Reverse(p.B.Strides)
		}
		return b.tiledProduct(s, p, saved), nil
	}
	if min(alignment(image), alignment(weight)) < vectorBytes {
		return nil, nil
	}
	result := s.Out[0]
	taps, walks := tapsOf(c, image.Shape[2:], result.Shape[2:])
	product := codegen.Tiled{
		Finish: codegen.Finish{
			Rows: result.Shape.Size() / result.Shape[1], Columns: result.Shape[1], Result: result.Buffer,
			Stored: !s.ResultInRegisters, Epilogue: s.Epilogue,
		},
		Element: image.Buffer.DType, Inner: image.Shape[1:2], AAlongK: true, BAlongK: !taps.Flipped, Taps: taps,
	}
	outputs := driver.Axis{Length: weight.Shape[0], Pitch: 2 * weight.Shape[1:].Size()}
	along := driver.Axis{Length: weight.Shape[2:].Size(), Pitch: 2 * weight.Shape[1]}
	return b.tiles(product, saved, func(q *queue) error {
		if err := q.args.ImageMap(q.operand(image), image.Shape[0], image.Shape[1], walks...); err != nil {
			return err
		}
		err := q.args.TensorMap(q.operand(weight), codegen.BoxRows, weight.Shape[1], outputs, along)
		q.args.Pointer(0) // no bias
		return err
	}), nil
}

// tapsOf returns the windows on an image that make a result, for the kernel and for the image's map.
func tapsOf(c ir.Conv, image, result []int) (taps codegen.Taps, walks []driver.Walk) {
	taps = codegen.Taps{
		Out: result, First: make([]int, len(image)), Size: c.Size, Stride: c.Stride, Dilation: c.Dilation,
		Flipped: c.Result == ir.ConvInput,
	}
	for i, length := range slices.Backward(image) {
		reach := (c.Size[i] - 1) * c.Dilation[i]
		first, beyond := -c.Before[i], c.After[i]-reach
		if taps.Flipped {
			first, beyond = c.Before[i]-reach, -c.After[i]
		}
		taps.First[i] = first
		walks = append(walks, driver.Walk{Length: length, First: first, Beyond: beyond, Stride: c.Stride[i]})
	}
	return taps, walks
}
