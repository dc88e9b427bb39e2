package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxToken = 1024 // bytes
	// Ids may leave this many numbers unused. A table is as long as the largest id.
	maxUnusedIDs = 1 << 16
)

// A vocabulary is the tokens of a model, without the added ones in ids but with them in tokens.
type vocabulary struct {
	ids    map[string]int32
	tokens []string
	scores []float64 // by id, in a Unigram model
}

// UnmarshalJSONFrom reads an object of tokens and ids, or an array of tokens and scores. It is most of the time that
// loading takes, so all the tokens share one string.
func (v *vocabulary) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	open, err := d.ReadToken()
	if err != nil {
		return err
	}
	scored := open.Kind() == '['
	if !scored && open.Kind() != '{' {
		return errors.New("the vocabulary must be an object or an array")
	}
	var list stringList
	var ids []int32
	var scores []float64
	for d.PeekKind() != '}' && d.PeekKind() != ']' {
		number, err := readEntry(d, &list, scored)
		if err != nil {
			return err
		}
		if scored {
			ids, scores = append(ids, int32(len(ids))), append(scores, number)
			continue
		}
		if number != float64(int32(number)) {
			return fmt.Errorf("the id %v is not a whole number of 32 bits", number)
		}
		ids = append(ids, int32(number))
	}
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	*v = vocabulary{ids: make(map[string]int32, len(ids)), tokens: make([]string, len(ids)), scores: scores}
	all := string(list.text)
	for i, id := range ids {
		token := all[list.start(i):list.ends[i]]
		if err := v.place(token, id, len(ids)); err != nil {
			return err
		}
		v.ids[token] = id
	}
	return nil
}

// readEntry reads "token": id, or ["token", score].
func readEntry(d *jsontext.Decoder, list *stringList, scored bool) (float64, error) {
	if scored {
		if err := expect(d, '['); err != nil {
			return 0, err
		}
	}
	if err := list.read(d); err != nil {
		return 0, err
	}
	raw, err := d.ReadValue()
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseFloat(string(raw), 64)
	if err != nil {
		return 0, fmt.Errorf("%.60s is not a number", []byte(raw))
	}
	if scored {
		err = expect(d, ']')
	}
	return number, err
}

// place gives a token its id. count is how many tokens there are in all.
func (v *vocabulary) place(token string, id int32, count int) error {
	if id < 0 || int(id) >= count+maxUnusedIDs {
		return fmt.Errorf("the token %.60q has the id %d, in a vocabulary of %d", token, id, count)
	}
	if len(token) > maxToken {
		return fmt.Errorf("the token %.60q is longer than the limit of %d bytes", token, maxToken)
	}
	for int(id) >= len(v.tokens) {
		v.tokens = append(v.tokens, "")
	}
	v.tokens[id] = token
	return nil
}

// byteTokens returns the id of each token from <0x00> to <0xFF>, or absent.
func (v *vocabulary) byteTokens() *byteTable {
	var table byteTable
	for b := range table {
		table[b] = v.lookup(fmt.Sprintf("<0x%02X>", b))
	}
	return &table
}

const absent int32 = -1

func (v *vocabulary) lookup(token string) int32 {
	id, ok := v.ids[token]
	if !ok {
		return absent
	}
	return id
}

// A byteTable has the token for each byte.
type byteTable [256]int32

// covers reports whether every byte of a text has a token. A nil table covers nothing.
func (t *byteTable) covers(text []byte) bool {
	if t == nil {
		return false
	}
	for _, b := range text {
		if t[b] == absent {
			return false
		}
	}
	return true
}

// A reach bounds the length of the tokens that start with two given characters, so that a search for tokens in a
// text tries few lengths. Unlike a trie, it costs almost nothing to build.
type reach [1 << 18]uint16

func (r *reach) entry(text string) (longest *uint16, firstSize int) {
	a, firstSize := utf8.DecodeRuneInString(text)
	b, _ := utf8.DecodeRuneInString(text[firstSize:])
	const spread = 0x9e3779b1
	return &r[(uint32(a)*spread+uint32(b))*spread>>14], firstSize
}

func (r *reach) add(token string) {
	longest, _ := r.entry(token)
	*longest = max(*longest, uint16(len(token)))
}

// of returns a length that no token at the start of a text exceeds.
func (r *reach) of(text string) int {
	longest, firstSize := r.entry(text)
	return min(len(text), max(int(*longest), firstSize))
}

// A stringList holds many strings end to end.
type stringList struct {
	text []byte
	ends []int32
}

func (l *stringList) start(i int) int32 {
	if i == 0 {
		return 0
	}
	return l.ends[i-1]
}

func (l *stringList) read(d *jsontext.Decoder) error {
	raw, err := d.ReadValue()
	if err != nil {
		return err
	}
	if raw.Kind() != '"' {
		return fmt.Errorf("%.60s is not a string", []byte(raw))
	}
	if bytes.IndexByte(raw, '\\') < 0 {
		l.text = append(l.text, raw[1:len(raw)-1]...)
	} else {
		l.text, err = jsontext.AppendUnquote(l.text, raw)
	}
	l.ends = append(l.ends, int32(len(l.text)))
	return err
}

func expect(d *jsontext.Decoder, kind jsontext.Kind) error {
	token, err := d.ReadToken()
	if err == nil && token.Kind() != kind {
		return fmt.Errorf("found %v in place of %v", token.Kind(), kind)
	}
	return err
}
