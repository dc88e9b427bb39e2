package speechjob

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/kaldi/kio"
)

// eachLine visits the lines of a file that are not blank.
func eachLine(ctx context.Context, path string, visit func(place, line string) error) error {
	in, err := kio.Open(ctx, kio.Name{Path: path}, kio.Env{})
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer in.Close()
	for r, number := kio.NewReader(in), 1; ; number++ {
		line, err := r.Line()
		place := path + ":" + strconv.Itoa(number)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil || len(line) == 0:
		case strings.Contains(string(line), "\r"):
			err = errors.New("its lines end with CR alone; save it with LF or CRLF")
		default:
			err = visit(place, string(line))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", place, err)
		}
	}
}

// eachKeyed visits the lines of one of a Kaldi folder's files, each a key of its own and then the rest.
func (c *corpus) eachKeyed(ctx context.Context, file string, visit func(place, key, rest string) error) error {
	seen := map[string]bool{}
	return eachLine(ctx, filepath.Join(c.name, file), func(place, line string) error {
		key := line[:strings.IndexAny(line+" ", kio.Spaces)]
		if seen[key] {
			return fmt.Errorf("the key %s comes twice", job.Quoted(key))
		}
		seen[key] = true
		return visit(place, key, strings.TrimLeft(line[len(key):], kio.Spaces))
	})
}

// find returns a path under the first of some folders that has it, or else as it is.
func find(path string, folders ...string) string {
	for _, folder := range folders {
		if !filepath.IsAbs(path) && job.Exists(filepath.Join(folder, path)) {
			return filepath.Join(folder, path)
		}
	}
	return path
}

var errEncoding = errors.New("it is not UTF-8; convert the file, as with iconv")

// readFolder reads wav.scp, text, and segments if there is one.
func (c *corpus) readFolder(ctx context.Context, env kio.Env) error {
	if !job.Exists(filepath.Join(c.name, "wav.scp")) {
		return fmt.Errorf("%s has no wav.scp; give a Kaldi data folder, or a manifest in JSON Lines", c.name)
	}
	recordings, segmented := map[string]*recording{}, job.Exists(filepath.Join(c.name, "segments"))
	err := c.eachKeyed(ctx, "wav.scp", func(place, key, rest string) error {
		name, err := kio.ParseInput(rest)
		switch {
		case err != nil:
			return err
		case name.Kind == kio.Standard || name.Range != kio.Range{}:
			return errors.New("it should be a key, and then a file or a command")
		case name.Kind == kio.File:
			name.Path = find(name.Path, ".", c.name, filepath.Join(c.name, ".."), filepath.Join(c.name, "..", ".."))
		}
		recordings[key] = &recording{name: name}
		c.recordings = append(c.recordings, recordings[key])
		if !segmented {
			c.utterances = append(c.utterances,
				&utterance{id: key, place: place, recording: recordings[key], end: audio.ToEnd, channel: -1})
		}
		return env.Permit(name)
	})
	if err == nil && segmented {
		err = c.eachKeyed(ctx, "segments", func(place, key, rest string) error {
			u := &utterance{id: key, place: place}
			c.utterances = append(c.utterances, u)
			return u.parseSegment(strings.Fields(rest), recordings)
		})
	}
	if err != nil {
		return err
	}
	return c.readTexts(ctx)
}

func (u *utterance) parseSegment(fields []string, recordings map[string]*recording) (err error) {
	if len(fields) != 3 && len(fields) != 4 {
		return errors.New("it should be an utterance, its recording, its start, its end, and perhaps a channel")
	}
	u.recording, u.channel = recordings[fields[0]], -1
	if u.recording == nil {
		u.recording = &recording{err: fmt.Errorf("wav.scp has no recording %s", job.Quoted(fields[0]))}
	}
	start, err1 := strconv.ParseFloat(fields[1], 64)
	end, err2 := strconv.ParseFloat(fields[2], 64)
	if err1 != nil || err2 != nil || !isTime(start) || !isTime(end) && end != -1 {
		return fmt.Errorf("%.40q and %.40q should be seconds, such as 1.25", fields[1], fields[2])
	}
	u.start, u.end = toDuration(start), toDuration(end)
	if end == -1 {
		u.end = audio.ToEnd
	}
	if len(fields) == 4 {
		u.channel, err = strconv.Atoi(fields[3])
		if err != nil || u.channel < 0 {
			return fmt.Errorf("the channel %.40q should be a number from 0", fields[3])
		}
	}
	return nil
}

func isTime(seconds float64) bool { return seconds >= 0 && seconds < 1e9 }

func toDuration(seconds float64) time.Duration { return time.Duration(seconds*1e9 + 0.5) }

func (c *corpus) readTexts(ctx context.Context) error {
	untold := map[string]*utterance{}
	for _, u := range c.utterances {
		untold[u.id] = u
	}
	err := c.eachKeyed(ctx, "text", func(place, key, text string) error {
		switch u := untold[key]; {
		case !utf8.ValidString(text):
			return errEncoding
		case u == nil:
			unheard := utterance{id: key, place: place}
			c.faults = append(c.faults, unheard.explain(errors.New("no audio is listed for it")))
		default:
			u.text = text
			delete(untold, key)
		}
		return nil
	})
	c.keep(func(u *utterance) error {
		if untold[u.id] != nil {
			return errors.New("the file text has no line for it")
		}
		return nil
	})
	return err
}

// readManifest reads JSON Lines in NeMo's form.
func (c *corpus) readManifest(ctx context.Context, _ kio.Env) error {
	if _, err := os.Stat(c.name); err != nil {
		return err
	}
	recordings := map[string]*recording{}
	return eachLine(ctx, c.name, func(place, line string) error {
		var row struct {
			Path             string `json:"audio_filepath"`
			Text             *string
			Offset, Duration float64
		}
		err := json.Unmarshal([]byte(line), &row)
		wrong, isWrong := errors.AsType[*json.UnmarshalTypeError](err)
		switch {
		case !strings.HasPrefix(line, "{"):
			return errors.New("it is not a JSON object; give a manifest with one on each line, or a Kaldi data folder")
		case !utf8.ValidString(line):
			return errEncoding
		case isWrong:
			return fmt.Errorf("%s cannot be a %s", strings.ToLower(wrong.Field), wrong.Value)
		case err != nil:
			return err
		case row.Path == "" || row.Text == nil:
			return errors.New("it needs audio_filepath and text")
		case !isTime(row.Offset) || !isTime(row.Duration):
			return errors.New("its offset and duration should be seconds, from 0")
		}
		if recordings[row.Path] == nil {
			recordings[row.Path] = &recording{name: kio.Name{Path: find(row.Path, filepath.Dir(c.name))}}
			c.recordings = append(c.recordings, recordings[row.Path])
		}
		u := &utterance{
			id: row.Path, text: *row.Text, place: place, recording: recordings[row.Path],
			start: toDuration(row.Offset), end: audio.ToEnd, channel: -1,
		}
		if row.Duration > 0 {
			u.end = toDuration(row.Offset + row.Duration)
		}
		c.utterances = append(c.utterances, u)
		return nil
	})
}
