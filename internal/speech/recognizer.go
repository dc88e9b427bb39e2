package speech

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/kiln/kiln/internal/speech/ctc"
)

// Recognizer transcribes recordings of any length, in memory that does not grow with it. It is safe from many
// goroutines.
type Recognizer interface {
	// Check reports an option that the model cannot follow.
	Check(o Options) error
	// Transcribe takes options that have been checked.
	Transcribe(ctx context.Context, src Source, o Options) (*Transcript, error)
	// Close frees all but the weights.
	Close()
}

// Options say how to transcribe. The zero value is greedy.
type Options struct {
	ctc.Search
	// Whisper's language, such as "en", is detected if it is empty. Whisper times the segments of a recording that
	// fits in one window only if it is asked for Timestamps, which may change the words.
	Language   string
	Timestamps bool
}

// Source gives samples at the model's rate, as an audio.Reader does: all that are asked for, or fewer and an error.
type Source interface {
	Read(dst []float32) (int, error)
}

// Samples is a [Source] in memory.
type Samples []float32

func (s *Samples) Read(dst []float32) (int, error) {
	n := copy(dst, *s)
	*s = (*s)[n:]
	if n < len(dst) {
		return n, io.EOF
	}
	return n, nil
}

var errNotFinite = errors.New("the model's scores are not numbers, so its weights are damaged")

// silent reports whether some samples are all under -80 dB. Models make up words for those.
func silent(samples []float32) bool {
	const peak = 1e-4
	return !slices.ContainsFunc(samples, func(x float32) bool { return x > peak || x < -peak })
}

// window slides over a source.
type window struct {
	src   Source
	size  int
	start int64     // of held, in the recording
	held  []float32 // with room for one more sample, which shows that the recording goes on
	ended bool
}

func newWindow(src Source, size int) *window {
	return &window{src: src, size: size, held: make([]float32, 0, size+1)}
}

// fill returns the window's samples, and whether they are the recording's last.
func (w *window) fill() (samples []float32, last bool, err error) {
	if !w.ended {
		n, err := w.src.Read(w.held[len(w.held):cap(w.held)])
		w.held, w.ended = w.held[:len(w.held)+n], errors.Is(err, io.EOF)
		if err != nil && !w.ended {
			return nil, false, err
		}
	}
	return w.held[:min(len(w.held), w.size)], len(w.held) <= w.size, nil
}

func (w *window) advance(samples int) {
	w.held, w.start = w.held[:copy(w.held, w.held[samples:])], w.start+int64(samples)
}
