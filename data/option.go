package data

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/optset"
)

// An Option configures a source. Each function lists the options that it has, and any other is an error.
type Option optset.Option[config]

// config holds what options set. A count of 0 was not given.
type config struct {
	window, stride      int
	parallel, dropShort bool
	pads                []padding
	buckets             []int

	test    bool
	shape   imagefile.Shape
	maxSide int
	classes []string
	skip    func(error)
	memory  int64
}

func configure(function string, opts []Option, allowed ...string) (*config, error) {
	c := &config{memory: 4 << 30}
	if err := optset.Apply(c, function, opts, allowed...); err != nil {
		return nil, err
	}
	for i, pad := range c.pads {
		if slices.ContainsFunc(c.pads[:i], func(p padding) bool { return p.array == pad.array }) {
			return nil, fmt.Errorf("%s: Pad: it is given twice for array %d", function, pad.array)
		}
	}
	return c, nil
}

var option = optset.New[Option, config]

// Window makes [Shuffle] read n tuples at a time, and mix only those, whatever its source is.
func Window(n int) Option {
	return option("Window", optset.Positive(n), func(c *config) { c.window = n })
}

// Parallel makes [FromSlice] load examples on every processor, a few hundred ahead. Their order stays the same.
func Parallel() Option { return option("Parallel", nil, func(c *config) { c.parallel = true }) }

// Stride sets how many tokens apart the windows of [FromTokens] start. The default is their length.
func Stride(n int) Option {
	return option("Stride", optset.Positive(n), func(c *config) { c.stride = n })
}

// DropShort makes [Batch] leave out a last batch that is not full, which saves compiling a step for it.
func DropShort() Option { return option("DropShort", nil, func(c *config) { c.dropShort = true }) }

// Pad lets one of each example's arrays, counted from 0, vary in the length of its first axis. [Batch] extends it
// with fill, and adds an array to the end of the batch: the true lengths, as Int32. Several arrays can be padded,
// and their lengths come in the order of the options.
func Pad(array int, fill float64) Option {
	return option("Pad", optset.Require(array >= 0, "there is no array %d: they count from 0", array),
		func(c *config) { c.pads = append(c.pads, padding{array, fill}) })
}

// Buckets sets the lengths to which [Pad] extends: a batch takes the shortest that holds all its examples, and one
// that fits in none is an error. Each length costs a compile. The default is the powers of two from 8 up.
func Buckets(lengths ...int) Option {
	sorted := slices.Sorted(slices.Values(lengths))
	invalid := errors.New("there are no lengths")
	if len(sorted) > 0 {
		invalid = optset.Positive(sorted[0])
	}
	return option("Buckets", invalid, func(c *config) { c.buckets = sorted })
}

// TestSet makes [OpenImages] read the test files in place of the training files.
func TestSet() Option { return option("TestSet", nil, func(c *config) { c.test = true }) }

// ImageSize makes [OpenImages] fit every image to a height and a width, each at most 8,192, as [ReadImage] does.
func ImageSize(height, width int) Option {
	return option("ImageSize", imagefile.Shape{Channels: 1, Height: height, Width: width}.Check(),
		func(c *config) { c.shape.Height, c.shape.Width = height, width })
}

func init() {
	bridge.ImageShape = func(shape any) any {
		s := shape.(imagefile.Shape)
		return option("shape", s.Check(), func(c *config) { c.shape = s })
	}
}

// MaxSide limits the height and the width that [OpenImages] chooses when there is no [ImageSize]. The default is 224.
func MaxSide(n int) Option {
	return option("MaxSide", imagefile.Shape{Channels: 1, Height: n, Width: n}.Check(),
		func(c *config) { c.maxSide = n })
}

// Channels makes [OpenImages] convert every image to grey, for 1, or to red, green and blue, for 3.
func Channels(n int) Option {
	return option("Channels", imagefile.Shape{Channels: n, Height: 1, Width: 1}.Check(),
		func(c *config) { c.shape.Channels = n })
}

// Classes makes [OpenImages] label each image by the position of its class among these names, such as those that a
// model was trained on. An image of any other class is an error.
func Classes(names ...string) Option {
	names = slices.Clone(names)
	distinct := len(slices.Compact(slices.Sorted(slices.Values(names)))) == len(names)
	invalid := cmp.Or(optset.Require(len(names) > 0, "there are no names"),
		optset.Require(distinct, "a name is given twice"))
	return option("Classes", invalid, func(c *config) { c.classes = names })
}

// SkipBroken makes [OpenImages] leave out the image files that cannot be read. Before it returns, it calls
// report with the error of each, in order.
func SkipBroken(report func(error)) Option {
	return option("SkipBroken", optset.Require(report != nil, "the function is nil"),
		func(c *config) { c.skip = report })
}

// CacheLimit sets how many bytes of decoded image files [OpenImages] keeps. The rest are decoded again in
// each epoch. The default is 4 GiB.
func CacheLimit(bytes int64) Option {
	return option("CacheLimit", optset.Require(bytes >= 0, "%d is negative", bytes),
		func(c *config) { c.memory = bytes })
}
