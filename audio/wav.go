package audio

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"time"
)

const (
	chunkHeader = 8
	// wavBlockBytes is about how much is decoded at a time.
	wavBlockBytes = 8 << 10
	// maxWAVBytes is more than any real length, and little enough that a time.Duration holds it.
	maxWAVBytes = 1 << 43
	// wavLengthSlack is how wrong a header may be: into a pipe, sox writes an estimate when it decodes MP3.
	wavLengthSlack = 250 * time.Millisecond
)

type wavDecoder struct {
	src   *source
	order binary.ByteOrder
	wavFormat

	pos, length int64 // In samples of a channel.
	leftover    int64 // Bytes of the data chunk after its last whole sample.
	swapped     []byte
	out         []float32
}

func openWAV(src *source) (decoder, Info, error) {
	d := &wavDecoder{src: src, order: binary.LittleEndian}
	size, err := d.readHeader()
	if err != nil {
		return nil, Info{}, err
	}
	if src.seekable() {
		size, err = d.fitToFile(size)
	}
	d.length = unknownLength
	if size != unknownLength {
		d.length, d.leftover = size/d.frameBytes(), size%d.frameBytes()
	}
	return d, Info{Format: "WAV", Rate: d.rate, Channels: d.channels, Samples: d.length}, err
}

// readHeader reads the chunks up to the first sample, and returns the number of bytes of samples that they claim.
func (d *wavDecoder) readHeader() (int64, error) {
	src := d.src
	head := src.peek(12)
	if len(head) < 12 {
		return 0, errorAt(src.pos, "the file ends inside its header")
	}
	if string(head[8:]) != "WAVE" {
		return 0, errUnknownFormat
	}
	if string(head[:4]) == "RIFX" {
		d.order = binary.BigEndian
	}
	riffEnd := src.pos + chunkHeader + int64(d.order.Uint32(head[4:]))
	src.skip(12)

	var longSize uint64 // RF64 gives the size of the data in a chunk of its own.
	var earlyData int64 // Where a data chunk was passed on the way to the format.
	for {
		start := src.pos
		id, size, ok := d.peekChunk()
		if !ok {
			return 0, d.missingChunk()
		}
		src.skip(chunkHeader)
		switch {
		case id == "data" && d.convert != nil:
			return d.dataSize(size, longSize, riffEnd), nil
		case id == "data" && !src.seekable():
			return 0, errorAt(start, "the samples come before their format, so they can only be read from a file")
		case id == "data":
			earlyData = start
		case id == "ds64" && size >= 16 && len(src.peek(16)) == 16:
			longSize = d.order.Uint64(src.peek(16)[8:])
		case id == "fmt ":
			var err error
			d.wavFormat, err = parseWAVFormat(src.peek(int(min(size, extensibleBytes))), d.order)
			if err != nil {
				return 0, fmt.Errorf("byte %d: %w", start, err)
			}
			if earlyData > 0 {
				src.moveTo(earlyData)
				continue
			}
		}
		if err := src.skipPart(fmt.Sprintf("its %q chunk", id), size); err != nil {
			return 0, err
		}
		// A chunk of odd size is followed by a byte of padding, which some writers forget.
		if size%2 == 1 && !src.at("fmt ", "data", "fact", "LIST", "JUNK", "bext", "iXML", "id3 ") {
			src.skip(1)
		}
	}
}

// peekChunk returns the name and size of the chunk that is next, if one is.
func (d *wavDecoder) peekChunk() (id string, size int64, ok bool) {
	h := d.src.peek(chunkHeader)
	if len(h) < chunkHeader || h[0] == 0 || slices.ContainsFunc(h[:4], func(c byte) bool { return c > '~' }) {
		return "", 0, false
	}
	return string(h[:4]), int64(d.order.Uint32(h[4:])), true
}

func (d *wavDecoder) missingChunk() error {
	want := "data"
	if d.convert == nil {
		want = "fmt"
	}
	if len(d.src.peek(chunkHeader)) < chunkHeader {
		return errorAt(d.src.pos, "the file ends with no %s chunk", want)
	}
	return errorAt(d.src.pos, "the header is damaged: no chunk starts here, and no %s chunk came before", want)
}

// dataSize returns the size of the data chunk that has just begun, or unknownLength if its writer did not know it.
func (d *wavDecoder) dataSize(size int64, longSize uint64, riffEnd int64) int64 {
	if longSize > 0 && longSize < maxWAVBytes {
		return int64(longSize)
	}
	if size == 0 { // Either the recording is empty and other chunks follow, or the header was never finished.
		_, next, ok := d.peekChunk()
		if ok && !placeholder(riffEnd) && d.src.pos+chunkHeader+next <= riffEnd {
			return 0
		}
		return unknownLength
	}
	if placeholder(size) && !d.chunkFollows(size) {
		return unknownLength
	}
	return size
}

