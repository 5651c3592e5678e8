"""Each family's forward pass in float64 NumPy, with no cache, pages or tiles."""

import json
import math

import numpy as np
from safetensors.numpy import load_file


class PlainTransformer:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        stored = load_file(folder / "model.safetensors")
        self.weights = {name: values.astype(np.float64) for name, values in stored.items()}

    def logprobs(self, ids):
        """Of each token but the first."""
        families = {"gpt2": self._gpt2, "gpt_neox": self._gpt_neox}
        logits = families.get(self.config["model_type"], self._llama)(ids)
        return np.log(_softmax(logits))[np.arange(len(ids) - 1), ids[1:]]

    def _gpt2(self, ids):
        config, embeddings = self.config, self.weights["wte.weight"]
        x = embeddings[ids] + self.weights["wpe.weight"][: len(ids)]
        size = config["n_embd"] // config["n_head"]
        for layer in range(config["n_layer"]):
            at = f"h.{layer}."
            qkv = self._conv1d(self._layer_norm(x, at + "ln_1"), at + "attn.c_attn")
            q, k, v = (_split_heads(part, size) for part in np.split(qkv, 3, axis=1))
            if config.get("scale_attn_by_inverse_layer_idx"):
                q = q / (layer + 1)
            x = x + self._conv1d(_attend(q, k, v, window=None), at + "attn.c_proj")
            inner = self._conv1d(self._layer_norm(x, at + "ln_2"), at + "mlp.c_fc")
            x = x + self._conv1d(_gelu(inner, config["activation_function"]), at + "mlp.c_proj")
        return self._layer_norm(x, "ln_f") @ embeddings.T

    def _gpt_neox(self, ids):
        config = self.config
        x = self.weights["gpt_neox.embed_in.weight"][ids]
        size = config["hidden_size"] // config["num_attention_heads"]
        turning = int(size * config["rotary_pct"])
        frequencies = config["rotary_emb_base"] ** (-np.arange(0, turning, 2) / turning)
        for layer in range(config["num_hidden_layers"]):
            at = f"gpt_neox.layers.{layer}."
            normed = self._layer_norm(x, at + "input_layernorm")
            qkv = _split_heads(self._linear(normed, at + "attention.query_key_value"), 3 * size)
            q, k, v = np.split(qkv, 3, axis=-1)
            attended = _attend(_turn(q, frequencies), _turn(k, frequencies), v, window=None)
            after = x + self._linear(attended, at + "attention.dense")
            seen = x if config["use_parallel_residual"] else after
            normed = self._layer_norm(seen, at + "post_attention_layernorm")
            inner = _gelu(self._linear(normed, at + "mlp.dense_h_to_4h"), config["hidden_act"])
            x = after + self._linear(inner, at + "mlp.dense_4h_to_h")
        return self._linear(self._layer_norm(x, "gpt_neox.final_layer_norm"), "embed_out")

    def _llama(self, ids):
        config, embeddings = self.config, self.weights["model.embed_tokens.weight"]
        x = embeddings[ids]
        for layer in range(config["num_hidden_layers"]):
            at = f"model.layers.{layer}."
            normed = self._rms_norm(x, at + "input_layernorm")
            q, k, v = (
                _split_heads(self._linear(normed, f"{at}self_attn.{name}_proj"), config["head_dim"])
                for name in "qkv"
            )
            if config["model_type"] == "qwen3":
                q = self._rms_norm(q, at + "self_attn.q_norm")
                k = self._rms_norm(k, at + "self_attn.k_norm")
            slides = layer >= config.get("max_window_layers", 0)
            window = config.get("sliding_window") if slides else None
            attended = _attend(self._rotate(q), self._rotate(k), v, window)
            x = x + self._linear(attended, at + "self_attn.o_proj")
            normed = self._rms_norm(x, at + "post_attention_layernorm")
            gate, up = (self._linear(normed, f"{at}mlp.{name}_proj") for name in ("gate", "up"))
            x = x + self._linear(gate / (1 + np.exp(-gate)) * up, at + "mlp.down_proj")
        return self._rms_norm(x, "model.norm") @ self.weights.get("lm_head.weight", embeddings).T

    def _rotate(self, heads):
        size = heads.shape[-1]
        frequencies = self.config["rope_theta"] ** (-np.arange(0, size, 2) / size)
        if rope := self.config["rope_scaling"]:
            kept = 0
            if rope["rope_type"] == "llama3":
                turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
                kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            frequencies *= kept + (1 - kept) / rope["factor"]
        return _turn(heads, frequencies)

    def _linear(self, x, module):
        return x @ self.weights[f"{module}.weight"].T + self.weights.get(f"{module}.bias", 0)

    def _conv1d(self, x, module):
        return x @ self.weights[f"{module}.weight"] + self.weights[f"{module}.bias"]

    def _rms_norm(self, x, module):
        return _unit_rms(x, self.config["rms_norm_eps"]) * self.weights[f"{module}.weight"]

    def _layer_norm(self, x, module):
        epsilon = self.config.get("layer_norm_epsilon") or self.config["layer_norm_eps"]
        normed = _unit_rms(x - x.mean(axis=-1, keepdims=True), epsilon)
        return normed * self.weights[f"{module}.weight"] + self.weights[f"{module}.bias"]


def _unit_rms(x, epsilon):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon)


def _turn(heads, frequencies):
    """RoPE, on as many of each head's first numbers as there are frequencies for."""
    first, second, rest = np.split(heads, [len(frequencies), 2 * len(frequencies)], axis=-1)
    turned = (first + 1j * second) * np.exp(1j * np.outer(np.arange(heads.shape[1]), frequencies))
    return np.concatenate([turned.real, turned.imag, rest], axis=-1)


def _softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _gelu(x, name):
    if name == "gelu":
        return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _split_heads(x, size):
    """From [tokens, heads * size] to [heads, tokens, size]."""
    return x.reshape(len(x), -1, size).swapaxes(0, 1)


def _attend(q, k, v, window):
    heads, length, size = q.shape
    k, v = (np.repeat(part, heads // len(part), axis=0) for part in (k, v))
    back = np.subtract.outer(np.arange(length), np.arange(length))
    visible = (back >= 0) & (back < (window or length))
    scores = np.where(visible, q @ k.swapaxes(1, 2) / math.sqrt(size), -np.inf)
    return (_softmax(scores) @ v).swapaxes(0, 1).reshape(length, -1)
