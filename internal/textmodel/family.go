package textmodel

// family is what a model_type fixes: its form, transformers' defaults, and the names of its settings and weights.
type family struct {
	decoder    bool
	rotary     bool              // with RMS norms and a gated feed-forward layer, as Llama has
	skipsPad   bool              // positions count on from the padding token's id
	defaults   string            // in the usual keys
	keys       map[string]string // its own key for each usual one
	root       string            // what the body's weights start with, in a model with a head
	names      names
	classifier [2]string // the hidden layer of the head, and its output
}

// names are the paths of layers. Those from query on are inside a block. A family lacks those that are empty.
type names struct {
	tokens, positions, types, norm, blocks      string
	query, key, value, fused, output, attention string // the last is the attention's norm
	gate, up, down, feedForward                 string // and this the other one
}

var bertNames = names{
	tokens: "embeddings.word_embeddings", positions: "embeddings.position_embeddings",
	types: "embeddings.token_type_embeddings", norm: "embeddings.LayerNorm", blocks: "encoder.layer",
	query: "attention.self.query", key: "attention.self.key", value: "attention.self.value",
	output: "attention.output.dense", attention: "attention.output.LayerNorm",
	up: "intermediate.dense", down: "output.dense", feedForward: "output.LayerNorm",
}

const bertDefaults = `{"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
	"intermediate_size": 3072, "hidden_act": "gelu", "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1,
	"max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12, "pad_token_id": 1,
	"relative_attention_num_buckets": 32`

var roberta = &family{
	skipsPad: true, defaults: bertDefaults + "}", root: "roberta.", names: bertNames,
	classifier: [2]string{"classifier.dense", "classifier.out_proj"},
}

func llamaLike(defaults string) *family {
	return &family{
		decoder: true, rotary: true, root: "model.",
		defaults: `{"hidden_act": "silu", "layer_norm_eps": 1e-6, "rope_theta": 10000, ` + defaults + "}",
		keys: map[string]string{
			"layer_norm_eps": "rms_norm_eps", "attention_probs_dropout_prob": "attention_dropout",
			"hidden_dropout_prob": "",
		},
		names: names{
			tokens: "embed_tokens", norm: "norm", blocks: "layers",
			query: "self_attn.q_proj", key: "self_attn.k_proj", value: "self_attn.v_proj", output: "self_attn.o_proj",
			attention: "input_layernorm", feedForward: "post_attention_layernorm",
			gate: "mlp.gate_proj", up: "mlp.up_proj", down: "mlp.down_proj",
		},
	}
}

const qwenDefaults = `"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28`

var families = map[string]*family{
	"bert": {
		defaults: bertDefaults + "}", root: "bert.", names: bertNames,
		classifier: [2]string{"bert.pooler.dense", "classifier"},
	},
	"roberta":     roberta,
	"xlm-roberta": roberta,
	"mpnet": {
		skipsPad: true, defaults: bertDefaults + "}", root: "mpnet.", classifier: roberta.classifier,
		names: names{
			tokens: bertNames.tokens, positions: bertNames.positions, norm: bertNames.norm, blocks: bertNames.blocks,
			query: "attention.attn.q", key: "attention.attn.k", value: "attention.attn.v", output: "attention.attn.o",
			attention: "attention.LayerNorm",
			up:        bertNames.up, down: bertNames.down, feedForward: bertNames.feedForward,
		},
	},
	"distilbert": {
		defaults: bertDefaults + `, "num_hidden_layers": 6, "classifier_dropout": 0.2}`, root: "distilbert.",
		classifier: [2]string{"pre_classifier", "classifier"},
		keys: map[string]string{
			"hidden_size": "dim", "num_hidden_layers": "n_layers", "num_attention_heads": "n_heads",
			"intermediate_size": "hidden_dim", "hidden_act": "activation", "hidden_dropout_prob": "dropout",
			"attention_probs_dropout_prob": "attention_dropout", "classifier_dropout": "seq_classif_dropout",
			"layer_norm_eps": "",
		},
		names: names{
			tokens: bertNames.tokens, positions: bertNames.positions, norm: bertNames.norm, blocks: "transformer.layer",
			query: "attention.q_lin", key: "attention.k_lin", value: "attention.v_lin", output: "attention.out_lin",
			attention: "sa_layer_norm", up: "ffn.lin1", down: "ffn.lin2", feedForward: "output_layer_norm",
		},
	},
	"gpt2": {
		decoder: true, root: "transformer.",
		defaults: `{"vocab_size": 50257, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
			"max_position_embeddings": 1024, "hidden_act": "gelu_new", "layer_norm_eps": 1e-5, "embd_pdrop": 0.1,
			"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1, "tie_word_embeddings": true}`,
		keys: map[string]string{
			"hidden_size": "n_embd", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head",
			"intermediate_size": "n_inner", "max_position_embeddings": "n_positions",
			"hidden_act": "activation_function", "layer_norm_eps": "layer_norm_epsilon",
			"hidden_dropout_prob": "resid_pdrop", "attention_probs_dropout_prob": "attn_pdrop",
		},
		names: names{
			tokens: "wte", positions: "wpe", norm: "ln_f", blocks: "h",
			fused: "attn.c_attn", output: "attn.c_proj", attention: "ln_1",
			up: "mlp.c_fc", down: "mlp.c_proj", feedForward: "ln_2",
		},
	},
	"llama":   llamaLike(`"max_position_embeddings": 2048`),
	"mistral": llamaLike(`"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096`),
	"qwen2":   llamaLike(qwenDefaults),
	"qwen3":   llamaLike(qwenDefaults + `, "head_dim": 128`),
}
