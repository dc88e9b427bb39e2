package imagejob

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/job"

	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/format/imagefile"
)

// brokenFlags are embedded by the commands that read image files.
type brokenFlags struct {
	SkipBroken bool `vary:"" help:"Name each image that cannot be read, and go on without it."`
}

func warnSkipped(con *job.Console, err error) {
	if errors.Is(err, data.ErrBrokenImage) {
		con.Log.Warn("skipping a " + err.Error())
	} else {
		con.Log.Warn("skipping " + err.Error())
	}
}

// adviseSkipping adds the remedy to the error for a broken image.
func adviseSkipping(err error) error {
	if errors.Is(err, data.ErrBrokenImage) {
		return fmt.Errorf("%w; --skip-broken leaves such files out", err)
	}
	return err
}

// warnLeftOut counts some paths, and names the first few.
func warnLeftOut(con *job.Console, paths []string, why string) {
	const named = 10
	if len(paths) == 0 {
		return
	}
	var names []string
	for _, path := range paths[:min(len(paths), named)] {
		names = append(names, job.Quoted(path))
	}
	if len(paths) > named {
		names = append(names, fmt.Sprintf("and %d more", len(paths)-named))
	}
	con.Log.Warn(fmt.Sprintf("leaving out %s %s: %s", job.Counted(len(paths), "files"), why, strings.Join(names, ", ")))
}

// warnUnknown has a line for each ending, so that a thousand notes do not hide one photo.
func warnUnknown(con *job.Console, paths []string) {
	byEnding := map[string][]string{}
	for _, path := range paths {
		ending := strings.ToLower(filepath.Ext(path))
		byEnding[ending] = append(byEnding[ending], path)
	}
	for _, ending := range slices.Sorted(maps.Keys(byEnding)) {
		warnLeftOut(con, byEnding[ending], "of a format other than "+imagefile.Formats)
	}
}

// fitTo is the option that gives every image a shape.
func fitTo(s imagefile.Shape) data.Option { return bridge.ImageShape(s).(data.Option) }

// openImages opens a set of images, and says what it holds.
func (f brokenFlags) openImages(
	ctx context.Context, con *job.Console, label, dir string, opts ...data.Option,
) (_ *data.Images, skipped int, _ error) {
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
	files := images.Files()
	warnUnknown(con, files.Unknown)
	warnLeftOut(con, files.Unlabelled, "outside the classes' folders")
	for _, folder := range files.EmptyFolders {
		con.Log.Warn(fmt.Sprintf("%s has no images, so it is not a class", job.Quoted(folder)))
	}
	if skipped > 0 {
		con.Log.Warn(fmt.Sprintf("skipping %d of %d images", skipped, skipped+images.Len()))
	}
	channels, height, width := images.Shape()
	classes := slices.Compact(slices.Sorted(slices.Values(images.Labels()))) // Classes may be a network's
	con.Printf("%s: %s of %d x %d x %d, in %s",
		label, job.Counted(images.Len(), "images"), channels, height, width, job.Counted(len(classes), "classes"))
	return images, skipped, nil
}
