package tools

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// noisy returns tones over noise, which hides the rounding that differs from Kaldi's: that of resampling, and of a
// transform whose size is no power of two.
func noisy(rate int, text string) []float32 {
	samples, random := audiotest.Tones(rate, text), rand.New(rand.NewPCG(1, 2))
	for i := range samples {
		samples[i] = samples[i]/4 + float32(0.05*random.NormFloat64())
	}
	return samples
}

func makeRecordings(t *testing.T) {
	t.Chdir(t.TempDir())
	files := map[string][]byte{
		"long":   audiotest.WAV(16000, 1, append(noisy(16000, "abc defgh"), make([]float32, 777)...)),
		"short":  audiotest.WAV(16000, 1, noisy(16000, "a")[:150]),
		"stereo": audiotest.WAV(16000, 2, noisy(16000, "had")),
		"fast":   audiotest.WAV(22050, 1, noisy(22050, "bed")),
	}
	var list, archive string
	for _, key := range []string{"fast", "long", "short", "stereo"} {
		write(t, key+".wav", string(files[key]))
		list, archive = list+key+" "+key+".wav\n", archive+key+" "+string(files[key])
	}
	write(t, "wav.scp", strings.Replace(list, "long.wav", "cat long.wav |", 1))
	write(t, "wav.ark", archive)
	write(t, "utt2spk", "fast b\nlong a\nshort b\nstereo c\n")
	write(t, "warps", "a 0.9\nc 1.12\n")
}

func readMatrices(t *testing.T, rspecifier string, codec *kio.Codec[kio.Matrix]) map[string]kio.Matrix {
	t.Helper()
	all, err := readWhole(&session{ctx: t.Context()}, rspecifier, codec)
	check(t, err)
	return all
}

func TestFeaturesAreKaldis(t *testing.T) {
	kaldiFolder(t)
	makeRecordings(t)
	for _, line := range []string{
		"fbank scp:wav.scp",
		"fbank --num-mel-bins=80 --snip-edges=false --use-energy --energy-floor=2 --channel=1 ark:wav.ark",
		"fbank --window-type=hamming --round-to-power-of-two=false --use-power=false --low-freq=60 --high-freq=-400 " +
			"--use-energy --raw-energy=false --htk-compat --snip-edges=false scp:wav.scp",
		"fbank --use-log-fbank=false --window-type=sine --remove-dc-offset=false --preemphasis-coefficient=0 " +
			"--vtln-warp=1.1 --min-duration=0.1 --output-format=htk scp:wav.scp",
		"fbank --sample-frequency=8000 --allow-downsample --window-type=rectangular scp:wav.scp",
		"fbank --sample-frequency=17000 --allow-upsample --high-freq=7000 --window-type=hanning scp:wav.scp",
		"fbank --num-mel-bins=128 ark:wav.ark", // in these four, some bins hold no frequency
		"fbank --num-mel-bins=500 --use-log-fbank=false ark:wav.ark",
		"fbank --num-mel-bins=80 --vtln-warp=1.2 --frame-length=16 ark:wav.ark",
		"mfcc --num-mel-bins=128 ark:wav.ark",
		"mfcc ark:wav.ark",
		"mfcc --use-energy=false --htk-compat --num-mel-bins=40 --num-ceps=40 --cepstral-lifter=0 --frame-length=20 " +
			"--frame-shift=7.5 --window-type=blackman --blackman-coeff=0.4 --subtract-mean scp:wav.scp",
		"mfcc --vtln-map=ark:warps --utt2spk=ark:utt2spk --vtln-low=150 --vtln-high=7000 scp:wav.scp",
	} {
		t.Run(line, func(t *testing.T) { compareFeatures(t, line) })
	}
}

// Speech has bins so far under a frame's peak that they show every rounding. At 16 kHz, half of these are empty.
func TestFeaturesOfSpeechAreKaldis(t *testing.T) {
	kaldiFolder(t)
	paths, err := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "digits", "audio"), "*-cv.flac"))
	check(t, err)
	t.Chdir(t.TempDir())
	for _, rate := range []int{8000, 16000} {
		var archive strings.Builder
		for _, path := range paths {
			samples, _, err := audio.ReadFile(path, audio.Rate(rate))
			check(t, err)
			fmt.Fprintf(&archive, "%s %s", filepath.Base(path), audiotest.WAV(rate, 1, samples))
		}
		write(t, "wav.ark", archive.String())
		for _, line := range []string{
			"fbank", "fbank --num-mel-bins=40", "fbank --num-mel-bins=80", "fbank --num-mel-bins=96",
			"fbank --num-mel-bins=128", "fbank --num-mel-bins=80 --vtln-warp=1.2",
			"mfcc", "mfcc --num-mel-bins=40 --num-ceps=40 --high-freq=-400", "mfcc --num-mel-bins=80",
			"mfcc --num-mel-bins=80 --window-type=blackman --frame-length=50 --vtln-warp=0.9",
		} {
			line = fmt.Sprintf("%s --sample-frequency=%d ark:wav.ark", line, rate)
			t.Run(line, func(t *testing.T) { compareFeatures(t, line) })
		}
	}
}

