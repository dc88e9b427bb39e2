package imagejob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/format/imagefile"
)

// Guess is a class, and how likely an image is to be of it.
type Guess struct {
	Class       string  `json:"class"`
	Probability float32 `json:"probability"`
}

// Prediction is every class for one file, the likeliest first, or else why the file is missing or broken.
type Prediction struct {
	Path    string
	Guesses []Guess
	Err     error
}

// Predict passes a prediction for each file to use, in order, until that returns an error.
func (c *Classifier) Predict(ctx context.Context, eng *kiln.Engine, paths []string, use func(Prediction) error, opts ...kiln.CompileOption) error {
	program := eng.Compile(c.Probabilities, opts...)
	defer program.Close()
	// Every batch has one size, so that there is one compile. The rows of missing and broken files are not looked at.
	shape, rows := c.shape(), min(len(paths), scoringBatch)
	pixels := make([]uint8, rows*shape.Size())
	for batch := range slices.Chunk(paths, scoringBatch) {
		failures := make([]error, len(batch))
		err := feed.Parallel(ctx, len(batch), func(i int) error {
			image, _, err := imagefile.Read(batch[i], shape)
			copy(pixels[i*shape.Size():], image)
			if unread, ok := errors.AsType[*fs.PathError](err); ok {
				failures[i] = fmt.Errorf("%s: %w", batch[i], unread.Err)
			} else if err != nil {
				failures[i] = fmt.Errorf("%w: %w", data.ErrBrokenImage, err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		out, err := program.Run(ctx, kiln.NewArray(pixels, rows, c.Channels, c.Height, c.Width))
		if err != nil {
			return err
		}
		probabilities, err := kiln.Data[float32](out[0])
		if err != nil {
			return err
		}
		for i, path := range batch {
			p := Prediction{Path: path, Err: failures[i]}
			if p.Err == nil {
				p.Guesses = c.rank(probabilities[i*len(c.Classes):])
			}
			if err := use(p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Classifier) rank(probabilities []float32) []Guess {
	guesses := make([]Guess, len(c.Classes))
	for i, class := range c.Classes {
		guesses[i] = Guess{class, probabilities[i]}
	}
	slices.SortStableFunc(guesses, func(a, b Guess) int { return cmp.Compare(b.Probability, a.Probability) })
	return guesses
}
