package audio

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mewkiz/flac"
	"github.com/mewkiz/flac/frame"
	"github.com/mewkiz/flac/meta"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// voice returns interleaved 16-bit samples that give encoders something of everything: gliding harmonics, noise, clicks
// and silence. The channels are alike but not equal.
func voice(samples, rate, channels int) []int16 {
	rng := rand.New(rand.NewPCG(1, 2))
	out := make([]int16, 0, samples*channels)
	for i := range samples {
		t := float64(i) / float64(rate)
		phase := 2*math.Pi*140*t + 30*math.Sin(5*t)
		x := (0.2*math.Sin(phase) + 0.1*math.Sin(3*phase) + 0.05*math.Sin(11*phase)) * math.Sin(9*t)
		x += (rng.Float64() - 0.5) * (0.01 + 0.5*math.Exp(-300*math.Mod(t, 0.23)))
		for c := range channels {
			y := x*(1-0.05*float64(c)) + 0.02*math.Sin(float64(c)*900*t)
			if math.Mod(t, 2) > 1.3 && math.Mod(t, 2) < 1.7 {
				y = 0
			}
			out = append(out, int16(32767*y))
		}
	}
	return out
}

func floats(samples []int16) []float32 {
	out := make([]float32, len(samples))
	for i, x := range samples {
		out[i] = float32(x) / 32768
	}
	return out
}

func little(values ...any) (out []byte) {
	for _, v := range values {
		out = must(binary.Append(out, binary.LittleEndian, v))
	}
	return out
}

func sizedChunk(id string, size uint32, body []byte) []byte { return little([]byte(id), size, body) }

func chunk(id string, body []byte) []byte {
	return append(sizedChunk(id, uint32(len(body)), body), make([]byte, len(body)%2)...)
}

func riff(chunks ...[]byte) []byte {
	return chunk("RIFF", append([]byte("WAVE"), slices.Concat(chunks...)...))
}

func formatChunk(encoding, rate, channels, bits int, extra ...any) []byte {
	size := channels * ((bits + 7) / 8)
	fields := []any{uint16(encoding), uint16(channels), uint32(rate), uint32(rate * size), uint16(size), uint16(bits)}
	return chunk("fmt ", little(append(fields, extra...)...))
}

func wavFile(samples []int16, rate, channels int) []byte {
	return riff(formatChunk(wavInteger, rate, channels, 16), chunk("data", little(samples)))
}

// flacFile encodes mono samples with the library. It leaves the length out unless counted.
func flacFile(samples []int16, rate, frameSamples int, counted bool) []byte {
	info := &meta.StreamInfo{
		BlockSizeMin: uint16(frameSamples), BlockSizeMax: uint16(frameSamples),
		SampleRate: uint32(rate), NChannels: 1, BitsPerSample: 16,
	}
	if counted {
		info.NSamples = uint64(len(samples))
	}
	var file bytes.Buffer
	encoder := must(flac.NewEncoder(&file, info))
	for part := range slices.Chunk(samples, frameSamples) {
		sub := &frame.Subframe{SubHeader: frame.SubHeader{Pred: frame.PredVerbatim}, NSamples: len(part)}
		for _, x := range part {
			sub.Samples = append(sub.Samples, int32(x))
		}
		header := frame.Header{HasFixedBlockSize: true, BlockSize: uint16(len(part)), BitsPerSample: 16}
		must(0, encoder.WriteFrame(&frame.Frame{Header: header, Subframes: []*frame.Subframe{sub}}))
	}
	return file.Bytes()
}

func tonesMP3() []byte { return must(os.ReadFile("testdata/tones.mp3")) }

func id3Tag(body []byte) []byte {
	n := len(body)
	size := []byte{byte(n >> 21), byte(n>>14) & 127, byte(n>>7) & 127, byte(n) & 127}
	return slices.Concat([]byte("ID3\x03\x00\x00"), size, body)
}

var id3v1Tag = append([]byte("TAGa title"), make([]byte, 118)...)

// patched returns a copy of a file with some bytes replaced.
func patched(file []byte, at int, with ...byte) []byte {
	file = slices.Clone(file)
	copy(file[at:], with)
	return file
}

func tempFile(tb testing.TB, name string, data []byte) string {
	path := filepath.Join(tb.TempDir(), name)
	must(0, os.WriteFile(path, data, 0o600))
	return path
}

// pipe returns a reader that cannot seek.
func pipe(data []byte) io.Reader { return struct{ io.Reader }{bytes.NewReader(data)} }

func readAll(in io.Reader, options ...Option) ([]float32, error) {
	r, err := NewReader(in, "in.x", options...)
	if err != nil {
		return nil, err
	}
	return r.ReadAll()
}

// decode reads a file both where it can seek and where it cannot, which must agree.
func decode(tb testing.TB, file []byte, options ...Option) []float32 {
	tb.Helper()
	seeking, err := readAll(bytes.NewReader(file), options...)
	if err != nil {
		tb.Fatal(err)
	}
	streamed, err := readAll(pipe(file), options...)
	if err != nil {
		tb.Fatalf("from a pipe: %v", err)
	}
	near(tb, streamed, seeking, 0)
	return seeking
}

// refused checks that reading a file fails either way, with a message that has its name and the text.
func refused(tb testing.TB, file []byte, text string, options ...Option) (err error) {
	tb.Helper()
	for _, in := range []io.Reader{pipe(file), bytes.NewReader(file)} {
		_, err = readAll(in, options...)
		if err == nil || !strings.HasPrefix(err.Error(), "in.x: ") || !strings.Contains(err.Error(), text) {
			tb.Errorf("from %T, the error is %v; want one with %q", in, err, text)
		}
	}
	return err
}

func near(tb testing.TB, got, want []float32, tolerance float64) {
	tb.Helper()
	if len(got) != len(want) {
		tb.Fatalf("%d samples, want %d", len(got), len(want))
	}
	for i := range got {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance) {
			tb.Fatalf("sample %d of %d is %v, want %v to within %v", i, len(got), got[i], want[i], tolerance)
		}
	}
}

func sine(samples, rate int, hz, amplitude float64) []float32 {
	out := make([]float32, samples)
	for i := range out {
		out[i] = float32(amplitude * math.Sin(2*math.Pi*hz*float64(i)/float64(rate)))
	}
	return out
}

func checkLength(tb testing.TB, file []byte, want int) {
	tb.Helper()
	info, err := Stat(tempFile(tb, "in.x", file))
	if err != nil || info.Samples != int64(want) {
		tb.Errorf("Stat gives %+v, %v; want %d samples", info, err, want)
	}
}
