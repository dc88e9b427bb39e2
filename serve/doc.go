// Package serve answers HTTP requests from a pretrained model, in the form of OpenAI's API.
//
//	POST /v1/chat/completions, /v1/completions   whole or streamed, from a model that generates
//	POST /v1/embeddings                          from one that embeds
//	POST /v1/rerank                              from one that scores pairs
//	POST /v1/audio/transcriptions                from one of speech, under [NewTranscriber]
//	GET  /v1/models, /health, /metrics           the last in Prometheus's format
//
// Texts are generated as one running batch, and a caller that leaves frees its place. A parameter is honoured or
// refused, never ignored. No text of a request is logged. docs/serving.md lists the parameters and the statuses.
package serve
