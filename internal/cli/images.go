package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/kiln/kiln/data"
)

// brokenFlags are embedded by the commands that read image files.
type brokenFlags struct {
	SkipBroken bool `help:"Name each PNG or JPEG that cannot be read, and go on without it."`
}

func warnSkipped(con *console, err error) {
	if errors.Is(err, data.ErrBrokenImage) {
		con.log.Warn("skipping a " + err.Error())
	} else {
		con.log.Warn("skipping " + err.Error())
	}
}

// adviseSkipping adds the remedy to the error for a broken image.
func adviseSkipping(err error) error {
	if errors.Is(err, data.ErrBrokenImage) {
		return fmt.Errorf("%w; --skip-broken leaves such files out", err)
	}
	return err
}

// openImages opens a set of images, and says what it holds.
func (f brokenFlags) openImages(ctx context.Context, con *console, label, dir string, opts ...data.Option) (_ *data.Images, skipped int, _ error) {
	if f.SkipBroken {
		opts = append(opts, data.SkipBroken(func(err error) {
			skipped++
			warnSkipped(con, err)
		}))
	}
	images, err := data.OpenImages(ctx, dir, opts...)
	if err != nil {
		return nil, 0, adviseSkipping(err)
	}
	if skipped > 0 {
		con.log.Warn(fmt.Sprintf("skipping %d of %d images", skipped, skipped+images.Len()))
	}
	channels, height, width := images.Shape()
	con.printf("%s: %d images of %d x %d x %d, in %d classes", label, images.Len(), channels, height, width, len(images.Classes()))
	return images, skipped, nil
}
