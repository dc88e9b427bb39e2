package kio

import (
	"encoding/binary"
	"math"
	"slices"
)

// The conversions to float32 in this file stop the compiler from fusing a multiplication with an addition,
// so that every machine gets Kaldi's results to the last bit.

// Compression is a way to compress a matrix. The values are those of Kaldi's --compression-method.
type Compression int

// The ways to compress.
const (
	Automatic       Compression = iota + 1 // SpeechFeature above 8 rows, else TwoByte
	SpeechFeature                          // a byte a value, between each column's quartiles
	TwoByte                                // 16 bits over the matrix's range
	TwoByteInteger                         // integers from -32768 to 32767
	OneByte                                // 8 bits over the matrix's range
	OneByteInteger                         // integers from 0 to 255
	OneByteFraction                        // 8 bits from 0 to 1
)

// columnHeader is the size of the four 16-bit quantiles that a "CM" matrix stores for each column.
const columnHeader = 8

// A byte of a "CM" matrix lies on one of three lines, which join the quantiles at these codes.
var knots = [4]int{0, 64, 192, 255}

// codes gives each byte's line and its steps along that line. Looking them up avoids a branch that
// no processor could predict.
var codes = func() (table [256]struct {
	line  uint8
	steps float32
}) {
	for line := range 3 {
		for code := knots[line] + 1; code <= knots[line+1]; code++ {
			table[code].line, table[code].steps = uint8(line), float32(code-knots[line])
		}
	}
	return table
}()

func (r *Reader) compressedHeader(h *header) error {
	b, err := r.take(16)
	if err != nil {
		return err
	}
	le := binary.LittleEndian
	h.low, h.extent = math.Float32frombits(le.Uint32(b)), math.Float32frombits(le.Uint32(b[4:]))
	h.rows, h.cols = int(int32(le.Uint32(b[8:]))), int(int32(le.Uint32(b[12:])))
	if h.cols == 0 {
		r.skipPrefix("\x00\x00\x00\x00") // Kaldi writes four bytes too many for an empty matrix.
	}
	return nil
}

// quantiles decodes a column's header.
func (h header) quantiles(b []byte) (q [4]float32) {
	step := float32(h.extent * (1.0 / 65535))
	for i := range q {
		q[i] = h.low + float32(step*float32(binary.LittleEndian.Uint16(b[2*i:])))
	}
	return q
}

func decompress[F Real](dst []F, h header, body []byte) {
	switch h.tag {
	case "CM2":
		step := float32(float64(h.extent) * (1.0 / 65535))
		for i := range dst {
			dst[i] = F(h.low + float32(step*float32(binary.LittleEndian.Uint16(body[2*i:]))))
		}
	case "CM3":
		step := float32(float64(h.extent) * (1.0 / 255))
		for i, code := range body {
			dst[i] = F(h.low + float32(step*float32(code)))
		}
	default:
		// The bytes run down the columns. Bands of rows keep the scattered writes in cache.
		const band = 128
		values := body[columnHeader*h.cols:]
		for top := 0; top < h.rows; top += band {
			for col := range h.cols {
				column := values[col*h.rows:][top:min(top+band, h.rows)]
				decodeColumn(dst[top*h.cols+col:], h.cols, column, h.quantiles(body[columnHeader*col:]))
			}
		}
	}
}

func decodeColumn[F Real](dst []F, stride int, column []byte, q [4]float32) {
	start := [4]float64{float64(q[0]), float64(q[1]), float64(q[2])}
	rise := [4]float32{q[1] - q[0], q[2] - q[1], q[3] - q[2]}
	perStep := [4]float64{1.0 / 64, 1.0 / 128, 1.0 / 63}
	at := 0
	for _, b := range column {
		code := codes[b]
		line := code.line & 3
		dst[at] = F(float32(start[line] + float64(float64(rise[line]*code.steps)*perStep[line])))
		at += stride
	}
}

