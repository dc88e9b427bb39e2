package data

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/format/imagefile"
)

// cifar is a version of CIFAR's binary layout. A record is some bytes of labels, then the planes of an image.
type cifar struct {
	folder         string // that its archive unpacks to
	training, test *regexp.Regexp
	names          string // the file that names its classes
	labelBytes     int    // of which the last is used
	classes        int
}

var (
	cifarShape = imagefile.Shape{Channels: 3, Height: 32, Width: 32}
	cifars     = []cifar{
		{
			"cifar-10-batches-bin", regexp.MustCompile(`^data_batch_\d+\.bin$`),
			regexp.MustCompile(`^test_batch\.bin$`), "batches.meta.txt", 1, 10,
		},
		{
			"cifar-100-binary", regexp.MustCompile(`^train\.bin$`), regexp.MustCompile(`^test\.bin$`),
			"fine_label_names.txt", 2, 100,
		},
	}
)

func openCIFAR(ctx context.Context, f folder, c *config) (_ *Images, err error) {
	for _, version := range cifars {
		f := f
		if slices.Contains(f.folders, version.folder) {
			f.path = f.join(version.folder)
			f.files, f.folders, err = imagefile.List(f.path)
			if err != nil {
				return nil, err
			}
		}
		if names := f.unzipped(); slices.ContainsFunc(names, version.training.MatchString) ||
			slices.ContainsFunc(names, version.test.MatchString) {
			return version.open(ctx, f, c)
		}
	}
	return nil, nil
}

func (v cifar) open(ctx context.Context, f folder, c *config) (_ *Images, err error) {
	wanted := v.training
	if c.test {
		wanted = v.test
	}
	names := slices.DeleteFunc(f.unzipped(), func(name string) bool { return !wanted.MatchString(name) })
	if len(names) == 0 {
		return nil, f.missingSet(c)
	}
	m := &Images{shape: cifarShape}
	for _, name := range names {
		items, err := parseFile(f.plainOrZipped(name), v.parseRecords)
		if err != nil {
			return nil, err
		}
		m.items = append(m.items, items...)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	if slices.Contains(f.files, v.names) {
		m.classes, err = parseFile(f.join(v.names), v.parseNames)
		if err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (v cifar) parseRecords(s *stream) (items []labelled, _ error) {
	for {
		if more, err := s.more(); !more {
			return items, err
		}
		if s.offset >= maxArrayBytes {
			return nil, fmt.Errorf("it is over the limit of %d GiB", maxArrayBytes>>30)
		}
		if backend.CheckHostMemory(int64(s.offset+s.offset/2)) != nil {
			return nil, fmt.Errorf("after %d images it is too much for this machine's memory", len(items))
		}
		record, err := s.next(v.labelBytes+cifarShape.Size(), fmt.Sprint("image ", len(items)))
		if err != nil {
			return nil, err
		}
		label := record[v.labelBytes-1]
		if int(label) >= v.classes {
			return nil, fmt.Errorf("image %d has label %d, and CIFAR-%d's are 0 to %d",
				len(items), label, v.classes, v.classes-1)
		}
		items = append(items, labelled{label: int32(label), pixels: record[v.labelBytes:]})
	}
}

func (v cifar) parseNames(s *stream) (names []string, _ error) {
	text, err := io.ReadAll(io.LimitReader(s.r, 1<<20))
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		if name := strings.TrimSpace(line); name != "" && !slices.Contains(names, name) && len(names) <= v.classes {
			names = append(names, name)
		}
	}
	if len(names) != v.classes {
		return nil, fmt.Errorf("it must name %d different classes, one on each line", v.classes)
	}
	return names, nil
}
