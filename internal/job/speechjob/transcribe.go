package speechjob

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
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
	if err := m.Load(ctx, eng); err != nil {
		return err
	}
	if f.Quantize != nil {
		if err := m.Quantize(eng, map[string]int{"int8": 8, "int4": 4}[*f.Quantize]); err != nil {
			return fmt.Errorf("--quantize: %w", err)
		}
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
	return `A recording may have any length and any rate. Its channels are mixed.

Example:

  kiln transcribe --network run talk.wav
  kiln transcribe --network openai/whisper-tiny --format srt talk.mp3 > talk.srt`
}

// Run runs the command.
func (c *Transcribe) Run(ctx context.Context, con *job.Console) error {
	if len(c.Files) > 1 && (c.Format == "srt" || c.Format == "vtt") {
		return job.Usagef("--format %s takes one recording", c.Format)
	}
	for _, path := range c.Files { // before a long download
		if job.IsFolder(path) {
			return fmt.Errorf("%s is a folder, and not a recording", path)
		} else if _, err := os.Stat(path); err != nil && path != "-" {
			return err
		}
	}
	req := job.Request{Console: con, Network: c.Network, Engine: c.Engine}
	return c.Search.withTranscriber(ctx, req, func(t transcriber) error {
		t.Timestamps = c.Format != "text"
		for _, path := range c.Files {
			transcript, err := t.file(ctx, path)
			if err == nil {
				err = c.print(con.Stdout, path, transcript)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (t transcriber) file(ctx context.Context, path string) (_ *speech.Transcript, err error) {
	var r *audio.Reader
	if path == "-" {
		r, err = audio.NewReader(os.Stdin, "standard input", audio.Rate(t.rate))
	} else {
		r, err = audio.Open(path, audio.Rate(t.rate))
	}
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return t.Transcribe(ctx, r, t.Options)
}

func (c *Transcribe) print(w io.Writer, path string, t *speech.Transcript) error {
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
