package tokenizer

// A Tokenizer is one model's vocabulary, with its rules for cutting text into tokens and joining them again.
type Tokenizer struct {
	vocab  *vocabulary
	added  addedTokens
	roles  map[string]string // the tokens that tokenizer_config.json names, under keys such as "eos_token"
	limit  int               // model_max_length
	cutEnd bool              // truncation drops a text's end, not its start

	normalizers   []normalizer
	preTokenizers []preTokenizer
	model         model
	single, pair  template
	decoders      []decoder

	chat func() (*chatTemplate, error) // nil if there is none; compiled at first use, as most callers have no need
}

// Size returns one more than the largest id. A model may have more rows of embeddings than this.
func (t *Tokenizer) Size() int { return len(t.vocab.tokens) }

// ID returns the id of a token that is spelled as in the vocabulary, such as "##ing" or "<|im_end|>".
func (t *Tokenizer) ID(token string) (id int32, ok bool) {
	added, ok := t.added.byContent[token]
	if ok {
		return added.ID, true
	}
	id, ok = t.vocab.ids[token]
	return id, ok
}

// Token returns a token as the vocabulary spells it, or "" if no token has the id.
func (t *Tokenizer) Token(id int32) string {
	if id < 0 || int(id) >= len(t.vocab.tokens) {
		return ""
	}
	return t.vocab.tokens[id]
}

// Special returns the id of the token to which the tokenizer's files give a role: "bos", "eos", "pad", "unk", "cls",
// "sep" or "mask". Some older models give these only in their config.json.
func (t *Tokenizer) Special(role string) (id int32, ok bool) {
	token, ok := t.roles[role+"_token"]
	if !ok {
		return 0, false
	}
	return t.ID(token)
}

// MaxLength returns the most tokens that the model takes, as tokenizer_config.json has it, or 0 if it does not say.
// Nothing is cut to this length unless [Truncate] asks.
func (t *Tokenizer) MaxLength() int { return t.limit }
