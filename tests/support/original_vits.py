"""VITS with the weights laid out as its original code has them."""

import json
import re

import torch
from transformers import VitsConfig, VitsModel

from voxloom.families.vits.original import import_checkpoint

SYMBOLS = "_pad = '_'\n_letters = \"abc'd'\"\nsymbols = [_pad] + list(' .') + list(_letters)\n"
# From transformers' names to the original's.
NAMES = [
    (r"^text_encoder\.embed_tokens", "enc_p.emb"),
    (r"^text_encoder\.project", "enc_p.proj"),
    (r"^text_encoder\.encoder\.layers\.(\d)\.attention", r"enc_p.encoder.attn_layers.\1"),
    (r"^text_encoder\.encoder\.layers\.(\d)\.feed_forward", r"enc_p.encoder.ffn_layers.\1"),
    (r"^text_encoder\.encoder\.layers\.(\d)\.layer_norm", r"enc_p.encoder.norm_layers_1.\1"),
    (r"^text_encoder\.encoder\.layers\.(\d)\.final_layer_norm", r"enc_p.encoder.norm_layers_2.\1"),
    (r"\.([qkvo])(?:ut)?_proj", r".conv_\1"),
    (r"^flow\.flows\.(\d)", lambda m: f"flow.flows.{2 * int(m[1])}"),
    (r"^duration_predictor(.*flows)\.([1-9])", lambda m: f"dp{m[1]}.{2 * int(m[2]) - 1}"),
    (r"^duration_predictor", "dp"),
    (r"^posterior_encoder", "enc_q"),
    (r"^embed_speaker", "emb_g"),
    (r"^(?!decoder)(.*)conv_(pre|post|proj)", r"\1\2"),
    (r"^decoder", "dec"),
    *[("upsampler", "ups"), ("wavenet", "enc"), ("conv_dds", "convs")],
    *[("convs_dilated", "convs_sep"), ("convs_pointwise", "convs_1x1")],
    *[("translate", "m"), ("log_scale", "logs")],
    *[(r"(norm.*)weight", r"\1gamma"), (r"(norm.*)bias", r"\1beta")],
    *[("parametrizations.weight.original0", "weight_g")],
    *[("parametrizations.weight.original1", "weight_v")],
]


class Original:
    """A transformers model, saved as the original code saves one."""

    def __init__(self, folder, speakers, **shape):
        torch.manual_seed(0)
        voice = 256 * bool(speakers)
        self.model = VitsModel(
            VitsConfig(
                vocab_size=9, num_speakers=speakers or 1, speaker_embedding_size=voice, **shape
            )
        ).eval()
        self.model.noise_scale = self.model.noise_scale_duration = 0
        for name, weight in self.model.named_parameters():
            if not weight.any():
                weight.data.normal_(std=0.1)
            elif name.startswith("decoder") and weight.ndim == 3:
                weight.data.normal_(std=1.0 * weight[0].numel() ** -0.5)
        self.weights = {}
        for key, values in self.model.state_dict().items():
            for pattern, replacement in NAMES:
                key = re.sub(pattern, replacement, key)
            if re.match(r"dec\.(ups|resblocks).*weight$", key):
                gain = values.norm(dim=(1, 2), keepdim=True)
                self.weights |= {f"{key}_v": 3 * values, f"{key}_g": gain}
            else:
                self.weights[key] = (
                    values[..., None] if re.search("conv_[qkvo].weight", key) else values
                )
        config = self.model.config
        self.config = {
            "data": {
                **{"sampling_rate": 22050, "filter_length": 1024, "hop_length": 256},
                **{"text_cleaners": [], "add_blank": True, "n_speakers": speakers},
            },
            "model": {
                **{"inter_channels": config.flow_size, "hidden_channels": config.hidden_size},
                **{"filter_channels": config.ffn_dim, "n_heads": 2, "kernel_size": 3},
                **{"n_layers": config.num_hidden_layers, "p_dropout": 0.1, "resblock": "1"},
                **{"resblock_kernel_sizes": [3, 7, 11], "resblock_dilation_sizes": [[1, 3, 5]] * 3},
                **{"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4]},
                **{
                    "upsample_initial_channel": config.upsample_initial_channel,
                    "gin_channels": voice,
                },
            },
        }
        self.folder = folder

    def imported(self):
        files = [self.folder / name for name in ("G_1000.pth", "config.json", "symbols.py")]
        torch.save({"model": self.weights, "iteration": 3, "learning_rate": 2e-4}, files[0])
        files[1].write_text(json.dumps(self.config))
        files[2].write_text(SYMBOLS)
        import_checkpoint(files[0], self.folder / "imported", *files[1:])
        return self.folder / "imported"


NARROW = {"hidden_size": 16, "flow_size": 8, "ffn_dim": 16, "upsample_initial_channel": 32}
