package cli

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/speechtest"
)

// writeTones makes a Kaldi folder of 8 kHz tones that spell words, a manifest of its first utterances, and three
// recordings to transcribe.
func writeTones(dir string) error {
	const rate = 8000
	random, words := rand.New(rand.NewPCG(1, 2)), []string{"bad", "cab", "add", "dab", "ca"}
	files := map[string]string{"data/wav.scp": "all all.wav\n"}
	var all []float32
	for i := range 48 {
		text := words[random.IntN(len(words))] + " " + words[random.IntN(len(words))]
		start := float64(len(all)) / rate
		all = append(all, audiotest.Tones(rate, text)...)
		end := float64(len(all)) / rate
		files["data/text"] += fmt.Sprintf("u%02d %s\n", i, text)
		files["data/segments"] += fmt.Sprintf("u%02d all %.2f %.2f\n", i, start, end)
		if i < 5 {
			row, _ := json.Marshal(map[string]any{
				"audio_filepath": "data/all.wav", "offset": start, "duration": end - start,
				"text": strings.ToUpper(text) + ".",
			})
			files["test.jsonl"] += string(row) + "\r\n"
		}
	}
	files["data/all.wav"] = string(audiotest.WAV(rate, 1, all))
	files["short.wav"] = string(audiotest.WAV(22050, 1, audiotest.Tones(22050, "cab add")))
	files["long.wav"] = string(audiotest.WAV(rate, 1, audiotest.Tones(rate, strings.Repeat("bad cab ", 7)+"dab")))
	files["damaged.wav"] = files["long.wav"] + files["long.wav"] // which shows only when it is read to its end
	err := os.MkdirAll(filepath.Join(dir, "data"), 0o777)
	for name, contents := range files {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o666)
		}
	}
	return err
}

func TestTranscribedTimesAreToTheMillisecond(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd.wav") // of 1.2396875 s
	check(t, os.WriteFile(path, audiotest.WAV(16000, 1, audiotest.Tones(16000, "bad cafe")[:19835]), 0o666))
	for _, model := range []string{speechtest.Write(t, speechtest.Whisper), speechtest.Write(t, speechtest.Wav2vec2)} {
		out := succeed(t, "transcribe", "--device=cpu", "--network", model, "--format=json", path)
		tooFine := regexp.MustCompile(`"(start|end)":\d+\.\d{4}`)
		if !strings.Contains(out, `"duration":1.24,"segments":[{"start":`) || tooFine.MatchString(out) {
			t.Errorf("got %s, want a duration of 1.24 and no finer times", out)
		}
	}
}

// TestSpeechScripts runs the scripts in testdata/speech, each beside the files of writeTones and two random models.
func TestSpeechScripts(t *testing.T) {
	models := map[string]string{
		"whisper": speechtest.Write(t, speechtest.Whisper), "wav2vec2": speechtest.Write(t, speechtest.Wav2vec2),
	}
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", "speech"),
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("HF_HUB_OFFLINE", "1")
			env.Setenv("HF_HOME", filepath.Join(env.WorkDir, "hub"))
			for name, dir := range models {
				if err := os.CopyFS(filepath.Join(env.WorkDir, name), os.DirFS(dir)); err != nil {
					return err
				}
			}
			return writeTones(env.WorkDir)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}
