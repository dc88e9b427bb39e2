package textmodel

import (
	"context"
	"encoding/json"
	"errors"
)

// Generation is a decoder's own defaults, from generation_config.json.
type Generation struct {
	Sample      bool             `json:"do_sample"`
	Temperature float64          `json:"temperature"`
	TopK        int              `json:"top_k"` // or 0
	TopP        float64          `json:"top_p"`
	Penalty     float64          `json:"repetition_penalty"`
	MaxTokens   int              `json:"max_new_tokens"` // or 0
	End         OneOrMany[int32] `json:"eos_token_id"`
}

// fixedGeneration is as fixedSettings.
var fixedGeneration = map[string]any{
	"num_beams": 1, "no_repeat_ngram_size": 0, "min_p": 0, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
	"min_length": 0, "min_new_tokens": 0, "bad_words_ids": []int{}, "suppress_tokens": []int{},
	"begin_suppress_tokens": []int{}, "sequence_bias": nil, "penalty_alpha": 0, "stop_strings": []int{},
	"forced_bos_token_id": nil, "forced_eos_token_id": nil,
}

func (f *Folder) readGeneration(ctx context.Context, c *Config) (Generation, error) {
	const file, usualTopK = "generation_config.json", 50
	var given map[string]json.RawMessage
	g := Generation{Temperature: 1, TopP: 1, Penalty: 1}
	if err := f.readOptional(ctx, file, &g, &given); err != nil {
		return g, err
	}
	if err := checkFixed(given, fixedGeneration); err != nil {
		return g, f.fault(file, err)
	}
	if g.Sample && given["top_k"] == nil {
		g.TopK = usualTopK
	}
	if g.End == nil {
		g.End = c.End
	}
	g.TopK = max(g.TopK, 0)
	if g.Temperature < 0 || g.TopP <= 0 || g.TopP > 1 || g.Penalty <= 0 || g.MaxTokens < 0 {
		return g, f.fault(file, errors.New("temperature, top_p, repetition_penalty or max_new_tokens is out of range"))
	}
	return g, nil
}
