package audio

import (
	"bytes"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestWAVEncodings(t *testing.T) {
	extensible := func(encoding, bits int) []byte {
		return formatChunk(wavExtensible, 8000, 1, bits,
			uint16(22), uint16(bits), uint32(4), uint16(encoding), [14]byte{})
	}
	plain := func(encoding, bits int) []byte { return formatChunk(encoding, 8000, 1, bits) }
	for name, c := range map[string]struct {
		format []byte
		data   any
		want   []float32
	}{
		"8 bits":  {plain(wavInteger, 8), []byte{0, 128, 255}, []float32{-1, 0, 127. / 128}},
		"12 bits": {plain(wavInteger, 12), []int16{-32768, 16}, []float32{-1, 0x1p-11}},
		"16 bits": {plain(wavInteger, 16), []int16{-32768, 1}, []float32{-1, 0x1p-15}},
		"24 bits": {plain(wavInteger, 24), []byte{0, 0, 128, 1, 0, 0}, []float32{-1, 0x1p-23}},
		"32 bits": {plain(wavInteger, 32), []int32{math.MinInt32, 1}, []float32{-1, 0x1p-31}},
		"24 bits in 32": {
			patched(plain(wavInteger, 32), 22, 24), []int32{-1 << 23, 1 << 23, 1}, []float32{-1, -1, 0x1p-23},
		},
		"float":            {plain(wavFloat, 32), []float32{-1.5, 0.25}, []float32{-1.5, 0.25}},
		"double":           {plain(wavFloat, 64), []float64{-1.5, 0.25}, []float32{-1.5, 0.25}},
		"mu-law":           {plain(wavMuLaw, 8), []byte{0, 0x80, 0xff}, floats([]int16{-32124, 32124, 0})},
		"A-law":            {plain(wavALaw, 8), []byte{0x2a, 0xaa, 0xd5}, floats([]int16{-32256, 32256, 8})},
		"extensible":       {extensible(wavInteger, 16), []int16{16384}, []float32{0.5}},
		"extensible float": {extensible(wavFloat, 32), []float32{0.5}, []float32{0.5}},
	} {
		t.Run(name, func(t *testing.T) { near(t, decode(t, riff(c.format, chunk("data", little(c.data)))), c.want, 0) })
	}
}

func TestWAVLayouts(t *testing.T) {
	samples := voice(9000, 8000, 1)
	raw := little(samples)
	format, data := formatChunk(wavInteger, 8000, 1, 16), chunk("data", raw)
	odd, list := chunk("bext", []byte("odd")), chunk("LIST", bytes.Repeat([]byte("INFO"), 20000))
	streamed := func(riffSize, dataSize uint32) []byte {
		return slices.Concat(sizedChunk("RIFF", riffSize, []byte("WAVE")), format, sizedChunk("data", dataSize, raw))
	}
	rf64 := func(size int, after []byte) []byte {
		sizes := chunk("ds64", little(uint64(0), uint64(size), uint64(0), uint32(0)))
		return patched(riff(sizes, format, sizedChunk("data", math.MaxUint32, raw), after), 0, []byte("RF64")...)
	}
	for name, file := range map[string][]byte{
		"other chunks":          riff(chunk("JUNK", make([]byte, 28)), odd, format, list, data, list, odd),
		"padding left out":      riff(odd[:len(odd)-1], format, odd[:len(odd)-1], data),
		"padding not zero":      riff(patched(odd, len(odd)-1, 'x'), format, data),
		"longer format":         riff(formatChunk(wavInteger, 8000, 1, 16, [60]byte{}), data),
		"wrong frame size":      riff(patched(format, 20, 4), data),
		"wrong bytes a second":  riff(patched(format, 16, 1), data),
		"tags around":           slices.Concat(id3Tag(make([]byte, 99)), riff(format, data), id3Tag(raw)),
		"zeros after":           append(riff(format, data), make([]byte, 1<<16)...),
		"a line after":          append(riff(format, data), "\r\n"...),
		"half a sample":         riff(format, chunk("data", append(slices.Clone(raw), 7)), list),
		"wrong RIFF size":       streamed(0, uint32(len(raw))),
		"streamed with zeros":   streamed(0, 0),
		"streamed as empty":     streamed(36, 0),
		"streamed by ffmpeg":    streamed(math.MaxUint32, math.MaxUint32),
		"streamed by sox":       streamed(0x7ffff024, 0x7ffff000),
		"streamed by arecord":   streamed(0x80000024, 0x80000000),
		"streamed by GStreamer": streamed(0x7fff0024, 0x7fff0000),
		"RF64":                  rf64(len(raw), list),
		"streamed RF64":         rf64(0, nil),
	} {
		t.Run(name, func(t *testing.T) {
			near(t, decode(t, file), floats(samples), 0)
			checkLength(t, file, len(samples))
		})
	}
	near(t, must(readAll(bytes.NewReader(riff(data, format)))), floats(samples), 0)
	near(t, decode(t, riff(format, chunk("data", nil), list)), nil, 0)
	near(t, decode(t, riff(format, chunk("data", nil))), nil, 0)
}

func TestWAVFaults(t *testing.T) {
	samples := voice(16000, 8000, 1)
	format, data := formatChunk(wavInteger, 8000, 1, 16), chunk("data", little(samples))
	good, low24 := riff(format, data), patched(formatChunk(wavInteger, 8000, 1, 32), 22, 24)
	floatFile := func(x float64) []byte {
		return riff(formatChunk(wavFloat, 8000, 1, 64), chunk("data", little([8]float64{}, x)))
	}
	for text, file := range map[string][]byte{
		"ends inside its header":                   good[:10],
		"byte 12: the fmt chunk is too short":      good[:30],
		"byte 36: the file ends with no data":      riff(format),
		"byte 36: the header is damaged":           riff(format, make([]byte, 100)),
		`inside its "LIST" chunk of 4000000000`:    riff(format, sizedChunk("LIST", 4e9, nil), data),
		"holds 1s of the 2s that its header":       good[:44+16000],
		"past the 1s that the header gives":        patched(good, 40, little(uint32(16000))...),
		"a second WAV file starts here, at 2s":     slices.Concat(good, good),
		"no channels":                              riff(formatChunk(wavInteger, 8000, 0, 16), data),
		"a rate of 0 Hz is outside":                riff(formatChunk(wavInteger, 0, 1, 16), data),
		"a rate of 1000001 Hz is outside":          riff(formatChunk(wavInteger, 1000001, 1, 16), data),
		"1 channels of 16 bits, but 6 bytes":       riff(patched(format, 16, 0, 0, 0, 0, 6), data),
		"WAV that holds IMA ADPCM is not":          riff(formatChunk(0x11, 8000, 1, 4), data),
		"encoding 0x1 with 0 bits is not":          riff(formatChunk(wavInteger, 8000, 1, 0), data),
		"byte 108: the sample at 1ms is not a num": floatFile(math.NaN()),
		"byte 44: the sample at 0s":                riff(low24, chunk("data", little(int32(1<<30)))),
		"is out of range":                          floatFile(-1e300),
	} {
		t.Run(text, func(t *testing.T) { _ = refused(t, file, text) })
	}
	_, err := readAll(pipe(riff(data, format)))
	if err == nil || !strings.Contains(err.Error(), "before their format") {
		t.Errorf("samples before the format, in a pipe: %v", err)
	}
}

// A sparse file stands for one of 37 hours.
func TestWAVPast4GiB(t *testing.T) {
	const length = 1<<31 + 16000
	format, tail := formatChunk(wavInteger, 16000, 1, 16), voice(16000, 16000, 1)
	sizes := chunk("ds64", little(uint64(0), uint64(2*length), uint64(0), uint32(0)))
	for name, header := range map[string][]byte{
		"RF64":    patched(riff(sizes, format, sizedChunk("data", math.MaxUint32, nil)), 0, []byte("RF64")...),
		"wrapped": riff(format, sizedChunk("data", 2*length%(1<<32), nil)),
		"unknown": riff(format, sizedChunk("data", math.MaxUint32, nil)),
	} {
		t.Run(name, func(t *testing.T) {
			path := tempFile(t, "long.wav", header)
			file := must(os.OpenFile(path, os.O_WRONLY, 0))
			must(file.Seek(1<<32, io.SeekEnd))
			must(file.Write(little(tail)))
			must(0, file.Close())
			got, info, err := ReadFile(path, Segment(duration(length, 16000)-time.Second, ToEnd))
			if err != nil || info.Samples != length {
				t.Fatal(info, err)
			}
			near(t, got, floats(tail), 0)
			if _, _, err := ReadFile(path); err == nil || !strings.Contains(err.Error(), "cannot be read at once") {
				t.Errorf("reading it whole: %v", err)
			}
		})
	}
}
