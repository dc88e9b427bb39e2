"""Prints the loss of each tuned model on a file of rows, by transformers and PEFT. The arguments are such pairs."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer


def load(kind: Any, folder: Path) -> Any:
    if not (folder / "adapter_config.json").exists():
        model, found = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
        assert not [key for key in found["missing_keys"] if kind is not AutoModel or "pooler" not in key], found
        return model
    base = json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]
    head = folder / "head_config.json"
    config = AutoConfig.from_pretrained(head if head.exists() else base)
    model = kind.from_pretrained(base, config=config, dtype=torch.float32, ignore_mismatched_sizes=True)
    return PeftModel.from_pretrained(model, folder)


def loss(folder: Path, rows: list[dict[str, str]]) -> float:
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def ids(text: str) -> torch.Tensor:
        return torch.tensor([tokenizer(text).input_ids])

    if "query" in rows[0]:
        model = load(AutoModel, folder)
        queries, positives = (
            normalize(torch.cat([model(ids(row[key])).last_hidden_state.mean(1) for row in rows]))
            for key in ("query", "positive")
        )
        return float(cross_entropy(20 * queries @ positives.T, torch.arange(len(rows))))
    if "label" in rows[0]:
        model = load(AutoModelForSequenceClassification, folder)
        scores = torch.cat([model(ids(row["text"])).logits for row in rows])
        return float(cross_entropy(scores, torch.tensor([model.config.label2id[row["label"]] for row in rows])))
    model = load(AutoModelForCausalLM, folder)
    end = torch.tensor([[model.config.eos_token_id] if model.config.eos_token_id else []], dtype=torch.long)
    texts = [torch.cat([ids(row["text"]), end], 1) for row in rows]
    scores = torch.cat([model(text).logits[0, :-1] for text in texts])
    return float(cross_entropy(scores, torch.cat([text[0, 1:] for text in texts])))


def main() -> None:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    pairs = zip(sys.argv[1::2], sys.argv[2::2], strict=True)
    losses = [loss(Path(run), list(map(json.loads, Path(rows).read_text().splitlines()))) for run, rows in pairs]
    print(json.dumps(losses))


if __name__ == "__main__":
    main()
