"""DETR's post-norm transformer, which may stop after any layer. Tokens are (batch, count, width)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gearshift.stark.config import LAYERS, StarkConfig


def sine_positions(padding: Tensor, width: int) -> Tensor:
    """Return DETR's position codes (batch, rows * columns, width) for a (batch, rows, columns) mask of padded cells."""
    inside = (~padding).float()
    rows, columns = inside.cumsum(1), inside.cumsum(2)
    turns = torch.stack([rows / (rows[:, -1:] + 1e-6), columns / (columns[:, :, -1:] + 1e-6)], dim=-1)
    periods = 10000 ** (torch.arange(width // 4, device=padding.device) / (width // 4))
    angles = 2 * math.pi * turns[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(3).flatten(1, 2)


class Attention(nn.Module):
    """Multi-head attention with the parameters of `nn.MultiheadAttention`, without its copies between layouts."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.num_heads = heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None = None) -> Tensor:
        if self.training and query.shape[1] == 1 and key.shape[1] > 1:
            return self._attend_once(query, key, value, padding)
        parts = zip((query, key, value), self.in_proj_weight.chunk(3), self.in_proj_bias.chunk(3), strict=True)
        query, key, value = (
            functional.linear(*part).unflatten(2, (self.num_heads, -1)).transpose(1, 2) for part in parts
        )
        # Written out, since the fused operator's backward pass is several times slower on a CPU in bfloat16.
        scores = (query / math.sqrt(query.shape[3])) @ key.transpose(2, 3)
        if padding is not None:
            scores = scores.masked_fill(padding[:, None, None], -math.inf)
        return self.out_proj((scores.softmax(3) @ value).transpose(1, 2).flatten(2))

    def _attend_once(self, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None) -> Tensor:
        """Give the same result for a single query without projecting every key and value, which speeds up training."""
        to_query, to_key, to_value = self.in_proj_weight.unflatten(0, (3, self.num_heads, -1))
        query_bias, _, value_bias = self.in_proj_bias.unflatten(0, (3, self.num_heads, -1))
        projected = (torch.einsum("bw,hdw->bhd", query[:, 0], to_query) + query_bias) / math.sqrt(to_query.shape[1])
        scores = (key @ torch.einsum("bhd,hdw->bwh", projected, to_key)).transpose(1, 2)
        if padding is not None:
            scores = scores.masked_fill(padding[:, None], -math.inf)
        mixed = torch.einsum("bhw,hdw->bhd", scores.softmax(2) @ value, to_value) + value_bias
        return self.out_proj(mixed.flatten(1)[:, None])


class EncoderLayer(nn.Module):
    """Self-attention over the template and search tokens, then a feed-forward network."""

    def __init__(self, config: StarkConfig) -> None:
        super().__init__()
        self.self_attn = Attention(config.width, config.heads)
        self.linear1 = nn.Linear(config.width, config.encoder_feedforward)
        self.linear2 = nn.Linear(config.encoder_feedforward, config.width)
        self.norm1 = nn.LayerNorm(config.width)
        self.norm2 = nn.LayerNorm(config.width)
        self.dropout = nn.Dropout(0.0)

    def forward(self, tokens: Tensor, positions: Tensor, padding: Tensor | None) -> Tensor:
        placed = tokens + positions
        tokens = self.norm1(tokens + self.dropout(self.self_attn(placed, placed, tokens, padding)))
        return self.norm2(tokens + self.dropout(self.linear2(self.linear1(tokens).relu())))


class DecoderLayer(nn.Module):
    """The one query's attention to the encoder's output, then a feed-forward network."""

    def __init__(self, config: StarkConfig) -> None:
        super().__init__()
        self.self_attn = Attention(config.width, config.heads) if config.decoder_self_attention else None
        self.norm1 = nn.LayerNorm(config.width) if config.decoder_self_attention else None
        self.multihead_attn = Attention(config.width, config.heads)
        self.linear1 = nn.Linear(config.width, config.decoder_feedforward)
        self.linear2 = nn.Linear(config.decoder_feedforward, config.width)
        self.norm2 = nn.LayerNorm(config.width)
        self.norm3 = nn.LayerNorm(config.width)
        self.dropout = nn.Dropout(0.0)

    def forward(self, state: Tensor, query: Tensor, keys: Tensor, memory: Tensor, padding: Tensor | None) -> Tensor:
        if self.self_attn is not None and self.norm1 is not None:
            state = self.norm1(state + self.dropout(self.self_attn(state + query, state + query, state)))
        state = self.norm2(state + self.dropout(self.multihead_attn(state + query, keys, memory, padding)))
        return self.norm3(state + self.dropout(self.linear2(self.linear1(state).relu())))


class Encoder(nn.Module):
    """The encoder's layers. There is no norm after them."""

    def __init__(self, config: StarkConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(LAYERS))

    def forward(self, tokens: Tensor, positions: Tensor, padding: Tensor | None, last: int, first: int = 0) -> Tensor:
        """Run layers `first` to `last`, both included."""
        for index in range(first, last + 1):
            tokens = self.layers[index](tokens, positions, padding)
        return tokens


class Decoder(nn.Module):
    """The decoder's layers, and the norm that is applied wherever it stops."""

    def __init__(self, config: StarkConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(LAYERS))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, query: Tensor, memory: Tensor, positions: Tensor, padding: Tensor | None, last: int) -> Tensor:
        """Return the (batch, 1, width) output after layer `last`."""
        state = memory.new_zeros(memory.shape[0], 1, memory.shape[2])
        keys = memory + positions
        for index in range(last + 1):
            state = self.layers[index](state, query, keys, memory, padding)
        return self.norm(state)


class Transformer(nn.Module):
    """The encoder and the decoder, under the names that the authors' checkpoints use."""

    def __init__(self, config: StarkConfig) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
