package imagejob

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/job"
)

// Guess is a class, and how likely an image is to be of it.
type Guess struct {
	Class       string  `json:"class"`
	Probability float32 `json:"probability"`
}

type predictFlags struct {
	Top    int         `min:"1" default:"1" help:"How many of the likeliest classes to print."`
	JSON   bool        `help:"Print a line of JSON for each image."`
	Broken brokenFlags `embed:""`
	Images []string    `arg:"" help:"Image files, or folders to search for them."`
}

// files returns the arguments, with each folder replaced by its images.
func (f *predictFlags) files(con *job.Console) (paths []string, err error) {
	for _, path := range f.Images {
		found := []string{path}
		if job.IsFolder(path) {
			var others []string
			found, others, err = imagefile.Find(path)
			if err != nil {
				return nil, err
			}
			warnUnknown(con, others)
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s: it has no %s files", path, imagefile.Formats)
		}
		paths = append(paths, found...)
	}
	return paths, nil
}

// Predict implements [job.Predictor].
func (k *Kind) Predict(ctx context.Context, req job.Request) error {
	paths, err := k.predict.files(req.Console)
	if err != nil {
		return err
	}
	return withClassifier(ctx, &req, func(eng *kiln.Engine, c *Classifier) error {
		return k.predict.label(ctx, req.Console, c, eng.Compile(c.Probabilities, req.Engine.Compile()...), paths)
	})
}

func (f *predictFlags) print(w io.Writer, path string, guesses []Guess) error {
	if f.JSON {
		return json.NewEncoder(w).Encode(struct {
			File string `json:"file"`
			Guess
			Top []Guess `json:"top"`
		}{path, guesses[0], guesses})
	}
	line := job.Quoted(path)
	for _, guess := range guesses {
		line += fmt.Sprintf("\t%s\t%.4f", job.Quoted(guess.Class), guess.Probability)
	}
	_, err := fmt.Fprintln(w, line)
	return err
}

// label prints a line for each file, in order.
func (f *predictFlags) label(
	ctx context.Context, con *job.Console, c *Classifier, program *kiln.Program, paths []string,
) error {
	result := errors.New("no image could be read")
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
			switch {
			case failures[i] == nil:
				result, err = nil,
					f.print(con.Stdout, path, c.rank(probabilities[i*len(c.Classes):])[:min(f.Top, len(c.Classes))])
			case f.Broken.SkipBroken:
				warnSkipped(con, failures[i])
			default:
				err = adviseSkipping(failures[i])
			}
			if err != nil {
				return err
			}
		}
	}
	return result
}

func (c *Classifier) rank(probabilities []float32) []Guess {
	guesses := make([]Guess, len(c.Classes))
	for i, class := range c.Classes {
		guesses[i] = Guess{class, probabilities[i]}
	}
	slices.SortStableFunc(guesses, func(a, b Guess) int { return cmp.Compare(b.Probability, a.Probability) })
	return guesses
}
