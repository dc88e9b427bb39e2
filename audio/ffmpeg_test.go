package audio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// run runs a line of ffmpeg or sox in a folder, and returns what it writes into a pipe.
func run(tb testing.TB, dir, line string) []byte {
	tb.Helper()
	words := strings.Fields(line)
	var messages bytes.Buffer
	cmd := exec.Command(testenv.Program(tb, "ffmpeg", words[0]), words[1:]...)
	cmd.Dir, cmd.Stderr = dir, &messages
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s: %v\n%s", line, err, &messages)
	}
	return out
}

// convert runs a line that reads in.wav, and returns the file that it names out.* or else what it pipes.
func convert(tb testing.TB, wav []byte, line string) []byte {
	tb.Helper()
	dir := filepath.Dir(tempFile(tb, "in.wav", wav))
	piped := run(tb, dir, line)
	if written := must(filepath.Glob(filepath.Join(dir, "out.*"))); len(written) == 1 {
		return must(os.ReadFile(written[0]))
	}
	return piped
}

func rawFloats(data []byte) []float32 {
	samples := make([]float32, len(data)/4)
	must(binary.Decode(data, binary.LittleEndian, samples))
	return samples
}

// checkChannels compares each channel and the length of a file with interleaved samples.
func checkChannels(t *testing.T, file []byte, interleaved []float32, tolerance float64) {
	t.Helper()
	channels := must(NewReader(pipe(file), "")).Info().Channels
	for c := range channels {
		var want []float32
		for frame := range slices.Chunk(interleaved, channels) {
			want = append(want, frame[c])
		}
		near(t, decode(t, file, Channel(c)), want, tolerance)
	}
	checkLength(t, file, len(interleaved)/channels)
}

func decodedByFFmpeg(t *testing.T, file []byte) []float32 {
	return rawFloats(run(t, filepath.Dir(tempFile(t, "made", file)), "ffmpeg -i made -f f32le -"))
}

func TestLosslessAgreesWithFFmpeg(t *testing.T) {
	wav := wavFile(voice(32001, 16000, 2), 16000, 2)
	for _, line := range []string{
		"ffmpeg -i in.wav -c:a pcm_u8 -ac 1 out.wav",
		"ffmpeg -i in.wav -c:a pcm_s24le -ar 96000 -metadata title=odd -write_bext 1 out.wav",
		"ffmpeg -i in.wav -c:a pcm_s32le -ac 6 out.wav",
		"ffmpeg -i in.wav -c:a pcm_f32le -ar 44100 -rf64 always out.wav",
		"ffmpeg -i in.wav -c:a pcm_f64le out.wav",
		"ffmpeg -i in.wav -write_peak on out.wav",
		"ffmpeg -i in.wav -af volume=3 -c:a pcm_mulaw out.wav",
		"ffmpeg -i in.wav -af volume=3 -c:a pcm_alaw out.wav",
		"ffmpeg -i in.wav -f wav -",
		"sox in.wav -b 24 -c 3 -t wav - speed 1.1",
		"sox in.wav -e float -b 32 -t wav - speed 0.9",
		"sox in.wav -e mu-law -c 1 -r 8000 out.wav",
		"sox in.wav -b 8 -c 1 out.wav",
		"ffmpeg -i in.wav -compression_level 0 out.flac",
		"ffmpeg -i in.wav -compression_level 12 -ar 24000 -sample_fmt s32 out.flac",
		"ffmpeg -i in.wav -ac 8 -ar 11025 out.flac",
		"ffmpeg -i in.wav -ar 176400 -ac 1 -f flac -",
		"sox in.wav -C 8 -b 24 out.flac", // The low bits are all zero.
		"sox in.wav -b 8 -r 37000 out.flac",
		"sox in.wav -r 96010 -t flac - speed 1.1",
	} {
		t.Run(line, func(t *testing.T) {
			file := convert(t, wav, line)
			checkChannels(t, file, decodedByFFmpeg(t, file), 0)
			checkSegments(t, file, 16000, 3)
		})
	}
}

