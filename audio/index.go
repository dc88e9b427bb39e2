package audio

import (
	"hash/crc32"
	"io/fs"
	"os"
	"sort"
	"sync"
)

const leastMarkSpacing, mostMarks = 256 << 10, 8192

// An Index remembers where some frames of one MP3 file lie, so that each [Segment] need not count them from the start.
// It grows as segments are read, by about 80 bytes for each 256 KiB of the file, and to under 1 MiB. It starts again if
// the file is replaced, or if its size or its time of modification changes.
//
// The zero Index is ready for [Indexed]. Any number of goroutines can share it. It must not be copied after use.
type Index struct {
	mu    sync.Mutex
	table *markTable
}

// Indexed reaches a [Segment] through an index, and adds to that. The samples are the same. It has no effect on other
// formats than MP3, which need none, or on a reader that is not an [os.File].
func Indexed(index *Index) Option {
	return Option{func(c *config) error {
		c.index = index
		return nil
	}}
}

// A markTable holds the marks of one version of a file.
type markTable struct {
	file    fs.FileInfo
	base    int64 // Where the recording starts in it.
	spacing int64 // The least number of bytes from one mark to the next.

	mu    sync.Mutex
	marks []mp3Mark // In order.
}

// An mp3Mark is the state of a decoder that has counted the frames before a byte.
type mp3Mark struct {
	offset, pos, frames int64
	summary             mp3Summary
	reservoir           int    // Only its size.
	checksum            uint32 // Of the bytes that follow.
}

// tableFor returns the marks of the file as it now is, or nil if there is no telling whether it has changed.
func (x *Index) tableFor(src *source) *markTable {
	file, ok := src.seeker.(*os.File)
	if x == nil || !ok {
		return nil
	}
	now, err := file.Stat()
	if err != nil || !now.Mode().IsRegular() {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	t := x.table
	if t == nil || t.base != src.base || !os.SameFile(t.file, now) || t.file.Size() != now.Size() ||
		!t.file.ModTime().Equal(now.ModTime()) {
		x.table = &markTable{file: now, base: src.base, spacing: max(leastMarkSpacing, now.Size()/mostMarks)}
	}
	return x.table
}

// before returns the last mark that is not after a sample.
func (t *markTable) before(pos int64) (m mp3Mark, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := sort.Search(len(t.marks), func(i int) bool { return t.marks[i].pos > pos })
	if n == 0 {
		return m, false
	}
	return t.marks[n-1], true
}

// add keeps a mark if it is far enough past the others.
func (t *markTable) add(m mp3Mark) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.marks); n == 0 || m.offset >= t.marks[n-1].offset+t.spacing {
		t.marks = append(t.marks, m)
	}
}

func (t *markTable) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.marks = nil
}

func (d *mp3Decoder) checksumAhead() uint32 { return crc32.ChecksumIEEE(d.src.peek(maxMP3FrameBytes)) }

func (d *mp3Decoder) mark() mp3Mark {
	return mp3Mark{d.src.pos, d.pos, d.frames, d.summary, d.synth.reservoir, d.checksumAhead()}
}

// resume moves to a mark from which counting frames up to a sample leaves the state that counting them all would.
func (d *mp3Decoder) resume(pos int64) {
	// The reservoir's contents are not kept, but each frame replaces at least a byte of them.
	m, ok := d.marks.before(pos - int64(d.first.maxReservoir()*d.first.samples()))
	if !ok {
		return
	}
	start := d.src.pos
	d.src.moveTo(m.offset)
	if d.checksumAhead() != m.checksum { // The file was rewritten, and kept its size and its time.
		d.marks.clear()
		d.src.moveTo(start)
		return
	}
	d.pos, d.frames, d.summary = m.pos, m.frames, m.summary
	d.synth.reservoir, d.synth.mainData = m.reservoir, make([]byte, m.reservoir)
}
