package audio

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
)

// maxWhole is the most samples that are returned in one slice.
const maxWhole = 1 << 30

// A Reader gives a recording's samples in order, as one channel.
type Reader struct {
	name   string
	path   string   // The name, or empty if it is not a file's.
	file   *os.File // Nil unless the Reader opened it.
	src    *source
	info   Info
	config config

	decoder decoder
	decoded int64 // The number of the decoder's next sample.
	needed  int64 // The first of the decoder's samples that is not dropped.

	next      func() ([]float32, error) // Gives samples at the chosen rate, by which the rest are counted.
	pos, stop int64
	ready     []float32
	err       error
}

// Open opens the recording in a file and reads its header.
func Open(path string, options ...Option) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r, err := NewReader(file, path, options...)
	if err != nil {
		_ = file.Close() // Nothing was written.
		return nil, err
	}
	r.file = file
	return r, nil
}

// NewReader reads the header of the recording that is the rest of in. If in can seek, a [Segment] is reached that way.
// Errors call the recording by name, which may be empty. One that suggests a command to convert the recording uses
// the name as its path, unless in is standard input or a pipe.
func NewReader(in io.Reader, name string, options ...Option) (*Reader, error) {
	c, err := newConfig(options)
	if err != nil {
		return nil, named(name, err)
	}
	r := &Reader{name: name, src: newSource(in), config: c}
	if !isStream(in) {
		r.path = name
	}
	if err := r.open(); err != nil {
		return nil, r.explain(err)
	}
	return r, nil
}

// ReadFile returns the samples of the recording in a file. Without [Rate], their rate is the one in the Info.
func ReadFile(path string, options ...Option) ([]float32, Info, error) {
	r, err := Open(path, options...)
	if err != nil {
		return nil, Info{}, err
	}
	defer r.Close()
	samples, err := r.ReadAll()
	return samples, r.Info(), err
}

func (r *Reader) open() (err error) {
	r.decoder, r.info, err = openDecoder(r.src)
	if err != nil {
		return err
	}
	if d, ok := r.decoder.(*mp3Decoder); ok {
		d.marks = r.config.index.tableFor(r.src)
	}
	c := &r.config
	if c.channel >= r.info.Channels {
		return fmt.Errorf("there is no channel %d: it has %d, counted from 0", c.channel, r.info.Channels)
	}
	if r.info.Samples != unknownLength {
		if err := r.checkSegment(r.info.Samples); err != nil {
			return err
		}
	}

	c.rate = cmp.Or(c.rate, r.info.Rate)
	r.pos, r.stop = sampleAt(c.start, c.rate), math.MaxInt64
	if c.end != ToEnd {
		r.stop = max(sampleAt(c.end, c.rate), r.pos+1)
	}
	r.next, r.needed = r.readMono, r.pos
	if c.rate != r.info.Rate {
		resampler := newResampler(r.readMono, r.info.Rate, c.rate, r.pos, r.stop)
		r.next, r.needed = resampler.read, resampler.firstInput()
	}
	if r.needed > 0 {
		r.decoded, err = r.decoder.seek(r.needed)
	}
	return err
}

// checkSegment reports a segment that a recording of so many samples is too short for.
func (r *Reader) checkSegment(samples int64) error {
	start, end, length := r.config.start, r.config.end, duration(samples, r.info.Rate)
	switch {
	case start > 0 && start >= length:
		return fmt.Errorf("the segment starts at %v, %w at %v", start, ErrPastEnd, length)
	case end-length > maxOvershoot:
		return fmt.Errorf("the segment ends at %v, %w at %v", end, ErrPastEnd, length)
	}
	return nil
}

// Info describes the recording. If the header gave no length, it has one once the recording's end has been read.
func (r *Reader) Info() Info { return r.info }

