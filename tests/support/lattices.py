"""Inputs of the transducer loss."""

import torch
from torchaudio.functional import rnnt_loss

from voxloom.ops.rnnt import pruned_rnnt_loss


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
