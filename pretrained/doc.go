// Package pretrained runs text models as Hugging Face's libraries save them: it embeds, classifies, scores pairs and
// generates. [Tune] trains one. A [Recognizer] transcribes speech.
//
//	model, err := pretrained.Load(ctx, eng, "sentence-transformers/all-MiniLM-L6-v2")
//	...
//	vectors, err := model.Embed(ctx, []string{"A cat sat.", "A dog ran."})
//
// The encoders are BERT, DistilBERT, RoBERTa, XLM-R and MPNet. The decoders are GPT-2, Llama, Mistral, Qwen2 and Qwen3.
// No code from a model is ever run. A missing weight is an error that names it; so is a setting that would change the
// results and that kiln lacks, which is errors.ErrUnsupported.
//
// A [Model] is safe to use from many goroutines, and the texts that they generate run as one batch. Results belong to
// the caller, and no argument is kept or modified.
package pretrained
