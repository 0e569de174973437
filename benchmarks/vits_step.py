"""A whole fp32 training step of the published VITS: both losses, both gradients, both updates."""

from collections.abc import Callable

import torch

from harness import DEVICE, take_turns

UTTERANCES, FRAMES, TOKENS, VOCABULARY, HOP = 4, 400, 150, 178, 256
torch.manual_seed(0)
AUDIO = 0.1 * torch.randn(UTTERANCES, FRAMES * HOP, device=DEVICE)
TEXT = torch.randint(1, VOCABULARY, (UTTERANCES, TOKENS), device=DEVICE)
SPEAKERS = torch.arange(UTTERANCES, device=DEVICE) % 4


def sizes(size: int) -> torch.Tensor:
    return torch.full((UTTERANCES,), size, device=DEVICE)


def adam(weights: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, 2e-4, (0.8, 0.99), 1e-9)


def espnet() -> Callable[[], None]:
    import inspect

    from espnet2.gan_tts.vits import VITS

    shape = inspect.signature(VITS).parameters["generator_params"].default
    # Its default text encoder is a Conformer; these make it the paper's.
    paper = {
        "use_macaron_style_in_text_encoder": False,
        "use_conformer_conv_in_text_encoder": False,
    }
    paper |= {"text_encoder_positionwise_conv_kernel_size": 3, "spks": 4, "global_channels": 256}
    model = VITS(VOCABULARY, 513, generator_params=shape | paper).to(DEVICE)
    turns = [(False, adam(list(model.discriminator.parameters())))]
    turns.append((True, adam(list(model.generator.parameters()))))
    window = torch.hann_window(1024, device=DEVICE)

    def step() -> None:
        spectra = (
            torch.stft(AUDIO, 1024, HOP, window=window, return_complex=True).abs().mT[:, :FRAMES]
        )
        batch = TEXT, sizes(TOKENS), spectra, sizes(FRAMES), AUDIO, sizes(FRAMES * HOP), SPEAKERS
        for is_generator, optimizer in turns:
            model(*batch, forward_generator=is_generator)["loss"].backward()
            optimizer.step()
            model.zero_grad()

    return step


def coqui() -> Callable[[], None]:
    from TTS.tts.configs.vits_config import VitsConfig
    from TTS.tts.models.vits import Vits, VitsArgs

    shape = VitsArgs(num_chars=VOCABULARY)  # one speaker, which is a little less work
    model = Vits(VitsConfig(model_args=shape)).to(DEVICE).train()
    model.text_encoder.emb = torch.nn.Embedding(VOCABULARY, 192, device=DEVICE)
    generator = [w for name, w in model.named_parameters() if not name.startswith("disc.")]
    optimizers, criteria = (
        [adam(list(model.disc.parameters())), adam(generator)],
        model.get_criterion(),
    )

    def step() -> None:
        batch = {"tokens": TEXT, "token_lens": sizes(TOKENS), "waveform": AUDIO[:, None]}
        batch |= {"waveform_rel_lens": sizes(1).float(), "speaker_ids": SPEAKERS}
        batch = model.format_batch_on_device(batch | {"d_vectors": None, "language_ids": None})
        for turn, optimizer in enumerate(optimizers):
            model.train_step(batch, criteria[turn], turn)[1]["loss"].backward()
            # Its trainer clips by default, and our step takes the norm too.
            weights = optimizer.param_groups[0]["params"]
            torch.nn.utils.clip_grad_norm_(weights, model.config.grad_clip[turn])
            optimizer.step()
            model.zero_grad()

    return step


def voxloom() -> Callable[[], None]:
    from ours import base_recipe, training_step

    samples = (AUDIO * 32768).short().view(UTTERANCES, FRAMES, HOP).cpu().numpy()
    return training_step(base_recipe("vits", VOCABULARY), samples, TEXT.cpu().numpy())


def without_cpu_methods() -> Callable[[], None]:
    from voxloom.ops.devices import as_on_gpu

    return as_on_gpu()(voxloom())


if __name__ == "__main__":
    steps = {"ESPnet": espnet, "Coqui": coqui}
    steps |= {"Voxloom, with only a GPU's methods": without_cpu_methods, "Voxloom": voxloom}
    # The heap grows for several steps, and its page faults would sway a median of three.
    take_turns(steps, "seconds a step", peers=["ESPnet", "Coqui"], turns=15)
