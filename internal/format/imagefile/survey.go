package imagefile

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/internal/feed"
)

// Listing is what a folder of classes holds.
type Listing struct {
	Classes []string   // the names of its folders that hold images
	Images  [][]string // the paths in each of those
	// The paths of what is left out: files in its folders that are not images, files beside its folders, and folders
	// with no images.
	Others, Loose, Empty []string
}

// ByClass lists a folder that has a folder of images for each class.
func ByClass(dir string) (l Listing, err error) {
	files, folders, err := List(dir)
	if err != nil {
		return Listing{}, err
	}
	for _, name := range files {
		l.Loose = append(l.Loose, filepath.Join(dir, name))
	}
	for _, name := range folders {
		images, others, err := Find(filepath.Join(dir, name))
		if err != nil {
			return Listing{}, err
		}
		l.Others = append(l.Others, others...)
		if len(images) > 0 {
			l.Classes, l.Images = append(l.Classes, name), append(l.Images, images)
		} else {
			l.Empty = append(l.Empty, filepath.Join(dir, name))
		}
	}
	return l, nil
}

// MeasureAll returns the own shapes of the files whose headers can be read.
func MeasureAll(ctx context.Context, paths []string) ([]Shape, error) {
	own := make([]Shape, len(paths))
	err := feed.Parallel(ctx, len(own), func(i int) error {
		own[i] = Measure(paths[i])
		return nil
	})
	return slices.DeleteFunc(own, func(s Shape) bool { return s == Shape{} }), err
}

// Common chooses one shape for images of these, of which there is at least one. Those of one size keep it, and others
// become squares of the median of their shorter sides. Either is then shrunk until no side is over the limit.
func Common(own []Shape, limit int) Shape {
	s, alike, sides := own[0], true, make([]int, len(own))
	for i, other := range own {
		s.Channels, sides[i] = max(s.Channels, other.Channels), min(other.Height, other.Width)
		alike = alike && other.Height == s.Height && other.Width == s.Width
	}
	if !alike {
		slices.Sort(sides)
		s.Height, s.Width = sides[len(sides)/2], sides[len(sides)/2]
	}
	if longer := max(s.Height, s.Width); longer > limit {
		s.Height, s.Width = max(s.Height*limit/longer, 1), max(s.Width*limit/longer, 1)
	}
	return s
}
