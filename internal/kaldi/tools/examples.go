package tools

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/table"
)

// selection is a trainer's choice of utterances, and what came of it.
type selection struct {
	frameWeights, uttWeights string
	tolerance, maxFrames     int
	weightedOnly             bool // an utterance with no weight on any frame is passed over

	done, untargeted, otherErrors int
}

// pairer finds the targets and weights of utterances.
type pairer struct {
	*trainer
	targets *table.Lookup[kio.Posterior]
	frames  *table.Lookup[[]float32]
	whole   *table.Lookup[float32]
}

// examples yields the utterances that are trained on, cut to one length and checked.
func (t *trainer) examples(ctx context.Context) batch.Utterances {
	return func(yield func(*batch.Utterance, error) bool) {
		if err := (&pairer{trainer: t}).all(ctx, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (p *pairer) all(ctx context.Context, yield func(*batch.Utterance, error) bool) (err error) {
	p.targets, err = table.OpenLookup(ctx, p.args[1], kio.Targets(kio.PosteriorForm), p.env)
	if err != nil {
		return targetsError(err)
	}
	defer p.targets.Close()
	if p.frameWeights != "" {
		p.frames, err = table.OpenLookup(ctx, p.frameWeights, kio.Vectors, p.env)
		if err != nil {
			return about("--frame-weights", err)
		}
		defer p.frames.Close()
	}
	if p.uttWeights != "" {
		p.whole, err = table.OpenLookup(ctx, p.uttWeights, kio.Floats, p.env)
		if err != nil {
			return about("--utt-weights", err)
		}
		defer p.whole.Close()
	}
	for u, err := range p.features(ctx, p.args[0]) {
		used := false
		if err == nil {
			p.vlogf(3, "Reading %s", u.Key)
			used, err = p.pair(u)
		}
		if err != nil || used && !yield(u, nil) {
			return err
		}
	}
	// A table may turn out only at its end not to be sound.
	return cmp.Or(targetsError(p.targets.Finish()), about("--frame-weights", p.frames.Finish()),
		about("--utt-weights", p.whole.Finish()))
}

// about says what an error, unless it is nil, is about.
func about(subject string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", subject, err)
}

func targetsError(err error) error {
	return about("reading the targets, which are posteriors such as ali-to-post makes", err)
}

func (p *pairer) skip(format string, args ...any) (used bool, err error) {
	p.otherErrors++
	p.warnf(format, args...)
	return false, nil
}

// pair completes u, and reports whether it is to be used.
func (p *pairer) pair(u *batch.Utterance) (used bool, err error) {
	if found, err := p.targets.Read(u.Key, &u.Targets); err != nil {
		return false, targetsError(err)
	} else if !found {
		p.untargeted++
		p.warnf("%s, missing targets", u.Key)
		return false, nil
	}
	lengths, weight := []int{u.Len(), u.Targets.Len()}, float32(1)
	if p.frames != nil {
		if found, err := p.frames.Read(u.Key, &u.Weights); err != nil {
			return false, err
		} else if !found {
			return p.skip("%s, missing per-frame weights", u.Key)
		}
		lengths = append(lengths, len(u.Weights))
	}
	if p.whole != nil {
		if found, err := p.whole.Read(u.Key, &weight); err != nil {
			return false, err
		} else if !found {
			return p.skip("%s, missing per-utterance weight", u.Key)
		}
	}
	shortest := slices.Min(lengths)
	switch {
	case weight == 0:
		return false, nil
	case u.Len() > p.maxFrames:
		return p.skip("Utterance too long, skipping! %s (length %d, max_frames %d)", u.Key, u.Len(), p.maxFrames)
	case slices.Max(lengths)-shortest >= p.tolerance:
		return p.skip("Length mismatch! Targets %d, features %d, %s", u.Targets.Len(), u.Len(), u.Key)
	case shortest == 0:
		return p.skip("%s, no frames", u.Key)
	}
	u.Cut(shortest)
	u.Scale(shortest, weight)
	if err := p.check(u); err != nil || p.weightedOnly && len(u.Weights) > 0 && slices.Max(u.Weights) == 0 {
		return false, err
	}
	p.done++
	return true, nil
}

func (p *pairer) check(u *batch.Utterance) error {
	if err := batch.CheckWeights(u.Weights...); err != nil {
		return fmt.Errorf("utterance %s: %w", u.Key, err)
	}
	if err := u.Targets.Check(p.model.Width(0)); err != nil {
		return fmt.Errorf("%s, utterance %s: %w", p.args[1], u.Key, err)
	}
	return p.checkFeatures(p.args[0], u)
}
