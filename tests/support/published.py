"""Small models with random weights, saved as transformers publishes them."""

import json

import numpy as np
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from support.workspace import SAMPLE
from voxloom.audio.samples import read_audio, resample, whole_frames
from voxloom.data.batches import Batch, padded
from voxloom.families.backend import backend_for
from voxloom.families.spec import ModelSpec

LANGUAGES = ["en", "zh", "de"]
WINDOW_SECONDS = 10
LETTERS = "ETAONIHSRDLUMWCFGYPBVK'XJQZ"
# The designs of wav2vec2-base, XLS-R, MMS, HuBERT and WavLM.
_LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
CTC_MODELS = {
    "wav2vec2": ("Wav2Vec2", {}),
    "xls-r": ("Wav2Vec2", _LARGE),
    "mms": ("Wav2Vec2", _LARGE | {"adapter_attn_dim": 4}),
    "hubert": ("Hubert", {"mask_time_prob": 0.0}),
    "wavlm": ("WavLM", {}),
}


def randomized(model):
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "encoder.embed_positions" not in name:
            weight.data.normal_(std=weight[0].numel() ** -0.5, generator=generator)
        elif name.endswith(("bias", "masked_spec_embed")):
            weight.data.normal_(std=0.1, generator=generator)
    transformers.logging.disable_progress_bar()
    return model.eval()


def whisper(folder, mel_bins=80, is_multilingual=True, **saving):
    tasks = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
    special = [f"<|{name}|>" for name in ["endoftext", "startoftranscript", *LANGUAGES, *tasks]]
    ids = {name: token for token, name in enumerate([*sorted(ByteLevel.alphabet()), *special])}
    end, start = ids[special[0]], ids[special[1]]
    tokenizer = transformers.WhisperTokenizer(vocab=ids, merges=[])
    tokenizer.add_special_tokens({"additional_special_tokens": special[1:]})
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], end)
    tokens["decoder_start_token_id"] = start
    config = transformers.WhisperConfig(
        **{"vocab_size": len(ids) + 50 * WINDOW_SECONDS + 1, "num_mel_bins": mel_bins, **tokens},
        **{"d_model": 16, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32},
        **{"encoder_layers": 2, "decoder_layers": 2, "max_target_positions": 64},
        **{"encoder_attention_heads": 2, "decoder_attention_heads": 2},
        max_source_positions=50 * WINDOW_SECONDS,
        # What would make the gradient depend on the batch.
        **{"apply_spec_augment": True, "encoder_layerdrop": 0.5, "dropout": 0.1},
    )
    model = randomized(transformers.WhisperForConditionalGeneration(config))
    steering = {"is_multilingual": is_multilingual, "no_timestamps_token_id": len(ids) - 1}
    if is_multilingual:
        steering["lang_to_id"] = {f"<|{code}|>": ids[f"<|{code}|>"] for code in LANGUAGES}
        steering["task_to_id"] = {task: ids[f"<|{task}|>"] for task in tasks[:2]}
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        **steering,
        max_length=64,
        suppress_tokens=list(range(start, config.vocab_size)),
        begin_suppress_tokens=[end],
    )
    model.save_pretrained(folder, **saving)
    tokenizer.save_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor(mel_bins, chunk_length=WINDOW_SECONDS)
    extractor.save_pretrained(folder)
    return folder


