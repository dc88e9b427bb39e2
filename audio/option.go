package audio

import (
	"fmt"
	"time"
)

// An Option chooses which samples are read. The zero Option does nothing.
type Option struct{ set func(*config) error }

type config struct {
	rate       int // Zero for the recording's own.
	channel    int
	start, end time.Duration
	index      *Index // Nil for none.
}

const allChannels = -1

func newConfig(options []Option) (config, error) {
	c := config{channel: allChannels, end: ToEnd}
	for _, o := range options {
		if o.set == nil {
			continue
		}
		if err := o.set(&c); err != nil {
			return c, err
		}
	}
	return c, nil
}

// Rate resamples to hz samples a second, as [Resample] does. The default is the recording's own rate.
func Rate(hz int) Option {
	return Option{func(c *config) error {
		c.rate = hz
		return checkRate(hz)
	}}
}

// Channel reads one channel, counted from 0. The default is the mean of all.
func Channel(index int) Option {
	return Option{func(c *config) error {
		if index < 0 {
			return fmt.Errorf("there is no channel %d: they are counted from 0", index)
		}
		c.channel = index
		return nil
	}}
}

// ToEnd ends a [Segment] where the recording ends.
const ToEnd time.Duration = -1

// maxOvershoot is how far a segment's end may lie past the recording's. It is Kaldi's default.
const maxOvershoot = 500 * time.Millisecond

// Segment reads from start up to end, each rounded to the nearest sample, and at least one. The samples are exactly
// those that reading the whole recording gives there, with or without [Rate].
//
// Times in corpora are rounded, so an end up to half a second past the recording's is taken as the recording's. A later
// one, or a start with nothing after it, gives [ErrPastEnd]: on opening if the length is known, and else on reading.
func Segment(start, end time.Duration) Option {
	return Option{func(c *config) error {
		c.start, c.end = start, end
		switch {
		case start < 0:
			return fmt.Errorf("the segment starts at %v, before the recording does", start)
		case end != ToEnd && end <= start:
			return fmt.Errorf("the segment ends at %v, which is not after its start at %v", end, start)
		}
		return nil
	}}
}
