package data

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/optset"
)

// An Option configures a source. Each function lists the options that it has, and any other is an error.
type Option struct{ o optset.Option[config] }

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

func option(name string, set func(*config) error) Option { return Option{optset.New(name, set)} }

func configure(function string, opts []Option, allowed ...string) (*config, error) {
	c := &config{memory: 4 << 30}
	for _, opt := range opts {
		if err := opt.o.Apply(c, function, allowed...); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Window makes [Shuffle] read n tuples at a time, and mix only those, whatever its source is.
func Window(n int) Option {
	return option("Window", func(c *config) error {
		c.window = n
		return optset.Positive(n)
	})
}

// Parallel makes [FromSlice] load examples on every processor, a few hundred ahead. Their order stays the same.
func Parallel() Option {
	return option("Parallel", func(c *config) error {
		c.parallel = true
		return nil
	})
}

// Stride sets how many tokens apart the windows of [FromTokens] start. The default is their length.
func Stride(n int) Option {
	return option("Stride", func(c *config) error {
		c.stride = n
		return optset.Positive(n)
	})
}

// DropShort makes [Batch] leave out a last batch that is not full, which saves compiling a step for it.
func DropShort() Option {
	return option("DropShort", func(c *config) error {
		c.dropShort = true
		return nil
	})
}

// Pad lets one of each example's arrays, counted from 0, vary in the length of its first axis. [Batch] extends it
// with fill, and adds an array to the end of the batch: the true lengths, as Int32. Several arrays can be padded,
// and their lengths come in the order of the options.
func Pad(array int, fill float64) Option {
	return option("Pad", func(c *config) error {
		if array < 0 {
			return fmt.Errorf("there is no array %d: they count from 0", array)
		}
		if slices.ContainsFunc(c.pads, func(p padding) bool { return p.array == array }) {
			return fmt.Errorf("it is given twice for array %d", array)
		}
		c.pads = append(c.pads, padding{array, fill})
		return nil
	})
}

// Buckets sets the lengths to which [Pad] extends: a batch takes the shortest that holds all its examples, and one
// that fits in none is an error. Each length costs a compile. The default is the powers of two from 8 up.
func Buckets(lengths ...int) Option {
	sorted := slices.Sorted(slices.Values(lengths))
	return option("Buckets", func(c *config) error {
		if c.buckets = sorted; len(sorted) == 0 {
			return errors.New("there are no lengths")
		}
		return optset.Positive(sorted[0])
	})
}

// TestSet makes [OpenImages] read the test files in place of the training files.
func TestSet() Option {
	return option("TestSet", func(c *config) error {
		c.test = true
		return nil
	})
}

// ImageSize makes [OpenImages] fit every image to a height and a width, each at most 8,192, as [ReadImage] does.
func ImageSize(height, width int) Option {
	return option("ImageSize", func(c *config) error {
		c.shape.Height, c.shape.Width = height, width
		return imagefile.Shape{Channels: 1, Height: height, Width: width}.Check()
	})
}

// MaxSide limits the height and the width that [OpenImages] chooses when there is no [ImageSize]. The default is 224.
func MaxSide(n int) Option {
	return option("MaxSide", func(c *config) error {
		c.maxSide = n
		return imagefile.Shape{Channels: 1, Height: n, Width: n}.Check()
	})
}

// Channels makes [OpenImages] convert every image to grey, for 1, or to red, green and blue, for 3.
func Channels(n int) Option {
	return option("Channels", func(c *config) error {
		c.shape.Channels = n
		return imagefile.Shape{Channels: n, Height: 1, Width: 1}.Check()
	})
}

// Classes makes [OpenImages] label each image by the position of its class among these names, such as those that a
// model was trained on. An image of any other class is an error.
func Classes(names ...string) Option {
	names = slices.Clone(names)
	return option("Classes", func(c *config) error {
		if c.classes = names; len(names) == 0 {
			return errors.New("there are no names")
		}
		if len(slices.Compact(slices.Sorted(slices.Values(names)))) != len(names) {
			return errors.New("a name is given twice")
		}
		return nil
	})
}

// SkipBroken makes [OpenImages] leave out the image files that cannot be read. Before it returns, it calls
// report with the error of each, in order.
func SkipBroken(report func(error)) Option {
	return option("SkipBroken", func(c *config) error {
		if c.skip = report; report == nil {
			return errors.New("the function is nil")
		}
		return nil
	})
}

// CacheLimit sets how many bytes of decoded image files [OpenImages] keeps. The rest are decoded again in
// each epoch. The default is 4 GiB.
func CacheLimit(bytes int64) Option {
	return option("CacheLimit", func(c *config) error {
		if c.memory = bytes; bytes < 0 {
			return fmt.Errorf("%d is negative", bytes)
		}
		return nil
	})
}
