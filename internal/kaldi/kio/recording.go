package kio

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Recordings returns a codec that only reads. It gives decode the bytes of an audio file, which in an archive is a WAV
// file that has its length. One that a list names is all of a file or of a command's output, unless it has an offset.
func Recordings[T any](listed bool, decode func(file []byte, v *T) error) *Codec[T] {
	return &Codec[T]{foreign: true, rows: func(*T) int { return 1 }, read: func(r *Reader, v *T) error {
		const headerSize = 8
		if listed && r.at == nil {
			for r.fill(r.buffered() + 1) { // to the end
			}
			file, _ := r.take(int64(r.buffered()))
			if r.Err() != nil {
				return r.Err()
			}
			return decode(file, v)
		}
		header := r.Window(headerSize)
		if len(header) < headerSize {
			return r.short()
		} else if string(header[:4]) != "RIFF" {
			return errors.New("no WAV file starts here")
		}
		file, err := r.take(headerSize + int64(binary.LittleEndian.Uint32(header[4:])))
		if errors.Is(err, ErrCutOff) {
			return fmt.Errorf("%w, or the header of this WAV file lacks its length", err)
		} else if err != nil {
			return err
		}
		return decode(file, v)
	}}
}
