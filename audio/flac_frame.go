package audio

import (
	"errors"
	"io"
)

// A flacFrame holds the samples of a frame. The difference of two 32-bit channels needs 33 bits.
type flacFrame struct {
	samples []int64 // One channel after another, each after maxOrder values that predict may read.
	length  int
}

// maxOrder is the most samples that one is predicted from.
const maxOrder = 32

func (f *flacFrame) padded(c int) []int64 {
	return f.samples[c*(maxOrder+f.length):][:maxOrder+f.length]
}

func (f *flacFrame) channel(c int) []int64 { return f.padded(c)[maxOrder:] }

// decode decodes the frame that data starts with and returns its size, or io.ErrUnexpectedEOF if data is too short.
func (f *flacFrame) decode(data []byte, h flacHeader) (int, error) {
	f.samples, f.length = resized(f.samples, h.channels*(maxOrder+h.samples)), h.samples
	b := &bitReader{data: data, pos: 8 * uint(h.size)}
	var err error
	for c := 0; c < h.channels && err == nil; c++ {
		width := uint(h.bits)
		if c == 0 && h.layout == sideRight || c == 1 && (h.layout == leftSide || h.layout == midSide) {
			width++
		}
		err = decodeSubframe(b, f.padded(c), width)
	}
	size := (b.pos+7)/8 + 2
	switch {
	case size > uint(len(data)):
		return 0, io.ErrUnexpectedEOF
	case err != nil:
		return 0, err
	case crc16(data[:size]) != 0:
		return 0, errors.New("its checksum is wrong")
	}
	if h.layout >= leftSide {
		restoreStereo(f.channel(0), f.channel(1), h.layout)
	}
	return int(size), nil
}

func restoreStereo(left, right []int64, layout int) {
	switch layout {
	case leftSide:
		for i, side := range right {
			right[i] = left[i] - side
		}
	case sideRight:
		for i, side := range left {
			left[i] = right[i] + side
		}
	case midSide:
		for i, side := range right {
			sum := left[i]<<1 | side&1
			left[i], right[i] = (sum+side)>>1, (sum-side)>>1
		}
	}
}

var (
	errSubframe = errors.New("a subframe is not valid")

	// fixedPredictors holds the weights of the latest samples, for each order.
	fixedPredictors = [][]int64{{}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}}
)

// decodeSubframe decodes one channel, whose samples have width bits, into padded[maxOrder:].
func decodeSubframe(b *bitReader, padded []int64, width uint) (err error) {
	const constant, verbatim, fixed, linear, kinds = 0, 1, 8, 32, 64
	dst := padded[maxOrder:]
	kind := int(b.unsigned(7))
	var wasted uint64 // Low bits that are zero in every sample.
	if b.unsigned(1) == 1 {
		wasted = b.unary() + 1
	}
	if wasted >= uint64(width) {
		return errSubframe
	}
	width -= uint(wasted)

	switch {
	case kind == constant:
		value := b.signed(width)
		for i := range dst {
			dst[i] = value
		}
	case kind == verbatim:
		readPlain(b, dst, width)
	case kind >= fixed && kind < fixed+len(fixedPredictors):
		err = decodePredicted(b, padded, width, kind-fixed, false)
	case kind >= linear && kind < kinds:
		err = decodePredicted(b, padded, width, kind-linear+1, true)
	default:
		err = errSubframe
	}
	if wasted > 0 {
		for i := range dst {
			dst[i] <<= wasted
		}
	}
	return err
}

func readPlain(b *bitReader, dst []int64, width uint) {
	for i := range dst {
		dst[i] = b.signed(width)
	}
}

// decodePredicted decodes a subframe that stores its first samples, and then the errors of a prediction.
func decodePredicted(b *bitReader, padded []int64, width uint, order int, ownWeights bool) error {
	dst := padded[maxOrder:]
	if order > len(dst) {
		return errSubframe
	}
	readPlain(b, dst[:order], width)
	var weights [maxOrder]int64
	var shift int64
	if ownWeights {
		precision := uint(b.unsigned(4)) + 1
		shift = b.signed(5)
		if precision == 16 || shift < 0 {
			return errSubframe
		}
		readPlain(b, weights[:order], precision)
	} else {
		copy(weights[:], fixedPredictors[order])
	}
	if err := readResiduals(b, dst, order); err != nil {
		return err
	}
	predict(padded[order:], &weights, order, uint(shift))
	return nil
}

// readResiduals fills dst[order:] from partitions of dst, each of which has its own Rice parameter.
func readResiduals(b *bitReader, dst []int64, order int) error {
	parameterBits := 4 + uint(b.unsigned(2))
	partitions := 1 << b.unsigned(4)
	size := len(dst) / partitions
	if parameterBits > 5 || size*partitions != len(dst) || size < order {
		return errSubframe
	}
	for i := range partitions {
		part := dst[max(order, i*size) : (i+1)*size]
		if k := uint(b.unsigned(parameterBits)); k == 1<<parameterBits-1 {
			readPlain(b, part, uint(b.unsigned(5)))
		} else {
			b.rice(part, k)
		}
	}
	return nil
}

// predict adds to each of x[maxOrder:] the weighted sum of those before it. The usual orders are written out, with the
// latest sample last because the others need not wait for it.
func predict(x []int64, w *[maxOrder]int64, order int, shift uint) {
	const n = maxOrder
	shift %= 64
	last := x[n-1]
	switch {
	case order == 0:
	case order <= 4:
		for ; len(x) > n; x = x[1:] {
			last = x[n] + (w[3]*x[n-4]+w[2]*x[n-3]+w[1]*x[n-2]+w[0]*last)>>shift
			x[n] = last
		}
	case order <= 8:
		for ; len(x) > n; x = x[1:] {
			sum := w[7]*x[n-8] + w[6]*x[n-7] + w[5]*x[n-6] + w[4]*x[n-5]
			last = x[n] + (sum+w[3]*x[n-4]+w[2]*x[n-3]+w[1]*x[n-2]+w[0]*last)>>shift
			x[n] = last
		}
	case order <= 12:
		for ; len(x) > n; x = x[1:] {
			sum := w[11]*x[n-12] + w[10]*x[n-11] + w[9]*x[n-10] + w[8]*x[n-9]
			sum += w[7]*x[n-8] + w[6]*x[n-7] + w[5]*x[n-6] + w[4]*x[n-5]
			last = x[n] + (sum+w[3]*x[n-4]+w[2]*x[n-3]+w[1]*x[n-2]+w[0]*last)>>shift
			x[n] = last
		}
	default:
		for ; len(x) > n; x = x[1:] {
			var sum int64
			for j, weight := range w[:order] {
				sum += weight * x[n-1-j]
			}
			x[n] += sum >> shift
		}
	}
}
