package data

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/imagefile"
)

var (
	imagesFile   = regexp.MustCompile(`images[-.]idx[34]-ubyte$|images\.npy$|^[xX]_.*\.npy$`)
	trainingFile = regexp.MustCompile(`train`)
	testFile     = regexp.MustCompile(`t10k|test`)
	labelsName   = strings.NewReplacer("images", "labels", "idx3", "idx1", "idx4", "idx1")
)

// unzipped returns the names of the folder's files as they would be after unzipping.
func (f folder) unzipped() []string {
	names := make([]string, len(f.files))
	for i, name := range f.files {
		names[i] = strings.TrimSuffix(name, ".gz")
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// plainOrZipped returns the path of a file, or of its gzipped form if there is only that.
func (f folder) plainOrZipped(name string) string {
	if !slices.Contains(f.files, name) && slices.Contains(f.files, name+".gz") {
		name += ".gz"
	}
	return f.join(name)
}

// openArrays reads the layouts that have one array of images and one of labels.
func openArrays(_ context.Context, f folder, c *config) (*Images, error) {
	wanted, other := trainingFile, testFile
	if c.test {
		wanted, other = other, wanted
	}
	names := slices.DeleteFunc(f.unzipped(), func(name string) bool { return !imagesFile.MatchString(name) })
	hasOther := slices.ContainsFunc(names, other.MatchString)
	names = slices.DeleteFunc(names, func(name string) bool { return !wanted.MatchString(name) })
	switch {
	case len(names) == 0 && hasOther:
		return nil, f.missingSet(c)
	case len(names) == 0:
		return nil, nil
	case len(names) > 1:
		return nil, fmt.Errorf("%s: it has both %s and %s; give each set a folder of its own",
			f.path, names[0], names[1])
	}
	parse, labels := parseIDX, labelsName.Replace(names[0])
	if strings.HasSuffix(labels, ".npy") {
		parse = parseNPY
	}
	if labels == names[0] {
		labels = string(labels[0]+'y'-'x') + labels[1:]
		if lower := strings.ToLower(labels[:1]) + labels[1:]; slices.Contains(f.unzipped(), lower) {
			labels = lower
		}
	}
	m, err := parseFile(f.plainOrZipped(names[0]), func(s *stream) (*Images, error) {
		a, err := parse(s)
		if err != nil {
			return nil, err
		}
		return imagesOf(a)
	})
	if err != nil {
		return nil, err
	}
	return parseFile(f.plainOrZipped(labels), func(s *stream) (*Images, error) {
		a, err := parse(s)
		if err != nil {
			return nil, err
		}
		return m, m.setLabels(a, names[0])
	})
}

// imagesOf takes bytes of shape [N, H, W], [N, C, H, W] or [N, H, W, C].
func imagesOf(a *kiln.Array) (*Images, error) {
	axes, interleaved := a.Shape(), false
	m := &Images{}
	switch {
	case a.DType() != kiln.Uint8:
		return nil, fmt.Errorf("its elements are %v, and pixels must be bytes from 0 to 255", a.DType())
	case len(axes) == 3:
		m.shape = imagefile.Shape{Channels: 1, Height: axes[1], Width: axes[2]}
	case len(axes) == 4 && (axes[3] == 1 || axes[3] == 3):
		m.shape, interleaved = imagefile.Shape{Channels: axes[3], Height: axes[1], Width: axes[2]}, axes[3] > 1
	case len(axes) == 4:
		m.shape = imagefile.Shape{Channels: axes[1], Height: axes[2], Width: axes[3]}
	default:
		return nil, fmt.Errorf("its shape is %v, and images have 3 axes or 4", axes)
	}
	if err := m.shape.Check(); err != nil {
		return nil, fmt.Errorf("its shape is %v: %w", axes, err)
	}
	all, err := kiln.Data[uint8](a)
	if err != nil {
		return nil, err
	}
	plane, mixed := m.shape.Height*m.shape.Width, []uint8(nil)
	for pixels := range slices.Chunk(all, m.shape.Size()) {
		if interleaved {
			mixed = append(mixed[:0], pixels...)
			for i, x := range mixed {
				pixels[i%3*plane+i/3] = x
			}
		}
		m.items = append(m.items, labelled{pixels: pixels})
	}
	return m, nil
}

// setLabels takes whole numbers of shape [N] or [N, 1].
func (m *Images) setLabels(a *kiln.Array, imagesName string) error {
	if n := len(m.items); !slices.Equal(a.Shape(), []int{n}) && !slices.Equal(a.Shape(), []int{n, 1}) {
		return fmt.Errorf("its shape is %v, but %s has %d images", a.Shape(), imagesName, n)
	}
	labels, err := kiln.Data[float64](a)
	for i, label := range labels {
		if !(label >= 0 && label < maxClasses) || label != float64(int32(label)) {
			return fmt.Errorf("label %d is %v, and must be a whole number from 0 to %d", i, label, maxClasses-1)
		}
		m.items[i].label = int32(label)
	}
	return err
}
