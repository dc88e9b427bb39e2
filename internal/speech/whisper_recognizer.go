package speech

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/features"
	"github.com/kiln/kiln/nn"
)

// The checks on a window's transcript, as in Whisper's paper.
const (
	likelyNoSpeech  = 0.6
	poorScore       = -1 // the mean log-probability of a token
	mostCompression = 2.4
	temperatureStep = 0.2
)

const maxWhisperBeam = 32

// whisperRecognizer takes one window at a time, since its caches are the engine's variables.
type whisperRecognizer struct {
	*Whisper
	eng     *kiln.Engine
	opts    []kiln.CompileOption
	turn    chan struct{} // is full while a window is under way
	encoder *kiln.Program
	heard   []*nn.Cache // each decoder layer's keys and values of the audio
	steps   map[int]whisperStep
}

// whisperStep is the decoder for some rows. Row r keeps position p at the place p*rows + r, and may read others'.
type whisperStep struct {
	program *kiln.Program
	caches  []*nn.Cache
}

// Recognizer implements [Network].
func (w *Whisper) Recognizer(eng *kiln.Engine, opts ...kiln.CompileOption) Recognizer {
	r := &whisperRecognizer{Whisper: w, eng: eng, opts: opts, turn: make(chan struct{}, 1)}
	r.heard, r.steps = w.newCaches(w.config.Frames), map[int]whisperStep{}
	r.encoder = eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x := w.net.Encoder.forward(in[0])
		for i, b := range w.net.Decoder.Layers {
			k, v := b.EncoderAttn.keysAndValues(x)
			g.Assign(r.heard[i].Keys, k)
			g.Assign(r.heard[i].Values, v)
		}
		return nil
	}, opts...)
	return r
}

func (w *Whisper) newCaches(capacity int) (caches []*nn.Cache) {
	for c := w.config; len(caches) < c.DecoderDepth; {
		caches = append(caches, nn.NewCache(kiln.Float32, 1, c.DecoderHeads, capacity, c.Width/c.DecoderHeads))
	}
	return caches
}

// step returns the program from tokens [rows, 1], their position and the places [rows, context], to their logits.
func (r *whisperRecognizer) step(rows int) *kiln.Program {
	if r.steps[rows].program == nil {
		caches := r.newCaches(rows * r.config.Context)
		r.steps[rows] = whisperStep{r.eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			logits := r.net.Decoder.forward(in[0], in[1].Unsqueeze(0), func(i int) (k, v kiln.Tensor, _ []nn.Option) {
				return g.Read(r.heard[i].Keys), g.Read(r.heard[i].Values),
					[]nn.Option{nn.Cached(caches[i]), nn.Offset(in[1]), nn.Places(in[2])}
			})
			return []kiln.Tensor{logits.Cast(kiln.Float32)}
		}, r.opts...), caches}
	}
	return r.steps[rows].program
}

func (r *whisperRecognizer) Close() {
	r.encoder.Close()
	held := slices.Clone(r.heard)
	for _, s := range r.steps {
		s.program.Close()
		held = append(held, s.caches...)
	}
	_ = r.eng.Release(kiln.Vars(held)) // if that fails, so has the engine, and its next use says so
}

func (r *whisperRecognizer) Check(o Options) error {
	switch {
	case o.LM != nil:
		return errors.New("a language model is for models with CTC, and not for Whisper")
	case o.Width > maxWhisperBeam:
		return fmt.Errorf("the widest beam for Whisper is %d", maxWhisperBeam)
	case o.Language != "":
		return r.checkLanguage(o.Language)
	}
	return nil
}

