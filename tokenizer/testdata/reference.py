"""Answers the tests' questions with Hugging Face's libraries: a JSON object a line, in and out."""

import json
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer


@lru_cache(maxsize=1)
def load(folder: str) -> Any:
    return transformers.AutoTokenizer.from_pretrained(folder)


def encode(folder: str, texts: list[str], pairs: list[str] | None, limit: int) -> Any:
    result = load(folder)(texts, pairs, truncation=limit > 0, max_length=limit or None, return_token_type_ids=True)
    return [{"IDs": i, "TypeIDs": t} for i, t in zip(result["input_ids"], result["token_type_ids"], strict=True)]


def decode(folder: str, ids: list[list[int]], special: bool) -> Any:
    return load(folder).backend_tokenizer.decode_batch(ids, skip_special_tokens=not special)


def chat(folder: str, messages: list[dict[str, str]], prompt: bool, variables: dict[str, Any]) -> Any:
    tokenizer = load(folder)
    try:
        result = tokenizer.apply_chat_template(
            messages,
            add_generation_prompt=prompt,
            return_dict=True,
            return_assistant_tokens_mask="endgeneration" in tokenizer.chat_template,
            **variables,
        )
    except Exception as error:  # noqa: BLE001  # A template may raise anything.
        return {"Error": str(error)}
    return {"IDs": result["input_ids"], "Assistant": [bool(m) for m in result.get("assistant_masks", [])]}


def words(definition: str, texts: list[str]) -> Any:
    """Returns what the model would be given of each text."""
    tokenizer: Any = Tokenizer.from_str(definition)
    if tokenizer.normalizer:
        texts = [tokenizer.normalizer.normalize_str(text) for text in texts]
    if not tokenizer.pre_tokenizer:
        return [[text] if text else [] for text in texts]
    return [[word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)] for text in texts]


def train(folder: str, definition: str, texts: list[str], options: dict[str, Any]) -> Any:
    """Fills the vocabulary of a definition, and saves it."""
    tokenizer: Any = Tokenizer.from_str(definition)
    given = json.loads(definition)
    trainer = type(tokenizer.model.get_trainer())(show_progress=False, **options)
    tokenizer.train_from_iterator(texts, trainer)
    given["model"] |= {k: v for k, v in json.loads(tokenizer.to_str())["model"].items() if k in ("vocab", "merges")}
    Tokenizer.from_str(json.dumps(given)).save(str(Path(folder, "tokenizer.json")))
    return None


def main() -> None:
    questions: list[Callable[..., Any]] = [encode, decode, chat, words, train]
    by_name = {question.__name__: question for question in questions}
    for line in sys.stdin.buffer:
        arguments = json.loads(line)
        print(json.dumps(by_name[arguments.pop("ask")](**arguments)), flush=True)


if __name__ == "__main__":
    main()
