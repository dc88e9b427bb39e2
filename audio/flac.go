package audio

import (
	"bytes"
	"errors"
	"io"

	"github.com/mewkiz/flac/meta"
)

const maxFLACFrameBytes = 4 << 20

// A flacDecoder reads FLAC as RFC 9639 defines it. It decodes frames itself because that is the hot path of training,
// and because the library's decoder lacks 32 bits and writes to the log at some rates.
type flacDecoder struct {
	src                  *source
	rate, channels, bits int

	first       flacHeader // A stream that was cut from another does not number its frames from 0.
	pos, length int64

	frame flacFrame
	out   []float32
}

func openFLAC(src *source) (decoder, Info, error) {
	stream, err := readFLACMetadata(src)
	if err != nil {
		return nil, Info{}, err
	}
	d := &flacDecoder{
		src: src, rate: int(stream.SampleRate), channels: int(stream.NChannels), bits: int(stream.BitsPerSample),
		length: int64(stream.NSamples),
	}
	if d.length == 0 {
		d.length = unknownLength
	}
	d.first, _ = d.peekHeader() // If there is none, read says so.
	return d, Info{Format: "FLAC", Rate: d.rate, Channels: d.channels, Samples: d.length}, checkRate(d.rate)
}

// readFLACMetadata parses the first block, and skips the tags, pictures and tables after it.
func readFLACMetadata(src *source) (*meta.StreamInfo, error) {
	const blockHeader, streamInfoBytes, lastBlock = 4, 34, 0x80
	src.skip(int64(len("fLaC")))
	head := src.peek(blockHeader + streamInfoBytes)
	if len(head) < blockHeader+streamInfoBytes {
		return nil, errorAt(src.pos, "the file ends inside its header")
	}
	if meta.Type(head[0]&^lastBlock) != meta.TypeStreamInfo {
		return nil, errorAt(src.pos, "the header does not start with STREAMINFO")
	}
	block, err := meta.Parse(bytes.NewReader(head))
	if err != nil {
		return nil, errorAt(src.pos, "the header is damaged: %v", err)
	}
	for last := false; !last; {
		h := src.peek(blockHeader)
		if len(h) < blockHeader {
			return nil, errorAt(src.pos, "the file ends inside its header")
		}
		last = h[0]&lastBlock != 0
		size := int64(h[1])<<16 | int64(h[2])<<8 | int64(h[3])
		if err := src.skipPart("a block of metadata", blockHeader+size); err != nil {
			return nil, err
		}
	}
	return block.Body.(*meta.StreamInfo), nil
}

// peekHeader returns the header of the next frame, if that is one of this stream.
func (d *flacDecoder) peekHeader() (flacHeader, bool) {
	h, ok := parseFLACHeader(d.src.peek(maxFLACHeaderBytes), d.rate, d.bits)
	return h, ok && h.rate == d.rate && h.bits == d.bits && h.channels == d.channels
}

// firstSample returns the number of a frame's first sample.
func (d *flacDecoder) firstSample(h flacHeader) int64 {
	if h.countsSamples {
		return h.number - d.first.number
	}
	return (h.number - d.first.number) * int64(d.first.samples)
}

// decodeFrame decodes the next frame into d.frame, and moves past it.
func (d *flacDecoder) decodeFrame(h flacHeader) error {
	const overhead = 256 // A frame is seldom larger than its plain samples and this.
	for window := overhead + h.samples*h.channels*(h.bits+1)/8; ; window = min(2*window, maxFLACFrameBytes) {
		data := d.src.peek(window)
		size, err := d.frame.decode(data, h)
		switch {
		case err == nil:
			d.src.skip(int64(size))
			return nil
		case !errors.Is(err, io.ErrUnexpectedEOF) || len(data) < window:
			return err
		case window == maxFLACFrameBytes:
			return errors.New("it is longer than the limit of 4 MiB")
		}
	}
}

func (d *flacDecoder) read() ([]float32, error) {
	h, ok := d.peekHeader()
	if !ok {
		return nil, d.explainEnd()
	}
	start, now := d.src.pos, duration(d.pos, d.rate)
	if d.firstSample(h) != d.pos {
		return nil, damaged(start, "a frame is missing or out of order at %v", now)
	}
	if d.length != unknownLength && d.pos+int64(h.samples) > d.length {
		return nil, damaged(start, "the samples go on past the %v that the header gives", duration(d.length, d.rate))
	}
	err := d.decodeFrame(h)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, damaged(start, "the file is cut short, inside the frame at %v", now)
	} else if err != nil {
		return nil, damaged(start, "the frame at %v is damaged: %v", now, err)
	}
	d.pos += int64(h.samples)

	d.out = resized(d.out, h.samples*h.channels)
	out, scale := d.out, 1/float32(int64(1)<<(d.bits-1))
	for c := range h.channels {
		for i, x := range d.frame.channel(c) {
			out[i*h.channels+c] = float32(x) * scale
		}
	}
	return out, nil
}

// explainEnd returns the meaning of there being no frame next, which is io.EOF if all is well.
func (d *flacDecoder) explainEnd() error {
	ended := d.src.ended() || d.src.atTag()
	switch {
	case d.src.at("fLaC"):
		return errorAt(d.src.pos, "a second FLAC file starts here: join recordings with ffmpeg or sox")
	case d.pos == d.length, ended && d.length == unknownLength:
		return io.EOF
	case ended:
		return cutShort(d.src.pos, d.pos, d.length, d.rate)
	}
	return damaged(d.src.pos, "the frame at %v has a damaged header", duration(d.pos, d.rate))
}
