package kio

import (
	"errors"
	"io"
	"strings"
)

// Words is for transcripts: the rest of a line, in either form.
var Words = &Codec[[]string]{
	foreign: true, rows: length[string], copy: copySlice[string], crop: cropSlice[string],
	read: func(r *Reader, v *[]string) error {
		line, err := r.Line()
		*v = strings.FieldsFunc(string(line), func(c rune) bool { return strings.ContainsRune(Spaces, c) })
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	},
	write: func(w *Writer, v *[]string) {
		for _, word := range *v {
			if word == "" || strings.ContainsAny(word, Spaces) {
				w.fail("the word %q is empty or has a space", word)
				return
			}
			w.Token(word)
		}
		w.buf = append(w.buf, '\n')
	},
}
