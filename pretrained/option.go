package pretrained

import (
	"log/slog"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/generate"
	"github.com/kiln/kiln/internal/optset"
	"github.com/kiln/kiln/internal/speech"
)

// An Option configures a call. Each lists the options that it takes, and refuses others.
type Option optset.Option[config]

type config struct {
	log       *slog.Logger
	precision *kiln.Precision
	bits      int
	engine    generate.Settings

	usage      *Usage
	promptName *string
	maxLength  int
	whole      bool

	rank, epochs, batch int
	rate                float64

	maxTokens                  int
	temperature, topP, penalty *float64
	topK                       *int
	seed                       *uint64
	stop                       []string

	speech      speech.Options
	maxDuration time.Duration
}

func option(name string, invalid error, set func(*config)) Option {
	return optset.New[Option](name, invalid, set)
}

func parse(function string, opts []Option, allowed ...string) (config, error) {
	c := config{log: slog.Default(), usage: new(Usage)}
	if err := optset.Apply(&c, function, opts, allowed...); err != nil {
		return c, inputError{err}
	}
	*c.usage = Usage{}
	return c, nil
}

func within(n, most int) error {
	return optset.Require(1 <= n && n <= most, "%d is not from 1 to %d", n, most)
}

// Logger sets where [Load] announces a model from the hub, and its downloads. The default is slog's.
func Logger(l *slog.Logger) Option {
	return option("Logger", optset.NotNil(l != nil), func(c *config) { c.log = l })
}

// Precision sets how a model computes. The default is BF16 for a decoder on a GPU, and otherwise FP32.
func Precision(p kiln.Precision) Option {
	return option("Precision", nil, func(c *config) { c.precision = &p })
}

// Quantize rounds a model's matrices to 8 or 4 bits as they are loaded, which saves memory and, on the CPU, time.
// The table of tokens and a decoder's output have 8 bits either way, but GPT-2's are left as they are.
// By default nothing is rounded, but for the base of an adapter that was tuned with this option.
func Quantize(bits int) Option {
	invalid := optset.Require(bits == 8 || bits == 4, "weights have 8 or 4 bits, not %d", bits)
	return option("Quantize", invalid, func(c *config) { c.bits = bits })
}

// Compile adds options to a model's programs, such as a [kiln.Tuning].
func Compile(opts ...kiln.CompileOption) Option {
	return option("Compile", nil, func(c *config) { c.engine.Compile = append(c.engine.Compile, opts...) })
}

// MaxBatch sets how many texts a decoder generates together. Others wait their turn. The default is 64 on a GPU, and 16
// on the CPU.
func MaxBatch(n int) Option {
	return option("MaxBatch", within(n, 1<<12), func(c *config) { c.engine.Batch = n })
}

// CacheTokens sets how many tokens a decoder's cache holds, for all its texts together. No text can be longer.
// The default is what fits in 1 GiB on the CPU and, on a GPU, in 4 GiB or half its free memory.
func CacheTokens(n int) Option {
	return option("CacheTokens", within(n, 1<<26), func(c *config) { c.engine.Places = n })
}

// Usage counts what a call did.
type Usage struct {
	Input  int // tokens that the model read
	Output int // tokens that it generated
	Cut    int // texts that were too long, and lost their ends
}

// Count has a call fill in u.
func Count(u *Usage) Option {
	return option("Count", optset.NotNil(u != nil), func(c *config) { c.usage = u })
}

// PromptName puts one of the model's own prompts, such as "query", before each text to embed. The empty name is none.
// The default is the model's.
func PromptName(name string) Option {
	return option("PromptName", nil, func(c *config) { c.promptName = &name })
}

// MaxLength cuts each text to n tokens, in place of the length that the model's files give.
func MaxLength(n int) Option {
	return option("MaxLength", optset.Positive(n), func(c *config) { c.maxLength = n })
}

// Whole refuses a text that is too long, where it would be cut.
func Whole() Option { return option("Whole", nil, func(c *config) { c.whole = true }) }

// MaxTokens ends a generated text after n tokens. The default is the model's, or else the rest of its context.
func MaxTokens(n int) Option {
	return option("MaxTokens", optset.Positive(n), func(c *config) { c.maxTokens = n })
}

// Temperature divides the scores before a token is drawn, and 0 takes the likeliest. The default is the model's, which
// is 0 unless its files ask for sampling, or [TopK] or [TopP] is given.
func Temperature(t float64) Option {
	invalid := optset.Require(t >= 0 && !math.IsInf(t, 0), "%v is not a finite number from 0", t)
	return option("Temperature", invalid, func(c *config) { c.temperature = &t })
}

// TopK draws among the k likeliest tokens, and any that tie with the last. 0 is all. The default is the model's.
func TopK(k int) Option {
	return option("TopK", optset.Require(k >= 0, "%d is negative", k), func(c *config) { c.topK = &k })
}

// TopP draws among the fewest likeliest tokens whose probabilities add up to p, after any [TopK]. The default is the
// model's.
func TopP(p float64) Option {
	invalid := optset.Require(0 <= p && p <= 1, "%v is not from 0 to 1", p)
	return option("TopP", invalid, func(c *config) { c.topP = &p })
}

// RepetitionPenalty makes tokens that the text already has less likely, if it is above 1. The default is the model's.
func RepetitionPenalty(p float64) Option {
	invalid := optset.Require(0.01 <= p && p <= 100, "%v is not from 0.01 to 100", p)
	return option("RepetitionPenalty", invalid, func(c *config) { c.penalty = &p })
}

// Seed makes the draws repeat, whatever else the model is generating. By default each call has a new one.
// For [Tune] it decides the order of the examples.
func Seed(seed uint64) Option { return option("Seed", nil, func(c *config) { c.seed = &seed }) }

// Stop ends a generated text just before the first of these strings. There can be 64, of 1 to 1024 bytes each.
func Stop(texts ...string) Option {
	const most, longest = 64, 1024
	bad := func(text string) bool { return text == "" || len(text) > longest || !utf8.ValidString(text) }
	invalid := optset.Require(len(texts) <= most && !slices.ContainsFunc(texts, bad),
		"it takes up to %d strings, of 1 to %d bytes of UTF-8 each", most, longest)
	return option("Stop", invalid, func(c *config) { c.stop = append(c.stop, texts...) })
}

// Beam has a [Recognizer] search among n transcripts at a time. The default, 1, is greedy.
func Beam(n int) Option {
	return option("Beam", within(n, 1024), func(c *config) { c.speech.Width = n })
}

// Language tells a Whisper what is spoken, as a code such as "en". By default it detects that.
func Language(code string) Option {
	return option("Language", nil, func(c *config) { c.speech.Language = code })
}

// Timestamps has a Whisper cut even a recording of under 30 s into timed segments, which may change its words. Other
// recognisers always give timed segments.
func Timestamps() Option {
	return option("Timestamps", nil, func(c *config) { c.speech.Timestamps = true })
}

// MaxDuration refuses a recording that is longer. By default there is no limit.
func MaxDuration(d time.Duration) Option {
	return option("MaxDuration", optset.Require(d > 0, "%v is not positive", d), func(c *config) { c.maxDuration = d })
}