// Transcribe starts each window of a long recording where the last whole segment of the one before ended.
func (r *whisperRecognizer) Transcribe(ctx context.Context, src Source, o Options) (*Transcript, error) {
	t, w := &Transcript{Language: o.Language}, newWindow(src, r.config.Frames*whisperStride)
	if r.languages == nil {
		t.Language = "en"
	}
	var text strings.Builder
	for {
		samples, last, err := w.fill()
		if err != nil {
			return nil, err
		}
		o.Timestamps = o.Timestamps || !last
		tokens, err := r.window(ctx, samples, &t.Language, o)
		if err != nil {
			return nil, err
		}
		spans, used := r.split(tokens, len(samples), last)
		seconds := func(sample int) float64 { return float64(w.start+int64(sample)) / features.WhisperRate }
		for _, s := range spans {
			words := r.tokenizer.Decode(s.tokens)
			t.Add(seconds(s.start), seconds(s.end), words)
			text.WriteString(words)
		}
		if last && used == len(samples) {
			t.Text, t.Duration = oneLine(text.String()), toMillisecond(seconds(used))
			return t, nil
		}
		w.advance(used)
	}
}

// span is some text, between two samples of a window.
type span struct {
	start, end int
	tokens     []int32
}

// split cuts a window's tokens at their timestamps, and returns how many of its samples they account for. Two
// timestamps after the last whole segment say that speech goes on from there.
func (r *whisperRecognizer) split(tokens []int32, samples int, last bool) (spans []span, used int) {
	const least = features.WhisperRate / 5 // samples that are worth another window
	var open span
	closed := true
	for _, token := range tokens {
		at := min(int(token-r.special.noTimestamps-1)*whisperStride, samples)
		switch {
		case token < r.special.end:
			open.tokens, closed = append(open.tokens, token), false
		case open.tokens == nil:
			open.start, closed = at, false
		default:
			open.end = at
			spans, open, closed = append(spans, open), span{start: at}, true
		}
	}
	if !closed && len(spans) > 0 {
		end := spans[len(spans)-1].end
		if end >= min(least, samples/2) && end > 0 && (!last || samples-end >= least) {
			return spans, end
		}
	}
	if open.tokens != nil {
		open.end = samples
		spans = append(spans, open)
	}
	return spans, samples
}

// window returns the tokens of some samples, or none for silence. If the language is empty it sets it. A transcript
// that repeats itself is drawn again, at higher and higher temperatures.
func (r *whisperRecognizer) window(
	ctx context.Context, samples []float32, language *string, o Options,
) ([]int32, error) {
	if silent(samples) {
		return nil, ctx.Err()
	}
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	padded := make([]float32, r.config.Frames*whisperStride)
	copy(padded, samples)
	if _, err := r.encoder.Run(ctx, kiln.NewArray(padded, 1, len(padded))); err != nil {
		return nil, err
	}
	var best candidate
	heardAs, leastRepetition := *language, math.Inf(1)
	for attempt := 0; temperatureStep*float64(attempt) <= 1 && leastRepetition > mostCompression; attempt++ {
		s := r.newSearch(o, temperatureStep*float64(attempt))
		logits, err := s.feed(ctx, r.special.start)
		if err != nil {
			return nil, err
		}
		noSpeech := math.Exp(float64(logits[r.special.noSpeech]) - logSumExp(logits))
		heardAs = cmp.Or(heardAs, r.likeliestLanguage(logits))
		found, err := s.run(ctx, logits, r.prompt(heardAs, o.Timestamps)[1:])
		if err != nil || attempt == 0 && noSpeech > likelyNoSpeech && found.mean() < poorScore {
			return nil, err
		}
		repetition := compression(r.tokenizer.Decode(r.textOf(found.tokens)))
		if repetition < leastRepetition {
			best, leastRepetition = found, repetition
		}
	}
	*language = heardAs
	return best.tokens, nil
}

func (r *whisperRecognizer) textOf(tokens []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(tokens), func(token int32) bool { return token >= r.special.end })
}

func (r *whisperRecognizer) likeliestLanguage(logits []float32) string {
	if r.languages == nil {
		return "en"
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(r.languages)), func(a, b string) int {
		return cmp.Compare(logits[r.languages[a]], logits[r.languages[b]])
	})
}

// compression returns how many times smaller zlib makes a text.
func compression(text string) float64 {
	var packed bytes.Buffer
	w, _ := zlib.NewWriterLevel(&packed, zlib.BestCompression) // nothing here can fail
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return float64(len(text)) / float64(packed.Len())
}
