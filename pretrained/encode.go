package pretrained

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/tokenizer"
)

// Embed returns a vector for each text, as sentence-transformers does: with the model's own pooling, prompt and
// length. An encoder that lacks those files gives the mean of its tokens.
//
// Its options are [PromptName], [MaxLength], [Whole] and [Count].
func (m *Model) Embed(ctx context.Context, texts []string, opts ...Option) ([][]float32, error) {
	c, err := parse("Embed", opts, "PromptName", "MaxLength", "Whole", "Count")
	if err != nil {
		return nil, err
	}
	s := &m.checkpoint.Sentence
	if s.Pooling == nil {
		return nil, inputf("%s generates text, and was not made for embeddings", m.name)
	}
	name := *cmp.Or(c.promptName, &s.DefaultPrompt)
	prompt, known := s.Prompts[name]
	if !known && name != "" {
		return nil, inputf("%s has no prompt named %q; it has %q", m.name, name, slices.Sorted(maps.Keys(s.Prompts)))
	}
	vectors, err := m.encode(ctx, embedding, c, len(texts), func(i int) []string { return []string{prompt + texts[i]} })
	for i, v := range vectors {
		vectors[i] = slices.Clip(v[:min(cmp.Or(s.Truncated, len(v)), len(v))])
	}
	return vectors, err
}

// Label is a class, and how likely a text is to be of it.
type Label struct {
	Name  string
	Score float32 // a probability, unless the model is for regression
}

// Classify returns every label for each text, the likeliest first.
//
// Its options are [MaxLength], [Whole] and [Count].
func (m *Model) Classify(ctx context.Context, texts []string, opts ...Option) ([][]Label, error) {
	return m.classify(ctx, "Classify", opts, len(texts), func(i int) []string { return texts[i : i+1] })
}

// ClassifyPairs is [Model.Classify] for pairs of texts, such as a premise and a hypothesis.
func (m *Model) ClassifyPairs(ctx context.Context, pairs [][2]string, opts ...Option) ([][]Label, error) {
	return m.classify(ctx, "ClassifyPairs", opts, len(pairs), func(i int) []string { return pairs[i][:] })
}

// Score returns how well the texts of each pair go together, such as a query and a passage, as the CrossEncoder of
// sentence-transformers does. The model must have one label.
//
// Its options are [MaxLength], [Whole] and [Count].
func (m *Model) Score(ctx context.Context, pairs [][2]string, opts ...Option) ([]float32, error) {
	if n := len(m.net.Config.Labels); n > 1 {
		return nil, inputf("%s has %d labels, and a model that scores pairs has one", m.name, n)
	}
	labels, err := m.classify(ctx, "Score", opts, len(pairs), func(i int) []string { return pairs[i][:] })
	if err != nil {
		return nil, err
	}
	scores := make([]float32, len(labels))
	for i := range labels {
		scores[i] = labels[i][0].Score
	}
	return scores, nil
}

func (m *Model) classify(
	ctx context.Context, function string, opts []Option, n int, input func(int) []string,
) ([][]Label, error) {
	c, err := parse(function, opts, "MaxLength", "Whole", "Count")
	if err != nil {
		return nil, err
	}
	if m.net.Config.Labels == nil {
		return nil, inputf("%s has no head that classifies texts or scores pairs", m.name)
	}
	logits, err := m.encode(ctx, classifying, c, n, input)
	if err != nil {
		return nil, err
	}
	labels := make([][]Label, n)
	for i, row := range logits {
		m.activate(row)
		for j, name := range m.net.Config.Labels {
			labels[i] = append(labels[i], Label{name, row[j]})
		}
		slices.SortStableFunc(labels[i], func(a, b Label) int { return cmp.Compare(b.Score, a.Score) })
	}
	return labels, nil
}

// activate turns a text's raw scores into those that the model means.
func (m *Model) activate(row []float32) {
	problem, activation := m.net.Config.Problem, m.checkpoint.Sentence.Activation
	switch {
	case len(row) == 1 && activation == "Identity", problem == "regression" && activation != "Sigmoid":
	case len(row) == 1 || problem == "multi_label_classification":
		for i, x := range row {
			row[i] = float32(1 / (1 + math.Exp(-float64(x))))
		}
	default:
		peak, total := slices.Max(row), float32(0)
		for i, x := range row {
			row[i] = float32(math.Exp(float64(x - peak)))
			total += row[i]
		}
		for i := range row {
			row[i] /= total
		}
	}
}

// encode returns the result of a task for each of n inputs, which are one text or two.
func (m *Model) encode(ctx context.Context, t task, c config, n int, input func(int) []string) ([][]float32, error) {
	if most := m.net.Config.Context(); c.maxLength > most {
		return nil, inputf("a length of %d tokens is more than the %d that %s can take", c.maxLength, most, m.name)
	}
	cut := tokenizer.Truncate(cmp.Or(c.maxLength, m.Context()))
	encodings := make([]tokenizer.Encoding, n)
	err := feed.Parallel(ctx, n, func(i int) (err error) {
		encodings[i], err = m.tokenize(input(i), cut)
		if e := encodings[i]; c.whole && e.Cut > 0 {
			return inputf("text %d has %d tokens, and the model takes %d", i+1, len(e.IDs)+e.Cut, len(e.IDs))
		} else if err != nil {
			return inputf("text %d: %w", i+1, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, e := range encodings {
		c.usage.Input += len(e.IDs)
		c.usage.Cut += min(e.Cut, 1)
	}
	return m.runPacked(ctx, t, encodings)
}

func (m *Model) tokenize(texts []string, cut tokenizer.EncodeOption) (e tokenizer.Encoding, err error) {
	prepare := func(text string) string { return text }
	if m.checkpoint.Sentence.LowerCase {
		prepare = strings.ToLower
	}
	if len(texts) == 2 {
		e, err = m.tokenizer.EncodePair(prepare(texts[0]), prepare(texts[1]), cut)
	} else {
		e, err = m.tokenizer.Encode(prepare(texts[0]), cut)
	}
	if err == nil && len(e.IDs) == 0 {
		err = errors.New("it has no tokens")
	}
	return e, cmp.Or(err, m.checkIDs(e.IDs))
}
