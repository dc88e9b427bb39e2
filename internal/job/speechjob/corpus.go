package speechjob

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/kaldi/kio"
)

// dataFlags are those of the commands that read transcribed recordings.
type dataFlags struct {
	MaxSkipped *float64 `min:"0" max:"1" vary:"" placeholder:"SHARE" help:"${speech_skipped}"`
	TrustFiles bool     `vary:"" help:"Run the commands that wav.scp names."`
}

// corpus is an index of utterances. Their audio stays in its files.
type corpus struct {
	name       string
	utterances []*utterance
	recordings []*recording
	listed     int     // utterances, with those that are skipped
	faults     []error // why each was
	spool      string  // the folder for the output of commands, or ""
}

type utterance struct {
	id, text   string
	place      string // the file and the line that list it
	recording  *recording
	start, end time.Duration // the end is audio.ToEnd until the recording's length is known
	channel    int           // or -1 for the mean of all

	labels []int32
	cached atomic.Pointer[[]float32]
}

type recording struct {
	name  kio.Name
	info  audio.Info
	index audio.Index
	err   error // why it cannot be read
}

// open reads a Kaldi folder or a manifest, and the header of each recording. The corpus must be closed.
func (f dataFlags) open(ctx context.Context, path string) (*corpus, error) {
	c := &corpus{name: path}
	read := c.readManifest
	if job.IsFolder(path) {
		read = c.readFolder
	}
	err := read(ctx, kio.Env{TrustFiles: f.TrustFiles})
	c.listed = len(c.utterances) + len(c.faults)
	if err == nil {
		err = c.measure(ctx)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	c.keep((*utterance).locate)
	return c, nil
}

func (c *corpus) close() {
	if c.spool != "" {
		_ = os.RemoveAll(c.spool) // nothing depends on it
	}
}

// measure finds each recording's length, and runs each command once.
func (c *corpus) measure(ctx context.Context) (err error) {
	used := map[*recording]bool{}
	for _, u := range c.utterances {
		used[u.recording] = true
	}
	c.recordings = slices.DeleteFunc(c.recordings, func(r *recording) bool { return !used[r] })
	if slices.ContainsFunc(c.recordings, func(r *recording) bool { return r.name.Kind == kio.Command }) {
		c.spool, err = os.MkdirTemp("", "kiln-audio-")
		if err != nil {
			return err
		}
	}
	err = feed.Parallel(ctx, len(c.recordings), func(i int) error {
		r, name := c.recordings[i], c.recordings[i].name
		if name.Kind == kio.Command {
			r.name = kio.Name{Path: filepath.Join(c.spool, strconv.Itoa(i))}
			r.err = saveOutput(ctx, name, r.name.Path)
			if _, failed := errors.AsType[*kio.CommandError](r.err); r.err != nil && !failed {
				return r.err // such as a full disk
			}
		}
		if r.err == nil {
			r.info, r.err = r.stat()
		}
		if r.err != nil && name.Kind == kio.Command {
			r.err = fmt.Errorf("%v: %w", name, r.err)
		}
		return nil
	})
	return cmp.Or(err, ctx.Err())
}

func saveOutput(ctx context.Context, command kio.Name, path string) error {
	in, err := kio.Open(ctx, command, kio.Env{})
	if err != nil {
		return err
	}
	defer in.Close()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, in)
	return cmp.Or(err, file.Close())
}

func (r *recording) stat() (info audio.Info, err error) {
	if r.name.Offset == 0 {
		return audio.Stat(r.name.Path)
	}
	err = r.read(func(in *audio.Reader) error {
		info = in.Info()
		return nil
	})
	return info, err
}

