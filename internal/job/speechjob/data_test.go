package speechjob

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/fuzztest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func writeFiles(tb testing.TB, dir string, files map[string]string) {
	tb.Helper()
	for name, contents := range files {
		check(tb, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		check(tb, os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o666))
	}
}

func TestEveryWayOfListingGivesTheSameBatch(t *testing.T) {
	testenv.Program(t, "shell", "bash")
	t.Chdir(t.TempDir())
	samples := audiotest.Tones(8000, "ab")
	var stereo []float32
	for _, x := range samples {
		stereo = append(stereo, 0.5, x)
	}
	wav := string(audiotest.WAV(8000, 1, samples))
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("u\tdéjà vu\r\n")
	check(t, err)
	writeFiles(t, ".", map[string]string{
		"set/a b.wav": wav, "set/stereo.wav": string(audiotest.WAV(8000, 2, stereo)),
		"wav.ark":           "u " + wav + "v " + wav,
		"set/plain/wav.scp": "\ufeffu a b.wav\r\n\r\n", "set/plain/text": wide,
		"piped/wav.scp": "u cat 'set/a b.wav' |", "piped/text": "u déjà vu",
		"archived/wav.scp": "u wav.ark:2", "archived/text": "u déjà vu",
		"cut/wav.scp": "r set/stereo.wav\nunused absent.wav", "cut/segments": "u r 0 0.5 1", "cut/text": "u déjà vu",
		"set/list.jsonl": `{"audio_filepath": "a b.wav", "text": "déjà vu", "speaker": 3}`,
	})
	var first []float32
	for _, path := range []string{"set/plain", "piped", "archived", "cut", "set/list.jsonl"} {
		flags := dataFlags{TrustFiles: true}
		c, err := flags.open(t.Context(), path)
		check(t, err)
		check(t, flags.review(job.NewConsole(io.Discard, io.Discard), c))
		b := layout{rate: 8000, stride: 320, buckets: 1, seconds: 1, sharing: 1}.batches(c.utterances, false)
		arrays, err := b.read(t.Context(), b.all[0])
		check(t, err)
		got, _ := kiln.Data[float32](arrays[0])
		if first == nil {
			first = got
		}
		c.close()
		text := c.utterances[0].text
		if text != "déjà vu" || len(got) != len(samples) || !slices.Equal(got, first) || job.Exists(c.spool) {
			t.Errorf("%s gives %q and %d samples, or other values, or leaves %q", path, text, len(got), c.spool)
		}
	}
}

func TestARecordingInAnArchiveIsNamedButNotGivenToFFmpeg(t *testing.T) {
	t.Chdir(t.TempDir())
	wav := audiotest.WAV(8000, 1, make([]float32, 100))
	wav[20] = 2 // ADPCM
	writeFiles(t, ".", map[string]string{"wav.ark": "u " + string(wav)})
	_, err := (&recording{name: kio.Name{Path: "wav.ark", Offset: 2}}).stat()
	if err == nil || !strings.HasPrefix(err.Error(), "wav.ark:2: ") ||
		!strings.Contains(err.Error(), "-i cache:pipe:0") {
		t.Errorf("got %v", err)
	}
}

func TestWorkersShareEachUtteranceOnce(t *testing.T) {
	var all []*utterance
	for i := range 101 {
		all = append(all, &utterance{id: fmt.Sprint(i), end: time.Duration(300+i*i) * time.Millisecond})
	}
	for _, c := range []struct{ workers, sharing int }{{1, 1}, {3, 3}, {3, 1}} {
		b := layout{rate: 8000, stride: 320, buckets: 4, seconds: 20, sharing: c.sharing}.batches(all, true)
		seen, shapes := map[*utterance]int{}, map[[2]int]bool{}
		for shard := range c.workers {
			e := data.Epoch{Seed: 1, Number: 2, Shard: shard, Shards: c.workers}
			plan := b.plan(e)
			for _, k := range plan {
				shapes[[2]int{k.rows, k.samples}] = true
				for _, u := range k.utterances {
					seen[u]++
					if len(k.utterances) > k.rows || u.length(b.rate) > k.samples {
						t.Errorf("%+v: utterance %s does not fit its batch", c, u.id)
					}
				}
			}
			e.Position = 2
			if rest := b.plan(e); len(rest) != len(plan)-2 || !slices.Equal(rest[0].utterances, plan[2].utterances) {
				t.Errorf("%+v: the epoch does not go on from its position", c)
			}
		}
		if len(shapes) != 4 || slices.ContainsFunc(all, func(u *utterance) bool { return seen[u] != 1 }) {
			t.Errorf("%+v: there are %d shapes, and %d utterances, or some twice", c, len(shapes), len(seen))
		}
	}
}

func TestLeastPadding(t *testing.T) {
	counts := map[int]int{1: 1, 2: 50, 3: 1, 9: 5, 10: 1}
	for most, want := range map[int][]int{1: {10}, 2: {2, 10}, 3: {2, 3, 10}, 9: {1, 2, 3, 9, 10}} {
		if got := leastPadding(counts, most); !slices.Equal(got, want) {
			t.Errorf("%d buckets end at %v, want %v", most, got, want)
		}
	}
}

func FuzzLists(f *testing.F) {
	f.Add("r a.wav\ns cat b |", "u r 0 1.5\nv s 1 -1 0", "u one\nw two",
		`{"audio_filepath": "a", "text": "b", "offset": 1}`)
	f.Add("r a.wav:7", "u r 1 nan", "u \xe9", `{"audio_filepath": 1}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, recordings, segments, text, manifest string) {
		files := map[string]string{"wav.scp": recordings, "segments": segments, "text": text, "list": manifest}
		writeFiles(t, dir, files)
		size := 0
		for _, contents := range files {
			size += fuzztest.Size([]byte(contents))
		}
		fuzztest.Bounded(t, 1024*size, func() {
			folder, list := &corpus{name: dir}, &corpus{name: filepath.Join(dir, "list")}
			ctx := t.Context()
			for _, err := range []error{folder.readFolder(ctx, kio.Env{}), list.readManifest(ctx, kio.Env{})} {
				if err != nil && !strings.HasPrefix(err.Error(), dir) {
					t.Errorf("%q names no file", err)
				}
			}
		})
	})
}
