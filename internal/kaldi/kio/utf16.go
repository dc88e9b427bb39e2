package kio

import (
	"bufio"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

// utf16Reader turns UTF-16, which Windows tools write, into UTF-8. The byte-order mark comes through.
type utf16Reader struct {
	src       *bufio.Reader
	bigEndian bool
	ready     []byte
	err       error
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	for u.err == nil && len(u.ready) < len(p) && (len(u.ready) == 0 || u.src.Buffered() >= 4) {
		r := u.unit()
		if utf16.IsSurrogate(r) {
			r = utf16.DecodeRune(r, u.unit())
		}
		if u.err == nil {
			u.ready = utf8.AppendRune(u.ready, r)
		}
	}
	if len(u.ready) == 0 {
		return 0, u.err
	}
	n := copy(p, u.ready)
	u.ready = append(u.ready[:0], u.ready[n:]...)
	return n, nil
}

func (u *utf16Reader) unit() rune {
	var b [2]byte
	if _, u.err = io.ReadFull(u.src, b[:]); errors.Is(u.err, io.ErrUnexpectedEOF) {
		u.err = ErrCutOff
	}
	if u.bigEndian {
		return rune(b[0])<<8 | rune(b[1])
	}
	return rune(b[1])<<8 | rune(b[0])
}
