package audio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	mp3 "github.com/hajimehoshi/go-mp3"
)

// mp3Overlap is how many samples after its own a frame has an effect on.
const mp3Overlap = 1152

// An mp3Synthesizer turns frames into samples with go-mp3, and works around that library's faults:
//
//   - It refuses MPEG 2.5, takes some frames at 22.05 kHz for a byte shorter than they are, and makes noise of a frame
//     whose main data began before the stream did. So it is given each frame repacked.
//   - It leaves the last band of a short block as mid and side. So a second decoder takes such frames as plain stereo,
//     while the first is given silence, and their results are added.
type mp3Synthesizer struct {
	main, midSide mp3Library
	midSideLeft   int    // The samples that midSide has still to give.
	reservoir     []byte // Main data that earlier frames carried for later ones.
	out           [2 * 1152]float32
}

// checkMP3Stream refuses the streams that the library has no tables for.
func checkMP3Stream(h mp3Header) error {
	switch {
	case h.layer() != layer3:
		return unsupported("MP2")
	case h.rate() == 8000:
		return unsupported("MP3 at 8 kHz")
	}
	return nil
}

var (
	errIntensityStereo = unsupported("MP3 with intensity stereo") // The library loses the right channel's high bands.
	errFullFrame       = unsupported("MP3 at so high a bitrate for its rate")
)

func explainMP3Frame(err error, pos int64, now time.Duration) error {
	if errors.Is(err, ErrFormat) {
		return err
	}
	return damaged(pos, "the frame at %v cannot be decoded: %v", now, err)
}

// skip takes in a frame's main data. It returns the part that the frame uses itself, unless it needs data that is gone.
func (s *mp3Synthesizer) skip(h mp3Header, frame []byte) (used []byte, ok bool) {
	side, main := h.split(frame)
	back, size := h.mainData(side)
	ok = back <= len(s.reservoir)
	spare := len(s.reservoir) + len(main)
	if ok {
		used, spare = main[:min(max(size-back, 0), len(main))], max(back+len(main)-size, 0)
	}
	s.reservoir = append(s.reservoir, main...)
	s.reservoir = slices.Delete(s.reservoir, 0, len(s.reservoir)-min(spare, h.maxReservoir()))
	return used, ok
}

// decode returns a frame's samples, always in two channels. They are valid until the next call.
func (s *mp3Synthesizer) decode(h mp3Header, frame []byte) ([]float32, error) {
	if h.intensityStereo() {
		return nil, errIntensityStereo
	}
	side, _ := h.split(frame)
	second := h.midSideStereo() && h.hasShortBlocks(side)
	if second {
		s.midSideLeft = h.samples() + mp3Overlap
	}
	err := s.main.start(h, s.reservoir)
	if err == nil && second {
		err = s.midSide.start(h, s.reservoir)
	}
	if err != nil {
		return nil, err
	}

	var forMain, forMidSide mp3Content
	used, ok := s.skip(h, frame)
	if ok && second {
		forMidSide = mp3Content{h.attenuated(side), used}
	} else if ok {
		forMain = mp3Content{side, used}
	}
	if err := s.main.decode(h, forMain, s.reservoir); err != nil {
		return nil, err
	}
	out := s.out[:2*h.samples()]
	for i := range out {
		out[i] = s.main.sample(i)
	}
	if s.midSideLeft == 0 {
		return out, nil
	}

	if err := s.midSide.decode(h&^midSideBit, forMidSide, s.reservoir); err != nil {
		return nil, err
	}
	for i := 0; i < len(out); i += 2 {
		sum, difference := s.midSide.sample(i), s.midSide.sample(i+1)
		out[i] += sum + difference
		out[i+1] += sum - difference
	}
	s.midSideLeft -= h.samples()
	if s.midSideLeft == 0 {
		s.midSide.decoder = nil
	}
	return out, nil
}

// An mp3Content is a frame's side information, and the main data in it that is its own. The zero value is silence.
type mp3Content struct{ side, main []byte }

// An mp3Library is a go-mp3 decoder that is given a frame at a time.
type mp3Library struct {
	decoder *mp3.Decoder
	input   bytes.Buffer   // It cannot seek, so the decoder does not scan it.
	pcm     [4 * 1152]byte // The last frame, in two channels of 16 bits.
}

func (l *mp3Library) sample(i int) float32 {
	return float32(int16(binary.LittleEndian.Uint16(l.pcm[2*i:]))) * (1.0 / math.MaxInt16)
}

// start hands a new decoder the reservoir, in a silent frame.
func (l *mp3Library) start(h mp3Header, reservoir []byte) error {
	if l.decoder != nil {
		return nil
	}
	return l.decode(h, mp3Content{}, reservoir)
}

// decode decodes a frame that leaves the reservoir for the next.
func (l *mp3Library) decode(h mp3Header, content mp3Content, reservoir []byte) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the decoder failed on it (%v)", cause)
		}
	}()
	h = roomiest(h)
	var buffer [maxMP3FrameBytes]byte
	frame := buffer[:h.frameBytes()]
	binary.BigEndian.PutUint32(frame, uint32(h))
	side, main := h.split(frame)
	if len(content.main)+len(reservoir) > len(main) {
		return errFullFrame
	}
	copy(side, content.side)
	copy(main, content.main)
	copy(main[len(main)-len(reservoir):], reservoir)
	l.input.Write(frame)

	if l.decoder == nil {
		l.decoder, err = mp3.NewDecoder(&l.input)
		if err != nil {
			return err
		}
	}
	_, err = io.ReadFull(l.decoder, l.pcm[:4*h.samples()])
	return err
}

// roomiest returns the header of the longest frame that the library reads rightly, and decodes as it should h.
func roomiest(h mp3Header) mp3Header {
	const (
		noChecksum, bitrateAndPadding, emphasis = 1 << 16, 15<<12 | 1<<9, 3
		topBitrate, padded                      = 14 << 12, 1 << 9
		versionAndRate, mpeg2At16kHz            = 3<<19 | 3<<10, mpeg2<<19 | 2<<10
	)
	h = h&^(bitrateAndPadding|emphasis) | topBitrate | noChecksum
	switch h.version() {
	case mpeg1:
		return h | padded
	case mpeg25: // At 11.025 and 12 kHz, it divides the spectrum into the same bands.
		return h&^versionAndRate | mpeg2At16kHz
	}
	return h
}
