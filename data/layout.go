package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/format/imagefile"
)

const (
	defaultMaxSide = 224
	maxClasses     = 100_000
)

var (
	// ErrNoTestSet is the cause of the error that [OpenImages] returns under [TestSet] if there are no test files.
	ErrNoTestSet = errors.New("it has no test files")
	// ErrBrokenImage is the cause of the error for a file that [SkipBroken] would leave out.
	ErrBrokenImage = errors.New("broken image")

	errNoTrainingSet = errors.New("it has test files, but no training files")
)

// folder is what a layout is recognised by.
type folder struct {
	path           string
	files, folders []string
}

func (f folder) join(name string) string { return filepath.Join(f.path, name) }

// missingSet is the error for a layout that lacks the set that was asked for.
func (f folder) missingSet(c *config) error {
	if c.test {
		return fmt.Errorf("%s: %w", f.path, ErrNoTestSet)
	}
	return fmt.Errorf("%s: %w", f.path, errNoTrainingSet)
}

func (f folder) unknownLayout() error {
	return fmt.Errorf("%s: it has no images in a known layout: IDX files such as train-images-idx3-ubyte.gz, "+
		"x_train.npy and y_train.npy, CIFAR's binary files, or a folder of images for each class", f.path)
}

// OpenImages reads the training set in a folder of one of these layouts, of which the first three may be gzipped:
//
//   - IDX, as MNIST's: train-images-idx3-ubyte and train-labels-idx1-ubyte, and for testing t10k-* or test-*.
//   - NumPy: x_train.npy and y_train.npy, or train_images.npy and train_labels.npy, and likewise for test.
//   - The binary versions of CIFAR-10 and CIFAR-100, with the fine labels.
//   - A folder for each class, with images at any depth. Classes are numbered in the order of their names.
//     These folders may be inside train, beside test or, failing that, val, valid or validation.
//     An image is a file that [ReadImage] knows by its first bytes, or that is named as one. [Images.Files] names the
//     files that are left out.
//
// Images of one size keep it. Those of several become squares, of the median of their shorter sides. Either size is
// then limited by [MaxSide]. They have one channel if all are grey, and otherwise three. There can be 100,000 classes.
//
// Every file is read, on every processor, before OpenImages returns, so that a broken one is found before training
// starts. Its options are [TestSet], [ImageSize], [MaxSide], [Channels], [Classes], [SkipBroken] and [CacheLimit].
func OpenImages(ctx context.Context, dir string, opts ...Option) (*Images, error) {
	c, err := configure("OpenImages", opts, "TestSet", "ImageSize", "MaxSide", "Channels", "Classes",
		"SkipBroken", "CacheLimit", "shape")
	if err != nil {
		return nil, err
	}
	if c.maxSide != 0 && c.shape.Height != 0 {
		return nil, errors.New("OpenImages: give ImageSize or MaxSide, not both")
	}
	f := folder{path: dir}
	f.files, f.folders, err = imagefile.List(dir)
	if err != nil {
		return nil, err
	}
	// Each returns nothing for a folder of another layout.
	for _, open := range []func(context.Context, folder, *config) (*Images, error){
		openArrays, openCIFAR, openClassFolders,
	} {
		switch m, err := open(ctx, f, c); {
		case err != nil:
			return nil, err
		case m != nil && m.Len() == 0:
			return nil, fmt.Errorf("%s: it has no images that can be read", dir)
		case m != nil:
			if err := m.relabel(c.classes); err != nil {
				return nil, fmt.Errorf("%s: %w", dir, err)
			}
			return m, m.fit(ctx, c.shapeFor([]imagefile.Shape{m.shape}))
		}
	}
	return nil, f.unknownLayout()
}

// shapeFor chooses one shape for images of these, of which there is at least one.
func (c *config) shapeFor(own []imagefile.Shape) imagefile.Shape {
	s := imagefile.Common(own, cmp.Or(c.maxSide, defaultMaxSide))
	return imagefile.Shape{
		Channels: cmp.Or(c.shape.Channels, s.Channels), Height: cmp.Or(c.shape.Height, s.Height),
		Width: cmp.Or(c.shape.Width, s.Width), Resize: c.shape.Resize,
	}
}

// fit gives images whose pixels are all in memory another shape.
func (m *Images) fit(ctx context.Context, to imagefile.Shape) error {
	from := m.shape
	m.shape = to
	if from == to {
		return ctx.Err()
	}
	if size := int64(len(m.items)) * int64(to.Size()); backend.CheckHostMemory(size) != nil {
		return fmt.Errorf("%d images of %d x %d take %d MiB, which is more than this machine's memory; "+
			"choose a smaller size", len(m.items), to.Height, to.Width, size>>20)
	}
	return feed.Parallel(ctx, len(m.items), func(i int) error {
		m.items[i].pixels = to.Fit(from.Image(m.items[i].pixels))
		return nil
	})
}

// relabel numbers the classes by the given names, if there are any. Where the files name no classes, they are named
// by their numbers, unless the given names are words: then the numbers are positions among those.
func (m *Images) relabel(given []string) error {
	if m.classes == nil {
		last := slices.MaxFunc(m.items, func(a, b labelled) int { return cmp.Compare(a.label, b.label) })
		for label := range int(last.label) + 1 {
			m.classes = append(m.classes, strconv.Itoa(label))
		}
		if !slices.ContainsFunc(given, isNumber) {
			copy(m.classes, given)
		}
	}
	if given == nil {
		return nil
	}
	labels := make(map[string]int32, len(given))
	for label, name := range given {
		labels[name] = int32(label)
	}
	for i, item := range m.items {
		label, known := labels[m.classes[item.label]]
		if !known {
			return fmt.Errorf("its class %q is not one of the %d that are known, such as %q",
				m.classes[item.label], len(given), given[0])
		}
		m.items[i].label = label
	}
	m.classes = given
	return nil
}

func isNumber(name string) bool {
	_, err := strconv.Atoi(name)
	return err == nil
}
