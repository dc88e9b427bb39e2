package audio

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// The encodings of WAV's format chunk.
const (
	wavInteger    = 1
	wavFloat      = 3
	wavALaw       = 6
	wavMuLaw      = 7
	wavExtensible = 0xfffe // The real one is given later in the chunk.

	extensibleBytes = 40
)

var otherEncodings = map[int]string{
	0x02: "Microsoft ADPCM", 0x11: "IMA ADPCM", 0x31: "GSM", 0x45: "G.726", 0x50: "MP2", 0x55: "MP3", 0x28f: "G.722",
}

type wavFormat struct {
	rate, channels int
	width          int // Bytes in a sample.
	convert        converter
}

// A converter fills dst from little-endian samples, and returns how many come before the first that is invalid.
type converter func(dst []float32, src []byte) int

func (f *wavFormat) frameBytes() int64 { return int64(f.width * f.channels) }

func parseWAVFormat(chunk []byte, order binary.ByteOrder) (f wavFormat, err error) {
	const plainBytes, subformatAt = 16, 24
	if len(chunk) < plainBytes || order.Uint16(chunk) == wavExtensible && len(chunk) < extensibleBytes {
		return f, fmt.Errorf("the fmt chunk is too short, at %d bytes", len(chunk))
	}
	short := func(at int) int { return int(order.Uint16(chunk[at:])) }
	encoding, bits := short(0), short(14)
	if encoding == wavExtensible {
		encoding = short(subformatAt)
	}
	f.channels, f.rate, f.width = short(2), int(order.Uint32(chunk[4:])), (bits+7)/8
	bytesPerSecond, frameBytes := int64(order.Uint32(chunk[8:])), int64(short(12))

	// Samples of other sizes, such as 12 or 20 bits, are the high bits of whole bytes.
	f.convert = converters[[2]int{encoding, f.width}]
	switch {
	case f.channels == 0:
		return f, errors.New("the header gives no channels")
	case f.convert == nil:
		name := fmt.Sprintf("encoding %#x with %d bits", encoding, bits)
		return f, unsupported("WAV that holds %s", cmp.Or(otherEncodings[encoding], name))
	case encoding == wavInteger && bits == 24 && frameBytes == 4*int64(f.channels):
		f.width, f.convert = 4, fromLow24
	case frameBytes != f.frameBytes() && bytesPerSecond != f.frameBytes()*int64(f.rate): // Writers get one wrong.
		return f, fmt.Errorf("the header gives %d channels of %d bits, but %d bytes for them",
			f.channels, bits, frameBytes)
	}
	return f, checkRate(f.rate)
}

// converters is indexed by encoding and width.
var converters = map[[2]int]converter{
	{wavInteger, 1}: byteConverter(func(b byte) int { return (int(b) - 128) << 8 }),
	{wavInteger, 2}: fromInt16,
	{wavInteger, 3}: fromInt24,
	{wavInteger, 4}: fromInt32,
	{wavFloat, 4}:   fromFloat32,
	{wavFloat, 8}:   fromFloat64,
	{wavALaw, 1}:    byteConverter(expandALaw),
	{wavMuLaw, 1}:   byteConverter(expandMuLaw),
}

// byteConverter returns the converter for an encoding in which each byte stands for a 16-bit value.
func byteConverter(expand func(byte) int) converter {
	var table [256]float32
	for b := range table {
		table[b] = float32(expand(byte(b))) * 0x1p-15
	}
	return func(dst []float32, src []byte) int {
		for i, b := range src {
			dst[i] = table[b]
		}
		return len(dst)
	}
}

// expandALaw and expandMuLaw follow ITU-T G.711: a sign, three bits of exponent and four of mantissa.
func expandALaw(b byte) int {
	b ^= 0x55
	value := int(b&15)<<4 + 8
	if exponent := b >> 4 & 7; exponent > 0 {
		value = (value + 256) << (exponent - 1)
	}
	if b < 0x80 {
		return -value
	}
	return value
}

func expandMuLaw(b byte) int {
	const bias = 132
	value := (int(^b&15)<<3+bias)<<(^b>>4&7) - bias
	if b < 0x80 {
		return -value
	}
	return value
}

func fromInt16(dst []float32, src []byte) int {
	for i := range dst {
		dst[i] = float32(int16(binary.LittleEndian.Uint16(src[2*i:2*i+2]))) * 0x1p-15
	}
	return len(dst)
}

func fromInt24(dst []float32, src []byte) int {
	for i := range dst {
		b := src[3*i : 3*i+3]
		dst[i] = float32(int32(b[0])<<8|int32(b[1])<<16|int32(b[2])<<24) * 0x1p-31
	}
	return len(dst)
}

// fromLow24 reads what ALSA's recorder writes: 24 bits in the low end of four bytes.
func fromLow24(dst []float32, src []byte) int {
	for i := range dst {
		word := int32(binary.LittleEndian.Uint32(src[4*i : 4*i+4]))
		if word>>24 != 0 && word>>23 != -1 {
			return i
		}
		dst[i] = float32(word<<8) * 0x1p-31
	}
	return len(dst)
}

func fromInt32(dst []float32, src []byte) int {
	for i := range dst {
		dst[i] = float32(int32(binary.LittleEndian.Uint32(src[4*i:4*i+4]))) * 0x1p-31
	}
	return len(dst)
}

// maxFloat bounds a floating-point sample, so that mixing and resampling cannot overflow.
const maxFloat = 1 << 32

func inRange(x float32) bool { return -maxFloat <= x && x <= maxFloat }

func fromFloat32(dst []float32, src []byte) int {
	for i := range dst {
		dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i : 4*i+4]))
		if !inRange(dst[i]) {
			return i
		}
	}
	return len(dst)
}

func fromFloat64(dst []float32, src []byte) int {
	for i := range dst {
		dst[i] = float32(math.Float64frombits(binary.LittleEndian.Uint64(src[8*i : 8*i+8])))
		if !inRange(dst[i]) {
			return i
		}
	}
	return len(dst)
}
