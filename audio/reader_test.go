package audio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func eachFormat(t *testing.T, test func(t *testing.T, file []byte)) {
	samples := voice(40001, 8000, 1)
	for name, file := range map[string][]byte{
		"WAV":           wavFile(samples, 8000, 1),
		"streamed WAV":  patched(wavFile(samples, 8000, 1), 40, 255, 255, 255, 255),
		"FLAC":          flacFile(samples, 8000, 256, true),
		"streamed FLAC": flacFile(samples, 8000, 256, false),
		"MP3":           tonesMP3(),
	} {
		t.Run(name, func(t *testing.T) { test(t, file) })
	}
}

// checkSegments compares random segments with the same parts of the whole.
func checkSegments(t *testing.T, file []byte, rate, count int) {
	t.Helper()
	rng := rand.New(rand.NewPCG(7, uint64(rate)))
	whole := decode(t, file, Rate(rate))
	for range count {
		start := rng.IntN(len(whole) - 2)
		end := min(start+1+rng.IntN(rate/4), len(whole))
		segment := Segment(duration(int64(start), rate), duration(int64(end), rate))
		near(t, decode(t, file, Rate(rate), segment), whole[start:end], 0)
	}
}

func TestSegmentsArePartsOfTheWhole(t *testing.T) {
	eachFormat(t, func(t *testing.T, file []byte) {
		for _, rate := range []int{8000, 16000, 44100, 5003} {
			checkSegments(t, file, rate, 8)
		}
	})
}

func TestSegmentsAtTheEnd(t *testing.T) {
	eachFormat(t, func(t *testing.T, file []byte) {
		length := must(Stat(tempFile(t, "in.x", file))).Duration()
		whole := decode(t, file, Rate(16000))
		for _, end := range []time.Duration{ToEnd, length, length + maxOvershoot} {
			near(t, decode(t, file, Rate(16000), Segment(length-time.Second/4, end)), whole[len(whole)-4000:], 0)
		}
		for _, s := range [][2]time.Duration{
			{0, length + maxOvershoot + 1}, {length, ToEnd}, {time.Hour, 2 * time.Hour},
			{math.MaxInt64 - 1, math.MaxInt64},
		} {
			for _, rate := range []Option{{}, Rate(maxRate)} {
				text := fmt.Sprint("past the end of the recording at ", length)
				err := refused(t, file, text, rate, Segment(s[0], s[1]))
				if !errors.Is(err, ErrPastEnd) {
					t.Errorf("%v does not match ErrPastEnd", err)
				}
			}
		}
	})
}

