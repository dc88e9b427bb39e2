"""Gives transformers' results for the cases on standard input, as a line of JSON for each."""

import json
import sys

import numpy
import torch
import transformers


def wav2vec2(case, samples):
    model = transformers.Wav2Vec2ForCTC.from_pretrained(case["Model"]).eval()
    inputs = transformers.Wav2Vec2FeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt").input_values
    scores = model(inputs).logits.log_softmax(-1)
    if not case["Real"]:
        return {"Scores": scores.flatten().tolist()}
    return {"Text": transformers.AutoTokenizer.from_pretrained(case["Model"]).decode(scores[0].argmax(-1))}


def whisper(case, samples):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(case["Model"]).eval()
    extractor = transformers.WhisperFeatureExtractor(chunk_length=model.config.max_source_positions // 50)
    features = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
    if case["Real"]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(case["Model"])
        return {"Text": tokenizer.decode(model.generate(features)[0], skip_special_tokens=True)}
    return {
        "Features": features.flatten().tolist(),
        "Scores": model(features, decoder_input_ids=torch.tensor([case["Tokens"]])).logits.flatten().tolist(),
        "Generated": [generate(model, features, timed) for timed in (False, True)],
    }


def generate(model, features, timed):
    settings = model.generation_config
    # A trained model writes no timestamps once it is told not to, but a random one must be kept from them.
    timestamps = [] if timed else list(range(settings.no_timestamps_token_id + 1, model.config.vocab_size))
    return model.generate(
        features,
        task="transcribe",
        return_timestamps=timed,
        suppress_tokens=settings.suppress_tokens + timestamps,
        force_unique_generate_call=True,
    )[0].tolist()


torch.set_grad_enabled(False)
torch.set_num_threads(1)
for case in json.load(sys.stdin):
    answer = {"wav2vec2": wav2vec2, "whisper": whisper}[case["Type"]]
    print(json.dumps(answer(case, numpy.array(case["Samples"], numpy.float32))))
