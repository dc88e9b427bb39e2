package tuning

import (
	"errors"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/kiln/kiln/tokenizer"
)

// Row is an example as it is given. It lacks the fields that are nil.
type Row struct {
	Text     *string  `json:"text,case:ignore"`
	Messages Messages `json:"messages,case:ignore"`
	Label    *Label   `json:"label,case:ignore"`
	Query    *string  `json:"query,case:ignore"`
	Positive *string  `json:"positive,case:ignore"`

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

// Messages are a chat.
type Messages []tokenizer.Message

// ErrToolCalls is for a message that has some.
var ErrToolCalls = errors.New("a message has tool_calls, which kiln does not train on")

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (m *Messages) UnmarshalJSONFrom(from *jsontext.Decoder) error {
	var given []struct {
		Role    string           `json:"role,case:ignore"`
		Content string           `json:"content,case:ignore"`
		Calls   []jsontext.Value `json:"tool_calls"`
	}
	if err := json.UnmarshalDecode(from, &given); err != nil {
		return err
	}
	for _, g := range given {
		if len(g.Calls) > 0 {
			return ErrToolCalls
		}
		*m = append(*m, tokenizer.Message{Role: strings.ToLower(strings.TrimSpace(g.Role)), Content: g.Content})
	}
	return nil
}
