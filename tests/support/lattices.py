"""Inputs of the transducer loss."""

import torch
from torchaudio.functional import rnnt_loss

from voxloom.ops.rnnt import pruned_rnnt_loss
from voxloom.ops.tdt import Joiner, tdt_loss


class Case:
    """Random inputs for utterances of these (frames, tokens)."""

    def __init__(self, shape, vocabulary=7, seed=0, dtype=torch.float32, device="cpu"):
        torch.manual_seed(seed)
        self.frames, self.lengths = (torch.tensor(part) for part in zip(*shape, strict=True))
        size, frames, tokens = len(shape), int(self.frames.max()), int(self.lengths.max())
        self.tokens = torch.randint(1, vocabulary, (size, tokens)).to(device)

        def leaf(*sizes):
            return (2 * torch.randn(*sizes, vocabulary, dtype=dtype)).to(device).requires_grad_()

        self.acoustic, self.language = leaf(size, frames), leaf(size, tokens + 1)
        self.logits = leaf(size, frames, tokens + 1)

    def losses(self, **options):
        def join(places):
            return self.logits.gather(2, places[..., None].expand(-1, -1, -1, self.logits.shape[3]))

        arguments = self.tokens, self.frames, self.lengths
        return pruned_rnnt_loss(self.acoustic, self.language, join, *arguments, **options)

    def torchaudio(self, logits):
        # One at a time, and an empty text by hand: torchaudio needs a token to read.
        losses = []
        for logits_tuv, tokens, frames, length in zip(
            logits, self.tokens, self.frames, self.lengths, strict=True
        ):
            logits_tuv = logits_tuv[None, :frames, : length + 1].contiguous()
            if length == 0:
                losses.append(-logits_tuv.log_softmax(-1)[..., 0].sum())
            else:
                sizes = frames[None].int(), length[None].int()
                losses.append(rnnt_loss(logits_tuv, tokens[None, :length].int(), *sizes, blank=0))
        return torch.stack(losses)


class JoinerCase:
    """Random inputs of a joiner over 11 tokens. A larger `scale` makes it surer."""

    def __init__(self, shape, durations, seed=0, scale=1, device="cpu"):
        torch.manual_seed(seed)
        self.frames, self.lengths = (torch.tensor(part) for part in zip(*shape, strict=True))
        size, frames, tokens = len(shape), int(self.frames.max()), int(self.lengths.max())
        is_text = torch.arange(tokens) < self.lengths[:, None]
        self.tokens = (torch.randint(1, 11, (size, tokens)) * is_text).to(device)
        outputs = 11 + len(durations)
        leaves = [torch.randn(size, frames, 6), torch.randn(size, tokens + 1, 6)]
        leaves += [scale * torch.randn(outputs, 6), torch.randn(outputs)]
        self.leaves = [leaf.to(device).requires_grad_() for leaf in leaves]
        self.joiner = Joiner(torch.relu, *self.leaves[2:], durations)

    def loss(self):
        return tdt_loss(*self.leaves[:2], self.joiner, self.tokens, self.frames, self.lengths)

    def logits(self):
        audio, text, weight, bias = self.leaves
        return (audio[:, :, None] + text[:, None]).relu() @ weight.T + bias
