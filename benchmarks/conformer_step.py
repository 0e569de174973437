"""A whole fp32 training step of the `base` Conformer: SpecAugment, both losses and the update."""

from collections.abc import Callable

import torch

from harness import DEVICE, take_turns

UTTERANCES, FRAMES, TOKENS, VOCABULARY = 4, 1000, 40, 500
SUBSAMPLED_BINS = 19
torch.manual_seed(0)
FBANK = torch.randn(UTTERANCES, FRAMES, 80, device=DEVICE)
TEXT = torch.randint(2, VOCABULARY - 1, (UTTERANCES, TOKENS), device=DEVICE)


def espnet(channels: tuple[int, int] | None = None) -> Callable[[], None]:
    """With `channels`, its subsampler has those in place of its own 256 and 256."""
    from espnet2.asr.ctc import CTC
    from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
    from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
    from espnet2.asr.espnet_model import ESPnetASRModel
    from espnet2.asr.specaug.specaug import SpecAug

    shape = {"attention_heads": 4, "linear_units": 1024}
    conformer = {"macaron_style": True, "rel_pos_type": "latest", "cnn_module_kernel": 31}
    encoder = ConformerEncoder(80, 256, num_blocks=12, **shape, **conformer)
    if channels:
        first, second = channels
        encoder.embed.conv[0] = torch.nn.Conv2d(1, first, 3, 2)
        encoder.embed.conv[2] = torch.nn.Conv2d(first, second, 3, 2)
        encoder.embed.out[0] = torch.nn.Linear(second * SUBSAMPLED_BINS, 256)
    model = ESPnetASRModel(
        VOCABULARY,
        list(map(str, range(VOCABULARY))),
        **dict.fromkeys(["frontend", "normalize", "preencoder", "postencoder", "joint_network"]),
        specaug=SpecAug(apply_time_warp=False, time_mask_width_range=20, num_time_mask=10),
        encoder=encoder,
        decoder=TransformerDecoder(VOCABULARY, 256, num_blocks=2, **shape),
        ctc=CTC(VOCABULARY, 256),
        **{"ctc_weight": 0.3, "lsm_weight": 0.1, "report_cer": False, "report_wer": False},
    ).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4)
    frames, lengths = (torch.full((UTTERANCES,), size, device=DEVICE) for size in (FRAMES, TOKENS))

    def step() -> None:
        model(FBANK.clone(), frames, TEXT.clone(), lengths)[0].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()

    return step


def voxloom() -> Callable[[], None]:
    from ours import base_recipe, training_step

    backend = base_recipe("conformer_ctc", VOCABULARY)
    return training_step(backend, FBANK.half().cpu().numpy(), TEXT.cpu().numpy())


if __name__ == "__main__":
    steps = {
        "ESPnet, with its own subsampler": espnet,
        "ESPnet, with the same shapes": lambda: espnet(channels=(64, 128)),
        "Voxloom": voxloom,
    }
    take_turns(steps, "seconds a step", peers=list(steps)[:2])
