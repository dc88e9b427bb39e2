package speechjob

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/internal/speech/ctc"
)

// searchFlags are those of the commands that transcribe.
type searchFlags struct {
	Beam      *int     `min:"1" max:"1024" placeholder:"N" help:"${speech_beam}"`
	LM        string   `name:"lm" placeholder:"FILE" help:"${speech_lm}"`
	LMWeight  *float64 `name:"lm-weight" min:"0" max:"100" placeholder:"X" help:"${speech_weight}"`
	WordBonus *float64 `min:"-100" max:"100" placeholder:"X" help:"${speech_bonus}"`
	Language  string   `placeholder:"CODE" help:"${speech_language}"`
	Quantize  *string  `enum:"int8,int4" placeholder:"int8|int4" help:"${speech_quantize}"`
}

func (f *searchFlags) options(ctx context.Context) (o speech.Options, err error) {
	o.Language = f.Language
	if f.LM == "" {
		if f.LMWeight != nil || f.WordBonus != nil {
			return o, job.Usagef("--lm-weight and --word-bonus need --lm")
		}
		o.Width = job.Or(f.Beam, 1)
		return o, nil
	}
	o.Width, o.Weight, o.Bonus = job.Or(f.Beam, 32), job.Or(f.LMWeight, 0.5), job.Or(f.WordBonus, 1)
	err = kio.ReadFrom(ctx, kio.Name{Path: f.LM}, kio.Env{}, func(r *kio.Reader) (err error) {
		o.LM, err = ctc.ReadARPA(r.Line)
		return err
	})
	return o, err
}

// transcriber is a model that is ready, and the options for it.
type transcriber struct {
	speech.Recognizer
	speech.Options
	rate int
}

// withTranscriber opens the engine and the model of a request for the length of a call.
func (f *searchFlags) withTranscriber(ctx context.Context, req job.Request, use func(transcriber) error) error {
	options, err := f.options(ctx)
	if err != nil {
		return err
	}
	m, err := speech.Open(ctx, req.Network, req.Log)
	if err != nil {
		return err
	}
	eng, err := req.Engine.Open(req.Console, kiln.TF32)
	if err != nil {
		return err
	}
	defer eng.Close()
	r := m.Recognizer(eng, req.Engine.Compile()...)
	if err := r.Check(options); err != nil {
		return fmt.Errorf("%s: %w", req.Network, err)
	}
	if f.Quantize != nil {
		if err := m.Quantize(map[string]int{"int8": 8, "int4": 4}[*f.Quantize]); err != nil {
			return fmt.Errorf("--quantize: %w", err)
		}
	}
	if err := m.Load(ctx, eng); err != nil {
		return err
	}
	return use(transcriber{r, options, m.Rate()})
}

// Transcribe is kiln transcribe.
type Transcribe struct {
	Network string          `required:"" placeholder:"MODEL" help:"A run's folder, or a pretrained model."`
	Format  string          `enum:"text,json,srt,vtt" default:"text" placeholder:"FORM" help:"${speech_format}"`
	Search  searchFlags     `embed:""`
	Engine  job.EngineFlags `embed:""`
	Files   []string        `arg:"" help:"Recordings in WAV, FLAC or MP3, or - for standard input."`
}

// Help gives the long description.
func (*Transcribe) Help() string {
	return `A recording may have any length and any rate. Its channels are mixed. One that cannot be read is ` +
		`named, the others are still transcribed, and the exit status is 1.

Example:

  kiln transcribe --network run talk.wav
  kiln transcribe --network openai/whisper-tiny --format srt talk.mp3 > talk.srt`
}

// Run runs the command.
func (c *Transcribe) Run(ctx context.Context, con *job.Console) error {
	if len(c.Files) > 1 && (c.Format == "srt" || c.Format == "vtt") {
		return job.Usagef("--format %s takes one recording", c.Format)
	}
	bad := map[int]error{} // by their places in c.Files
	note := func(i int, err error) {
		bad[i] = err
		if len(c.Files) > 1 {
			con.Log.Warn("skipping " + err.Error())
		}
	}
	for i, path := range c.Files { // before a long download
		if err := checkRecording(path); err != nil {
			note(i, err)
		}
	}
	if len(bad) == len(c.Files) {
		return c.failure(bad)
	}
	req := job.Request{Console: con, Network: c.Network, Engine: c.Engine}
	return c.Search.withTranscriber(ctx, req, func(t transcriber) error {
		t.Timestamps = c.Format != "text"
		for i, path := range c.Files {
			var transcript *speech.Transcript
			err := ctx.Err()
			if err == nil && bad[i] == nil {
				transcript, err = t.file(ctx, path)
			}
			if errors.As(err, new(badRecording)) {
				note(i, err)
			} else if err != nil {
				return err
			}
			if err := c.print(con.Stdout, path, transcript); err != nil {
				return err
			}
		}
		return c.failure(bad)
	})
}

// failure returns the command's error, if any recordings were bad. Those among several have been named already.
func (c *Transcribe) failure(bad map[int]error) error {
	if len(bad) == 0 || len(c.Files) == 1 {
		return bad[0]
	}
	return fmt.Errorf("%d of the %d recordings could not be read", len(bad), len(c.Files))
}

// checkRecording reports what is wrong with a path, without opening it.
func checkRecording(path string) error {
	if path == "-" {
		return nil
	}
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return fmt.Errorf("%s: it is a folder, and not a recording", job.Quoted(path))
	}
	return withPathFirst(err)
}

// withPathFirst gives the system's error about a file the form of package audio's.
func withPathFirst(err error) error {
	if failed, ok := err.(*fs.PathError); ok { //nolint:errorlint // One that is wrapped has its name already.
		return fmt.Errorf("%s: %w", job.Quoted(failed.Path), failed.Err)
	}
	return err
}

// badRecording is a fault of one recording. Any other, such as the model's, would recur with the next.
type badRecording struct{ error }

// markedAudio gives its faults as [badRecording].
type markedAudio struct{ *audio.Reader }

func (a markedAudio) Read(dst []float32) (int, error) {
	n, err := a.Reader.Read(dst)
	if err != nil && !errors.Is(err, io.EOF) {
		err = badRecording{err}
	}
	return n, err
}

func (t transcriber) file(ctx context.Context, path string) (_ *speech.Transcript, err error) {
	var r *audio.Reader
	if path == "-" {
		r, err = audio.NewReader(os.Stdin, "standard input", audio.Rate(t.rate))
	} else {
		r, err = audio.Open(path, audio.Rate(t.rate))
	}
	if err != nil {
		return nil, badRecording{withPathFirst(err)}
	}
	defer r.Close()
	return t.Transcribe(ctx, markedAudio{r}, t.Options)
}

// print writes a recording's transcript, which is nil for a bad one.
func (c *Transcribe) print(w io.Writer, path string, t *speech.Transcript) error {
	if t == nil {
		if c.Format != "text" || len(c.Files) == 1 {
			return nil
		}
		t = &speech.Transcript{} // only its place ties a line of text to its recording
	}
	text := t.Text + "\n"
	switch c.Format {
	case "json":
		return json.NewEncoder(w).Encode(struct {
			File string `json:"file"`
			*speech.Transcript
			Segments []speech.Segment `json:"segments"`
		}{path, t, append([]speech.Segment{}, t.Segments...)})
	case "srt":
		text = t.SRT()
	case "vtt":
		text = t.VTT()
	}
	_, err := io.WriteString(w, text)
	return err
}
