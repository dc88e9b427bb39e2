"""Answers the tests' questions with transformers and sentence-transformers: a line of JSON in, and one out."""

import json
import sys
from typing import Any

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer


def write_random(folder: str, config: dict[str, Any], dtype: str) -> None:
    """Saves a model in shards. Its norms and biases are random too."""
    torch.manual_seed(1)
    kind = AutoModelForSequenceClassification if "architectures" in config else AutoModelForCausalLM
    model = kind.from_config(AutoConfig.for_model(**config))
    for weight in model.parameters():
        weight += 0.15 * torch.randn_like(weight)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="100KB")


def write_embedder(source: str, folder: str, pooling: list[str]) -> None:
    """Saves a sentence-transformers model that has every kind of module, and a default prompt."""
    torch.manual_seed(2)
    body = modules.Transformer(source, max_seq_length=40, model_kwargs={"dtype": torch.float32})
    parts = [body, modules.Pooling(64, pooling), modules.Dense(64 * len(pooling), 24), modules.Normalize()]
    model = SentenceTransformer(modules=parts, prompts={"query": "Find: "}, default_prompt_name="query")
    model.save(folder, create_model_card=False)


def embed(model: str, texts: list[str]) -> Any:
    return SentenceTransformer(model, model_kwargs={"dtype": torch.float32}).encode(texts, batch_size=1).tolist()


def score(model: str, pairs: list[list[str]]) -> Any:
    return CrossEncoder(model).predict(pairs, batch_size=1).tolist()


def classify(model: str, texts: list[str]) -> Any:
    """Returns the probability of each label, by its name."""
    network = AutoModelForSequenceClassification.from_pretrained(model, dtype=torch.float32)
    tokenizer, results = AutoTokenizer.from_pretrained(model), []
    for text in texts:
        logits = network(tokenizer(text, truncation=True, return_tensors="pt").input_ids).logits[0]
        scores = logits.sigmoid() if len(logits) == 1 else logits.softmax(0)
        results.append({network.config.id2label[i]: x for i, x in enumerate(scores.tolist())})
    return results


def decode(model: str, ids: list[int], count: int, penalty: float, logits: bool) -> Any:
    """Returns the greedy continuation, and the prompt's logits if asked."""
    network: Any = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    prompt = torch.tensor([ids])
    settings = {"do_sample": False, "max_new_tokens": count, "repetition_penalty": penalty}
    tokens = network.generate(prompt, attention_mask=torch.ones_like(prompt), **settings)
    scores = network(prompt).logits.flatten().tolist() if logits else []
    return {"tokens": tokens[0, len(ids) :].tolist(), "logits": scores}


def main() -> None:
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # the tests of other packages run meanwhile
    answers, sys.stdout = sys.stdout, sys.stderr
    questions: dict[str, Any] = {f.__name__: f for f in (write_random, write_embedder, embed, score, classify, decode)}
    for line in sys.stdin:
        arguments = json.loads(line)
        print(json.dumps(questions[arguments.pop("ask")](**arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
