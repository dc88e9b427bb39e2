package speechjob

// helpTexts are those that are too long for their flags' tags, which name them as ${key}.
var helpTexts = map[string]string{
	"speech_data":    "A Kaldi folder with wav.scp and text, or JSON Lines with audio_filepath and text.",
	"speech_holdout": "With no --cv, utterances to keep out of training (default: a tenth, up to 1000).",
	"speech_size": "A new Conformer's size: tiny, small, medium or large (default: the next at 3, 30 and 300 hours " +
		"of data).",
	"speech_buckets": "The lengths that batches are padded to, each of which is compiled (default: 8, or 2 on a GPU " +
		"with under 10 hours of data).",
	"speech_skipped": "Stop if more than this share of the utterances cannot be used (default: 0.01, or 5 of them " +
		"if that is at most a fifth).",
	"speech_normalize": "How both texts are made alike: none; basic (the default), which is lower case with no " +
		"punctuation; or numbers, which also spells figures and English numbers digit by digit.",
	"speech_language": "Whisper's language, such as en or de (default: it is detected).",
	"speech_quantize": "Round a pretrained model's matrices to 8 or 4 bits.",
	"speech_beam":     "Search among this many transcripts at a time (default: 1, which is greedy, or 32 with --lm).",
	"speech_lm":       "A language model in ARPA's form, which may be gzipped, for a CTC model.",
	"speech_weight":   "What multiplies the language model's log-probabilities (default: 0.5).",
	"speech_bonus":    "What each word adds to a transcript's score, with --lm (default: 1).",
	"speech_format":   "text (the default) is each file's words on a line; json adds times; srt and vtt are subtitles.",
}
