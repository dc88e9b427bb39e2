package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/format/imagefile"
)

// Images is a set of labelled images of one shape. It is a [Source] of examples of two arrays: the pixels, as Uint8
// [channels, height, width], and the label, as an Int32 scalar.
type Images struct {
	shape   imagefile.Shape
	classes []string
	items   []labelled
	files   FileReport
}

// FileReport says what [OpenImages] made of the files in a folder for each class. It is empty for other layouts.
type FileReport struct {
	// The paths of what was left out, apart from what is hidden or goes to [SkipBroken].
	Unknown      []string // files that are not of a format that [ReadImage] reads
	Unlabelled   []string // files beside the classes' folders
	EmptyFolders []string // folders that would be classes if they held an image

	// The numbers of images that were not plain.
	Turned      int // set upright by their orientation
	Transparent int // laid on white
	OtherKinds  int // in a format other than PNG or JPEG, or with a name that does not end as theirs do
}

// labelled is one image: its pixels or, if those are not kept, the path of its file.
type labelled struct {
	label  int32
	pixels []uint8
	path   string
}

// Len returns the number of images.
func (m *Images) Len() int { return len(m.items) }

// Shape returns the shape of every image.
func (m *Images) Shape() (channels, height, width int) {
	return m.shape.Channels, m.shape.Height, m.shape.Width
}

// Classes returns the name of each label. Where the files give no names, they are "0", "1" and so on.
func (m *Images) Classes() []string { return slices.Clone(m.classes) }

// Files reports on the files that the images came from, and on those that were left out. Both parts of a
// [Images.Split] have the report of the whole.
func (m *Images) Files() FileReport {
	r := m.files
	r.Unknown, r.Unlabelled = slices.Clone(r.Unknown), slices.Clone(r.Unlabelled)
	r.EmptyFolders = slices.Clone(r.EmptyFolders)
	return r
}

// Labels returns the label of each image, in order. It decodes none.
func (m *Images) Labels() []int {
	labels := make([]int, len(m.items))
	for i, item := range m.items {
		labels[i] = int(item.label)
	}
	return labels
}

// Open implements [Source].
func (m *Images) Open(ctx context.Context, e Epoch) iter.Seq2[[]*kiln.Array, error] {
	return m.examples().Open(ctx, e)
}

func (m *Images) examples() Source {
	if m == nil {
		return broken(errors.New("the images are nil"))
	}
	onDisk := slices.ContainsFunc(m.items, func(item labelled) bool { return item.pixels == nil })
	return indexed{n: len(m.items), parallel: onDisk, read: func(i int) (_ []*kiln.Array, err error) {
		item := m.items[i]
		if item.pixels == nil {
			item.pixels, _, err = imagefile.Read(item.path, m.shape)
			if err != nil {
				return nil, err
			}
		}
		return []*kiln.Array{planes(item.pixels, m.shape), kiln.Scalar(item.label)}, nil
	}}
}

func planes(pixels []uint8, s imagefile.Shape) *kiln.Array {
	return kiln.NewArray(pixels, s.Channels, s.Height, s.Width)
}

// Split holds out n of the images, drawn from each class in proportion to its size. It draws the same ones each time.
// Both parts keep their order, and share their pixels with m.
func (m *Images) Split(n int) (rest, held *Images, err error) {
	total := len(m.items)
	if n < 1 || n >= total {
		return nil, nil, fmt.Errorf("cannot hold out %d of %d images: each part needs at least one", n, total)
	}
	order := feed.Epoch{}.Order(total, true)
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(m.items[i].label, m.items[j].label) })
	chosen := make([]bool, total)
	for i := range n {
		chosen[order[(2*i+1)*total/(2*n)]] = true
	}
	rest = &Images{shape: m.shape, classes: m.classes, files: m.files}
	held = new(*rest)
	for i, item := range m.items {
		if chosen[i] {
			held.items = append(held.items, item)
		} else {
			rest.items = append(rest.items, item)
		}
	}
	return rest, held, nil
}

// ReadImage decodes a PNG, JPEG, WebP, GIF, BMP or TIFF, of up to 512 MiB and 134 million pixels, to Uint8 [channels,
// height, width]. Of several frames or pages it reads the first. It sets the image upright by its EXIF orientation, and
// lays what is transparent on white. Then it takes the largest middle part that has those proportions, and scales it
// bilinearly, with antialiasing. One channel is grey, and three are red, green and blue.
func ReadImage(r io.Reader, channels, height, width int) (*kiln.Array, error) {
	shape := imagefile.Shape{Channels: channels, Height: height, Width: width}
	if err := shape.Check(); err != nil {
		return nil, fmt.Errorf("ReadImage: %w", err)
	}
	if r == nil {
		return nil, errors.New("ReadImage: the reader is nil")
	}
	pixels, _, err := imagefile.Decode(r, shape)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", nameOf(r, "ReadImage"), err)
	}
	return planes(pixels, shape), nil
}