// Read fills dst with the next samples and returns their number. Like [io.ReadFull], it returns an error if and only
// if they are too few. At the end that is [io.EOF].
func (r *Reader) Read(dst []float32) (n int, err error) {
	for n < len(dst) {
		if err := r.fill(); err != nil {
			return n, err
		}
		copied := copy(dst[n:], r.ready)
		r.ready = r.ready[copied:]
		n += copied
	}
	return n, nil
}

// ReadAll returns the samples that are left, which may be up to 1,073,741,824. With an error, it returns those before.
func (r *Reader) ReadAll() ([]float32, error) {
	// A header's word is taken for this many samples. Beyond them, memory follows what is really there.
	const trusted = 1 << 19
	var samples []float32
	expected := r.remaining()
	for {
		err := r.fill()
		if errors.Is(err, io.EOF) {
			return samples, nil
		} else if err != nil {
			return samples, err
		}
		need := int64(len(samples) + len(r.ready))
		if max(need, expected) > maxWhole {
			return samples, named(r.name, fmt.Errorf("more than %d samples cannot be read at once", maxWhole))
		}
		if need > int64(cap(samples)) {
			room := min(2*need, maxWhole)
			if need <= expected {
				room = min(expected, max(4*need, trusted))
			}
			samples = append(make([]float32, 0, room), samples...)
		}
		samples, r.ready = append(samples, r.ready...), nil
	}
}

// remaining returns how many samples the header says are still to be read, or unknownLength.
func (r *Reader) remaining() int64 {
	if r.info.Samples == unknownLength {
		return unknownLength
	}
	total := scaleUp(r.info.Samples, int64(r.config.rate), int64(r.info.Rate))
	return min(total, r.stop) - r.pos + int64(len(r.ready))
}

// Close closes the file that [Open] opened. It does not close the reader given to [NewReader].
func (r *Reader) Close() error {
	r.ready, r.err = nil, named(r.name, fs.ErrClosed)
	if r.file == nil {
		return nil
	}
	return r.file.Close()
}

// fill makes some samples ready, or returns why there are no more.
func (r *Reader) fill() error {
	for len(r.ready) == 0 {
		if r.err != nil {
			return r.err
		}
		if r.pos == r.stop {
			return io.EOF
		}
		block, err := r.next()
		if errors.Is(err, io.EOF) {
			r.info.Samples = r.decoded
			err = cmp.Or(r.checkSegment(r.decoded), io.EOF)
		}
		r.ready, r.err = block[:min(int64(len(block)), r.stop-r.pos)], r.explain(err)
		r.pos += int64(len(r.ready))
	}
	return nil
}

// explain returns a decoder's error as the user is to see it. A failure to read is the cause of whatever followed it.
func (r *Reader) explain(err error) error {
	if err == nil {
		return nil
	}
	err = cmp.Or(r.src.failure(), err)
	if errors.Is(err, io.EOF) {
		return err
	}
	return named(r.name, advised(r.path, err))
}

// readMono returns the next samples of the chosen channel, at the recording's rate.
func (r *Reader) readMono() ([]float32, error) {
	block, err := r.decoder.read()
	if err != nil {
		return nil, err
	}
	block = mix(block, r.info.Channels, r.config.channel)
	early := min(max(r.needed-r.decoded, 0), int64(len(block)))
	r.decoded += int64(len(block))
	return block[early:], nil
}

// mix turns interleaved channels into one, in place.
func mix(samples []float32, channels, chosen int) []float32 {
	mono := samples[:len(samples)/channels]
	switch {
	case channels == 1:
	case chosen != allChannels:
		for i := range mono {
			mono[i] = samples[i*channels+chosen]
		}
	case channels == 2:
		for i := range mono {
			mono[i] = (samples[2*i] + samples[2*i+1]) * 0.5
		}
	default:
		for i := range mono {
			var sum float32
			for _, x := range samples[i*channels:][:channels] {
				sum += x
			}
			mono[i] = sum / float32(channels)
		}
	}
	return mono
}
