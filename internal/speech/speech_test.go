package speech

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/ctc"
	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/textmodel"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestAugmentation(t *testing.T) {
	front, err := newFrontEnd(8000, 40, 10)
	check(t, err)
	const rows, frames, padded = 32, 96, 120
	row := append(audiotest.Tones(8000, "abcdef"), make([]float32, (padded-frames)*front.Shift)...)
	in := []*kiln.Array{
		kiln.NewArray(slices.Repeat(row, rows), rows, len(row)),
		kiln.NewArray(slices.Repeat([]int32{int32(frames * front.Shift)}, rows)),
	}
	step := func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x, lengths := front.forward(in[0], in[1])
		quiet, _ := front.forward(in[0].Mul(0.01), in[1])
		hidden := x.Equal(0).And(within(lengths, padded).Unsqueeze(2)).Cast(kiln.Float32).Mean()
		return []kiln.Tensor{lengths, hidden, x, quiet}
	}
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, step, in)
		enginetest.Near(t, "the lengths", out[0], kiln.NewArray(slices.Repeat([]int32{frames}, rows)), 0)
		enginetest.Near(t, "the share that is hidden", out[1], kiln.Scalar[float32](0), 0)
		enginetest.Near(t, "a quieter recording", out[3], out[2], 1e-3)

		out = enginetest.Run(t, eng, step, in, kiln.Training())
		lengths, hidden := enginetest.Floats(t, out[0]), enginetest.Floats(t, out[1])[0]
		low, high := slices.Min(lengths), slices.Max(lengths)
		if low < frames/1.1 || low > frames/1.05 || high < frames/0.95 || high > math.Ceil(frames/0.9) ||
			hidden < 0.15 || hidden > 0.3 {
			t.Errorf("in training the lengths are from %v to %v, and %v is hidden", low, high, hidden)
		}
	})
}

// echo is an acoustic model whose class in each frame is that frame's first sample.
type echo struct{}

func (echo) stride() int           { return 10 }
func (echo) steps(samples int) int { return samples / 10 }

func (echo) forward(samples, lengths kiln.Tensor) (logits, steps kiln.Tensor) {
	classes := samples.Graph().Arange(kiln.Float32, 4)
	return kiln.Where(samples.Stride(1, 10).Unsqueeze(2).Equal(classes), 0.0, -20.0), lengths.Div(10)
}

func TestWindowsLoseAndRepeatNoFrame(t *testing.T) {
	model := &CTC{Alphabet: ctc.NewAlphabet([]string{"", " ", "a", "b"}, 0), net: echo{}, rate: 100, window: 3}
	r := model.Recognizer(enginetest.Open(t, "cpu"))
	for frames := range 100 {
		var samples Samples
		for i := range frames {
			samples = append(samples, slices.Repeat([]float32{float32(2 + i%2)}, 10)...)
		}
		got, err := r.Transcribe(t.Context(), &samples, Options{})
		check(t, err)
		if got.Text != strings.Repeat("ab", 50)[:frames] || got.Duration != float64(frames)/10 {
			t.Fatalf("%d frames give %+v", frames, got)
		}
	}
}

func TestSilenceHasNoWords(t *testing.T) {
	model := &CTC{Alphabet: ctc.NewAlphabet([]string{"a", " ", "b", ""}, 3), net: echo{}, rate: 100, window: 3}
	r := model.Recognizer(enginetest.Open(t, "cpu"))
	for width := range 3 {
		got, err := r.Transcribe(t.Context(), new(make(Samples, 1000)), Options{Search: ctc.Search{Width: width}})
		check(t, err)
		if got.Text != "" || got.Duration != 10 {
			t.Errorf("a beam of %d gives %+v", width, got)
		}
	}
}

func TestSubtitles(t *testing.T) {
	var transcript Transcript
	transcript.Add(0, 1, " \n")
	transcript.Add(59.9996, 3725.5, "a\n\n<b> & c --> \x1bd")
	if got, want := transcript.SRT(), "1\n00:01:00,000 --> 01:02:05,500\na <b> & c -- > d\n\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	want := "WEBVTT\n\n00:01:00.000 --> 01:02:05.500\na &lt;b&gt; &amp; c --&gt; d\n\n"
	if got := transcript.VTT(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzSettings(f *testing.F) {
	m, err := NewConformer("tiny", Data{Texts: []string{"ab"}})
	check(f, err)
	f.Add(m.Files[textmodel.ConfigFile], []byte{})
	f.Add([]byte(`{"model_type": "wav2vec2", "conv_stride": [5, 2, 2, 2, 2, 2, 1]}`), []byte(`{"|": 1, "A": 2}`))
	f.Add([]byte(`{"model_type": "whisper", "d_model": 12}`), []byte(`{"suppress_tokens": [-1]}`))
	f.Fuzz(func(t *testing.T, config, other []byte) {
		files := fstest.MapFS{
			textmodel.ConfigFile: {Data: config}, "vocab.json": {Data: other}, "generation_config.json": {Data: other},
		}
		m, err := open(t.Context(), &textmodel.Folder{Name: "model", FS: files})
		if err != nil && !strings.HasPrefix(err.Error(), "model") {
			t.Errorf("%q names no file", err)
		} else if err == nil && (m.Size() < 1 || m.Stride() < 1) {
			t.Errorf("it has %d parameters and a stride of %d", m.Size(), m.Stride())
		}
	})
}

func TestSplittingAtTimestamps(t *testing.T) {
	const at, whole = 100, 1500 * whisperStride // the first timestamp
	r := whisperRecognizer{Whisper: &Whisper{special: whisperTokens{end: 50, noTimestamps: at - 1}}}
	for _, c := range []struct {
		tokens []int32
		last   bool
		want   string // each span's start, end and tokens, and then what is used, in timestamps
	}{
		{nil, false, "1500"},
		{[]int32{1, 2}, true, "0-1500[1 2] 1500"},
		{[]int32{at + 5, 1, at + 90, at + 95, 2, at + 200}, false, "5-90[1] 95-200[2] 1500"},
		{[]int32{at + 5, 1, at + 90, at + 95}, false, "5-90[1] 90"},
		{[]int32{at + 5, 1, at + 90, at + 95, 2}, true, "5-90[1] 90"},
		{[]int32{at, 1, at + 1499, at + 1499}, true, "0-1499[1] 1500"},
		{[]int32{at, 1, at + 1, at + 1, 2}, false, "0-1[1] 1-1500[2] 1500"},
	} {
		spans, used := r.split(c.tokens, whole, c.last)
		got := ""
		for _, s := range spans {
			got += fmt.Sprintf("%d-%d%v ", s.start/whisperStride, s.end/whisperStride, s.tokens)
		}
		got += fmt.Sprint(used / whisperStride)
		if got != c.want {
			t.Errorf("%v gives %s, want %s", c.tokens, got, c.want)
		}
	}
}

func TestRepetitionCompresses(t *testing.T) {
	usual, stuck := compression("What a person says is not like this."), compression(strings.Repeat(" six,", 20))
	if usual > mostCompression || stuck < mostCompression {
		t.Errorf("speech is compressed %v times, and a loop %v times", usual, stuck)
	}
}
