package textjob

// helpTexts are those that are too long for their flags' tags, which name them as ${key}.
var helpTexts = map[string]string{
	"text_network":      "A model's folder, or its owner/name[@revision] on Hugging Face's hub.",
	"text_files":        "Files with a text on each line (default: standard input, which - also names).",
	"text_jsonl":        "Each line is a JSON string or, for a pair of texts, an array of two.",
	"text_length":       "Cut each text to N tokens (default: the model's length, though tokenize cuts none).",
	"text_train_length": "The most tokens in a text (default: the model's length, and for a decoder up to 1024).",
	"text_holdout":      "Without --cv, rows that are only scored (default: a tenth, up to 1000).",
	"text_lora":         "Train an adapter of this rank, and leave the weights as they are.",
	"text_cache":        "Tokens in the cache, which bounds a text (default: up to 4 GiB of them, or 1 on the CPU).",
	"text_queue":        "The most requests running or waiting. More get status 429 (default: 256, or 32 for speech).",
	"text_body":         "The largest body, in MiB. More gets status 413 (default: 4, or 25 for speech).",
	"text_listen":       "Where to listen (default: 127.0.0.1:8080). Anywhere but loopback needs a key.",
	"text_batch":        "Texts that are generated together (default: 64 on a GPU, and 16 on the CPU).",
	"text_penalty":      "Above 1, tokens that the text already has are less likely.",
	"text_quantize":     "Round the weights as they are loaded, to save memory and the CPU's time.",
}