// compareFeatures gives kiln and Kaldi a line of the kind of features, their flags and the recordings.
func compareFeatures(t *testing.T, line string) {
	kind, rest, _ := strings.Cut(line, " ")
	args := func(out string) []string {
		return words(fmt.Sprintf("compute-%s-feats --dither=0 --write-utt2dur=ark,t:%s.dur %s ark:%[2]s",
			kind, out, rest))
	}
	run(t, args("ours")...)
	runKaldi(t, args("theirs")...)
	wantSame(t, "the durations", read(t, "ours.dur"), read(t, "theirs.dur"))
	codec := kio.Matrices
	if strings.Contains(line, "=htk") {
		codec = kio.HTK
		if ours, theirs := read(t, "ours")[:17], read(t, "theirs")[:17]; ours != theirs {
			t.Errorf("the header is %q, want %q", ours, theirs)
		}
	}
	ours, theirs := readMatrices(t, "ark:ours", codec), readMatrices(t, "ark:theirs", codec)
	if len(ours) != len(theirs) {
		t.Fatalf("got %d utterances, want %d", len(ours), len(theirs))
	}
	for key, want := range theirs {
		got := ours[key]
		if got.Rows != want.Rows || got.Cols != want.Cols {
			t.Fatalf("%s is %d x %d, want %d x %d", key, got.Rows, got.Cols, want.Rows, want.Cols)
		}
		for i, x := range want.Data {
			tolerance := 1e-3
			if strings.Contains(line, "log-fbank=false") {
				tolerance *= float64(x)
			}
			if !(math.Abs(float64(got.Data[i]-x)) <= tolerance) {
				t.Fatalf("%s has %v at [%d, %d], want %v", key, got.Data[i], i/got.Cols, i%got.Cols, x)
			}
		}
	}
}

func TestAnEmptyBinHasTheFloor(t *testing.T) {
	makeRecordings(t)
	run(t, "compute-fbank-feats", "--num-mel-bins=128", "ark:wav.ark", "ark:feats")
	m := readMatrices(t, "ark:feats", kio.Matrices)["long"]
	if got, want := m.Row(0)[3], math.Log(0x1p-23); !(math.Abs(float64(got)-want) < 1e-5) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDitherHasItsDeviation(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "wav.ark", "silence "+string(audiotest.WAV(16000, 1, make([]float32, 32000))))
	run(t, "compute-mfcc-feats", "--dither=2", "ark:wav.ark", "ark:feats")
	m, mean := readMatrices(t, "ark:feats", kio.Matrices)["silence"], 0.0
	for i := range m.Rows {
		mean += float64(m.Row(i)[0]) / float64(m.Rows)
	}
	if want := math.Log(400 * 2 * 2); !(math.Abs(mean-want) < 0.03) || m.Row(0)[0] == m.Row(128)[0] {
		t.Errorf("the mean log energy is %v, want %v, and new noise for each frame", mean, want)
	}
}

func TestSpeechToolsRefuse(t *testing.T) {
	makeRecordings(t)
	write(t, "cut.ark", read(t, "wav.ark")[:1000])
	write(t, "text.scp", "one utt2spk\n")
	for line, want := range map[string]string{
		"compute-fbank-feats --frame-length=1e9 scp:wav.scp ark:out":     "to 8192",
		"compute-fbank-feats --high-freq=9000 scp:wav.scp ark:out":       "between 0 and 8000 Hz",
		"compute-fbank-feats --window-type=round scp:wav.scp ark:out":    `"round" is not`,
		"compute-fbank-feats --vtln-warp=0 scp:wav.scp ark:out":          "a warp of 0",
		"compute-mfcc-feats --num-ceps=30 scp:wav.scp ark:out":           "more than the 23",
		"compute-mfcc-feats --sample-frequency=8000 scp:wav.scp ark:out": "--allow-downsample",
		"compute-mfcc-feats ark:cut.ark ark:out":                         "utterance fast: the data is cut off",
		"compute-mfcc-feats scp:text.scp ark:out":                        "line 1, utterance one",
		"compute-wer ark:utt2spk ark:warps":                              "no hypothesis for fast",
	} {
		var log lockedBuffer
		args := words(line)
		status := Run(t.Context(), args[0], args[1:], nil, io.Discard, &log)
		if status == 0 || !strings.Contains(log.text.String(), want) {
			t.Errorf("%s exits with %d, and does not say %q:\n%s", line, status, want, &log.text)
		}
	}
}

func TestErrorRatesAreKaldis(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, count := range map[string]int{"ref": 300, "hyp": 290} {
		var text strings.Builder
		random := rand.New(rand.NewPCG(uint64(count), 2))
		for i := range count {
			fmt.Fprintf(&text, "u%03d", i)
			for range random.IntN(9) {
				fmt.Fprintf(&text, " w%d", random.IntN(3))
			}
			text.WriteString("\n")
		}
		write(t, name, text.String())
	}
	theirs := filepath.Join(kaldiFolder(t), "compute-wer")
	for _, line := range []string{
		"--text --mode=present ark:ref ark,p:hyp", "--mode=all ark:ref ark:hyp", "ark:hyp ark:ref",
	} {
		want, err := exec.CommandContext(t.Context(), theirs, words(line)...).Output()
		check(t, err)
		var got strings.Builder
		if Run(t.Context(), "compute-wer", words(line), nil, &got, io.Discard) != 0 || got.String() != string(want) {
			t.Errorf("%s gives\n%swant\n%s", line, &got, want)
		}
	}
}