// WriteCompressed writes m compressed. In text it writes the values that compression leaves.
// An empty matrix is written plain, since Kaldi cannot read back a compressed one.
func WriteCompressed(w *Writer, m *Matrix, method Compression) {
	if method < Automatic || method > OneByteFraction {
		w.fail("there is no compression method %d; they run from 1 to 7", method)
		return
	}
	if m.Check() != nil || len(m.Data) == 0 {
		WriteMatrix(w, m)
		return
	}
	h := compressionHeader(m, method)
	if extent := float64(h.extent); math.IsNaN(extent) || math.IsInf(extent, 0) {
		w.fail("a matrix that holds NaN, infinite or nearly infinite values cannot be compressed")
		return
	}
	if !w.Binary {
		body, left := make([]byte, h.bodySize()), Matrix{m.Rows, m.Cols, make([]float32, len(m.Data))}
		compress(body, h, m)
		decompress(left.Data, h, body)
		WriteMatrix(w, &left)
		return
	}
	w.Token(h.tag)
	for _, word := range []uint32{math.Float32bits(h.low), math.Float32bits(h.extent), uint32(h.rows), uint32(h.cols)} {
		w.buf = binary.LittleEndian.AppendUint32(w.buf, word)
	}
	compress(w.extend(int(h.bodySize())), h, m)
}

func compressionHeader(m *Matrix, method Compression) header {
	low, high := slices.Min(m.Data), slices.Max(m.Data)
	if low == high {
		high = float32(float64(low) + (1 + math.Abs(float64(low))))
	}
	h := header{"CM", m.Rows, m.Cols, low, high - low}
	switch {
	case math.IsNaN(float64(low)):
	case method == TwoByte, method == Automatic && m.Rows <= 8:
		h.tag = "CM2"
	case method == TwoByteInteger:
		h.tag, h.low, h.extent = "CM2", -32768, 65535
	case method == OneByte:
		h.tag = "CM3"
	case method == OneByteInteger:
		h.tag, h.low, h.extent = "CM3", 0, 255
	case method == OneByteFraction:
		h.tag, h.low, h.extent = "CM3", 0, 1
	}
	return h
}

// quantize maps the header's range onto the integers from 0 to top.
func (h header) quantize(x, top float32) int {
	return int(float64(float32(min(max((x-h.low)/h.extent, 0), 1)*top)) + 0.499)
}

func compress(body []byte, h header, m *Matrix) {
	switch h.tag {
	case "CM2":
		for i, x := range m.Data {
			binary.LittleEndian.PutUint16(body[2*i:], uint16(h.quantize(x, 65535)))
		}
	case "CM3":
		for i, x := range m.Data {
			body[i] = byte(h.quantize(x, 255))
		}
	default:
		sorted := make([]float32, m.Rows)
		for col := range m.Cols {
			for row := range sorted {
				sorted[row] = m.Data[row*m.Cols+col]
			}
			slices.Sort(sorted)
			h.putQuantiles(body[columnHeader*col:], sorted)
			q := h.quantiles(body[columnHeader*col:])
			column := body[columnHeader*m.Cols+col*m.Rows:][:m.Rows]
			for row := range column {
				column[row] = encodeValue(m.Data[row*m.Cols+col], q)
			}
		}
	}
}

// putQuantiles stores a column's least value, quartiles and greatest value as strictly rising codes.
func (h header) putQuantiles(b []byte, sorted []float32) {
	ranks := [4]int{0, 1, 2, 3}
	if n := len(sorted); n >= 5 {
		ranks = [4]int{0, n / 4, 3 * (n / 4), n - 1}
	}
	code := -1
	for i, rank := range ranks {
		code++
		if rank < len(sorted) {
			code = min(max(code, h.quantize(sorted[rank], 65535)), 65532+i)
		}
		binary.LittleEndian.PutUint16(b[2*i:], uint16(code))
	}
}

func encodeValue(x float32, q [4]float32) byte {
	line := 2
	if x < q[1] {
		line = 0
	} else if x < q[2] {
		line = 1
	}
	if q[line+1] == q[line] {
		return byte(knots[line])
	}
	steps := float32(knots[line+1] - knots[line])
	along := float32((x - q[line]) / (q[line+1] - q[line]) * steps)
	return byte(knots[line] + int(float64(min(max(along, 0), steps))+0.5))
}
