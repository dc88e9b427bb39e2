package kio

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

func encode[T any](t interface{ Fatal(...any) }, codec *Codec[T], v T, binary bool) []byte {
	var b bytes.Buffer
	w := NewWriter(&b, binary)
	if err := errors.Join(codec.Write(w, &v), w.Flush()); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func decodeWith[T any](codec *Codec[T], data string) (v T, err error) {
	err = codec.Read(NewReader(strings.NewReader(data)), &v)
	return v, err
}

func readerAt(data []byte) *Reader {
	var r Reader
	r.ResetAt(bytes.NewReader(data), 0, int64(len(data)))
	return &r
}

func matrixOf[F Real](value *rapid.Generator[F]) *rapid.Generator[Dense[F]] {
	return rapid.Custom(func(t *rapid.T) Dense[F] {
		rows, cols := rapid.IntRange(0, 12).Draw(t, "rows"), rapid.IntRange(1, 4).Draw(t, "cols")
		return Dense[F]{rows, min(cols, rows*cols), rapid.SliceOfN(value, rows*cols, rows*cols).Draw(t, "data")}
	})
}

var (
	anyFloat     = rapid.Float32Range(-1e30, 1e30)
	anyPosterior = rapid.Custom(func(t *rapid.T) (p Posterior) {
		for _, ids := range rapid.SliceOfN(rapid.SliceOfN(rapid.Int32(), 0, 3), 0, 6).Draw(t, "ids") {
			for _, id := range ids {
				p.Pairs = append(p.Pairs, Pair{id, anyFloat.Draw(t, "weight")})
			}
			p.Append()
		}
		return p
	})
)

// roundTrip checks reading, skipping, copying and cutting off, with one value reused throughout.
func roundTrip[T any](t *testing.T, name string, codec *Codec[T], gen *rapid.Generator[T]) {
	var got, copied T
	t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
		want, binary := gen.Draw(t, "value"), rapid.Bool().Draw(t, "binary")
		same := cmp.Options{cmpopts.EquateEmpty()}
		if !binary {
			same = append(same, cmpopts.EquateApprox(6e-7, 0))
		}
		object := encode(t, codec, want, binary)
		data := append(slices.Clone(object), "next "...)
		for i, r := range []*Reader{
			NewReader(iotest.OneByteReader(bytes.NewReader(data))), readerAt(data), NewReader(bytes.NewReader(data)),
			readerAt(data),
		} {
			if i < 2 {
				err := codec.Read(r, &got)
				codec.Copy(&copied, &got)
				if err != nil || !cmp.Equal(want, copied, same) {
					t.Fatalf("got %v, %v", copied, err)
				}
			} else if rows, err := codec.Skip(r); err != nil || rows != codec.rows(&want) {
				t.Fatalf("skipped %d rows, %v", rows, err)
			}
			if key, err := r.Key(); key != "next" {
				t.Fatalf("the next key is %q, %v", key, err)
			}
		}
		if binary {
			cut := object[:rapid.IntRange(1, len(object)-1).Draw(t, "cut")]
			_, skipErr := codec.Skip(readerAt(cut))
			if err := codec.Read(NewReader(bytes.NewReader(cut)), &got); !errors.Is(err, ErrCutOff) ||
				!errors.Is(skipErr, ErrCutOff) {
				t.Fatalf("cut off: reading gave %v, and skipping %v", err, skipErr)
			}
		}
	}))
}

func TestRoundTrips(t *testing.T) {
	roundTrip(t, "matrix", Matrices, matrixOf(anyFloat))
	roundTrip(t, "double matrix", matrices[float64](), matrixOf(rapid.Float64Range(-1e300, 1e300)))
	roundTrip(t, "vector", Vectors, rapid.SliceOf(anyFloat))
	roundTrip(t, "double vector", DoubleVectors, rapid.SliceOf(rapid.Float64Range(-1e300, 1e300)))
	roundTrip(t, "integers", IntVectors, rapid.SliceOf(rapid.Int32()))
	roundTrip(t, "posterior", Posteriors, anyPosterior)
	roundTrip(t, "targets", Targets(PosteriorForm), anyPosterior)
	roundTrip(t, "float", Floats, anyFloat)
	roundTrip(t, "integer", Ints, rapid.Int32())
}

