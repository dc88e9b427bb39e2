package audio

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// checkIndexed compares random segments, read through an index by several goroutines, with the same parts of the whole.
func checkIndexed(t *testing.T, path string, index *Index) {
	t.Helper()
	whole, info, err := ReadFile(path)
	must(0, err)
	var group sync.WaitGroup
	for seed := range uint64(3) {
		group.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 1))
			for range 30 {
				start := rng.Int64N(int64(len(whole) - 2000))
				segment := Segment(duration(start, info.Rate), duration(start+2000, info.Rate))
				got, _, err := ReadFile(path, segment, Indexed(index))
				if err != nil || !slices.Equal(got, whole[start:][:2000]) {
					t.Errorf("the segment from sample %d differs: %v", start, err)
				}
			}
		})
	}
	group.Wait()
}

func TestAnIndexGivesTheSameSamples(t *testing.T) {
	frames := mp3Frames(tonesMP3())
	for name, file := range map[string][]byte{
		"joined":     bytes.Repeat(slices.Concat(tonesMP3(), id3v1Tag), 250),
		"no summary": bytes.Repeat(slices.Concat(frames[6:]...), 400),
		"8 kHz":      bytes.Repeat(invent(8000, 1).file(100), 20),
	} {
		t.Run(name, func(t *testing.T) {
			var index Index
			checkIndexed(t, tempFile(t, "in.mp3", file), &index)
			if got, most := len(index.table.marks), len(file)/leastMarkSpacing; got < 2 || got > most {
				t.Errorf("%d marks, want from 2 to %d", got, most)
			}
		})
	}
}

func TestAnIndexSavesCounting(t *testing.T) {
	const copies = 2000
	path, index := tempFile(t, "in.mp3", bytes.Repeat(tonesMP3(), copies)), Indexed(new(Index))
	for _, most := range []int{copies * len(tonesMP3()), 2 * leastMarkSpacing} {
		file := must(os.Open(path))
		defer file.Close()
		r := must(NewReader(file, path, index))
		in := &countingReader{ReadSeeker: file}
		r.src.input.r = in
		if must(r.decoder.seek(22050 * (copies - 1))); in.bytes > most {
			t.Errorf("%d bytes were read, want up to %d", in.bytes, most)
		}
	}
}

func TestAnIndexFollowsAFileThatChanges(t *testing.T) {
	long, other := bytes.Repeat(tonesMP3(), 200), invent(44100, 2).file(30)
	path, index := tempFile(t, "in.mp3", slices.Concat(long, other)), new(Index)
	checkIndexed(t, path, index)
	rewrite := func(file []byte, later time.Duration) {
		before := must(os.Stat(path)).ModTime()
		must(0, os.WriteFile(path, file, 0o600))
		must(0, os.Chtimes(path, before, before.Add(later)))
	}
	rewrite(slices.Concat(other, long), 0) // Only its contents show it.
	checkIndexed(t, path, index)
	rewrite(slices.Concat(tonesMP3(), other, long), 0)
	checkIndexed(t, path, index)

	rewrite(patched(slices.Concat(tonesMP3(), other, long), 50000, make([]byte, 1000)...), time.Minute)
	for range 2 {
		_, _, err := ReadFile(path, Segment(90*time.Second, ToEnd), Indexed(index))
		if err == nil || !strings.Contains(err.Error(), "are damaged") {
			t.Errorf("after damage, the error is %v", err)
		}
	}
}
