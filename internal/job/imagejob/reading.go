package imagejob

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// checkVaried refuses images that are all alike, from which nothing can be learnt.
func checkVaried(ctx context.Context, images *data.Images) error {
	var first []uint8
	for example, err := range images.Open(ctx, data.Epoch{}) {
		if err != nil {
			return err
		}
		pixels, err := kiln.Data[uint8](example[0])
		if err != nil {
			return err
		}
		if first == nil {
			first = pixels
		} else if !bytes.Equal(pixels, first) {
			return nil
		}
	}
	const problem = "the pixels of the training images are all the same, so nothing tells the classes apart"
	if images.Files().Transparent > 0 {
		return errors.New(problem + "; what is transparent is laid on white, which hides a white drawing")
	}
	return errors.New(problem)
}

// Reading returns the entries of a run's identity that count the images that are not plain. They cover every image,
// where [Digest] takes a sample. A count of 0 is left out, as all are from the first release's runs, which read only
// plain images rightly.
func Reading(images *data.Images) map[string]any {
	files := images.Files()
	counts := map[string]any{"turned": files.Turned, "transparent": files.Transparent, "other-kinds": files.OtherKinds}
	maps.DeleteFunc(counts, func(_ string, count any) bool { return count == 0 })
	return counts
}

var readingChanges = map[string]string{
	"turned":      "images set upright by their EXIF orientation, which kiln's first release ignored",
	"transparent": "images laid on white where they are transparent, which kiln's first release made black",
	"other-kinds": "WebP, GIF, BMP, TIFF and otherwise named images, which kiln's first release left out",
}

// ExplainReading puts a change in one of the entries of [Reading] into words. It returns any other change as it is.
func ExplainReading(change string) string {
	key, how, _ := strings.Cut(change, " ")
	if what, ok := readingChanges[key]; ok {
		return fmt.Sprintf("the number of %s, %s", what, strings.ReplaceAll(how, "not set", "0"))
	}
	return change
}