// read opens the recording for the length of a call. One with an offset is a WAV file inside an archive.
func (r *recording) read(use func(*audio.Reader) error, opts ...audio.Option) error {
	file, err := os.Open(r.name.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	read := func(stored io.Reader, path string) error {
		in, err := audio.NewReader(stored, path, opts...)
		if err != nil {
			return err
		}
		return use(in)
	}
	if r.name.Offset == 0 {
		return read(file, r.name.Path)
	}
	var header [8]byte
	if _, err := file.ReadAt(header[:], r.name.Offset); err != nil || string(header[:4]) != "RIFF" {
		return fmt.Errorf("%v: no WAV file starts there", r.name)
	}
	size := 8 + int64(binary.LittleEndian.Uint32(header[4:]))
	if err := read(io.NewSectionReader(file, r.name.Offset, size), ""); err != nil { // ffmpeg could not open it by name
		return fmt.Errorf("%v: %w", r.name, err)
	}
	return nil
}

// locate settles where the utterance ends, or says why it cannot be read.
func (u *utterance) locate() error {
	const overshoot = 500 * time.Millisecond // which Kaldi allows
	switch r, length := u.recording, u.recording.info.Duration(); {
	case r.err != nil:
		return r.err
	case length <= 0:
		return fmt.Errorf("%v has no samples", r.name)
	case u.channel >= r.info.Channels:
		return fmt.Errorf("%v has no channel %d", r.name, u.channel)
	case u.start >= length:
		return fmt.Errorf("it starts at %v, past the end of %v at %v", u.start, r.name, length)
	case u.end > length+overshoot:
		return fmt.Errorf("it ends at %v, past the end of %v at %v", u.end, r.name, length)
	case u.end == audio.ToEnd || u.end > length:
		u.end = length
	case u.end <= u.start:
		return fmt.Errorf("it ends at %v, which is not after its start at %v", u.end, u.start)
	}
	return nil
}

func (u *utterance) seconds() float64 { return (u.end - u.start).Seconds() }

// length returns the number of its samples at a rate, to within one.
func (u *utterance) length(rate int) int { return max(int(u.seconds()*float64(rate)+0.5), 1) }

func (u *utterance) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s, utterance %s: %w", u.place, job.Quoted(u.id), err)
}

// read opens the utterance's audio for the length of a call.
func (u *utterance) read(rate int, use func(*audio.Reader) error) error {
	opts := []audio.Option{audio.Rate(rate), audio.Segment(u.start, u.end), audio.Indexed(&u.recording.index)}
	if u.channel >= 0 {
		opts = append(opts, audio.Channel(u.channel))
	}
	return u.explain(u.recording.read(use, opts...))
}

// keep skips the utterances that check finds a fault in.
func (c *corpus) keep(check func(*utterance) error) {
	c.utterances = slices.DeleteFunc(c.utterances, func(u *utterance) bool {
		err := u.explain(check(u))
		if err != nil {
			c.faults = append(c.faults, err)
		}
		return err != nil
	})
}

// review names the utterances that are skipped, and fails if they are more than a few.
func (f dataFlags) review(con *job.Console, c *corpus) error {
	const named, few = 10, 5
	for _, fault := range c.faults[:min(len(c.faults), named)] {
		con.Log.Warn("skipping " + fault.Error())
	}
	allowed := max(c.listed/100, min(few, c.listed/5))
	if f.MaxSkipped != nil {
		allowed = int(*f.MaxSkipped * float64(c.listed))
	}
	switch {
	case c.listed == 0:
		return fmt.Errorf("%s has no utterances", c.name)
	case len(c.utterances) == 0:
		return fmt.Errorf("%s: none of its %d utterances can be used. The first is %w", c.name, c.listed, c.faults[0])
	case len(c.faults) > allowed:
		return fmt.Errorf("%s: %d of its %d utterances cannot be used, and --max-skipped allows %d. The first is %w",
			c.name, len(c.faults), c.listed, allowed, c.faults[0])
	case len(c.faults) > 0:
		con.Log.Warn(fmt.Sprintf("skipping %d of the %d utterances of %s", len(c.faults), c.listed, c.name))
	}
	return nil
}

func totalSeconds(utterances []*utterance) (total float64) {
	for _, u := range utterances {
		total += u.seconds()
	}
	return total
}

func describe(utterances []*utterance) string {
	length := time.Duration(totalSeconds(utterances) * float64(time.Second))
	return fmt.Sprintf("%s, %v of audio", job.Counted(len(utterances), unit), length.Round(time.Second))
}

// spread returns up to so many utterances, from all over a list.
func spread(utterances []*utterance, most int) []*utterance {
	some := make([]*utterance, min(most, len(utterances)))
	for i := range some {
		some[i] = utterances[i*len(utterances)/len(some)]
	}
	return some
}
