package speech

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/ctc"
)

type ctcRecognizer struct {
	*CTC
	program *kiln.Program
	sizes   []int // that samples are padded to, rising to the window
}

// Recognizer implements [Network].
func (c *CTC) Recognizer(eng *kiln.Engine, opts ...kiln.CompileOption) Recognizer {
	r := &ctcRecognizer{CTC: c, program: eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		scores, _ := c.LogProbabilities(in[0], in[1])
		return []kiln.Tensor{scores}
	}, opts...)}
	ratio := 1.4
	if eng.GPU() != nil { // where a compile costs more than any padding
		ratio = 6
	}
	for seconds := float64(c.window); seconds >= 1; seconds /= ratio {
		r.sizes = slices.Insert(r.sizes, 0, ceilDiv(int(seconds*float64(c.rate)), c.Stride())*c.Stride())
	}
	return r
}

func (r *ctcRecognizer) Close() { r.program.Close() }

func (r *ctcRecognizer) Check(o Options) error {
	if o.Language != "" {
		return errors.New("only Whisper takes a language")
	}
	if o.LM != nil && !slices.ContainsFunc(o.LM.Words(), r.spells) {
		return errors.New("the model cannot spell any word of the language model")
	}
	return nil
}

func (r *ctcRecognizer) spells(word string) bool {
	word = strings.Map(r.spellable, word)
	_, err := r.Alphabet.Encode(word)
	return err == nil && !strings.Contains(word, " ")
}

// Transcribe takes a long recording in windows that overlap, and decodes the middle of each.
func (r *ctcRecognizer) Transcribe(ctx context.Context, src Source, o Options) (*Transcript, error) {
	decoder := r.Alphabet.Greedy()
	if o.Width > 1 || o.LM != nil {
		decoder = r.Alphabet.Beam(o.Search)
	}
	stride, classes := r.Stride(), len(r.Alphabet.Tokens)
	w := newWindow(src, r.sizes[len(r.sizes)-1])
	frames := w.size / stride
	margin := frames / 6
	for first := 0; ; first = margin {
		samples, last, err := w.fill()
		if err != nil {
			return nil, err
		}
		scores, err := r.score(ctx, samples)
		if err != nil {
			return nil, err
		}
		end := r.net.steps(len(samples))
		if !last {
			end = min(end, frames-margin)
		}
		for frame := first; frame < end; frame++ {
			decoder.Add(scores[frame*classes:][:classes])
		}
		if last {
			return r.transcript(decoder.Finish(), float64(w.start+int64(len(samples)))/float64(r.rate)), nil
		}
		w.advance((end - margin) * stride)
	}
}

func (r *ctcRecognizer) score(ctx context.Context, samples []float32) ([]float32, error) {
	if silent(samples) {
		blank := slices.Repeat([]float32{float32(math.Inf(-1))}, len(r.Alphabet.Tokens))
		blank[r.Alphabet.Blank] = 0
		return slices.Repeat(blank, r.net.steps(len(samples))), ctx.Err()
	}
	i, _ := slices.BinarySearch(r.sizes, len(samples))
	padded := make([]float32, r.sizes[i])
	copy(padded, samples)
	out, err := r.program.Run(ctx, kiln.NewArray(padded, 1, len(padded)), kiln.NewArray([]int32{int32(len(samples))}))
	if err != nil {
		return nil, err
	}
	scores, err := kiln.Data[float32](out[0])
	if err == nil && math.IsNaN(float64(slices.Max(scores))) {
		err = errNotFinite
	}
	return scores, err
}

// transcript cuts the emissions into segments that suit subtitles: at pauses, and between words once one is long.
func (r *ctcRecognizer) transcript(emissions []ctc.Emission, duration float64) *Transcript {
	const pause, long, tail = 0.8, 6, 0.2 // seconds
	t := &Transcript{Text: oneLine(ctc.Text(emissions)), Duration: toMillisecond(duration)}
	at := func(i int) float64 { return float64(emissions[i].Frame*r.Stride()) / float64(r.rate) }
	first, last := -1, -1 // of the segment's emissions that are not spaces
	finish := func(limit float64) {
		t.Add(at(first), min(at(last)+tail, limit), ctc.Text(emissions[first:last+1]))
	}
	for i, e := range emissions {
		startsWord := i > last+1 || strings.HasPrefix(e.Token, " ")
		switch {
		case e.Token == " ":
			continue
		case first < 0:
			first = i
		case startsWord && (at(i)-at(last) > pause || at(i)-at(first) > long), at(i)-at(first) > 2*long:
			finish(at(i))
			first = i
		}
		last = i
	}
	if first >= 0 {
		finish(duration)
	}
	return t
}
