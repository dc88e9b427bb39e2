package audio

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
)

// mp3Frames cuts a file into its frames, of which the first is the summary.
func mp3Frames(file []byte) (frames [][]byte) {
	file = file[bytes.IndexByte(file, 0xff):]
	for h, ok := parseMP3Header(file); ok; h, ok = parseMP3Header(file) {
		frames, file = append(frames, file[:h.frameBytes()]), file[h.frameBytes():]
	}
	return frames
}

// One sample early or late, the root mean square of the error would be 0.022 and 0.05.
func TestMP3IsInStepWithWhatWasEncoded(t *testing.T) {
	for channel, hz := range []float64{440, 1000} {
		got, want := decode(t, tonesMP3(), Channel(channel)), sine(22050, 44100, hz, 0.5)
		near(t, got, want, 0.2)
		var squares float64
		for i := range got {
			squares += math.Pow(float64(got[i]-want[i]), 2)
		}
		if rms := math.Sqrt(squares / float64(len(got))); !(rms < 0.01) {
			t.Errorf("channel %d is wrong by %v", channel, rms)
		}
	}
}

func TestMP3Layouts(t *testing.T) {
	frames := mp3Frames(tonesMP3())
	plain := slices.Concat(frames...)
	want := decode(t, plain)
	footer := slices.Concat(patched(id3Tag([]byte("text")), 3, 4, 0, 0x10), []byte("3DI0123456"))
	ape := append([]byte("APETAGEX"), bytes.Repeat([]byte{0xff, 0xfb, 0x90, 0, 1}, 300)...)
	for name, file := range map[string][]byte{
		"a tag that holds frames": slices.Concat(id3Tag(bytes.Repeat(plain, 50)), plain),
		"two tags":                slices.Concat(footer, id3Tag(nil), plain),
		"zeros before":            slices.Concat(id3Tag(nil), make([]byte, 100000), plain),
		"junk before":             slices.Concat(frames[3][5:], plain),
		"ID3v1":                   slices.Concat(plain, id3v1Tag),
		"APE":                     slices.Concat(plain, ape, id3v1Tag),
		"zeros after":             slices.Concat(plain, make([]byte, 5000)),
	} {
		t.Run(name, func(t *testing.T) {
			near(t, decode(t, file), want, 0)
			checkLength(t, file, len(want))
		})
	}

	joined := slices.Concat(tonesMP3(), id3v1Tag, tonesMP3())
	near(t, decode(t, joined), slices.Concat(want, want), 1e-3)
	checkLength(t, joined, 2*len(want))

	bare := slices.Concat(frames[1:]...)
	whole := decode(t, bare)
	near(t, whole[1105:][:len(want)], want, 0)
	near(t, decode(t, append(patched(frames[0], 36, []byte("VBRI")...), bare...)), whole, 0)
	checkLength(t, bare, 1152*(len(frames)-1))
	near(t, decode(t, bare[:len(bare)-9]), whole[:len(whole)-1152], 0)
	near(t, decode(t, frames[1]), whole[:1152], 0)

	// The first frames of a stream that was cut need data from those before, and are silent.
	cut := decode(t, slices.Concat(frames[6:]...))
	near(t, cut[:1152], make([]float32, 1152), 0)
	near(t, cut[7*1152:], whole[12*1152:], 0)
}

// withFreeBitrate returns frames of one bitrate, with headers that do not give it.
func withFreeBitrate(frames [][]byte) (file []byte) {
	for _, frame := range frames {
		file = append(file, patched(frame, 2, frame[2]&0x0f)...)
	}
	return file
}

func TestMP3WithAFreeBitrate(t *testing.T) {
	wav := wavFile(voice(44100, 44100, 2), 44100, 2)
	frames := mp3Frames(convert(t, wav, "lame -b 128 in.wav out.mp3"))
	file := withFreeBitrate(frames)
	want := decode(t, slices.Concat(frames...))
	near(t, decode(t, slices.Concat(id3Tag(nil), file, id3v1Tag)), want, 0)
	near(t, decode(t, withFreeBitrate(frames[1:3])), decode(t, slices.Concat(frames[1:3]...)), 0)
	checkLength(t, file, len(want))
	checkSegments(t, file, 44100, 3)
	_ = refused(t, slices.Delete(slices.Clone(file), 5000, 5007), "are damaged")
	for _, flags := range []string{"-b 400", "-b 21 -m m --resample 8"} { // ffmpeg reads none of these.
		checkWithSox(t, convert(t, wav, "lame -t --freeformat "+flags+" in.wav out.mp3"))
	}
}

// A stream keeps the channels of its first frame.
func TestMP3WhoseChannelsChange(t *testing.T) {
	const frames, settled = 10, 12 * granuleLines
	mono, stereo := invent(8000, 1).file(frames), invent(8000, 2).file(frames)
	near(t, decode(t, slices.Concat(mono, stereo))[settled:], decode(t, stereo)[2*granuleLines:], 0)
	near(t, decode(t, slices.Concat(stereo, mono), Channel(1))[settled:], decode(t, mono)[2*granuleLines:], 0)
	checkSegments(t, slices.Concat(stereo, mono, stereo, mono), 8000, 50)
}