// These are files that some versions of ffmpeg cannot read back.
func TestLosslessAgreesWithItsSource(t *testing.T) {
	samples := voice(16000, 16000, 2)
	for _, line := range []string{
		"sox in.wav -B out.wav",
		"sox in.wav -B -e float out.wav",
		"sox in.wav -B -b 24 out.wav",
		"ffmpeg -i in.wav -rf64 always -f wav -",
	} {
		t.Run(line, func(t *testing.T) {
			checkChannels(t, convert(t, wavFile(samples, 16000, 2), line), floats(samples), 0)
		})
	}
	t.Run("FLAC of 32 bits", func(t *testing.T) {
		var wide []int32
		var want []float32
		for i, x := range samples { // The channels are opposed, so their difference needs 33 bits.
			wide = append(wide, int32(min(max(3*int(x), -32000), 32000)*(1-i%2*2))<<16+int32(i%251))
			want = append(want, float32(wide[i])*0x1p-31)
		}
		wav := riff(formatChunk(wavInteger, 16000, 2, 32), chunk("data", little(wide)))
		checkChannels(t, convert(t, wav, "flac in.wav -o out.flac"), want, 0)
	})
}

const mp3Tolerance, soxTolerance = 1e-5, 1e-4 // sox decodes in fixed point.

var mp3Rates = []int{8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000}

func TestMP3AgreesWithFFmpeg(t *testing.T) {
	for _, c := range []struct {
		rate, channels int
		flags          string
	}{
		{48000, 1, "-b:a 64k"}, {48000, 2, "-b:a 32k"}, {44100, 2, "-b:a 128k"}, {44100, 2, "-q:a 2 -write_id3v1 1"},
		{44100, 1, "-write_xing 0"}, {32000, 2, "-b:a 320k"}, {24000, 2, "-b:a 8k"},
		{22050, 1, "-b:a 32k"}, {22050, 2, "-b:a 80k"}, {22050, 2, "-b:a 144k"}, {22050, 2, "-q:a 0"},
		{16000, 1, "-b:a 24k"}, {16000, 2, "-q:a 4 -joint_stereo 0"}, {12000, 1, "-b:a 16k"}, {11025, 2, "-b:a 64k"},
		{11025, 1, "-q:a 3"}, {22050, 2, "-b:a 160k"}, {12000, 2, "-q:a 5"}, {32000, 1, "-q:a 6"},
		{8000, 1, "-b:a 8k"}, {8000, 1, "-q:a 2"}, {8000, 2, "-b:a 64k"}, {8000, 2, "-q:a 6"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			wav := wavFile(voice(2*c.rate+7, c.rate, c.channels), c.rate, c.channels)
			file := convert(t, wav, "ffmpeg -i in.wav "+c.flags+" out.mp3")
			checkChannels(t, file, decodedByFFmpeg(t, file), mp3Tolerance)
			checkSegments(t, file, c.rate, 3)
		})
	}
	for _, line := range []string{
		"sox in.wav out.mp3", "sox in.wav -C -4.2 out.mp3", "lame -p in.wav out.mp3",
		"lame -p -V 3 --tt title in.wav out.mp3",
		"ffmpeg -i in.wav -f mp3 -", "ffmpeg -i in.wav -t 0.01 out.mp3",
	} {
		t.Run(line, func(t *testing.T) {
			file := convert(t, wavFile(voice(44100, 44100, 2), 44100, 2), line)
			checkChannels(t, file, decodedByFFmpeg(t, file), mp3Tolerance)
		})
	}
}

// At 24 kHz, ffmpeg starts one band two lines lower than LAME and other decoders do.
func TestMP3At24kHzAgreesWithSox(t *testing.T) {
	checkWithSox(t, convert(t, wavFile(voice(48000, 24000, 1), 24000, 1), "sox in.wav -C 48 out.mp3"))
	checkWithSox(t, convert(t, wavFile(voice(48000, 24000, 2), 24000, 2), "lame -t -V 2 in.wav out.mp3"))
}

// checkWithSox compares each channel, but for the frames that sox drops at the end.
func checkWithSox(t *testing.T, file []byte) {
	t.Helper()
	dir := filepath.Dir(tempFile(t, "in.mp3", file))
	for channel := range must(NewReader(pipe(file), "")).Info().Channels {
		want := rawFloats(run(t, dir, fmt.Sprint("sox -D in.mp3 -t f32 - remix ", channel+1)))
		near(t, decode(t, file, Channel(channel))[:len(want)], want, soxTolerance)
	}
}

