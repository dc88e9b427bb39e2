package audio

import (
	"bytes"
	"errors"
	"fmt"
)

const minRate, maxRate = 1000, 1_000_000

// A decoder gives the samples of one format.
type decoder interface {
	// seek skips what it cheaply can of the samples before target, and returns the number of the next one.
	// It is called at most once, before read.
	seek(target int64) (int64, error)
	// read returns some samples with their channels interleaved, or io.EOF. They are the caller's until the next call.
	read() ([]float32, error)
}

// otherFormats are the signatures of what is refused by name.
var otherFormats = []struct {
	offset      int
	magic, name string
}{
	{0, "OggS", "Ogg (Opus or Vorbis)"},
	{4, "ftyp", "MP4 (M4A, MOV or 3GP)"},
	{0, "\x1a\x45\xdf\xa3", "WebM or Matroska"},
	{0, "\xff\xf1", "AAC"},
	{0, "\xff\xf9", "AAC"},
	{0, "\x0b\x77", "AC-3"},
	{8, "AIF", "AIFF"},
	{0, "#!AMR", "AMR"},
	{0, ".snd", "Sun AU"},
	{8, "AVI ", "AVI"},
	{0, "caff", "Core Audio (CAF)"},
	{0, "FLV\x01", "Flash video"},
	{0, "MAC ", "Monkey's Audio"},
	{0, "\x00\x00\x01\xba", "MPEG video"},
	{0, "NIST_1A", "NIST SPHERE"},
	{0, "ajkg", "Shorten"},
	{0, "riff\x2e\x91", "Wave64"},
	{0, "wvpk", "WavPack"},
	{0, "\x30\x26\xb2\x75", "Windows Media (WMA)"},
}

// openDecoder recognises the format by the first bytes, and reads the header.
func openDecoder(src *source) (decoder, Info, error) {
	if err := src.skipID3(); err != nil {
		return nil, Info{}, err
	}
	head := src.peek(16)
	if len(head) == 0 {
		return nil, Info{}, errors.New("the file is empty")
	}
	for _, f := range otherFormats {
		if bytes.HasPrefix(head[min(f.offset, len(head)):], []byte(f.magic)) {
			return nil, Info{}, unsupported("%s", f.name)
		}
	}
	switch {
	case src.at("RIFF", "RIFX", "RF64", "BW64"):
		return openWAV(src)
	case src.at("fLaC"):
		return openFLAC(src)
	case src.at("version https://git-lfs"):
		return nil, Info{}, errors.New("this is a Git LFS pointer, not the recording: run git lfs pull")
	}
	return openMP3(src) // It has no signature.
}

var errUnknownFormat = &convertible{
	cause: "this is not WAV, FLAC or MP3", advice: "if it is audio, convert it", kind: ErrFormat,
}

func checkRate(rate int) error {
	if rate < minRate || rate > maxRate {
		return fmt.Errorf("a rate of %d Hz is outside the limits, %d to %d", rate, minRate, maxRate)
	}
	return nil
}

// resized returns n elements of any value, in s if it has room.
func resized[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, n, max(n, 2*cap(s)))
	}
	return s[:n]
}
