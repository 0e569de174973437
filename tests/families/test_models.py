import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.recognizers import CHOICES, small_model
from support.untrained import backend_of, untrained


@pytest.mark.parametrize("model", [label for label in CHOICES if label.endswith("ctc")])
@given(st.lists(st.integers(1, 150), min_size=2, max_size=4))
def test_no_encoder_reads_padding_or_its_batch(model, frames):
    encoder = small_model(model).encoder
    fbank_btm = torch.randn(len(frames), max(frames), 80) * 9  # the padding is noise too
    together, kept_b = encoder(fbank_btm, torch.tensor(frames))
    for row, length in enumerate(frames):
        alone, _ = encoder(fbank_btm[row : row + 1, :length], torch.tensor([length]))
        assert alone.shape[1] == kept_b[row] == max(1, -((encoder.lost_frames - length) // 4))
        torch.testing.assert_close(together[row, : kept_b[row]], alone[0], atol=1e-4, rtol=0)


def test_the_attention_decoder_is_causal_and_blind_to_padding():
    decoder = untrained("conformer_ctc").decoder
    audio_bsd, tokens_bu = torch.randn(2, 9, 32), torch.randint(2, 12, (2, 6))
    whole = decoder(audio_bsd, torch.tensor([5, 9]), tokens_bu)
    torch.testing.assert_close(
        decoder(audio_bsd[:1, :5], torch.tensor([5]), tokens_bu[:1, :3]), whole[:1, :4]
    )


def test_the_base_conformer_has_about_20m_parameters():
    with torch.device("meta"):
        model = backend_of("conformer_ctc", size="base", arch={}, vocabulary=500).build()
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(20e6, rel=0.1)


def test_training_starts_from_the_context_that_sherpa_onnx_does():
    predictor = untrained("transducer").predictor
    assert predictor.contexts(torch.tensor([[5, 6]])).tolist() == [[[-1, 0], [0, 5], [5, 6]]]
