package speech_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"log/slog"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/internal/speech/ctc"
	"github.com/kiln/kiln/internal/speech/features"
	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/hubtest"
	"github.com/kiln/kiln/internal/testing/speechtest"
	"github.com/kiln/kiln/nn"
)

var recordings = flag.String("recordings", "", "a pattern for recordings, to compare real models with transformers on")

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func load(t *testing.T, eng *kiln.Engine, network string) *speech.Model {
	t.Helper()
	m, err := speech.Open(t.Context(), network, slog.Default())
	must(t, err)
	must(t, m.Load(t.Context(), eng))
	return m
}

func loadQuantized(t *testing.T, eng *kiln.Engine, network string) *speech.Model {
	t.Helper()
	m, err := speech.Open(t.Context(), network, slog.Default())
	must(t, err)
	must(t, m.Quantize(8))
	must(t, m.Load(t.Context(), eng))
	return m
}

func TestQuantizingHoldsNoMatrixOfFloats(t *testing.T) {
	dir := speechtest.Write(t, speechtest.Whisper)
	floats, bytes := enginetest.Open(t, "cpu"), enginetest.Open(t, "cpu")
	whole, rounded := load(t, floats, dir), loadQuantized(t, bytes, dir)
	all, _ := floats.Memory()
	if held, peak := bytes.Memory(); peak != held || peak >= all {
		t.Errorf("it holds %d bytes, and held %d; in floats it is %d", held, peak, all)
	}
	loaded, matrices := maps.Collect(rounded.Vars().All()), 0
	for name, v := range whole.Vars().All() {
		if loaded[name] != nil {
			continue
		}
		matrices++
		values, err := floats.Get(v)
		must(t, err)
		w := nn.NewQuantizedWeight(v.Shape()[0], v.Shape()[1], 8)
		must(t, w.Set(floats, values))
		for part, v := range kiln.Vars(w).All() {
			want, err := floats.Get(v)
			must(t, err)
			got, err := bytes.Get(loaded[name+"."+part])
			must(t, err)
			enginetest.Near(t, name+"."+part, got, want, 0)
		}
	}
	if want := 1 + 6 + 2*10; matrices != want {
		t.Errorf("%d matrices are quantized, want %d", matrices, want)
	}
}

type question struct {
	Type, Model string
	Real        bool
	Samples     []float32
	Tokens      []int32
}

type answer struct {
	Features, Scores []float32
	Generated        [2][]int32 // without timestamps, and with
	Text             string
}

func ask(t *testing.T, questions ...question) []answer {
	t.Helper()
	text, err := json.Marshal(questions)
	must(t, err)
	cmd := exec.CommandContext(t.Context(), hubtest.Python(t), filepath.Join("testdata", "reference.py"))
	cmd.Env = append(os.Environ(), "TRANSFORMERS_VERBOSITY=error", "HF_HUB_DISABLE_PROGRESS_BARS=1")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(text), os.Stderr
	text, err = cmd.Output()
	must(t, err)
	answers, stream := make([]answer, len(questions)), json.NewDecoder(bytes.NewReader(text))
	for i := range answers {
		must(t, stream.Decode(&answers[i]))
	}
	return answers
}

var (
	tones  = audiotest.Tones(16000, "bad cafe")[:20000]
	window = append(slices.Clone(tones), make([]float32, 32000-len(tones))...)
)

