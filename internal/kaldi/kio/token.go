package kio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

// Spaces are the bytes that separate words. Kaldi knows no others, so a key may hold Unicode's.
const Spaces = " \t\n\v\f\r"

const (
	binaryMark    = "\x00B"
	byteOrderMark = "\xef\xbb\xbf"
	maxWord       = 4096
	// cell is the size of a binary number: a byte that gives its width, and four of value.
	cell = 5
)

func isSpace(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }

func endsNumber(c byte) bool { return c <= ' ' || c == ']' || c == '[' || c == ';' }

// Peek returns the next byte without consuming it, or [io.EOF]. In text it first skips spaces.
func (r *Reader) Peek() (byte, error) {
	for ; r.fill(1); r.pos++ {
		if c := r.buf[r.pos]; r.Binary || !isSpace(c) {
			return c, nil
		}
	}
	return 0, r.err
}

// peekInLine skips spaces up to the end of the line, and returns the next byte. The data's end reads as a newline.
func (r *Reader) peekInLine() (byte, error) {
	for ; r.fill(1); r.pos++ {
		if c := r.buf[r.pos]; c == '\n' || !isSpace(c) {
			return c, nil
		}
	}
	return '\n', r.Err()
}

// word returns one byte and those after it up to a stop, without consuming them.
func (r *Reader) word(stop func(byte) bool) ([]byte, error) {
	if _, err := r.Peek(); err != nil {
		return nil, inside(err)
	}
	n := 1
	for ; r.fill(n + 1); n++ {
		if stop(r.buf[r.pos+n]) {
			return r.buf[r.pos : r.pos+n], nil
		}
		if n == maxWord {
			return nil, fmt.Errorf("the word %.20q... is longer than %d bytes", r.buf[r.pos:], maxWord)
		}
	}
	if r.Binary {
		return nil, r.short()
	}
	return r.buf[r.pos:], r.Err()
}

// PeekToken returns the next token without consuming it.
func (r *Reader) PeekToken() (string, error) {
	word, err := r.word(isSpace)
	return string(word), err
}

// Token reads a word such as "<Nnet>".
func (r *Reader) Token() (string, error) {
	token, err := r.PeekToken()
	if err != nil {
		return "", err
	}
	r.pos += len(token)
	if r.Binary {
		r.pos++
	}
	return token, nil
}

// Expect reads a token, which must be want.
func (r *Reader) Expect(want string) error {
	got, err := r.Token()
	if err == nil && got != want {
		return fmt.Errorf("found %.40q in place of %s", got, want)
	}
	return err
}

// Key reads the key of an archive's next entry and the space after it. At the archive's end it returns [io.EOF].
func (r *Reader) Key() (string, error) {
	r.Binary = false
	for {
		if _, err := r.Peek(); err != nil {
			return "", err
		}
		if !r.skipPrefix(byteOrderMark) {
			break
		}
	}
	word, err := r.word(func(c byte) bool { return c <= ' ' })
	if err != nil {
		return "", err
	}
	if word[0] < ' ' || string(word) == "[" || r.buffered() > len(word) && !isSpace(r.buf[r.pos+len(word)]) {
		return "", fmt.Errorf("found %.20q in place of a key: this is not an archive of that kind of object",
			r.buf[r.pos:])
	}
	key := string(word)
	r.pos += len(word)
	if r.buffered() == 0 {
		return "", fmt.Errorf("at the key %q: %w", key, ErrCutOff)
	}
	if r.buf[r.pos] != '\n' {
		r.pos++
	}
	return key, nil
}

// CheckKey reports why key cannot name an entry of a table, if it cannot.
func CheckKey(key string) error {
	valid := key != "" && key != "[" && len(key) <= maxWord
	for i := range len(key) {
		valid = valid && key[i] > ' '
	}
	if !valid {
		return fmt.Errorf("%.60q cannot be a key, which is one word with no spaces or control characters", key)
	}
	return nil
}

