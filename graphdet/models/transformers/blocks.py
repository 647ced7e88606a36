"""The post-norm blocks that encoder and decoder share."""

from torch import Tensor, nn


class AddAndNorm(nn.Module):
    """A residual connection with dropout, followed by layer norm."""

    def __init__(self, embed_dims: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(embed_dims)

    def forward(self, tokens: Tensor, update: Tensor) -> Tensor:
        """Add an `update` to (B, T, C) `tokens`."""
        return self.norm(tokens + self.dropout(update))


class FeedForward(nn.Module):
    """Two linear layers on each token by itself, with their residual connection."""

    def __init__(self, embed_dims: int, hidden_dims: int, dropout: float) -> None:
        super().__init__()
        self.widen = nn.Linear(embed_dims, hidden_dims)
        self.narrow = nn.Linear(hidden_dims, embed_dims)
        self.dropout = nn.Dropout(dropout)
        self.add = AddAndNorm(embed_dims, dropout)
        for layer in (self.widen, self.narrow):
            nn.init.xavier_uniform_(layer.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        """Update (B, T, C) tokens."""
        hidden = self.dropout(self.widen(tokens).relu())
        return self.add(tokens, self.narrow(hidden))
