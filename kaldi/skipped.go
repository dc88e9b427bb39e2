package kaldi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrTooManySkipped is the cause of the error for a corpus that goes over [MaxSkipped].
var ErrTooManySkipped = errors.New("too many utterances would be skipped")

// skipping is an utterance's number among the features, and why it is skipped.
type skipping struct {
	utterance int
	why       string
}

// tooManySkipped names the first utterance that is affected, and the table and the cause behind the commonest reason.
func (c *Corpus) tooManySkipped(config *config, counts [reasons]int, first [reasons]skipping) error {
	counts[tooLong] = 0
	total, earliest := 0, skipping{utterance: c.features.Len()}
	for reason, count := range counts {
		total += count
		if count > 0 && first[reason].utterance < earliest.utterance {
			earliest = first[reason]
		}
	}
	table, cause := c.targets.String(), "the targets are probably cut off, or were made for other data"
	switch slices.Index(counts[:], slices.Max(counts[:])) {
	case mismatched:
		cause = "the targets were probably made for other features, or at another frame rate"
	case empty:
		table, cause = c.features.String(), "making the features or the targets probably failed"
	case unweighted:
		table = strings.Join(slices.DeleteFunc([]string{config.frameWeights, config.utteranceWeights},
			func(s string) bool { return s == "" }), " or ")
		cause = "the weights are probably cut off, or were made for other data"
	}
	return fmt.Errorf("%s: %w: %d of the %d in %v, which is over %.4g%%. The first is %s: %s; %s",
		table, ErrTooManySkipped, total, c.features.Len(), c.features, 100*config.maxSkipped,
		c.features.Key(earliest.utterance), earliest.why, cause)
}