func TestRandomModelsAgainstTransformers(t *testing.T) {
	if testing.Short() {
		t.Skip("Python is slow to start")
	}
	questions := []question{
		{Type: "wav2vec2", Model: speechtest.Write(t, speechtest.Wav2vec2), Samples: tones},
		{Type: "wav2vec2", Model: speechtest.Write(t, speechtest.LargeWav2vec2), Samples: tones},
		{Type: "whisper", Model: speechtest.Write(t, speechtest.Whisper), Samples: tones, Tokens: []int32{257, 7, 9}},
	}
	answers := ask(t, questions...)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		in := []*kiln.Array{kiln.NewArray(window, 1, len(window)), kiln.NewArray([]int32{int32(len(tones))})}
		for i, want := range answers[:2] {
			net := load(t, eng, questions[i].Model).Network.(*speech.CTC)
			got := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				scores, steps := net.LogProbabilities(in[0], in[1])
				return []kiln.Tensor{scores.Reshape(-1).Slice(0, 0, len(want.Scores)), steps.Mul(scores.Dim(2))}
			}, in)
			enginetest.Near(t, "wav2vec2's scores", got[0], kiln.NewArray(want.Scores), 1e-4)
			enginetest.Near(t, "their number", got[1], kiln.NewArray([]int32{int32(len(want.Scores))}), 0)
		}

		w, want := load(t, eng, questions[2].Model).Network.(*speech.Whisper), answers[2]
		in[1] = kiln.NewArray(questions[2].Tokens, 1, len(questions[2].Tokens))
		got := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{features.Whisper(in[0], 80).Reshape(-1), w.Logits(in[0], in[1]).Reshape(-1)}
		}, in)
		enginetest.Near(t, "Whisper's features", got[0], kiln.NewArray(want.Features), 1e-3)
		enginetest.Near(t, "Whisper's logits", got[1], kiln.NewArray(want.Scores), 1e-4)
		r := w.Recognizer(eng)
		for i, generated := range want.Generated {
			prompt, tokens, _, err := speech.Search(t.Context(), r, window, speech.Options{Timestamps: i == 1})
			must(t, err)
			generated = slices.DeleteFunc(slices.Clone(generated), func(token int32) bool { return token == 256 })
			if got := slices.Concat(prompt, tokens); !slices.Equal(got, generated) {
				t.Errorf("Whisper generates %v, want %v", got, generated)
			}
		}
	})
}

func TestRealModelsAgainstTransformers(t *testing.T) {
	paths, _ := filepath.Glob(*recordings)
	if len(paths) == 0 {
		t.Skip("it takes a minute, and needs -recordings to match some of up to 30 s")
	}
	eng := enginetest.Open(t, "auto")
	for kind, name := range map[string]string{
		"whisper": "openai/whisper-tiny", "wav2vec2": "facebook/wav2vec2-base-960h",
	} {
		var questions []question
		for _, path := range paths {
			samples, _, err := audio.ReadFile(path, audio.Rate(16000))
			must(t, err)
			questions = append(questions, question{Type: kind, Model: name, Real: true, Samples: samples})
		}
		r := load(t, eng, name).Recognizer(eng)
		for i, want := range ask(t, questions...) {
			got, err := r.Transcribe(t.Context(), new(speech.Samples(questions[i].Samples)), speech.Options{})
			must(t, err)
			t.Logf("%s, %s: %s", name, paths[i], got.Text)
			if got.Text != strings.Join(strings.Fields(want.Text), " ") {
				t.Errorf("want %s", want.Text)
			}
		}
	}
}

// A beam's rows read each other's places in the cache. Feeding its result whole must give the score that it found.
func TestWhispersBeamKeepsItsHistories(t *testing.T) {
	dir := speechtest.Write(t, speechtest.Whisper)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		w := load(t, eng, dir).Network.(*speech.Whisper)
		r := w.Recognizer(eng)
		_, _, greedy, err := speech.Search(t.Context(), r, window, speech.Options{})
		must(t, err)
		prompt, tokens, got, err := speech.Search(t.Context(), r, window, speech.Options{Search: ctc.Search{Width: 4}})
		must(t, err)
		all := slices.Concat(prompt, tokens)
		logits, err := kiln.Data[float32](enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{w.Logits(in[0], in[1])}
		}, []*kiln.Array{kiln.NewArray(window, 1, len(window)), kiln.NewArray(all, 1, len(all))})[0])
		must(t, err)
		want, size := 0.0, len(logits)/len(all)
		for i, token := range tokens {
			want += speech.Score(r, logits[(len(prompt)+i-1)*size:][:size], tokens[:i], token)
		}
		if !(math.Abs(got-want) < 1e-3) || got <= greedy {
			t.Errorf("%v scores %v, want %v, and more than the greedy %v", tokens, got, want, greedy)
		}
	})
}

func TestWhisperGoesThroughALongRecording(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	m := loadQuantized(t, eng, speechtest.Write(t, speechtest.Whisper))
	samples := slices.Concat(make([]float32, 4*16000), tones, tones, tones, tones)
	got, err := m.Recognizer(eng).Transcribe(t.Context(), new(speech.Samples(samples)), speech.Options{Language: "de"})
	must(t, err)
	at := 4.0 // the silence has no words
	for _, s := range got.Segments {
		if s.Start < at || s.End < s.Start || s.End > 9 {
			t.Errorf("after %v comes %+v", at, s)
		}
		at = s.End
	}
	if got.Duration != 9 || got.Language != "de" || at < 7 {
		t.Errorf("got %+v", got)
	}
}
