package audio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/mewkiz/flac"
)

// reportSpeed reports the seconds of sound that a second gives.
func reportSpeed(b *testing.B, each time.Duration) {
	b.ReportMetric(float64(b.N)*each.Seconds()/b.Elapsed().Seconds(), "x-real-time")
}

// BenchmarkRead reads an utterance at 16 kHz, as training does.
func BenchmarkRead(b *testing.B) {
	const seconds = 12
	for _, c := range []struct {
		format         string
		rate, channels int
	}{
		{"wav", 16000, 1}, {"wav", 8000, 1}, {"wav", 44100, 2}, {"wav", 48000, 1}, {"wav", 44101, 1},
		{"flac", 16000, 1}, {"flac", 8000, 1}, {"flac", 44100, 2},
		{"mp3", 16000, 1}, {"mp3", 48000, 1}, {"mp3", 44100, 2},
	} {
		b.Run(fmt.Sprintf("%s/rate=%d/channels=%d", c.format, c.rate, c.channels), func(b *testing.B) {
			file := wavFile(voice(seconds*c.rate, c.rate, c.channels), c.rate, c.channels)
			if c.format != "wav" {
				file = convert(b, file, "ffmpeg -i in.wav out."+c.format)
			}
			for b.Loop() {
				must(readAll(bytes.NewReader(file), Rate(16000)))
			}
			reportSpeed(b, seconds*time.Second)
		})
	}
}

// BenchmarkFLACLibrary decodes the 16 kHz file of BenchmarkRead with mewkiz/flac.
func BenchmarkFLACLibrary(b *testing.B) {
	file := convert(b, wavFile(voice(12*16000, 16000, 1), 16000, 1), "ffmpeg -i in.wav out.flac")
	for b.Loop() {
		stream := must(flac.New(bytes.NewReader(file)))
		for err := error(nil); err == nil; {
			_, err = stream.ParseNext()
		}
	}
	reportSpeed(b, 12*time.Second)
}

// longFile returns a file of so many minutes at 22.05 kHz.
func longFile(b *testing.B, format string, minutes int) []byte {
	wav := wavFile(slices.Repeat(voice(60*22050, 22050, 1), minutes), 22050, 1)
	if format == "wav" {
		return wav
	}
	return convert(b, wav, "ffmpeg -i in.wav out."+format)
}

// BenchmarkSegment reads utterances from anywhere in half an hour.
func BenchmarkSegment(b *testing.B) {
	for _, format := range []string{"wav", "flac", "mp3"} {
		b.Run(format, func(b *testing.B) {
			file, rng := longFile(b, format, 30), rand.New(rand.NewPCG(1, 1))
			for b.Loop() {
				start := time.Duration(rng.Int64N(int64(29 * time.Minute)))
				must(readAll(bytes.NewReader(file), Segment(start, start+4*time.Second)))
			}
			reportSpeed(b, 4*time.Second)
		})
	}
}

// BenchmarkEverySegment reads a whole MP3 in utterances, in a random order. With an index, its speed should not depend
// on the length.
func BenchmarkEverySegment(b *testing.B) {
	minute := convert(b, wavFile(voice(60*22050, 22050, 1), 22050, 1), "ffmpeg -i in.wav -b:a 128k out.mp3")
	for _, minutes := range []int{6, 60} {
		for _, indexed := range []bool{false, true} {
			b.Run(fmt.Sprintf("minutes=%d/indexed=%v", minutes, indexed), func(b *testing.B) {
				path, rng := tempFile(b, "in.mp3", bytes.Repeat(minute, minutes)), rand.New(rand.NewPCG(1, 1))
				for b.Loop() {
					var index Option
					if indexed {
						index = Indexed(new(Index))
					}
					for _, i := range rng.Perm(20 * minutes) {
						start := time.Duration(i) * 3 * time.Second
						_, _, err := ReadFile(path, Segment(start, start+3*time.Second), index)
						must(0, err)
					}
				}
				reportSpeed(b, time.Duration(minutes)*time.Minute)
			})
		}
	}
}

// BenchmarkStream shows how time and memory grow with a recording's length.
func BenchmarkStream(b *testing.B) {
	for _, format := range []string{"wav", "flac", "mp3"} {
		for _, minutes := range []int{6, 60} {
			b.Run(fmt.Sprintf("%s/minutes=%d", format, minutes), func(b *testing.B) {
				file, window := longFile(b, format, minutes), make([]float32, 16000)
				var r *Reader
				for b.Loop() {
					r = must(NewReader(pipe(file), "", Rate(16000)))
					var err error
					for err == nil {
						_, err = r.Read(window)
					}
					if !errors.Is(err, io.EOF) {
						b.Fatal(err)
					}
				}
				reportSpeed(b, time.Duration(minutes)*time.Minute)
				liveBytes() // Pools are emptied by the second collection.
				held := liveBytes()
				runtime.KeepAlive(r)
				r = nil
				b.ReportMetric(float64(held-liveBytes()), "bytes-held")
				runtime.KeepAlive(file)
			})
		}
	}
}