// Int reads an integer.
func (r *Reader) Int() (int32, error) {
	if r.Binary {
		if !r.fill(cell) {
			return 0, r.short()
		}
		b := r.buf[r.pos : r.pos+cell]
		if b[0] != 4 {
			return 0, fmt.Errorf("found %q in place of an integer", b)
		}
		r.pos += cell
		return int32(binary.LittleEndian.Uint32(b[1:])), nil
	}
	word, err := r.word(endsNumber)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseInt(string(word), 10, 32)
	if err != nil {
		return 0, notNumber(word, "a 32-bit integer")
	}
	r.pos += len(word)
	return int32(n), nil
}

// IsText reports whether data is UTF-8 with no control characters but spaces.
func IsText(data []byte) bool {
	return utf8.Valid(data) && !slices.ContainsFunc(data, func(c byte) bool { return c < ' ' && !isSpace(c) })
}

func notNumber(word []byte, want string) error {
	if !IsText(word) {
		return fmt.Errorf("found binary data in place of %s", want)
	}
	if bytes.ContainsAny(word, "/") || bytes.Contains(word, []byte(".ark")) {
		return fmt.Errorf(`found %.60q in place of %s; if this is a list of files, read it with "scp:"`, word, want)
	}
	return fmt.Errorf("found %.40q in place of %s", word, want)
}

// count reads an integer that is a size.
func (r *Reader) count() (int, error) {
	n, err := r.Int()
	if n < 0 {
		return 0, fmt.Errorf("found the negative size %d", n)
	}
	return int(n), err
}

// Float reads a number.
func (r *Reader) Float() (float32, error) {
	if !r.Binary {
		x, err := r.textFloat(32)
		return float32(x), err
	}
	width, err := r.Peek()
	if err != nil {
		return 0, inside(err)
	}
	if width != 4 && width != 8 {
		return 0, fmt.Errorf("found %.5q in place of a number", r.buf[r.pos:])
	}
	b, err := r.take(1 + int64(width))
	switch {
	case err != nil:
		return 0, err
	case width == 8:
		return float32(math.Float64frombits(binary.LittleEndian.Uint64(b[1:]))), nil
	}
	return math.Float32frombits(binary.LittleEndian.Uint32(b[1:])), nil
}

func (r *Reader) textFloat(bits int) (float64, error) {
	word, err := r.word(endsNumber)
	if err != nil {
		return 0, err
	}
	x, err := strconv.ParseFloat(string(word), bits)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%.40s does not fit a %d-bit float", word, bits)
	case err != nil && bytes.EqualFold(word, []byte("-nan")):
		x = math.NaN()
	case err != nil && r.buffered() == len(word) && bytes.ContainsAny(word[len(word)-1:], "+-.e"):
		return 0, ErrCutOff
	case err != nil:
		return 0, notNumber(word, "a number")
	}
	r.pos += len(word)
	return x, nil
}

// Bool reads T or F.
func (r *Reader) Bool() (bool, error) {
	c, err := r.Peek()
	if err != nil {
		return false, inside(err)
	}
	if c != 'T' && c != 'F' {
		return false, fmt.Errorf("found %q in place of T or F", c)
	}
	r.pos++
	return c == 'T', nil
}

// IntList reads a list of integers in the form that models use, which differs from that of tables.
func (r *Reader) IntList() ([]int32, error) {
	var list []int32
	if r.Binary {
		n, err := r.count()
		if err != nil {
			return nil, err
		}
		b, err := r.take(4 * int64(n))
		for ; len(b) > 0; b = b[4:] {
			list = append(list, int32(binary.LittleEndian.Uint32(b)))
		}
		return list, err
	}
	if err := r.openBracket(); err != nil {
		return nil, err
	}
	for {
		if c, _ := r.Peek(); c == ']' {
			r.pos++
			return list, nil
		}
		var err error
		list, err = r.appendInt(list)
		if err != nil {
			return nil, err
		}
	}
}

func (r *Reader) appendInt(list []int32) ([]int32, error) {
	n, err := r.Int()
	if err != nil {
		return list, err
	}
	return append(list, n), checkValues(int64(len(list) + 1))
}

func (r *Reader) openBracket() error {
	if c, _ := r.Peek(); c == '[' {
		r.pos++
		return nil
	}
	word, err := r.word(isSpace)
	if err != nil {
		return err
	}
	return notNumber(word, `"["`)
}
