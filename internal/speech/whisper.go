package speech

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/features"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/tokenizer"
	"github.com/kiln/kiln/train"
)

// Whisper is a [Network] that writes text a token at a time.
type Whisper struct {
	net       *whisperNet
	config    whisperConfig
	tokenizer *tokenizer.Tokenizer
	special   whisperTokens
	languages map[string]int32 // nil for a model of English alone
	trainedIn string
}

type whisperConfig struct {
	Bins         int    `json:"num_mel_bins"`
	Width        int    `json:"d_model"`
	Vocabulary   int    `json:"vocab_size"`
	Frames       int    `json:"max_source_positions"`
	Context      int    `json:"max_target_positions"`
	EncoderDepth int    `json:"encoder_layers"`
	EncoderHeads int    `json:"encoder_attention_heads"`
	EncoderInner int    `json:"encoder_ffn_dim"`
	DecoderDepth int    `json:"decoder_layers"`
	DecoderHeads int    `json:"decoder_attention_heads"`
	DecoderInner int    `json:"decoder_ffn_dim"`
	Activation   string `json:"activation_function"`
	Tied         bool   `json:"tie_word_embeddings"`
}

// whisperGeneration is generation_config.json, or the part of config.json that older models have in its place.
type whisperGeneration struct {
	Suppressed      []int32 `json:"suppress_tokens"`
	SuppressedFirst []int32 `json:"begin_suppress_tokens"`
	Multilingual    *bool   `json:"is_multilingual"`
}

// whisperTokens are ids. Those of text come before end, and those of timestamps after noTimestamps.
type whisperTokens struct {
	end, start, transcribe, noSpeech, noTimestamps int32
	suppressed, suppressedFirst                    []int32
}

