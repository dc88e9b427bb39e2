package audio

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/mewkiz/flac"
	"github.com/mewkiz/flac/frame"
	"github.com/mewkiz/flac/meta"

	"github.com/kiln/kiln/internal/testing/testenv"
)

const flacHeaderBytes = 42

func TestFLACLayouts(t *testing.T) {
	samples := voice(20000, 8000, 1)
	counted, streamed := flacFile(samples, 8000, 576, true), flacFile(samples, 8000, 576, false)
	picture := append([]byte{0x86, 1, 0, 0}, make([]byte, 1<<16)...)
	for name, file := range map[string][]byte{
		"plain":          counted,
		"no length":      streamed,
		"tags":           slices.Concat(id3Tag(make([]byte, 5000)), counted, id3v1Tag),
		"no length, tag": slices.Concat(streamed, id3v1Tag),
		"picture":        slices.Concat(patched(counted[:flacHeaderBytes], 4, 0), picture, counted[flacHeaderBytes:]),
		"one frame":      flacFile(samples, 8000, 65535, true),
	} {
		t.Run(name, func(t *testing.T) {
			near(t, decode(t, file), floats(samples), 0)
			checkLength(t, file, len(samples))
		})
	}
	near(t, decode(t, flacFile(nil, 8000, 576, true)), nil, 0)

	cut := slices.Delete(streamed, flacHeaderBytes, len(flacFile(samples[:5*576], 8000, 576, false)))
	near(t, decode(t, cut, Segment(time.Second, ToEnd)), floats(samples[5*576+8000:]), 0)
}

func TestFLACFaults(t *testing.T) {
	samples := voice(16000, 8000, 1)
	good := flacFile(samples, 8000, 1000, true)
	endless := append([]byte{1}, make([]byte, maxFLACFrameBytes)...) // A number in unary.
	after := func(frames int) int { return len(flacFile(samples[:1000*frames], 8000, 1000, true)) }
	for text, file := range map[string][]byte{
		"ends inside its header":                good[:20],
		"does not start with STREAMINFO":        patched(good, 4, 1),
		"the header is damaged":                 patched(good, 18, 0, 0),
		"inside a block of metadata":            patched(good, 4, 0),
		"holds 1s of the 2s":                    good[:after(8)],
		"cut short, inside the frame at 1s":     good[:after(8)+100],
		"frame at 1s is damaged: its checksum":  patched(good, after(9)-1, good[after(9)-1]+1),
		"frame at 1s has a damaged header":      patched(good, after(8)+4, 0),
		"missing or out of order at 1s":         slices.Concat(good[:after(8)], good[after(9):]),
		"go on past the 1s that the header giv": patched(good, 24, 8000>>8, 8000&255),
		"longer than the limit of 4 MiB":        slices.Concat(good[:flacHeaderBytes+8], endless),
		"a second FLAC file":                    slices.Concat(good, good),
	} {
		t.Run(text, func(t *testing.T) { _ = refused(t, file, text) })
	}
	got, _ := readAll(pipe(good[:after(8)+100]))
	near(t, got, floats(samples[:8000]), 0)

	// Damage is no obstacle to reaching a segment elsewhere, and is met by one that it is in.
	holed := patched(good, after(4), make([]byte, after(8)-after(4))...)
	near(t, must(readAll(bytes.NewReader(holed), Segment(1800*time.Millisecond, ToEnd))), floats(samples[14400:]), 0)
	_ = refused(t, holed, "damaged", Segment(800*time.Millisecond, ToEnd))
}

// randomSubframe chooses among all the ways in which a channel can be coded.
func randomSubframe(rng *rand.Rand, samples, bits int) *frame.Subframe {
	sub := &frame.Subframe{NSamples: samples}
	sub.Pred = []frame.Pred{frame.PredVerbatim, frame.PredFixed, frame.PredFIR, frame.PredFIR}[rng.IntN(4)]
	for range samples {
		sub.Samples = append(sub.Samples, rng.Int32N(1<<bits)-1<<(bits-1))
	}
	switch sub.Pred {
	case frame.PredFixed:
		sub.Order = rng.IntN(5)
	case frame.PredFIR:
		sub.Order, sub.CoeffPrec, sub.CoeffShift = 1+rng.IntN(maxOrder), 12, 11+rng.Int32N(5)
		for range sub.Order {
			sub.Coeffs = append(sub.Coeffs, rng.Int32N(1<<12)-1<<11)
		}
	}
	sub.ResidualCodingMethod = frame.ResidualCodingMethodRice2
	sub.RiceSubframe = &frame.RiceSubframe{PartOrder: rng.IntN(3)}
	for range 1 << sub.RiceSubframe.PartOrder {
		partition := frame.RicePartition{Param: uint(bits - rng.IntN(5))}
		if rng.IntN(4) == 0 {
			partition = frame.RicePartition{Param: 31, EscapedBitsPerSample: uint(bits + 7)}
		}
		sub.RiceSubframe.Partitions = append(sub.RiceSubframe.Partitions, partition)
	}
	return sub
}

func TestFLACOfEveryCoding(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	layouts := []frame.Channels{
		frame.ChannelsLR, frame.ChannelsLeftSide, frame.ChannelsSideRight, frame.ChannelsMidSide,
	}
	for _, bits := range []int{8, 12, 16, 20, 24} {
		var file bytes.Buffer
		var want [2][]float32
		encoder := must(flac.NewEncoder(&file, &meta.StreamInfo{
			BlockSizeMin: 128, BlockSizeMax: 1024, SampleRate: 8000, NChannels: 2, BitsPerSample: uint8(bits),
		}))
		for range 60 { // The frames differ in length, so each gives the number of its first sample.
			samples := 128 + 4*rng.IntN(200)
			f := &frame.Frame{Header: frame.Header{BlockSize: uint16(samples), BitsPerSample: uint8(bits)}}
			f.Channels = layouts[rng.IntN(len(layouts))]
			for c := range want {
				f.Subframes = append(f.Subframes, randomSubframe(rng, samples, bits))
				for _, x := range f.Subframes[c].Samples {
					want[c] = append(want[c], float32(x)/float32(int(1)<<(bits-1)))
				}
			}
			must(0, encoder.WriteFrame(f))
		}
		near(t, decode(t, file.Bytes(), Channel(0)), want[0], 0)
		near(t, decode(t, file.Bytes(), Channel(1)), want[1], 0)
		near(t, decode(t, file.Bytes(), Channel(1), Segment(2*time.Second, ToEnd)), want[1][16000:], 0)
	}
}

func TestFLACOfRealSpeechAgreesWithTheLibrary(t *testing.T) {
	for _, path := range must(filepath.Glob(filepath.Join(testenv.Shared(t, "data", "digits", "audio"), "*-cv.flac"))) {
		stream := must(flac.Open(path))
		var want []float32
		for f, err := stream.ParseNext(); err == nil; f, err = stream.ParseNext() {
			for _, x := range f.Subframes[0].Samples {
				want = append(want, float32(x)/32768)
			}
		}
		got, _, err := ReadFile(path)
		if err != nil || len(got) == 0 {
			t.Fatal(len(got), err)
		}
		near(t, got, want, 0)
	}
}
