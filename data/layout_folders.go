package data

import (
	"context"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/format/imagefile"
)

// openClassFolders reads the layout that has a folder of image files for each class.
func openClassFolders(ctx context.Context, f folder, c *config) (*Images, error) {
	training, err := f.set("train", "training")
	if err != nil {
		return nil, err
	}
	test, err := f.set("test", "testing", "val", "valid", "validation")
	if err != nil {
		return nil, err
	}
	if training.Classes == nil && test.Classes == nil {
		training, err = imagefile.ByClass(f.path)
		if err != nil {
			return nil, err
		}
		if training.Classes == nil {
			return nil, withUnknown(f.unknownLayout(), training.Others)
		}
	}
	found := training
	if c.test {
		found = test
	}
	switch {
	case found.Classes == nil:
		return nil, withUnknown(f.missingSet(c), found.Others)
	case len(found.Classes) > maxClasses:
		return nil, fmt.Errorf("%s: it has %d classes, and the limit is %d", f.path, len(found.Classes), maxClasses)
	}
	m := &Images{
		classes: found.Classes,
		files:   FileReport{Unknown: found.Others, Unlabelled: found.Loose, EmptyFolders: found.Empty},
	}
	for label, paths := range found.Images {
		for _, path := range paths {
			m.items = append(m.items, labelled{label: int32(label), path: path})
		}
	}
	return m, m.decode(ctx, c)
}

// withUnknown adds, to the error for finding no images, the files that were found in their place.
func withUnknown(err error, paths []string) error {
	if len(paths) == 0 {
		return err
	}
	return fmt.Errorf("%w (files that are not %s: %d, such as %q)", err, imagefile.Formats, len(paths), paths[0])
}

// set lists the first of some subfolders that holds folders of classes. One that holds only images is not a set,
// but a class: of trains, say. The files in the folders of those that it passes over count as left out.
func (f folder) set(names ...string) (found imagefile.Listing, err error) {
	for _, name := range names {
		if found.Classes != nil || !slices.Contains(f.folders, name) {
			continue
		}
		passed := found.Others
		found, err = imagefile.ByClass(f.join(name))
		if err != nil {
			return found, err
		}
		found.Others = slices.Concat(passed, found.Others)
	}
	return found, nil
}

// decode chooses a shape, reads every file, and keeps the pixels of as many as the cache holds.
func (m *Images) decode(ctx context.Context, c *config) error {
	if err := m.measure(ctx, c); err != nil {
		return err
	}
	kept, failures := c.memory/int64(m.shape.Size()), make([]error, len(m.items))
	traits := make([]imagefile.Traits, len(m.items))
	err := feed.Parallel(ctx, len(m.items), func(i int) error {
		pixels, found, err := imagefile.Read(m.items[i].path, m.shape)
		traits[i] = found
		if err != nil {
			failures[i] = fmt.Errorf("%w: %w", ErrBrokenImage, err)
		} else if int64(i) < kept {
			m.items[i].pixels = pixels
		}
		if c.skip != nil {
			return nil
		}
		return failures[i]
	})
	if err != nil {
		return err
	}
	sound := m.items[:0]
	for i, item := range m.items {
		if failures[i] != nil {
			c.skip(failures[i])
		} else {
			sound = append(sound, item)
			m.files.count(traits[i])
		}
	}
	m.items = sound
	return nil
}

func (r *FileReport) count(t imagefile.Traits) {
	if t.Turned {
		r.Turned++
	}
	if t.Transparent {
		r.Transparent++
	}
	if t.OtherKind {
		r.OtherKinds++
	}
}

// measure sets the shape, from the options and, where those leave a choice, the files' headers.
func (m *Images) measure(ctx context.Context, c *config) error {
	m.shape = c.shape
	if m.shape.Size() > 0 {
		return nil
	}
	paths := make([]string, len(m.items))
	for i, item := range m.items {
		paths[i] = item.path
	}
	own, err := imagefile.MeasureAll(ctx, paths)
	if len(own) == 0 {
		// Every file is broken, and decoding will say how.
		own = append(own, imagefile.Shape{Channels: 1, Height: 1, Width: 1})
	}
	m.shape = c.shapeFor(own)
	return err
}
