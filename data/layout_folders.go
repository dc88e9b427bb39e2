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
	if training == nil && test == nil {
		if training, err = f.classes(); training == nil {
			return nil, err
		}
	}
	m := training
	if c.test {
		m = test
	}
	if m == nil {
		return nil, f.missingSet(c)
	}
	return m, m.decode(ctx, c)
}

// set lists the first of some subfolders that holds folders of classes. One that holds only images is not a set,
// but a class: of trains, say.
func (f folder) set(names ...string) (*Images, error) {
	for _, name := range names {
		if !slices.Contains(f.folders, name) {
			continue
		}
		if m, err := (folder{path: f.join(name)}).classes(); m != nil || err != nil {
			return m, err
		}
	}
	return nil, nil
}

// classes lists the image files of each subfolder that has any. It returns nil if none has.
func (f folder) classes() (*Images, error) {
	classes, files, err := imagefile.ByClass(f.path)
	if err != nil {
		return nil, err
	}
	m := &Images{classes: classes}
	for label, paths := range files {
		for _, path := range paths {
			m.items = append(m.items, labelled{label: int32(label), path: path})
		}
	}
	switch {
	case len(m.classes) > maxClasses:
		return nil, fmt.Errorf("%s: it has %d classes, and the limit is %d", f.path, len(m.classes), maxClasses)
	case len(m.classes) == 0:
		return nil, nil
	}
	return m, nil
}

// decode chooses a shape, reads every file, and keeps the pixels of as many as the cache holds.
func (m *Images) decode(ctx context.Context, c *config) error {
	if err := m.measure(ctx, c); err != nil {
		return err
	}
	kept, failures := c.memory/int64(m.shape.Size()), make([]error, len(m.items))
	err := feed.Parallel(ctx, len(m.items), func(i int) error {
		pixels, err := imagefile.Read(m.items[i].path, m.shape)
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
		}
	}
	m.items = sound
	return nil
}

// measure sets the shape, from the options and, where those leave a choice, the files' headers.
func (m *Images) measure(ctx context.Context, c *config) error {
	if m.shape = c.shape; m.shape.Size() > 0 {
		return nil
	}
	paths := make([]string, len(m.items))
	for i, item := range m.items {
		paths[i] = item.path
	}
	own, err := imagefile.MeasureAll(ctx, paths)
	if len(own) == 0 {
		own = append(own, imagefile.Shape{Channels: 1, Height: 1, Width: 1}) // every file is broken, and decoding will say how
	}
	m.shape = c.shapeFor(own)
	return err
}
