package tuning

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/kiln/kiln/tokenizer"
)

// Row is an example as it is given. It lacks the fields that are nil.
type Row struct {
	Text     *string             `json:"text,case:ignore"`
	Messages []tokenizer.Message `json:"messages,case:ignore"`
	Label    *Label              `json:"label,case:ignore"`
	Query    *string             `json:"query,case:ignore"`
	Positive *string             `json:"positive,case:ignore"`

	Place string `json:"-"` // such as file:line
}

// Label is a string, or a number or a boolean as it is written.
type Label string

// UnmarshalJSON implements [json.Unmarshaler].
func (l *Label) UnmarshalJSON(text []byte) error {
	switch jsontext.Value(text).Kind() {
	case '"':
		return json.Unmarshal(text, (*string)(l))
	case '{', '[':
		return errors.New("a label is one string, number or boolean")
	}
	*l = Label(text)
	return nil
}