// Kaldi's recipes read MP3 through sox, whose header then claims a little more than it writes.
func TestWAVFromAnMP3ThroughSox(t *testing.T) {
	dir := filepath.Dir(tempFile(t, "in.mp3", tonesMP3()))
	got := must(readAll(pipe(run(t, dir, "sox in.mp3 -t wav - remix 1"))))
	near(t, got, rawFloats(run(t, dir, "sox -D in.mp3 -t f32 - remix 1")), soxTolerance)
}

func TestResamplingAgreesWithSox(t *testing.T) {
	for _, from := range []int{8000, 22050, 44100, 48000, 47999} {
		// The two filters differ near half the rate, so the sound is first kept below that.
		wav := convert(t, wavFile(voice(from, from, 1), from, 1), "sox in.wav -e float out.wav sinc -3000 fade 0.1 -0")
		near(t, decode(t, wav, Rate(16000)), rawFloats(convert(t, wav, "sox in.wav -t f32 - rate -v 16000")), 1e-5)
	}
}

func TestTheAdviceConvertsTheFile(t *testing.T) {
	wav := wavFile(voice(16000, 8000, 1), 8000, 1)
	const stale = "samples seem to go on"
	files := map[string][]byte{stale: patched(wav, 40, 0, 16)}
	for name, line := range map[string]string{
		"Ogg": "ffmpeg -i in.wav out.opus", "MP4": "ffmpeg -i in.wav out.m4a", "AAC": "ffmpeg -i in.wav out.aac",
		"WebM": "ffmpeg -i in.wav -c:a mp3 out.mka", "MP2": "ffmpeg -i in.wav out.mp2", "AIFF": "sox in.wav out.aiff",
		"NIST SPHERE": "sox in.wav out.sph", "WAV that holds GSM": "sox in.wav -e gsm out.wav",
		"this is not WAV":    "ffmpeg -i in.wav -ar 16000 -c:a mp3 out.ts",
		"WAV that holds MP3": "ffmpeg -i in.wav -c:a mp3 out.wav",
	} {
		files[name] = convert(t, wav, line)
	}
	for cause, file := range files {
		t.Run(cause, func(t *testing.T) {
			const name = "-Bo's $talk at 10:30"
			t.Chdir(filepath.Dir(tempFile(t, name+".wav", file)))
			_, _, err := ReadFile(name + ".wav")
			if err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, ErrFormat) == (cause == stale) {
				t.Fatalf("the error is %v", err)
			}
			_, arguments, _ := strings.Cut(err.Error(), ": ffmpeg ")
			if out, err := exec.Command("sh", "-c", "ffmpeg "+arguments).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			if length := must(Stat(name + ".flac")).Duration().Seconds(); length < 1.99 || length > 2.3 {
				t.Errorf("the copy has %v seconds", length)
			}
			if length := lengthThroughAdvisedPipe(t, file); length < 1.99 || length > 2.3 {
				t.Errorf("the pipe gives %v seconds", length)
			}
		})
	}
}

// The index comes last, and further on than ffmpeg would look in a pipe.
func TestTheAdvisedPipeConvertsALongMP4(t *testing.T) {
	file := convert(t, wavFile(voice(30*16000, 16000, 1), 16000, 1), "ffmpeg -i in.wav -c:a alac out.m4a")
	if length := lengthThroughAdvisedPipe(t, file); length != 30 {
		t.Errorf("the pipe gives %v seconds", length)
	}
}

// lengthThroughAdvisedPipe gives a file to the command that is advised when it has no name, and returns the seconds
// that come out.
func lengthThroughAdvisedPipe(t *testing.T, file []byte) float64 {
	t.Helper()
	r, err := NewReader(pipe(file), "")
	if err == nil {
		_, err = r.ReadAll()
	}
	_, line, found := strings.Cut(fmt.Sprint(err), "through a pipe: ")
	if !found {
		t.Fatalf("the error is %v", err)
	}
	cmd := exec.Command("sh", "-c", line)
	cmd.Stdin = pipe(file)
	r = must(NewReader(pipe(must(cmd.Output())), ""))
	return float64(len(must(r.ReadAll()))) / float64(r.Info().Rate)
}
