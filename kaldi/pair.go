package kaldi

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/kio"
)

// pair finds each utterance's targets and length. With every length known, an epoch can be laid out before it is
// read, so that utterances are decoded side by side and a position is found without reading.
func (c *Corpus) pair(ctx context.Context, config *config) error {
	type match struct {
		found                   bool
		targets, rows, targeted int
	}
	matches := make([]match, c.features.Len())
	err := feed.Parallel(ctx, len(matches), func(i int) (err error) {
		m := &matches[i]
		if m.targets, m.found = c.targets.Find(c.features.Key(i)); !m.found {
			return nil
		}
		if m.rows, err = c.features.Rows(i); err == nil {
			m.targeted, err = c.targets.Rows(m.targets)
		}
		return err
	})
	if err != nil {
		return err
	}

	untargeted, mismatched, empty := skips{logger: config.logger}, skips{logger: config.logger}, skips{logger: config.logger}
	for i, m := range matches {
		switch frames := min(m.rows, m.targeted); {
		case !m.found:
			untargeted.add(c, i, "it has no targets in %v", c.targets)
		case max(m.rows, m.targeted)-frames >= config.tolerance:
			mismatched.add(c, i, "it has %d frames, but %d targets in %v", m.rows, m.targeted, c.targets)
		case frames == 0:
			empty.add(c, i, "it is empty")
		default:
			c.entries = append(c.entries, entry{int32(i), int32(m.targets), int32(frames)})
			c.frames += int64(frames)
		}
	}
	summary := fmt.Sprintf("of %d utterances, %d with no targets in %v, %d with targets of another length and %d empty",
		len(matches), untargeted.count, c.targets, mismatched.count, empty.count)
	switch {
	case len(matches) == 0:
		return fmt.Errorf("%v has no utterances", c.features)
	case len(c.entries) == 0:
		return fmt.Errorf("%v has no utterance that can be used: %s", c.features, summary)
	case len(c.entries) < len(matches):
		config.logger.Warn(fmt.Sprintf("%v: skipping %d %s", c.features, len(matches)-len(c.entries), summary))
	}
	var first kio.Matrix
	err = c.features.Read(int(c.entries[0].features), &first)
	c.dim = first.Cols
	return err
}

// skips counts the utterances that are skipped for one reason, and names the first few.
type skips struct {
	logger *slog.Logger
	count  int
}

func (s *skips) add(c *Corpus, i int, format string, args ...any) {
	const named = 5
	if s.count++; s.count <= named {
		s.logger.Warn(fmt.Sprintf("%v: skipping utterance %s: %s", c.features, c.features.Key(i), fmt.Sprintf(format, args...)))
	}
}
