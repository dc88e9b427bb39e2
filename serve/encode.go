package serve

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/kiln/kiln/pretrained"
)

const (
	maxTexts = 2048     // in one request, as at OpenAI
	maxQuery = 64 << 10 // bytes, since each document is read with its own copy
)

// counted returns the options of a call that reads texts, which are cut only if the request says so.
func counted(p *params, usage *pretrained.Usage) []pretrained.Option {
	if p.flag("truncate") {
		return []pretrained.Option{pretrained.Count(usage)}
	}
	return []pretrained.Option{pretrained.Count(usage), pretrained.Whole()}
}

func (h *handler) inputUsage(usage pretrained.Usage) object {
	h.metrics.input.Add(float64(usage.Input))
	return object{"prompt_tokens": usage.Input, "total_tokens": usage.Input}
}

func (h *handler) embed(ctx context.Context, w *response, p *params) error {
	var usage pretrained.Usage
	texts, opts := p.texts("input"), counted(p, &usage)
	p.require(0 < len(texts) && len(texts) <= maxTexts, "input", "must have from 1 to %d texts", maxTexts)
	format := *cmp.Or(optional[string](p, "encoding_format"), new("float"))
	p.require(format == "float" || format == "base64", "encoding_format", "must be float or base64")
	dimensions := bounded(p, "dimensions", 1, math.MaxInt32)
	if name := optional[string](p, "prompt_name"); name != nil {
		opts = append(opts, pretrained.PromptName(*name))
	}
	if err := p.done(nil); err != nil {
		return err
	}
	vectors, err := h.model.Embed(ctx, texts, opts...)
	if err != nil {
		return err
	}
	data := make([]object, len(vectors))
	for i, vector := range vectors {
		if dimensions != nil && *dimensions > len(vector) {
			return badRequest("dimensions", "dimensions must be from 1 to the model's %d", len(vector))
		} else if dimensions != nil {
			vector = shorten(vector, *dimensions)
		}
		data[i] = object{"object": "embedding", "index": i, "embedding": vector}
		if format == "base64" { // which is how JSON has bytes
			data[i]["embedding"], _ = binary.Append(nil, binary.LittleEndian, vector)
		}
	}
	return w.json(object{"object": "list", "model": h.name, "data": data, "usage": h.inputUsage(usage)})
}

// shorten keeps a vector's first numbers, scaled to the norm of the whole.
func shorten(vector []float32, n int) []float32 {
	squares := func(v []float32) (total float64) {
		for _, x := range v {
			total += float64(x) * float64(x)
		}
		return total
	}
	scale := math.Sqrt(squares(vector) / cmp.Or(squares(vector[:n]), 1))
	for i := range n {
		vector[i] = float32(float64(vector[i]) * scale)
	}
	return vector[:n]
}

type document struct {
	Text *string `json:"text"`
}

type ranked struct {
	Index    int       `json:"index"`
	Score    float32   `json:"relevance_score"`
	Document *document `json:"document,omitempty"`
}

func (h *handler) rerank(ctx context.Context, w *response, p *params) error {
	query := optional[string](p, "query")
	p.require(query != nil && len(*query) <= maxQuery, "query", "must be a string of up to %d bytes", maxQuery)
	var texts []string
	for _, d := range *cmp.Or(as[[]document](p, "documents"), new([]document)) {
		p.require(d.Text != nil, "documents", "must each have a text")
		texts = append(texts, *cmp.Or(d.Text, new("")))
	}
	texts = append(texts, p.texts("documents")...)
	p.require(0 < len(texts) && len(texts) <= maxTexts, "documents", "must have from 1 to %d texts", maxTexts)
	var usage pretrained.Usage
	top := *cmp.Or(bounded(p, "top_n", 1, math.MaxInt32), new(maxTexts))
	opts, withTexts := counted(p, &usage), p.flag("return_documents")
	if err := p.done(nil); err != nil {
		return err
	}
	pairs := make([][2]string, len(texts))
	for i, text := range texts {
		pairs[i] = [2]string{*query, text}
	}
	scores, err := h.model.Score(ctx, pairs, opts...)
	if err != nil {
		return err
	}
	results := make([]ranked, len(scores))
	for i, score := range scores {
		results[i] = ranked{Index: i, Score: score}
		if withTexts {
			results[i].Document = &document{&texts[i]}
		}
	}
	slices.SortStableFunc(results, func(a, b ranked) int { return cmp.Compare(b.Score, a.Score) })
	return w.json(object{"model": h.name, "results": results[:min(top, len(results))], "usage": h.inputUsage(usage)})
}
