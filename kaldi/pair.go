package kaldi

import (
	"context"
	"fmt"
	"math"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/table"
)

// match is what the tables have for an utterance. A length of -1 says that one lacks it.
type match struct {
	entry
	rows, targeted, weighted int32
	form                     batch.Form
}

// The reasons to skip an utterance.
const (
	untargeted = iota
	mismatched
	empty
	unweighted
	tooLong
	reasons
)

// pair finds each utterance's targets, weights and length. With every length known, an epoch can be laid out before it
// is read, so that utterances are decoded side by side and a position is found without reading.
func (c *Corpus) pair(ctx context.Context, config *config) (err error) {
	var weights *table.Index[float32]
	if config.utteranceWeights != "" {
		weights, err = table.OpenIndex(ctx, config.utteranceWeights, kio.Floats, config.env())
		if err != nil {
			return err
		}
		defer weights.Close()
	}
	matches := make([]match, c.features.Len())
	err = feed.Parallel(ctx, len(matches), func(i int) (err error) {
		matches[i], err = c.match(i)
		if err == nil && weights != nil {
			err = matches[i].weigh(weights, c.features.Key(i))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := c.choose(matches, config); err != nil {
		return err
	}
	var first kio.Matrix
	err = c.features.Read(int(c.entries[0].features), &first)
	c.dim, c.form.Weighted = first.Cols, c.form.Weighted || c.weighted
	return err
}

func (c *Corpus) match(i int) (match, error) {
	m, key := match{entry: entry{features: int32(i), weight: 1}, targeted: -1}, c.features.Key(i)
	at, found := c.targets.Find(key)
	if !found {
		return m, nil
	}
	rows, err := c.features.Rows(i)
	if err != nil {
		return m, err
	}
	u := scratch.Get().(*batch.Utterance)
	defer scratch.Put(u)
	if err := c.targets.Read(at, &u.Targets); err != nil {
		return m, err
	}
	u.Weights = u.Weights[:0]
	m.targets, m.targeted, m.form = int32(at), int32(u.Targets.Len()), u.Form()
	m.rows, m.weighted = int32(rows), int32(rows)
	if c.weights == nil {
		return m, nil
	}
	at, found = c.weights.Find(key)
	if !found {
		m.weighted = -1
		return m, nil
	}
	rows, err = c.weights.Rows(at)
	m.weights, m.weighted = int32(at), int32(rows)
	return m, err
}

func (m *match) weigh(weights *table.Index[float32], key string) error {
	at, found := weights.Find(key)
	if !found {
		m.weighted = -1
		return nil
	}
	if err := weights.Read(at, &m.weight); err != nil {
		return err
	}
	if err := batch.CheckWeights(m.weight); err != nil {
		return fmt.Errorf("%v, utterance %s: %w", weights, key, err)
	}
	return nil
}

// choose makes entries of the matches that can be used, and warns of the others.
func (c *Corpus) choose(matches []match, config *config) error {
	var skipped [reasons]int
	var first [reasons]skipping
	total := 0
	for i, m := range matches {
		skip := func(reason int, format string, args ...any) {
			const named = 5
			if skipped[reason] == 0 {
				first[reason] = skipping{i, fmt.Sprintf(format, args...)}
			}
			skipped[reason], total = skipped[reason]+1, total+1
			if skipped[reason] <= named {
				config.logger.Warn(fmt.Sprintf("%v: skipping utterance %s: %s",
					c.features, c.features.Key(i), fmt.Sprintf(format, args...)))
			}
		}
		m.frames = min(m.rows, m.targeted, m.weighted)
		switch {
		case m.targeted < 0:
			skip(untargeted, "it has no targets in %v", c.targets)
		case m.weighted < 0:
			skip(unweighted, "it has no weights")
		case m.weight == 0:
		case int(m.rows) > config.maxFrames:
			skip(tooLong, "it has %d frames, and the most is %d", m.rows, config.maxFrames)
		case int(max(m.rows, m.targeted)-min(m.rows, m.targeted)) >= config.tolerance:
			skip(mismatched, "it has %d frames, but %d targets in %v", m.rows, m.targeted, c.targets)
		case int(max(m.rows, m.targeted, m.weighted)-m.frames) >= config.tolerance:
			skip(unweighted, "it has %d frames and %d targets, but %d weights in %v",
				m.rows, m.targeted, m.weighted, c.weights)
		case m.frames == 0:
			skip(empty, "it is empty")
		default:
			c.entries, c.form = append(c.entries, m.entry), c.form.Join(m.form)
			c.frames, c.longest = c.frames+int64(m.frames), max(c.longest, int(m.frames))
		}
	}
	summary := fmt.Sprintf("of %d utterances, %d with no targets in %v, %d with targets of another length and %d empty",
		len(matches), skipped[untargeted], c.targets, skipped[mismatched], skipped[empty])
	if c.weighted {
		summary += fmt.Sprintf("; %d with no weights that fit, and %d of weight 0",
			skipped[unweighted], len(matches)-len(c.entries)-total)
	}
	if config.maxFrames < math.MaxInt32 {
		summary += fmt.Sprintf("; %d too long", skipped[tooLong])
	}
	faulty := total - skipped[tooLong]
	switch {
	case len(matches) == 0:
		return fmt.Errorf("%v has no utterances", c.features)
	case len(c.entries) == 0:
		return fmt.Errorf("%v has no utterance that can be used: %s", c.features, summary)
	case float64(faulty)/float64(len(matches)) > config.maxSkipped:
		return c.tooManySkipped(config, skipped, first)
	case total > 0:
		config.logger.Warn(fmt.Sprintf("%v: skipping %d %s", c.features, len(matches)-len(c.entries), summary))
	}
	return nil
}