// chunkFollows reports whether a file has another chunk after so many bytes.
func (d *wavDecoder) chunkFollows(size int64) bool {
	src, start := d.src, d.src.pos
	if !src.seekable() || start+size >= src.size {
		return false
	}
	defer src.moveTo(start)
	src.moveTo(start + size)
	return d.startsWithChunk(src.peek(1 + chunkHeader))
}

// placeholder reports whether a size is what a program writes when it cannot come back to give the real one. They
// choose numbers at or near 2 or 4 GiB.
func placeholder(size int64) bool {
	const near = 1 << 17
	return (size+near)>>31 > 0 && (size+near)%(1<<31) < 2*near
}

// fitToFile checks the size of the data against what the file holds.
func (d *wavDecoder) fitToFile(size int64) (int64, error) {
	left, frame := d.src.size-d.src.pos, d.frameBytes()
	switch {
	case size == unknownLength:
		return left, nil
	case left >= size:
		return size + (left-size)>>32<<32, nil // Past 4 GiB, some writers let the size wrap around.
	case left/frame < size/frame:
		return 0, cutShort(d.src.size, left/frame, size/frame, d.rate)
	}
	return left, nil
}

func (d *wavDecoder) seek(target int64) (int64, error) {
	if d.length != unknownLength {
		target = min(target, d.length)
	}
	start, frame := d.src.pos, d.frameBytes()
	d.src.skip(min(target, math.MaxInt64/frame) * frame)
	d.pos = (d.src.pos - start) / frame
	return d.pos, nil
}

func (d *wavDecoder) read() ([]float32, error) {
	frame := d.frameBytes()
	n := max(1, wavBlockBytes/frame)
	if d.length != unknownLength {
		n = min(n, d.length-d.pos)
	}
	data := d.src.peek(int(n * frame))
	n = int64(len(data)) / frame
	if n == 0 {
		return nil, d.explainEnd()
	}
	data = data[:n*frame]
	if d.order == binary.BigEndian {
		d.swapped = append(d.swapped[:0], data...)
		data = d.swapped
		for sample := range slices.Chunk(data, d.width) {
			slices.Reverse(sample)
		}
	}
	d.out = resized(d.out, int(n)*d.channels)
	valid := d.convert(d.out, data)
	if valid < d.channels {
		return nil, errorAt(d.src.pos+int64(valid*d.width), "the sample at %v is not a number, or is out of range",
			duration(d.pos, d.rate))
	}
	n = int64(valid / d.channels) // An invalid sample is met again by the next call.
	d.src.skip(n * frame)
	d.pos += n
	return d.out[:int(n)*d.channels], nil
}

// explainEnd compares the header's length with where the samples ended, and returns io.EOF if all is well.
func (d *wavDecoder) explainEnd() error {
	if d.length == unknownLength {
		return io.EOF
	}
	slack := sampleAt(wavLengthSlack, d.rate)
	if missing := d.length - d.pos; missing > min(slack, d.length/4) {
		return cutShort(d.src.pos, d.pos, d.length, d.rate)
	}
	d.src.skip(d.leftover)
	length := duration(d.length, d.rate)
	if d.src.at("RIFF", "\x00RIFF") {
		return errorAt(d.src.pos, "a second WAV file starts here, at %v: join recordings with ffmpeg or sox", length)
	}
	// A recorder that is stopped abruptly leaves a header from some time before.
	window := int(min(slack*d.frameBytes(), sourceBuffer))
	after := d.src.peek(window)
	if len(after) < window || len(bytes.Trim(after, "\x00")) == 0 || d.startsWithChunk(after) ||
		startsWithTag(bytes.TrimPrefix(after, []byte{0})) {
		return io.EOF
	}
	cause := errorAt(d.src.pos, "samples seem to go on past the %v that the header gives", length)
	return &convertible{cause: cause.Error(), advice: "to keep them all", inputFlags: "-ignore_length 1 "}
}

// startsWithChunk reports whether data starts, after any padding, with a chunk's name and a size under 16 MiB.
func (d *wavDecoder) startsWithChunk(data []byte) bool {
	for padding := 0; padding <= 1 && padding+chunkHeader <= len(data); padding++ {
		h := data[padding:]
		if chunkName.Match(h[:4]) && d.order.Uint32(h[4:]) < 1<<24 {
			return true
		}
	}
	return false
}

var chunkName = regexp.MustCompile(`^\w[\w ]{3}$`)
