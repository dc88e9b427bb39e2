package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A config is what tokenizer_config.json and special_tokens_map.json add to tokenizer.json, or change in it. They also
// hold whatever else was passed to a Python class, so an unknown key is no error.
type config struct {
	Class          string               `json:"tokenizer_class"`
	MaxLength      float64              `json:"model_max_length"`
	TruncationSide string               `json:"truncation_side"`
	LowerCase      *bool                `json:"do_lower_case"`
	StripAccents   *bool                `json:"strip_accents"`
	ChineseChars   *bool                `json:"tokenize_chinese_chars"`
	AddPrefixSpace *bool                `json:"add_prefix_space"`
	SplitSpecial   bool                 `json:"split_special_tokens"`
	Added          map[int32]addedToken `json:"added_tokens_decoder"`
	ChatTemplate   jsontext.Value       `json:"chat_template"`

	Rest map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // It does not know this option yet.

	roles map[string]addedToken // by keys such as "eos_token"
	extra []addedToken          // special tokens with no role
}

// standardRoles is in the order in which transformers gives ids to those that have none.
var standardRoles = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

func override(value bool, with *bool) bool {
	if with != nil {
		return *with
	}
	return value
}

func readConfig(folder fs.FS) (*config, error) {
	c := &config{roles: map[string]addedToken{}}
	if err := unlessMissing(readJSON(folder, configFile, c)); err != nil {
		return nil, err
	}
	if c.TruncationSide != "" && c.TruncationSide != "left" && c.TruncationSide != "right" {
		return nil, fmt.Errorf(`%s: "truncation_side" is %q, not "left" or "right"`, configFile, c.TruncationSide)
	}
	if err := c.readSpecials(c.Rest); err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	if len(c.Added) > 0 { // It was saved late enough to hold all that the other file does.
		return c, nil
	}
	var specials map[string]jsontext.Value
	if err := unlessMissing(readJSON(folder, specialsFile, &specials)); err != nil {
		return nil, err
	}
	if err := c.readSpecials(specials); err != nil {
		return nil, fmt.Errorf("%s: %w", specialsFile, err)
	}
	return c, nil
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (c *config) readSpecials(settings map[string]jsontext.Value) error {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		raw := settings[key]
		isList := key == "additional_special_tokens" || key == "extra_special_tokens"
		var err error
		switch {
		case isList && raw.Kind() == '[':
			var list []namedToken
			err = json.Unmarshal(raw, &list)
			for _, token := range list {
				c.extra = append(c.extra, addedToken(token))
			}
		case isList && raw.Kind() == '{':
			var named map[string]namedToken
			err = json.Unmarshal(raw, &named)
			for role, token := range named {
				c.roles[role] = addedToken(token)
			}
		case slices.Contains(standardRoles, key) && !isNull(raw), strings.HasSuffix(key, "_token") && raw.Kind() == '"':
			var token namedToken
			err = json.Unmarshal(raw, &token)
			c.roles[key] = addedToken(token)
		}
		if err != nil {
			return fmt.Errorf("%q cannot be %.60s", key, []byte(raw))
		}
	}
	return nil
}

// A namedToken is a special token, given as its text or as an object.
type namedToken addedToken

func (t *namedToken) UnmarshalJSON(raw []byte) error {
	*t = namedToken{ID: absent, Special: true}
	if jsontext.Value(raw).Kind() == '"' {
		return json.Unmarshal(raw, &t.Content)
	}
	err := json.Unmarshal(raw, (*addedToken)(t))
	t.Special = true
	return err
}

// withAdded returns the added tokens of tokenizer.json, followed by those that the config changes or adds.
func (c *config) withAdded(tokens []addedToken) []addedToken {
	for _, id := range slices.Sorted(maps.Keys(c.Added)) {
		token := c.Added[id]
		token.ID = id
		tokens = append(tokens, token)
	}
	index := map[string]int{}
	for i, token := range tokens {
		index[token.Content] = i
	}
	var named []addedToken
	for _, role := range slices.Concat(standardRoles, slices.Sorted(maps.Keys(c.roles))) {
		named = append(named, c.roles[role])
	}
	for _, token := range append(named, c.extra...) {
		_, known := index[token.Content]
		if !known {
			index[token.Content] = len(tokens)
			tokens = append(tokens, token)
		}
	}
	return tokens
}

func (c *config) limit() int {
	if c.MaxLength < 0 || c.MaxLength > math.MaxInt32 { // transformers writes 1e30 for none
		return 0
	}
	return int(c.MaxLength)
}
