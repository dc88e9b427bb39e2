package audio

import (
	"errors"
	"io"
	"math"
	"time"
)

// Info describes a whole recording as it is stored, whatever the options.
type Info struct {
	Format   string // "WAV", "FLAC" or "MP3".
	Rate     int    // Samples a second.
	Channels int
	Samples  int64 // In each channel, or -1 if the header does not say.
}

const unknownLength = -1

// Duration returns the recording's length, which is negative if that is not known.
func (i Info) Duration() time.Duration {
	if i.Samples < 0 || i.Rate <= 0 {
		return unknownLength
	}
	return duration(i.Samples, i.Rate)
}

// Stat describes the recording in a file, always with its length. Where the header lacks that, it is found from a FLAC
// file's last frames or by counting an MP3 file's.
func Stat(path string) (Info, error) {
	r, err := Open(path)
	if err != nil {
		return Info{}, err
	}
	defer r.Close()
	if r.info.Samples != unknownLength {
		return r.info, nil
	}
	r.decoded, err = r.decoder.seek(math.MaxInt64)
	for err == nil {
		_, err = r.readMono()
	}
	if err := r.explain(err); !errors.Is(err, io.EOF) {
		return Info{}, err
	}
	r.info.Samples = r.decoded
	return r.info, nil
}

// duration returns the time that n samples take, rounded down.
func duration(n int64, rate int) time.Duration {
	samples, hz := time.Duration(n), time.Duration(rate)
	return samples/hz*time.Second + samples%hz*time.Second/hz
}

// sampleAt returns the number of the sample that is nearest to a time.
func sampleAt(t time.Duration, rate int) int64 {
	hz := time.Duration(rate)
	return int64(t/time.Second*hz + (t%time.Second*hz+time.Second/2)/time.Second)
}
