package speech

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/ctc"
	"github.com/kiln/kiln/internal/textmodel"
)

const (
	conformerType    = "kiln_conformer"
	conformerVersion = 1
)

// conformerConfig is a Conformer's config.json.
type conformerConfig struct {
	Type    string `json:"model_type"`
	Version int    `json:"version"`
	Rate    int    `json:"sampling_rate"`
	Bins    int    `json:"mel_bins"`
	Window  int    `json:"window_seconds"` // the most that it is given at once
	conformerShape
	Alphabet []string `json:"alphabet"` // of which the first is the blank
}

type conformerShape struct {
	Channels int     `json:"subsampling_channels"`
	Width    int     `json:"width"`
	Inner    int     `json:"feed_forward_width"`
	Depth    int     `json:"blocks"`
	Heads    int     `json:"heads"`
	Taps     int     `json:"convolution_taps"`
	Dropout  float64 `json:"dropout"`
	TimeMask int     `json:"time_mask_frames"`
}

type conformerSize struct {
	name   string
	hours  float64 // of data, under which it is the default
	shape  conformerShape
	recipe Recipe
}

var conformerSizes = []conformerSize{
	{"tiny", 3, conformerShape{32, 96, 384, 4, 4, 15, 0, 10}, Recipe{Epochs: 60, BatchSeconds: 30, Rate: 3e-3}},
	{"small", 30, conformerShape{64, 144, 576, 8, 4, 15, 0.1, 20}, Recipe{Epochs: 60, BatchSeconds: 120, Rate: 2e-3}},
	{"medium", 300, conformerShape{128, 256, 1024, 12, 4, 31, 0.1, 25},
		Recipe{Epochs: 50, BatchSeconds: 300, Rate: 1.5e-3}},
	{"large", math.Inf(1), conformerShape{256, 512, 2048, 12, 8, 31, 0.1, 25},
		Recipe{Epochs: 30, BatchSeconds: 600, Rate: 1e-3}},
}

// SizeFor returns the name of the size of Conformer that suits an amount of data.
func SizeFor(hours float64) string {
	return conformerSizes[slices.IndexFunc(conformerSizes, func(s conformerSize) bool { return hours < s.hours })].name
}

// Data is what a new Conformer must know of its training set.
type Data struct {
	Texts   []string
	Rate    int     // the usual one of the recordings
	Longest float64 // seconds of an utterance
}

// NewConformer returns a model of one of the sizes, which spells the characters of some data.
func NewConformer(size string, d Data) (*Model, error) {
	i := slices.IndexFunc(conformerSizes, func(s conformerSize) bool { return s.name == size })
	if i < 0 {
		return nil, fmt.Errorf("no Conformer has the size %q", size)
	}
	const narrowBand, wideBand, shortestWindow = 8000, 16000, 4
	c := conformerConfig{
		Type: conformerType, Version: conformerVersion, Rate: wideBand, Bins: 80,
		conformerShape: conformerSizes[i].shape,
		Window:         int(min(max(math.Ceil(d.Longest), shortestWindow), longestWindow)),
	}
	if d.Rate <= narrowBand {
		c.Rate, c.Bins = narrowBand, 40
	}
	// A word's first character has a class of its own. In quick speech, a space finds no frame to itself.
	seen := map[string]bool{"": true, " ": true}
	for _, text := range d.Texts {
		last := ' '
		for _, r := range tidy(text) {
			if last == ' ' {
				seen[" "+string(r)] = true
			}
			seen[string(r)], last = true, r
		}
	}
	if len(seen) == 2 {
		return nil, errors.New("every transcript is empty")
	}
	c.Alphabet = slices.Sorted(maps.Keys(seen))
	text, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return nil, err
	}
	m := &Model{Type: conformerType, Files: map[string][]byte{textmodel.ConfigFile: append(text, '\n')}}
	recipe := conformerSizes[i].recipe
	recipe.LeastSteps = 1500
	m.Network, err = c.network(recipe)
	return m, err
}

// tidy gives a transcript one form for each character, and single spaces.
func tidy(text string) string { return strings.Join(strings.Fields(norm.NFC.String(text)), " ") }

func readConformer(ctx context.Context, m *Model) (Network, error) {
	var c conformerConfig
	err := m.readJSON(ctx, textmodel.ConfigFile, &c)
	if c.Version > conformerVersion {
		return nil, m.folder.Fault(textmodel.ConfigFile,
			fmt.Errorf("it is of version %d, and this kiln reads only up to %d", c.Version, conformerVersion))
	} else if err != nil {
		return nil, err
	}
	n, err := c.network(Recipe{Epochs: 10, BatchSeconds: 60, Rate: 3e-4})
	if err != nil {
		return nil, m.folder.Fault(textmodel.ConfigFile, err)
	}
	return n, nil
}

func (c conformerConfig) network(recipe Recipe) (Network, error) {
	err := checkSettings(setting{"version", c.Version, conformerVersion}, setting{"sampling_rate", c.Rate, 48000},
		setting{"mel_bins", c.Bins, 256}, setting{"window_seconds", c.Window, longestWindow},
		setting{"subsampling_channels", c.Channels, maxWidth}, setting{"width", c.Width, maxWidth},
		setting{"feed_forward_width", c.Inner, maxWidth}, setting{"blocks", c.Depth, maxDepth},
		setting{"heads", c.Heads, c.Width}, setting{"convolution_taps", c.Taps, 1024},
		setting{"the length of alphabet", len(c.Alphabet), maxVocabulary})
	if err != nil {
		return nil, err
	} else if c.Width%(2*c.Heads) != 0 {
		return nil, fmt.Errorf("a width of %d does not give each of %d heads an even number", c.Width, c.Heads)
	}
	front, err := newFrontEnd(c.Rate, c.Bins, c.TimeMask)
	if err != nil {
		return nil, err
	}
	net := newConformer(c, front)
	recipe.Trained, recipe.Decay = kiln.Vars(net), 0.15
	return &CTC{Alphabet: ctc.NewAlphabet(c.Alphabet, 0), net: net, rate: c.Rate, window: c.Window, recipe: recipe}, nil
}
