package imagejob

import (
	"bytes"
	"context"
	"errors"

	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/job"
)

// checkVaried refuses images that are all alike, from which nothing can be learnt.
func checkVaried(ctx context.Context, images *data.Images) error {
	var first []uint8
	alike := true
	err := eachImage(ctx, images, data.Epoch{}, func(pixels []uint8, _ int32) bool {
		if first == nil {
			first = pixels
		}
		alike = bytes.Equal(pixels, first)
		return alike
	})
	if err != nil || !alike {
		return err
	}
	const problem = "the pixels of the training images are all the same, so nothing tells the classes apart"
	if images.Files().Transparent > 0 {
		return errors.New(problem + "; what is transparent is laid on white, which hides a white drawing")
	}
	return errors.New(problem)
}

// readingInputs returns the entries of a run's identity that count the images that are not plain. They cover every
// image, where [Digest] takes a sample. A count of 0 is left out, as all are from the first release's runs, which read
// only plain images rightly.
func readingInputs(images *data.Images) map[string]job.Input {
	input := func(count int, which string) job.Input {
		in := job.Input{Name: "the number of " + which + ","}
		if count > 0 {
			in.Value = count
		}
		return in
	}
	files := images.Files()
	return map[string]job.Input{
		"turned": input(files.Turned,
			"images set upright by their EXIF orientation, which kiln's first release ignored"),
		"transparent": input(files.Transparent,
			"images laid on white where they are transparent, which kiln's first release made black"),
		"other-kinds": input(files.OtherKinds,
			"WebP, GIF, BMP, TIFF and otherwise named images, which kiln's first release left out"),
	}
}
