"""From a checkpoint's files to a saved model."""

from pathlib import Path

from voxloom.errors import VoxloomError, count
from voxloom.files import atomic
from voxloom.models.critic import Critic
from voxloom.original_vits.description import blueprint_of
from voxloom.original_vits.weights import converted, read_checkpoint
from voxloom.recipes.vits import VitsRecipe
from voxloom.training.checkpoints import save_tensors


def import_checkpoint(
    generator: Path, config: Path, symbols: Path | None, discriminator: Path | None, output: Path
) -> str:
    """Returns what it made, in words."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise VoxloomError(f"{output} exists, and is left as it is. Name a new folder.")
    recipe = VitsRecipe(blueprint_of(config, symbols))
    speakers = recipe.blueprint.speakers
    modules = {
        "model": converted(recipe.build(), read_checkpoint(generator), generator, any(speakers))
    }
    if discriminator:
        critic = Critic(recipe.arch.critic_width, recipe.arch.periods)
        modules["critic"] = converted(critic, read_checkpoint(discriminator), discriminator)
    with atomic(output.absolute()) as folder:
        recipe.blueprint.save(folder)
        for name, weights in modules.items():
            save_tensors(folder / f"{name}.safetensors", weights, {})
    reads = "English text" if recipe.speller.settings.type == "espeak" else "phonemised text"
    return f"Made {output}, a VITS with {count(len(speakers), 'speaker')} that reads {reads}."
