package serve

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/kiln/kiln/pretrained"
)

const (
	maxRecording = 4 * time.Hour // which a small file can hold, if it is quiet
	maxFields    = 32
)

// NewTranscriber is [New] for a model of speech, and answers /v1/audio/transcriptions. Its [MaxBody] is 25 MiB by
// default, and its [Queue] 32.
func NewTranscriber(model *pretrained.Recognizer, opts ...Option) (http.Handler, error) {
	if model == nil {
		return nil, errors.New("the model is nil")
	}
	h := &handler{recognizer: model, name: model.Name(), queue: make(chan struct{}, 32), maxBody: 25 << 20}
	if err := h.configure("NewTranscriber", opts); err != nil {
		return nil, err
	}
	h.routes["/v1/audio/transcriptions"] = h.queuedBody(func(w *response, r *http.Request, body []byte) error {
		fields, fileName, err := parseForm(r.Header.Get("Content-Type"), body)
		if err != nil {
			return err
		}
		return h.transcribe(r.Context(), w, fields, fileName)
	})
	return h, nil
}

// parseForm returns the fields, and what the caller calls the one that is the file.
func parseForm(contentType string, body []byte) (_ map[string][]byte, fileName string, _ error) {
	kind, params, _ := mime.ParseMediaType(contentType)
	if kind != "multipart/form-data" {
		return nil, "", badRequest("", "the body must be multipart/form-data, as from curl -F file=@talk.wav")
	}
	fields, parts := map[string][]byte{}, multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for {
		var value []byte
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // A form that is cut off wraps it.
			return fields, fileName, nil
		}
		if err == nil {
			value, err = io.ReadAll(part)
		}
		switch {
		case err != nil:
			return nil, "", badRequest("", "reading the form: %.200v", err)
		case fields[part.FormName()] != nil || len(fields) == maxFields:
			return nil, "", badRequest("", "the form has %.100q twice, or over %d fields", part.FormName(), maxFields)
		}
		fields[part.FormName()] = value
		if part.FormName() == "file" {
			fileName = part.FileName()
		}
	}
}

// upload is a recording, and the name of the caller's file.
type upload struct {
	*bytes.Reader
	name string
}

// pastableName matches the names that may go into a command for the caller. The caller's shell is not known, and the
// command may be copied with JSON's escapes still in it, which undo the quoting after an apostrophe. So a name with one
// has nothing else that a shell acts on. A name with no extension, such as "blob", is one that a client made up.
var pastableName = regexp.MustCompile(
	`^([\pL\pM\pN ._,+'-]{1,250}|[\pL\pM\pN ._,+@=#$:!~()\[\]-]{1,250})\.[[:alnum:]]{1,8}$`)

// Name returns the name for errors and their advice, which is empty if it does not suit them.
func (u upload) Name() string {
	if !pastableName.MatchString(u.name) {
		return ""
	}
	return u.name
}

// checkFields refuses those that have no effect here, unless they ask for nothing.
func (h *handler) checkFields(fields map[string][]byte) error {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if name == "file" {
			continue
		}
		value := string(fields[name])
		number, err := strconv.ParseFloat(value, 64)
		switch {
		case value == "", name == "language", name == "response_format", name == "model" && value == h.name:
		case name == "temperature" && err == nil && number == 0, name == "stream" && value == "false":
		case name == "timestamp_granularities[]" && value == "segment":
		case name == "model":
			return h.unknownModel(value)
		default:
			return badRequest(name, "%.100s is not supported as %.100q", name, value)
		}
	}
	if fields["file"] == nil {
		return badRequest("file", "the form needs a file")
	}
	return nil
}

func (h *handler) transcribe(ctx context.Context, w *response, fields map[string][]byte, fileName string) error {
	if err := h.checkFields(fields); err != nil {
		return err
	}
	opts := []pretrained.Option{pretrained.MaxDuration(maxRecording), pretrained.Language(string(fields["language"]))}
	format := cmp.Or(string(fields["response_format"]), "json")
	switch format {
	case "json", "text":
	case "verbose_json", "srt", "vtt":
		opts = append(opts, pretrained.Timestamps())
	default:
		return badRequest("response_format", "response_format must be json, text, verbose_json, srt or vtt")
	}
	t, err := h.recognizer.Transcribe(ctx, upload{bytes.NewReader(fields["file"]), fileName}, opts...)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	switch format {
	case "json":
		return w.json(object{"text": t.Text})
	case "text":
		return w.printf("%s\n", t.Text)
	case "srt":
		return w.printf("%s", t.SRT())
	case "vtt":
		w.Header().Set("Content-Type", "text/vtt; charset=utf-8")
		return w.printf("%s", t.VTT())
	}
	segments := make([]object, len(t.Segments))
	for i, s := range t.Segments {
		segments[i] = object{"id": i, "start": seconds(s.Start), "end": seconds(s.End), "text": s.Text}
	}
	return w.json(object{
		"task": "transcribe", "language": t.Language, "duration": seconds(t.Duration), "text": t.Text,
		"segments": segments,
	})
}

// seconds returns a number that prints with up to three decimals. [time.Duration.Seconds] adds two floats, and so
// gives 1.1400000000000001 for 1.14.
func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