func readWhisper(ctx context.Context, m *Model) (Network, error) {
	w := &Whisper{config: whisperConfig{ // transformers' defaults
		Bins: 80, Width: 384, Vocabulary: 51865, Frames: 1500, Context: 448, EncoderDepth: 4, EncoderHeads: 6,
		EncoderInner: 1536, DecoderDepth: 4, DecoderHeads: 6, DecoderInner: 1536, Activation: "gelu", Tied: true,
	}}
	var generation whisperGeneration
	usual := processor{Rate: features.WhisperRate, Length: 400, Shift: features.WhisperShift}
	given := usual
	err := cmp.Or(m.readJSON(ctx, textmodel.ConfigFile, &w.config), m.readJSON(ctx, textmodel.ConfigFile, &generation),
		m.readOptional(ctx, "generation_config.json", &generation), m.readProcessor(ctx, &given))
	if err != nil {
		return nil, err
	} else if given != usual {
		return nil, m.folder.Fault("", errors.New("its sampling_rate, n_fft or hop_length is not Whisper's usual one"))
	}
	if err := w.config.check(); err != nil {
		return nil, m.folder.Fault(textmodel.ConfigFile, err)
	}
	w.tokenizer, err = m.folder.Tokenizer(ctx)
	for _, file := range tokenizer.Files(m.folder.Has) {
		if err == nil {
			m.Files[file], err = m.folder.ReadText(ctx, file)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := w.findTokens(generation); err != nil {
		return nil, m.folder.Fault("", err)
	}
	w.net = newWhisperNet(w.config, &m.linears)
	return w, nil
}

func (c whisperConfig) check() error {
	const leastContext, leastFrames = 8, 10
	err := checkSettings(setting{"num_mel_bins", c.Bins, 256}, setting{"d_model", c.Width, maxWidth},
		setting{"vocab_size", c.Vocabulary, maxVocabulary}, setting{"max_source_positions", c.Frames, 1500},
		setting{"max_target_positions", c.Context, 4096}, setting{"encoder_layers", c.EncoderDepth, maxDepth},
		setting{"encoder_attention_heads", c.EncoderHeads, c.Width},
		setting{"encoder_ffn_dim", c.EncoderInner, maxWidth}, setting{"decoder_layers", c.DecoderDepth, maxDepth},
		setting{"decoder_attention_heads", c.DecoderHeads, c.Width},
		setting{"decoder_ffn_dim", c.DecoderInner, maxWidth})
	switch {
	case err != nil:
		return err
	case c.Context < leastContext || c.Frames < leastFrames:
		return fmt.Errorf("it needs at least %d target positions and %d source ones", leastContext, leastFrames)
	case c.Width%c.EncoderHeads != 0 || c.Width%c.DecoderHeads != 0:
		return fmt.Errorf("a d_model of %d does not divide among its heads", c.Width)
	case c.Activation != "gelu" || !c.Tied:
		return errors.New("only the activation gelu, with tied word embeddings, is supported")
	}
	return nil
}

func (w *Whisper) findTokens(g whisperGeneration) error {
	const leastMultilingual = 51865 // tokens
	s, size := &w.special, int32(w.config.Vocabulary)
	ids := []*int32{&s.end, &s.start, &s.transcribe, &s.noTimestamps}
	for i, token := range []string{"<|endoftext|>", "<|startoftranscript|>", "<|transcribe|>", "<|notimestamps|>"} {
		id, found := w.tokenizer.ID(token)
		if !found || id >= size-2 || i > 0 && id <= *ids[i-1] {
			return fmt.Errorf("its tokenizer lacks %s, or has it out of Whisper's order", token)
		}
		*ids[i] = id
	}
	s.noSpeech = s.noTimestamps - 1 // whose name differs between models
	outside := func(id int32) bool { return id < 0 || id >= size }
	s.suppressed = slices.DeleteFunc(g.Suppressed, outside)
	s.suppressedFirst = slices.DeleteFunc(g.SuppressedFirst, outside)
	if !*cmp.Or(g.Multilingual, new(size >= leastMultilingual)) {
		return nil
	}
	w.languages = map[string]int32{}
	for id := s.start + 1; id < s.transcribe-1; id++ { // the last is for translating
		w.languages[strings.Trim(w.tokenizer.Token(id), "<|>")] = id
	}
	if len(w.languages) == 0 {
		return errors.New("its tokenizer has no languages")
	}
	return nil
}

func (w *Whisper) checkLanguage(language string) error {
	switch {
	case w.languages == nil && language != "en":
		return fmt.Errorf("it knows only English, which is en, and not %.20q", language)
	case w.languages != nil && w.languages[language] == 0:
		return fmt.Errorf("it has no language %.20q, only %s",
			language, strings.Join(slices.Sorted(maps.Keys(w.languages)), ", "))
	}
	return nil
}

// prompt returns the tokens before a transcript.
func (w *Whisper) prompt(language string, timestamps bool) []int32 {
	tokens := []int32{w.special.start}
	if w.languages != nil {
		tokens = append(tokens, w.languages[language], w.special.transcribe)
	}
	if !timestamps {
		tokens = append(tokens, w.special.noTimestamps)
	}
	return tokens
}

// TrainIn sets the language of the transcripts that [Whisper.Loss] is given.
func (w *Whisper) TrainIn(language string) error {
	w.trainedIn = language
	return w.checkLanguage(language)
}

// Vars implements [Network].
func (w *Whisper) Vars() *kiln.VarSet { return kiln.Vars(w.net) }

// Rate implements [Network].
func (*Whisper) Rate() int { return features.WhisperRate }

// Stride implements [Network].
func (*Whisper) Stride() int { return whisperStride }

// Recipe implements [Network].
func (w *Whisper) Recipe() Recipe {
	return Recipe{Epochs: 3, BatchSeconds: 16, EvenCost: true, Rate: 3e-5, Decay: 0.01, Trained: w.Vars().Params()}
}

// Labels implements [Network].
func (w *Whisper) Labels(text string, samples int) ([]int32, error) {
	if window := w.config.Frames * whisperStride; samples > window {
		return nil, fmt.Errorf("it lasts %.1f s, and the model hears %d s; cut it into segments",
			float64(samples)/features.WhisperRate, window/features.WhisperRate)
	}
	encoded, err := w.tokenizer.Encode(strings.TrimSuffix(" "+tidy(text), " "), tokenizer.Bare())
	if len(encoded.IDs) > 0 && slices.Contains(w.special.suppressedFirst, encoded.IDs[0]) {
		encoded.IDs = encoded.IDs[1:] // a space that has joined no letter, which may not start a transcript
	}
	switch room := w.config.Context - len(w.prompt("", false)); {
	case err != nil:
		return nil, err
	case len(encoded.IDs) > room:
		return nil, fmt.Errorf("its transcript is too long: it has %d tokens, and the model takes %d",
			len(encoded.IDs), room)
	case slices.ContainsFunc(encoded.IDs, func(id int32) bool { return id >= w.special.end }):
		return nil, errors.New("its transcript spells one of the model's special tokens")
	}
	return append(encoded.IDs, w.special.end), nil
}

// Loss implements [Network]. It covers the language and the text, and reports each utterance's loss for a token.
func (w *Whisper) Loss(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
	const ignored = -100
	g, rows, prompt := m.Graph(), in[0].Dim(0), w.prompt(w.trainedIn, false)
	tokens := kiln.Concat(1, g.Const(kiln.NewArray(prompt)).Broadcast(rows, len(prompt)), in[2])
	length := tokens.Dim(1) - 1
	logits := w.net.forward(in[0], tokens.Slice(1, 0, length))
	position := g.Arange(kiln.Int32, length)
	scored := position.GreaterEqual(len(prompt) - 1) // the task and the timestamps are the caller's choice
	if w.languages != nil {
		scored = scored.Or(position.Equal(0))
	}
	scored = scored.And(within(in[3].Add(len(prompt)-1), length)).And(in[1].Greater(0).Unsqueeze(1))
	targets := kiln.Where(scored, tokens.Slice(1, 1, length+1), ignored)
	losses := nn.CrossEntropy(logits.Flatten(0, 1), targets.Flatten(0, 1), nn.ReduceNone())
	return perLabel(m, losses.Reshape(rows, length).Sum(1), in[1], scored.Sum(1))
}
