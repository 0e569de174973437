"""Published models that run through `transformers`."""

COPY_CODEC = "voxloom.families.huggingface.codecs:copy_codec"
LOAD_CODER = "voxloom.families.huggingface.codecs:load_coder"
