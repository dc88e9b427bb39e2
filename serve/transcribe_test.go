package serve_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"mime/multipart"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/speechtest"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/serve"
)

var recording = string(audiotest.WAV(8000, 1, audiotest.Tones(8000, "bad cafe")))

func transcriber(tb testing.TB, opts ...serve.Option) (*pretrained.Recognizer, http.Handler) {
	dir := speechtest.Write(tb, speechtest.Whisper)
	model, err := pretrained.LoadRecognizer(tb.Context(), enginetest.Open(tb, "cpu"), dir)
	check(tb, err)
	tb.Cleanup(func() { check(tb, model.Close()) })
	handler, err := serve.NewTranscriber(model, append(opts, serve.Name("org/tiny"))...)
	check(tb, err)
	return model, handler
}

// form returns a request whose fields are pairs of a name and a value.
func form(fields ...string) *http.Request {
	var body strings.Builder
	w := multipart.NewWriter(&body)
	_ = w.SetBoundary("boundary")
	for i := 0; i < len(fields); i += 2 {
		_ = w.WriteField(fields[i], fields[i+1])
	}
	_ = w.Close()
	r := local("/v1/audio/transcriptions", body.String())
	r.Header.Set("Content-Type", w.FormDataContentType())
	return r
}

func TestTranscriptions(t *testing.T) {
	model, h := transcriber(t)
	plain, err := model.Transcribe(t.Context(), strings.NewReader(recording), pretrained.Language("de"))
	check(t, err)
	timed, err := model.Transcribe(t.Context(), strings.NewReader(recording), pretrained.Language("de"),
		pretrained.Timestamps())
	check(t, err)
	if plain.Text == "" || len(timed.Segments) == 0 || timed.Duration != 1280*time.Millisecond {
		t.Fatalf("got %+v and %+v", plain, timed)
	}
	quoted, _ := json.Marshal(plain.Text)
	var callers sync.WaitGroup
	for format, want := range map[string]string{
		"": `{"text":` + string(quoted) + "}\n", "text": plain.Text + "\n", "srt": timed.SRT(), "vtt": timed.VTT(),
		"verbose_json": `{"duration":1.28,"language":"de","segments":[{"end":`,
	} {
		callers.Go(func() {
			w := answer(h, form("file", recording, "model", "org/tiny", "language", "de", "temperature", "0.0",
				"response_format", format))
			if w.Code != http.StatusOK || !strings.HasPrefix(w.Body.String(), want) {
				t.Errorf("%q gives %d and %q, want %q", format, w.Code, w.Body, want)
			}
		})
	}
	callers.Wait()
	_, err = model.Transcribe(t.Context(), strings.NewReader(recording), pretrained.MaxDuration(time.Second))
	if err == nil || !strings.Contains(err.Error(), "over the limit of 1s") {
		t.Errorf("a long recording gives %v", err)
	}
}

func TestTimesAreToTheMillisecond(t *testing.T) {
	_, h := transcriber(t)
	times, plain := regexp.MustCompile(`"(?:start|end)":([^,}]*)`), regexp.MustCompile(`^\d+(\.\d{1,3})?$`)
	// In floats, 1 + 0.14 is not 1.14. The second length is 1.239625 s.
	for samples, want := range map[int]string{9120: "1.14", 9917: "1.24"} {
		file := audiotest.WAV(8000, 1, audiotest.Tones(8000, "bad cafe")[:samples])
		body := answer(h, form("file", string(file), "response_format", "verbose_json")).Body.String()
		found := times.FindAllStringSubmatch(body, -1)
		if !strings.HasPrefix(body, `{"duration":`+want+",") || found == nil {
			t.Errorf("got %s, want segments and a duration of %s", body, want)
		}
		for _, match := range found {
			if !plain.MatchString(match[1]) {
				t.Errorf("%d samples give %s", samples, match[0])
			}
		}
	}
}

func TestTranscriptionsRefuse(t *testing.T) {
	_, h := transcriber(t, serve.MaxBody(30_000))
	for want, c := range map[string]struct {
		status  int
		request *http.Request
	}{
		"multipart/form-data":  {400, local("/v1/audio/transcriptions", "{}")},
		"needs a file":         {400, form("language", "en")},
		"twice":                {400, form("file", "a", "file", "b")},
		"ffmpeg":               {400, form("file", "OggS"+recording)},
		"no language":          {400, form("file", recording, "language", "xx")},
		"prompt is not":        {400, form("file", recording, "prompt", "Hello")},
		"response_format must": {400, form("file", recording, "response_format", "xml")},
		"no model":             {404, form("file", recording, "model", "whisper-1")},
		"no route":             {404, local("/v1/embeddings", "{}")},
		"over the limit":       {413, form("file", recording+recording)},
	} {
		if w := answer(h, c.request); w.Code != c.status || !strings.Contains(w.Body.String(), want) {
			t.Errorf("got %d and %s, want %d and %q", w.Code, w.Body, c.status, want)
		}
	}
}

func TestTheAdviceForAnUploadCanBePasted(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("names are quoted in another way")
	}
	_, h := transcriber(t)
	const piped = ", through a pipe: ffmpeg -nostdin -read_ahead_limit -1 -i cache:pipe:0 -vn -f flac -"
	for name, want := range map[string]string{
		"talk.ogg":       ": ffmpeg -i talk.ogg -vn talk.flac",
		"Zoë's talk.ogg": `: ffmpeg -i 'Zoë'\''s talk.ogg' -vn 'Zoë'\''s talk.flac'`,
		"$5 (1).ogg":     `: ffmpeg -i '$5 (1).ogg' -vn '$5 (1).flac'`,
		"-y.ogg":         ": ffmpeg -i ./-y.ogg -vn ./-y.flac",

		"": piped, "blob": piped, "Bo's $(date).ogg": piped, "Q&A.ogg": piped, `a"b.ogg`: piped, "a\u202eb.ogg": piped,
		strings.Repeat("a", 300) + ".ogg": piped,
	} {
		var body strings.Builder
		w := multipart.NewWriter(&body)
		part, err := w.CreateFormFile("file", name)
		check(t, err)
		_, err = part.Write([]byte("OggS" + recording))
		check(t, errors.Join(err, w.Close()))
		r := local("/v1/audio/transcriptions", body.String())
		r.Header.Set("Content-Type", w.FormDataContentType())
		var got struct{ Error struct{ Message string } }
		check(t, json.Unmarshal(answer(h, r).Body.Bytes(), &got))
		if !strings.HasSuffix(got.Error.Message, "is not supported; convert it"+want) {
			t.Errorf("%q gives %q, want it to end in %q", name, got.Error.Message, want)
		}
	}
}

func FuzzForms(f *testing.F) {
	var body bytes.Buffer
	_, err := body.ReadFrom(form("file", recording[:44], "stream", "false").Body)
	check(f, err)
	f.Add(body.String())
	_, h := transcriber(f)
	f.Fuzz(func(t *testing.T, body string) {
		r := local("/v1/audio/transcriptions", body)
		r.Header.Set("Content-Type", "multipart/form-data; boundary=boundary")
		if w := answer(h, r); w.Code >= http.StatusInternalServerError {
			t.Errorf("got %d and %s", w.Code, w.Body)
		}
	})
}
