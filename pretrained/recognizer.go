package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/internal/speech"
)

// Recognizer is a model of speech on an engine: a Whisper, a wav2vec2, or a Conformer that kiln has trained.
type Recognizer struct {
	name  string
	eng   *kiln.Engine
	model *speech.Model

	mu    sync.RWMutex      // calls share it, and Close takes it
	inner speech.Recognizer // nil once closed
}

// LoadRecognizer is [Load] for a model of speech. Its options are [Logger], [Precision], [Quantize] and [Compile].
func LoadRecognizer(ctx context.Context, eng *kiln.Engine, name string, opts ...Option) (*Recognizer, error) {
	c, err := parse("LoadRecognizer", opts, "Logger", "Precision", "Quantize", "Compile")
	if err != nil {
		return nil, err
	} else if eng == nil {
		return nil, errors.New("the engine is nil")
	}
	m, err := speech.Open(ctx, name, c.log)
	if err != nil {
		return nil, err
	}
	if c.bits > 0 {
		if err := m.Quantize(c.bits); err != nil {
			return nil, err
		}
	}
	if err := m.Load(ctx, eng); err != nil {
		return nil, errors.Join(err, eng.Release(m.Vars()))
	}
	precision := kiln.WithPrecision(*cmp.Or(c.precision, new(kiln.FP32)))
	compile := append([]kiln.CompileOption{precision}, c.engine.Compile...)
	return &Recognizer{name: name, eng: eng, model: m, inner: m.Recognizer(eng, compile...)}, nil
}

// Close waits for the calls that are under way, and frees what the model holds on its engine. Close it before the
// engine. Closing again does nothing.
func (r *Recognizer) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inner == nil {
		return nil
	}
	r.inner.Close()
	r.inner = nil
	return r.eng.Release(r.model.Vars())
}

// Name returns the name that the model was loaded by.
func (r *Recognizer) Name() string { return r.name }

// Transcript is the words of a recording. Its times are whole milliseconds.
type Transcript struct {
	Text     string
	Language string // such as "en"; only Whisper gives one
	Duration time.Duration
	Segments []Segment
}

// Segment is a few seconds of a transcript.
type Segment struct {
	Start, End time.Duration
	Text       string
}

// SRT returns the segments as SubRip subtitles.
func (t *Transcript) SRT() string { return t.inSeconds().SRT() }

// VTT returns the segments as WebVTT subtitles.
func (t *Transcript) VTT() string { return t.inSeconds().VTT() }

func (t *Transcript) inSeconds() *speech.Transcript {
	var inner speech.Transcript
	for _, s := range t.Segments {
		inner.Add(s.Start.Seconds(), s.End.Seconds(), s.Text)
	}
	return &inner
}

// Transcribe streams a recording in a format that package audio reads. A fault in it is [ErrInput], and names its file
// if the recording has a Name method, as an [os.File] does. Its options are [Beam], [Language], [Timestamps] and
// [MaxDuration].
func (r *Recognizer) Transcribe(ctx context.Context, recording io.Reader, opts ...Option) (*Transcript, error) {
	c, err := parse("Transcribe", opts, "Beam", "Language", "Timestamps", "MaxDuration")
	if err != nil {
		return nil, err
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.inner == nil || recording == nil {
		return nil, errors.New("the model is closed, or the recording is nil")
	}
	if err := r.inner.Check(c.speech); err != nil {
		return nil, inputf("%s: %w", r.name, err)
	}
	name := ""
	if file, ok := recording.(interface{ Name() string }); ok {
		name = file.Name()
	}
	samples, err := audio.NewReader(recording, name, audio.Rate(r.model.Rate()))
	if err != nil {
		return nil, inputError{err}
	}
	src := &limitedAudio{Reader: samples, rate: float64(r.model.Rate()), most: c.maxDuration}
	if err := src.check(samples.Info().Duration().Seconds()); err != nil {
		return nil, err
	}
	heard, err := r.inner.Transcribe(ctx, src, c.speech)
	if err != nil {
		return nil, err
	}
	duration := func(seconds float64) time.Duration { return time.Duration(seconds*1e9 + 0.5) }
	t := &Transcript{Text: heard.Text, Language: heard.Language, Duration: duration(heard.Duration)}
	for _, s := range heard.Segments {
		t.Segments = append(t.Segments, Segment{duration(s.Start), duration(s.End), s.Text})
	}
	return t, nil
}

// limitedAudio marks a recording's faults as the caller's, one of which is to be too long.
type limitedAudio struct {
	*audio.Reader
	rate, read float64
	most       time.Duration // or 0
}

func (a *limitedAudio) check(seconds float64) error {
	if a.most > 0 && seconds > a.most.Seconds() {
		return inputError{fmt.Errorf("the recording is over the limit of %v", a.most)}
	}
	return nil
}

func (a *limitedAudio) Read(dst []float32) (int, error) {
	n, err := a.Reader.Read(dst)
	a.read += float64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, inputError{err}
	}
	return n, cmp.Or(a.check(a.read/a.rate), err)
}