func TestReadInAnySizes(t *testing.T) {
	eachFormat(t, func(t *testing.T, file []byte) {
		own, info, _ := ReadFile(tempFile(t, "in.x", file))
		r := must(NewReader(iotest.DataErrReader(iotest.OneByteReader(bytes.NewReader(file))), "", Rate(11025)))
		var got []float32
		var err error
		for size := 0; err == nil; size = (size + 977) % 5000 {
			var n int
			part := make([]float32, size)
			n, err = r.Read(part)
			if (n < size) != errors.Is(err, io.EOF) {
				t.Fatalf("read %d of %d: %v", n, size, err)
			}
			got = append(got, part[:n]...)
		}
		near(t, got, must(Resample(own, info.Rate, 11025)), 0)
		if r.Info() != info || info.Samples != int64(len(own)) {
			t.Errorf("after %d samples, the Infos are %+v and %+v", len(own), r.Info(), info)
		}
		must(0, r.Close())
		if _, err := r.Read(got); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestARecordingInsideAnotherFile(t *testing.T) {
	eachFormat(t, func(t *testing.T, file []byte) {
		archive, segment := bytes.NewReader(append([]byte("key "), file...)), Segment(400*time.Millisecond, ToEnd)
		must(archive.Seek(4, io.SeekStart))
		near(t, must(readAll(archive, segment)), decode(t, file, segment), 0)
	})
}

func TestAnOSPipe(t *testing.T) {
	eachFormat(t, func(t *testing.T, file []byte) {
		in, out, err := os.Pipe()
		must(0, err)
		defer in.Close()
		go func() {
			defer out.Close()
			_, _ = out.Write(file) // The reader notices if it fails.
		}()
		near(t, must(readAll(in)), decode(t, file), 0)
	})
}

func TestAFailureToReadIsNoEnd(t *testing.T) {
	eachFormat(t, func(t *testing.T, file []byte) {
		for _, failure := range []error{fs.ErrPermission, io.ErrUnexpectedEOF} {
			for _, n := range []int{0, 10, 50, len(file) / 2} {
				_, err := readAll(io.MultiReader(pipe(file[:n]), iotest.ErrReader(failure)))
				if !errors.Is(err, failure) {
					t.Errorf("failing after %d bytes with %v: %v", n, failure, err)
				}
			}
		}
	})
	dropped := iotest.ErrReader(fmt.Errorf("the connection closed: %w", io.EOF))
	if _, err := readAll(io.MultiReader(pipe(tonesMP3()), dropped)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a failure that wraps io.EOF: %v", err)
	}
	if _, err := Stat("absent.wav"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("no file: %v", err)
	}
	_, err := Stat("testdata")
	if err == nil || !strings.HasPrefix(err.Error(), "testdata: ") || errors.Is(err, ErrFormat) {
		t.Errorf("a folder: %v", err)
	}
}

func TestChannels(t *testing.T) {
	samples := []int16{300, 600, -1800, 900, 1200, 0}
	near(t, decode(t, wavFile(samples, 8000, 2)), floats([]int16{450, -450, 600}), 0)
	near(t, decode(t, wavFile(samples, 8000, 3)), floats([]int16{-300, 700}), 0)
	near(t, decode(t, wavFile(samples, 8000, 3), Channel(2)), floats([]int16{-1800, 0}), 0)
}

func TestBadOptions(t *testing.T) {
	for text, option := range map[string]Option{
		"no channel 2: it has 2": Channel(2),
		"no channel -1":          Channel(-1),
		"a rate of 16 Hz":        Rate(16),
		"starts at -1s":          Segment(-time.Second, ToEnd),
		"not after its start":    Segment(time.Second, time.Second),
	} {
		_ = refused(t, tonesMP3(), text, option)
	}
}

type countingReader struct {
	io.ReadSeeker
	bytes int
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.ReadSeeker.Read(p)
	c.bytes += n
	return n, err
}

func TestASegmentReadsLittleOfALongFile(t *testing.T) {
	samples := slices.Repeat(voice(16000, 8000, 1), 200)
	for _, file := range [][]byte{
		wavFile(samples, 8000, 1), flacFile(samples, 8000, 4096, true), flacFile(samples, 8000, 4096, false),
	} {
		in := &countingReader{ReadSeeker: bytes.NewReader(file)}
		near(t, must(readAll(in, Segment(333*time.Second, 334*time.Second))), floats(samples[333*8000:][:8000]), 0)
		if in.bytes > 16*sourceBuffer {
			t.Errorf("%d of the %d bytes of %q were read", in.bytes, len(file), file[:4])
		}
	}
}

// repeated returns a stream of a header and many copies of a body.
func repeated(header, body []byte, copies int) io.Reader {
	parts := []io.Reader{pipe(header)}
	for range copies {
		parts = append(parts, pipe(body))
	}
	return io.MultiReader(parts...)
}

func TestALongStreamTakesNoMoreMemory(t *testing.T) {
	wav := patched(wavFile(voice(80000, 8000, 1), 8000, 1), 40, 255, 255, 255, 255)
	for name, c := range map[string]struct {
		in      io.Reader
		seconds int
	}{
		"WAV":  {repeated(wav[:44], wav[44:], 60), 600},
		"FLAC": {pipe(flacFile(make([]int16, 600*8000), 8000, 4096, false)), 600},
		"MP3":  {repeated(nil, tonesMP3(), 60), 30},
	} {
		r, second := must(NewReader(c.in, name, Rate(16000))), make([]float32, 16000)
		must(r.Read(second))
		before := liveBytes()
		for range c.seconds - 1 {
			must(r.Read(second))
		}
		if grown := liveBytes() - before; grown > 100<<10 {
			t.Errorf("%s: %d more bytes are held after %v", name, grown, duration(r.pos, 16000))
		}
		runtime.KeepAlive(r)
	}
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