def ctc_model(folder, kind="wav2vec2", has_head=True):
    name, options = CTC_MODELS.get(kind, ("UniSpeech", _LARGE))
    # The blank is not always the first.
    symbols = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        "|",
        *(LETTERS.lower() if kind == "mms" else LETTERS),
    ]
    config = getattr(transformers, f"{name}Config")(
        **{"vocab_size": len(symbols), "pad_token_id": 1, "bos_token_id": 0, "conv_dim": [8] * 7},
        **{"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2},
        **{"num_attention_heads": 2, "num_conv_pos_embeddings": 8},
        **{"num_conv_pos_embedding_groups": 2, **options},
    )
    model = randomized(getattr(transformers, name + ("ForCTC" if has_head else "Model"))(config))
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    if has_head:
        model.lm_head.bias.data[[0, 2, 3]] = -20  # a trained model never writes these
        ids = {symbol: token for token, symbol in enumerate(symbols)}
        is_mms, vocabulary = kind == "mms", folder / "vocab.json"
        vocabulary.write_text(json.dumps({"deu": {"ä": 0}, "eng": ids} if is_mms else ids))
        language = {"target_lang": "eng"} if is_mms else {}
        transformers.Wav2Vec2CTCTokenizer(str(vocabulary), **language).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def stock_texts(folder, audio, **options):
    """What transformers alone writes for each utterance."""
    processor, texts = transformers.AutoProcessor.from_pretrained(folder), []
    is_whisper = isinstance(processor, transformers.WhisperProcessor)
    kind = transformers.AutoModelForSpeechSeq2Seq if is_whisper else transformers.AutoModelForCTC
    model = kind.from_pretrained(folder)
    for samples in audio:
        heard = processor(samples, sampling_rate=16000, return_tensors="pt")
        with torch.no_grad():
            if is_whisper:
                tokens = model.generate(heard.input_features, **options)[0]
            else:
                tokens = model(**heard).logits[0].argmax(-1)
        texts.append(" ".join(processor.decode(tokens, skip_special_tokens=is_whisper).split()))
    return texts


AUDIO = [
    resample(*read_audio(SAMPLE / f"audio/train-00{number}.opus"), 16000) for number in range(3)
]
TEXTS = ["One, two.", "three", "Four five six!"]


def task_of(folder, **arch):
    spec = ModelSpec.load(folder)
    settings = spec.settings.model_copy(update={"arch": spec.settings.arch.model_copy(update=arch)})
    backend = backend_for(ModelSpec(settings, spec.tokenizer, 30))
    task = backend.task("", 0)
    backend.start_from(folder, task.modules, "")
    return task, spec.tokenizer


def batch_of(tokenizer, audio=AUDIO, language="de"):
    frames = [np.rint(whole_frames(samples, 160) * 32767).astype(np.int16) for samples in audio]
    tokens = [np.array(tokenizer.encode(text, language)) for text in TEXTS[: len(audio)]]
    sizes, lengths, rows = (
        *(np.array(list(map(len, arrays))) for arrays in (frames, tokens)),
        np.arange(len(audio)),
    )
    features = padded(frames, np.int16)
    text = padded(tokens, np.int64), lengths
    return Batch(
        list(map(str, rows)), features, sizes, *text, rows, rows, features[:, :0], 0 * rows
    )


def moonshine(folder, is_random=True):
    """Its tokenizer is of Llama's kind: it marks spaces, and spells unknown letters as bytes."""
    from tokenizers import Tokenizer, decoders, models, normalizers

    words = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
    pieces = [f"▁{word[:size]}" for word in words for size in range(len(word) + 1)]
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    names = [*dict.fromkeys([*names, *"abcdefghijklmnopqrstuvwxyz\r", *pieces])]
    merges = [*dict.fromkeys((piece[:-1], piece[-1]) for piece in pieces if len(piece) > 1)]
    vocabulary = {name: token for token, name in enumerate(names)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    tokenizer.add_special_tokens(names[:3])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": len(names) + 3}
    for part in "encoder", "decoder":
        sizes |= {f"{part}_num_hidden_layers": 1, f"{part}_num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.MoonshineConfig(**sizes, max_position_embeddings=64, pad_token_id=2)
    model = transformers.MoonshineForConditionalGeneration(config)
    if is_random:  # or it would only repeat its first token
        randomized(model).generation_config.suppress_tokens = [*range(259), *range(len(names), 999)]
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    return folder


def parakeet(folder, head="tdt", is_cased=True):
    """With NeMo's order of tokens: the unknown one first, and the blank last."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    words = ["one", "two", "three", "four", "five", "six"]
    pieces = list(dict.fromkeys(f"▁{word[:size]}" for word in words for size in range(1, 4)))
    letters = "▁abcdefghijklmnopqrstuvwxyz" + "OF,.!" * is_cased
    blank = "<pad>" if head == "ctc" else "<blank>"
    names = ["<unk>", *["<pad>", "<|en|>"] * (head != "ctc"), *pieces, *letters, blank]
    ids = {name: token for token, name in enumerate(names)}
    library = Tokenizer(models.BPE(ids, [(p[:-1], p[-1]) for p in pieces], unk_token="<unk>"))
    library.pre_tokenizer, library.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    library.add_special_tokens(["<unk>", "<pad>", blank])
    tokenizer = transformers.ParakeetTokenizer(
        tokenizer_object=library, unk_token="<unk>", pad_token="<pad>"
    )
    encoder = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    encoder |= {"num_attention_heads": 2, "subsampling_conv_channels": 4, "layerdrop": 0.5}
    encoder["num_mel_bins"] = 128 if head == "tdt" else 80
    sizes = {"vocab_size": len(ids), "pad_token_id": ids["<pad>"], "encoder_config": encoder}
    if head != "ctc":
        sizes |= {"blank_token_id": ids[blank], "decoder_hidden_size": 12}
    config = getattr(transformers, f"Parakeet{head.upper()}Config")(**sizes)
    torch.manual_seed(0)
    model = randomized(getattr(transformers, f"ParakeetFor{head.upper()}")(config))
    for layer in model.encoder.layers:
        layer.conv.norm.running_mean.normal_(std=0.3)
    output = model.ctc_head if head == "ctc" else model.joint.head
    output.bias.data[: 1 if head == "ctc" else 3] = -20  # a trained model never writes these
    output.bias.data[ids[blank]] += {"tdt": 0.5, "rnnt": 0.9, "ctc": 1}[head]
    if head != "ctc":
        output.bias.data[len(ids) : len(ids) + 1] -= 1  # or it would seldom leave a frame
        model.generation_config = transformers.GenerationConfig(
            decoder_start_token_id=ids[blank],
            pad_token_id=ids["<pad>"],
            suppress_tokens=list(range(len(ids), len(output.bias))) or None,
        )
    model.save_pretrained(folder)
    extractor = transformers.ParakeetFeatureExtractor(encoder["num_mel_bins"])
    transformers.ParakeetProcessor(extractor, tokenizer, blank, head).save_pretrained(folder)
    return folder


def generated_texts(folder, audio, **request):
    """What a model that transformers runs by `generate` writes for each utterance."""
    config = transformers.AutoConfig.from_pretrained(folder)
    model = getattr(transformers, config.architectures[0]).from_pretrained(folder)
    processor, texts = transformers.AutoProcessor.from_pretrained(folder), []
    limit = request.pop(
        "limit", lambda samples: {"max_new_tokens": 5000} if config.is_encoder_decoder else {}
    )
    for samples in audio:
        if request:
            inputs = processor.apply_transcription_request(audio=samples, **request)
        else:
            inputs = processor.feature_extractor(samples, sampling_rate=16000, return_tensors="pt")
        output = model.generate(**inputs, **limit(samples))
        tokens = getattr(output, "sequences", output)[0, len(inputs.get("input_ids", [[]])[0]) :]
        grouping = {"group_tokens": False} if "Wav2Vec2" in type(processor).__name__ else {}
        text = processor.decode(tokens, skip_special_tokens=True, **grouping)
        texts.append(" ".join(text.split()))
    return texts


def w2v_bert(folder, has_head=True):
    symbols = ["<s>", "<pad>", "</s>", "<unk>", "|", *LETTERS.lower()]
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "conv_depthwise_kernel_size": 3, "pad_token_id": 1}
    config = transformers.Wav2Vec2BertConfig(**sizes, vocab_size=len(symbols) if has_head else None)
    kind = transformers.Wav2Vec2BertForCTC if has_head else transformers.Wav2Vec2BertModel
    model = randomized(kind(config))
    transformers.SeamlessM4TFeatureExtractor().save_pretrained(folder)
    if has_head:
        model.lm_head.bias.data[[0, 2, 3]] = -20
        ids = {symbol: token for token, symbol in enumerate(symbols)}
        (folder / "vocab.json").write_text(json.dumps(ids))
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def unispeech(folder):
    """Padding does not change its output."""
    ctc_model(folder, "unispeech")
    return folder


def subword_ctc(folder):
    """A CTC model of no family of Voxloom's, with a tokenizer.json and its blank last."""
    parakeet(folder, "ctc")
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "processor_config.json").unlink()
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "conv_dim": [8] * 7, "conv_depthwise_kernel_size": 3}
    config = transformers.Wav2Vec2ConformerConfig(
        **sizes, vocab_size=len(ids), pad_token_id=ids["<pad>"]
    )
    model = randomized(transformers.Wav2Vec2ConformerForCTC(config))
    model.lm_head.bias.data[0] = -20
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def qwen3_asr(folder):
    marks = {"audio_token": "<|audio_pad|>", "eos_token": "<|im_end|>", "pad_token": "<|pad|>"}
    marks |= {"audio_bos_token": "<|audio_start|>", "audio_eos_token": "<|audio_end|>"}
    ids = {name: token for token, name in enumerate(sorted(ByteLevel.alphabet()))}
    extra = {key: marks.pop(key) for key in list(marks) if key.startswith("audio")}
    tokenizer = transformers.Qwen2Tokenizer(
        vocab=ids, merges=[], unk_token=None, extra_special_tokens=extra, **marks
    )
    tokenizer.add_tokens(["<asr_text>"])
    template = (
        "{% for message in messages %}{{ message.role }}\n{% for part in message.content %}"
        "{% if part.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|>"
        "{% else %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>{% endfor %}"
    )
    extractor = transformers.Qwen3ASRFeatureExtractor()
    transformers.Qwen3ASRProcessor(extractor, tokenizer, template).save_pretrained(folder)
    audio = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2}
    audio |= {"encoder_ffn_dim": 32, "output_dim": 16, "downsample_hidden_size": 4}
    text = {"model_type": "qwen3", "hidden_size": 16, "intermediate_size": 32, "head_dim": 8}
    text |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.Qwen3ASRConfig(
        audio_config=audio | {"model_type": "qwen3_asr_encoder"},
        text_config=text | {"vocab_size": len(tokenizer), "tie_word_embeddings": True},
        audio_token_id=tokenizer.convert_tokens_to_ids(extra["audio_token"]),
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = randomized(transformers.Qwen3ASRForConditionalGeneration(config))
    model.generation_config.suppress_tokens = [t for t in range(len(tokenizer)) if not 64 <= t < 90]
    model.save_pretrained(folder)
    return folder
