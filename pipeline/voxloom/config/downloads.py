"""Where the well-known corpora are published, and their checksums."""

from pathlib import PurePosixPath
from typing import NamedTuple


class Download(NamedTuple):
    """One archive of a corpus, and the checksum that it must have."""

    url: str
    checksum: str  # sha256:…, md5:…, or contents:… for the files in an archive built on request

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name.partition(".t")[0].removesuffix(".zip")

    @property
    def hours(self) -> int:
        """The hours of training audio in a well-known archive, or else 0."""
        named = self.name.rpartition("-")[2] if self.name.startswith("train-") else ""
        usual = {"LJSpeech-1.1": 24, "data_aishell": 150}
        return int(named) if named.isdecimal() else usual.get(self.name, 0)


def _openslr(number: int, sha256s: dict[str, str]) -> list[Download]:
    folder = f"https://www.openslr.org/resources/{number}"
    return [
        Download(f"{folder}/{name}.tar.gz", f"sha256:{digest}") for name, digest in sha256s.items()
    ]


KNOWN = {
    "an4": [
        Download(
            "https://github.com/cmusphinx/an4/archive/"
            "b567d132f43304e70a2b2eca6077f22255311812.tar.gz",
            "contents:c7abde9a7653c1d32a4c39ffadf28be0699b86b8e0eb3f81fa47f84b0d48c50a",
        )
    ],
    "ljspeech": [
        Download(
            "https://data.keithito.com/data/speech/LJSpeech-1.1.tar.bz2",
            "sha256:be1a30453f28eb8dd26af4101ae40cbf2c50413b1bb21936cbcdc6fae3de8aa5",
        )
    ],
    "aishell": [
        Download(
            "https://www.openslr.org/resources/33/data_aishell.tgz",
            "md5:2f494334227864a8a8fec932999db9d8",
        )
    ],
    "librispeech": _openslr(
        12,
        {
            "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
            "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
            "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
            "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
            "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
            "train-clean-360": "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
            "train-other-500": "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
        },
    ),
    "libritts": _openslr(
        60,
        {
            "dev-clean": "da0864e1bd26debed35da8a869dd5c04dfc27682921936de7cff9c8a254dbe1a",
            "dev-other": "d413eda26f3a152ac7c9cf3658ef85504dfb1b625296e5fa83727f5186cca79c",
            "test-clean": "234ea5b25859102a87024a4b9b86641f5b5aaaf1197335c95090cde04fe9a4f5",
            "test-other": "33a5342094f3bba7ccc2e0500b9e72d558f72eb99328ac8debe1d9080402f10d",
            "train-clean-100": "c5608bf1ef74bb621935382b8399c5cdd51cd3ee47cec51f00f885a64c6c7f6b",
            "train-clean-360": "ce7cff44dcac46009d18379f37ef36551123a1dc4e5c8e4eb73ae57260de4886",
            "train-other-500": "e35f7e34deeb2e2bdfe4403d88c8fdd5fbf64865cae41f027a185a6965f0a5df",
        },
    ),
}