func TestAlignmentsAsTargets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		labels := rapid.SliceOf(rapid.Int32Range(0, 3)).Draw(t, "labels")
		var want Posterior
		for _, id := range labels {
			want.Append(Pair{id, 1})
		}
		got, err := decodeWith(Targets(EitherForm),
			string(encode(t, IntVectors, labels, rapid.Bool().Draw(t, "binary"))))
		if err != nil || !got.Hard() || !cmp.Equal(want, got, cmpopts.EquateEmpty()) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestCheckPosterior(t *testing.T) {
	for want, pair := range map[string]Pair{
		"frame 1 has label 3, but the network's outputs are 0 to 2; if the labels are transition ids": {3, 1},
		"negative label": {-1, 1}, "the weight NaN": {0, float32(math.NaN())},
	} {
		var p Posterior
		p.Append(Pair{2, 0.5})
		if p.Check(3) != nil || p.Hard() {
			t.Errorf("%v: check gave %v, and hard %v", p, p.Check(3), p.Hard())
		}
		p.Append(pair)
		wantError(t, p.Check(3), want)
	}
}

func TestCompressionStaysClose(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		method := Compression(rapid.IntRange(1, 7).Draw(t, "method"))
		low, high, tolerance := float32(-50), float32(50), 1.0
		switch method {
		case TwoByte:
			tolerance = 0.001
		case OneByteInteger:
			low, tolerance = 0, 0.51
		case OneByteFraction:
			low, high, tolerance = 0, 1, 0.002
		}
		want := matrixOf(rapid.Float32Range(low, high)).Draw(t, "matrix")
		got, err := decodeWith(Matrices, string(encode(t, Compressed(method), want, rapid.Bool().Draw(t, "binary"))))
		if err != nil || !cmp.Equal(want, got, cmpopts.EquateApprox(0, tolerance), cmpopts.EquateEmpty()) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func features(rows, cols int) Matrix {
	m, random := Matrix{rows, cols, make([]float32, rows*cols)}, rand.New(rand.NewPCG(1, 2))
	for i := range m.Data {
		m.Data[i] = random.Float32()
	}
	return m
}

func TestLongMatrixReusesMemory(t *testing.T) {
	want := features(3001, 40)
	for _, codec := range []*Codec[Matrix]{Matrices, Compressed(SpeechFeature)} {
		data := encode(t, codec, want, true)
		got, err := decodeWith(codec, string(data))
		first := &got.Data[0]
		clear(got.Data)
		err = errors.Join(err, codec.Read(readerAt(data), &got))
		if err != nil || &got.Data[0] != first || !slices.EqualFunc(want.Data, got.Data, func(a, b float32) bool {
			return math.Abs(float64(a-b)) < 0.01
		}) {
			t.Errorf("the values or their place changed; error %v", err)
		}
	}
}

func TestTextForms(t *testing.T) {
	for _, text := range []string{"[\n 1 2 \n 3 4 ]\n", "[1 2;3 4]", "\ufeff\t[ 1\t2 \r\n\r\n +3 4e0\r\n]"} {
		if got, err := decodeWith(Matrices, text); err != nil || !cmp.Equal(got, Matrix{2, 2, []float32{1, 2, 3, 4}}) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	special, err := decodeWith(Vectors, "[ -nan inf -Inf 1e-12 1234567 12345678 0.0001 0.00001 -0 ]")
	if got, want := string(encode(t, Vectors, special, false)),
		" [ nan inf -inf 1e-12 1234567 1.234568e+07 0.0001 1e-05 -0 ]\n"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestEmptyCompressedMatrixOfKaldis(t *testing.T) {
	r, m := readerAt([]byte("\x00BCM "+strings.Repeat("\x00", 20)+"next ")), features(1, 1)
	err := Matrices.Read(r, &m)
	if key, _ := r.Key(); err != nil || m.Rows != 0 || key != "next" {
		t.Errorf("got %v, %v, and then %q", m, err, key)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func failure[T any](codec *Codec[T]) func(string) error {
	return func(data string) error {
		_, err := decodeWith(codec, data)
		return err
	}
}

const (
	one  = "\x04\x01\x00\x00\x00"
	huge = "\x04\xff\xff\xff\x7f"
)

var badObjects = []struct {
	read       func(string) error
	data, want string
}{
	{
		failure(Matrices), "\x00BDM " + huge + huge + "data",
		"2147483647 x 2147483647 matrix: it is damaged, or over the limit",
	},
	{failure(Matrices), "\x00BFM " + huge + one + "data", "cut off"},
	{failure(Matrices), "\x00BCM 12345678" + huge[1:] + huge[1:], "over the limit"},
	{failure(Matrices), "\x00BCM 12345678" + one[1:] + huge[1:], "cut off"},
	{failure(HTK), "\x7f\xff\xff\xff1234\x00\x08\x00\x09", "over the limit"},
	{failure(Matrices), "\x00BCM2 12345678\xff\xff\xff\xff" + one[1:], "impossible size -1 x 1"},
	{failure(Matrices), "\x00BFM " + huge + "\x04\x00\x00\x00\x00", "impossible size"},
	{failure(Matrices), "\x00BFM \x04\xff\xff\xff\xff", "negative size"},
	{failure(Matrices), "\x00BFV " + one + "data", "a vector in place of a matrix"},
	{failure(Matrices), "\x00B" + one + one, "an alignment"},
	{failure(Matrices), "\x00X", "no Kaldi object"},
	{failure(Matrices), "[ 1 2\n 3 ]", "row 2 has 1 values, but the rows before it have 2"},
	{failure(Matrices), "[ 1 2\n 3 x ]", `row 2: found "x" in place of a number`},
	{failure(Matrices), "[ 1 2\n", "cut off"},
	{failure(Matrices), "[ 1e99 ]", "does not fit"},
	{failure(Matrices), "feats.ark:12", `read it with "scp:"`},
	{failure(Matrices), strings.Repeat("x", 5000), "longer than"},
	{failure(Vectors), "\x00BFV " + huge, "cut off"},
	{failure(Vectors), "[ 1\n 2 ]", "a matrix in place of a vector"},
	{failure(IntVectors), "\x00B" + huge + one, "cut off"},
	{failure(IntVectors), "\x00B" + one + one + one + one, "a posterior in place of"},
	{failure(IntVectors), "\x00BFM " + one, "a matrix of real numbers"},
	{failure(IntVectors), "1 2.5\n", `"2.5" in place of a 32-bit integer`},
	{failure(IntVectors), "[ 1 1 ]\n", "starts a posterior"},
	{failure(Posteriors), "\x00B" + huge + huge + one, "cut off"},
	{failure(Posteriors), "1 2\n", "ali-to-post"},
	{failure(Posteriors), "[ 1 1\nnext [ 1 1 ]", `no "]" on its line`},
	{failure(Posteriors), "[ 1 ]\n", "in place of a number"},
	{failure(Targets(EitherForm)), "\x00B\x04\x00\x00\x00\x10" + one, "cut off"},
	{failure(Floats), "1 2\n", "more than one"},
	{failure(Floats), "\n1\n", "no number"},
}

func TestBadObjects(t *testing.T) {
	for _, c := range badObjects {
		fuzztest.Bounded(t, 0, func() { wantError(t, c.read(c.data), c.want) })
	}
}

func TestTextIsHeldToTheLimit(t *testing.T) {
	defer func(real int64) { maxValues = real }(maxValues)
	for _, c := range []struct {
		read  func(string) error
		three string
	}{
		{failure(Vectors), "[ 1 2 3 ]"}, {failure(Matrices), "[ 1\n2\n3 ]"}, {failure(IntVectors), "1 2 3\n"},
		{failure(IntLists), "[ 1 2 3 ]"}, {failure(Posteriors), "[ 1 1 2 1 3 1 ]\n"},
		{failure(Posteriors), "[ ] [ ] [ ]\n"},
	} {
		maxValues = 3
		if err := c.read(c.three); err != nil {
			t.Errorf("%q: %v", c.three, err)
		}
		maxValues = 2
		wantError(t, c.read(c.three), "over the limit of 2 values")
	}
}

func TestBadValuesAreNotWritten(t *testing.T) {
	w := func() *Writer { return NewWriter(io.Discard, true) }
	wantError(t, Matrices.Write(w(), &Matrix{2, 2, []float32{1}}), "2 x 2 matrix has 1 values")
	wantError(t, Compressed(Automatic).Write(w(), &Matrix{1, 2, []float32{1, float32(math.NaN())}}),
		"cannot be compressed")
	wantError(t, Compressed(8).Write(w(), &Matrix{}), "no compression method 8")
	wantError(t, Posteriors.Write(w(), &Posterior{Ends: []int{1}}), "ends at pair 1 of 0")
}

func BenchmarkReadMatrix(b *testing.B) {
	for name, codec := range map[string]*Codec[Matrix]{
		"FM": Matrices, "CM": Compressed(SpeechFeature), "CM2": Compressed(TwoByte), "CM3": Compressed(OneByte),
	} {
		b.Run(name, func(b *testing.B) {
			m := features(500, 40)
			src := bytes.NewReader(encode(b, codec, m, true))
			b.SetBytes(4 * int64(len(m.Data)))
			var r Reader
			for b.Loop() {
				r.ResetAt(src, 0, src.Size())
				if err := codec.Read(&r, &m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
