package audio_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"time"

	"github.com/kiln/kiln/audio"
)

func Example() {
	samples, info, err := audio.ReadFile("testdata/tones.mp3",
		audio.Rate(16000), audio.Segment(100*time.Millisecond, 350*time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(samples), "samples from", info.Duration(), "of", info.Format, "at", info.Rate, "Hz")
	// Output: 4000 samples from 500ms of MP3 at 44100 Hz
}

func ExampleReader() {
	r, err := audio.Open("testdata/tones.mp3", audio.Rate(16000))
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	window := make([]float32, 3000)
	for err == nil {
		var n int
		n, err = r.Read(window)
		fmt.Println(len(window[:n]), "samples")
	}
	if !errors.Is(err, io.EOF) {
		log.Print(err)
	}
	// Output:
	// 3000 samples
	// 3000 samples
	// 2000 samples
}

func ExampleNewReader() {
	_, err := audio.NewReader(strings.NewReader("OggS..."), "talk.opus")
	if errors.Is(err, audio.ErrFormat) {
		fmt.Println(err)
	}
	// Output: talk.opus: Ogg (Opus or Vorbis) is not supported; convert it: ffmpeg -i talk.opus -vn talk.flac
}