func TestMP3Faults(t *testing.T) {
	file, frames := tonesMP3(), mp3Frames(tonesMP3())
	before, after := slices.Concat(frames[:8]...), slices.Concat(frames[9:]...)
	silent := func(header ...byte) []byte {
		h, _ := parseMP3Header(header)
		return bytes.Repeat(patched(make([]byte, h.frameBytes()), 0, header...), 5)
	}
	for text, file := range map[string][]byte{
		"ends inside an ID3 tag": file[:20],
		"cut short":              file[:len(file)/2],
		"209ms of the 549ms":     slices.Concat(frames[:9]...),
		"later times will move":  slices.Concat(before, make([]byte, 99), after),
		"are damaged":            slices.Concat(before, patched(frames[8], 0, 0), after),
		"at 0s are damaged":      slices.Concat(frames[0], frames[1][1:], slices.Concat(frames[2:]...)),
		"cannot be decoded":      slices.Concat(before, patched(frames[8], 8, 0xff, 0xff), after),
		"unknown kind of block":  patched(silent(0xff, 0xf3, 0x48, 0xc0), 9, 0x01),
	} {
		t.Run(text, func(t *testing.T) { _ = refused(t, file, text) })
	}
	for text, file := range map[string][]byte{
		"free bitrate":          patched(make([]byte, 2000), 0, 0xff, 0xfb),
		"MP2 is not":            silent(0xff, 0xfd, 0x90, 0),
		"rate or layer changes": slices.Concat(file, silent(0xff, 0xfb, 0x94, 0)),
	} {
		if err := refused(t, file, text); !errors.Is(err, ErrFormat) {
			t.Errorf("%v does not match ErrFormat", err)
		}
	}
}

// eachMP3Encoding gives a test the frames of three seconds, of which the first is a summary.
func eachMP3Encoding(t *testing.T, test func(t *testing.T, frames [][]byte)) {
	wav := wavFile(voice(3*44100, 44100, 2), 44100, 2)
	for _, command := range []string{
		"ffmpeg -i in.wav -ar 8000 -ac 1 -b:a 32k", "ffmpeg -i in.wav -ar 8000 -ac 1 -q:a 4",
		"ffmpeg -i in.wav -b:a 128k", "ffmpeg -i in.wav -q:a 4", "ffmpeg -i in.wav -b:a 64k -reservoir 0",
	} {
		t.Run(command, func(t *testing.T) { test(t, mp3Frames(convert(t, wav, command+" out.mp3"))) })
	}
}

func TestDamageAtTheStartOfAnMP3(t *testing.T) {
	eachMP3Encoding(t, func(t *testing.T, frames [][]byte) {
		tag := id3Tag(make([]byte, 35))
		for _, file := range [][]byte{slices.Concat(frames...), slices.Concat(frames[1:]...)} {
			file = slices.Concat(tag, file)
			for _, at := range []int{0, len(tag), len(tag) + 5} {
				for _, size := range []int{1024, 2000, 4096} {
					_ = refused(t, patched(file, at, make([]byte, size)...), "bytes at 0s are damaged")
				}
				_ = refused(t, patched(file, at, bytes.Repeat([]byte("junk"), 500)...), "bytes at 0s are damaged")
			}
		}
		first := slices.Concat(slices.Concat(frames...), id3v1Tag, tag)
		_ = refused(t, slices.Concat(first, patched(slices.Concat(frames...), 0, make([]byte, 2000)...)), "are damaged")

		// Without the summary, the encoder's delay would be taken for sound.
		text := fmt.Sprintf("byte %d: %d bytes at 0s are damaged", len(tag), len(frames[0]))
		_ = refused(t, slices.Concat(tag, patched(slices.Concat(frames...), 0, make([]byte, 70)...)), text)
	})
}

func TestWhatMayComeBeforeAnMP3(t *testing.T) {
	eachMP3Encoding(t, func(t *testing.T, frames [][]byte) {
		bare := slices.Concat(frames[1:]...)
		want, ape := decode(t, bare), append([]byte("APETAGEX"), bytes.Repeat([]byte("text"), 999)...)
		for _, lead := range [][]byte{make([]byte, 7), make([]byte, 5000), ape, append([]byte{0}, id3Tag(ape)...)} {
			near(t, decode(t, slices.Concat(id3Tag(nil), lead, bare)), want, 0)
		}
		checkLength(t, slices.Concat(bare, id3v1Tag, id3Tag(ape), make([]byte, 999), bare), 2*len(want))
		for i, frame := range frames[:len(frames)/2] {
			rest := slices.Concat(frames[i+1:]...)
			h, _ := parseMP3Header(rest)
			for _, cut := range []int{1, 2, 4, len(frame) / 2, len(frame) - 1} {
				checkLength(t, slices.Concat(frame[cut:], rest), (len(frames)-i-1)*h.samples())
			}
		}
	})
}
