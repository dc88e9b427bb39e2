// Package tokenizer turns text into a model's token ids and back, from the files that Hugging Face's libraries save.
// It needs nothing else of kiln.
//
// [Load] reads a model's folder. It knows BPE (byte-level, and with byte fallback), WordPiece and Unigram, with the
// normalizers, pre-tokenizers, added tokens, templates and decoders that go with them. A setting that it lacks is an
// error that names the setting.
//
// [Tokenizer.Encode] and [Tokenizer.EncodePair] give ids. [Tokenizer.Decode] gives text, and a [Stream] gives it a
// token at a time. [Tokenizer.EncodePrompt] and [Tokenizer.EncodeChat] lay out a conversation by the model's chat
// template, to generate from and to train on.
//
// A [Tokenizer] never changes, and is safe to use from many goroutines. Results belong to the caller, and no argument
// is kept or modified.
package tokenizer
