package audio

import (
	"bytes"
	"io"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

// fuzzReader reads the start of a file and a segment of it, and finds its length, from a file and from a pipe. It may
// allocate so many bytes for each of the file's, besides the buffers for the largest frames.
func fuzzReader(t *testing.T, file []byte, perByte int) {
	const buffers = 32 << 20
	window := make([]float32, 1<<15)
	for _, options := range [][]Option{nil, {Rate(16000), Segment(70*time.Millisecond, time.Second/4)}} {
		for _, in := range []io.Reader{bytes.NewReader(file), pipe(file)} {
			var n int
			fuzztest.Bounded(t, buffers+perByte*len(file), func() {
				if r, err := NewReader(in, "", options...); err == nil {
					n, _ = r.Read(window)
				}
			})
			if slices.ContainsFunc(window[:n], func(x float32) bool { return math.IsNaN(float64(x - x)) }) {
				t.Fatal("a sample is not finite")
			}
		}
	}
	if r, err := NewReader(bytes.NewReader(file), ""); err == nil {
		if n, err := r.decoder.seek(math.MaxInt64); err == nil && n < 0 {
			t.Fatalf("the end is at sample %d", n)
		}
	}
}

func FuzzWAV(f *testing.F) {
	samples := voice(800, 8000, 1)
	data := chunk("data", little(samples))
	f.Add(wavFile(samples, 4000, 2))
	f.Add(riff(data, chunk("LIST", []byte("odd")), formatChunk(wavMuLaw, 8000, 1, 8)))
	f.Add(riff(formatChunk(wavExtensible, 1000, 3, 32, [8]byte{22}, [16]byte{wavFloat}), data))
	f.Add(patched(riff(chunk("ds64", make([]byte, 28)), formatChunk(wavInteger, 1001, 1, 24), data), 1, 'F', '6', '4'))
	f.Fuzz(func(t *testing.T, file []byte) { fuzzReader(t, file, 8) })
}

func FuzzFLAC(f *testing.F) {
	samples := voice(1000, 8000, 1)
	f.Add(flacFile(samples, 8000, 64, true))
	f.Add(slices.Concat(id3Tag(nil), flacFile(samples, 2000, 192, false), id3v1Tag))
	f.Fuzz(func(t *testing.T, file []byte) { fuzzReader(t, file, 8) })
}

// FuzzFLACFrame reaches what the checksum of a frame's header keeps FuzzFLAC from.
func FuzzFLACFrame(f *testing.F) {
	f.Add(flacFile(voice(64, 8000, 1), 8000, 64, true)[flacHeaderBytes+7:], uint16(63), byte(0), byte(15))
	f.Add(bytes.Repeat([]byte{0x4e, 0x11, 0x40, 0x83}, 99), uint16(31), byte(midSide), byte(31))
	f.Fuzz(func(t *testing.T, data []byte, samples uint16, layout, bits byte) {
		h := flacHeader{
			samples: int(samples) + 1, layout: int(layout) % (midSide + 1), bits: int(bits%32) + 1, channels: 2,
		}
		if size, err := new(flacFrame).decode(data, h); err == nil && (size > len(data) || crc16(data[:size]) != 0) {
			t.Fatalf("%d of %d bytes were taken for a frame", size, len(data))
		}
	})
}

func FuzzMP3(f *testing.F) {
	frames := mp3Frames(tonesMP3())
	f.Add(slices.Concat(id3Tag(nil), frames[0], frames[1], frames[2]))
	f.Add(slices.Concat(frames[1], id3v1Tag))
	f.Add(bytes.Repeat(patched(make([]byte, 52), 0, 0xff, 0xe3, 0x10, 0x60), 4))
	f.Add(invent(8000, 2).file(4))
	f.Add(withFreeBitrate(slices.Repeat(frames[1:2], 4)))
	f.Fuzz(func(t *testing.T, file []byte) { fuzzReader(t, file, 8) })
}

// FuzzMP3Frame reaches the frames that FuzzMP3 seldom finds a run of.
func FuzzMP3Frame(f *testing.F) {
	for _, rate := range mp3Rates {
		m := invent(rate, 2)
		m.mixed, m.block = true, shortBlock
		f.Add(m.frame())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		h, ok := parseMP3Header(data)
		if !ok || h.layer() != layer3 {
			return
		}
		frame, s := make([]byte, h.frameBytes()), mp3Synthesizer{bands: newMP3Bands(h.rate())}
		copy(frame, data)
		for range 3 { // The later ones have a reservoir.
			samples, _ := s.decode(h, frame, 2)
			if slices.ContainsFunc(samples, func(x float32) bool { return math.IsNaN(float64(x - x)) }) {
				t.Fatal("a sample is not finite")
			}
		}
	})
}
