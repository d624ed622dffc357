"""Handing values and pictures to Lightning's loggers."""

import io
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fsspec
import numpy as np
from lightning.pytorch import LightningModule, Trainer
from matplotlib.figure import Figure
from matplotlib.image import imsave
from torch import Tensor


def _is_a(logger: Any, name: str) -> bool:
    # By name, since `pytorch_lightning` has its own copy of each class.
    return any(kind.__name__ == name for kind in type(logger).__mro__)


def log_scalars(module: LightningModule, scalars: dict[str, Tensor], flat_keys: dict[str, str]) -> None:
    """Log values that all ranks hold already. Beside MLflow, some are logged under their `flat_keys`.

    Its file store makes a file of `val/iou`, and so cannot make the folder that `val/iou/road` needs.
    """
    renamed = flat_keys if any(_is_a(logger, "MLFlowLogger") for logger in module.trainer.loggers) else {}
    # Without sync_dist, Lightning would warn of each key.
    log = partial(module.log_dict, sync_dist=True, add_dataloader_idx=False, batch_size=1)
    log({renamed.get(key, key): value for key, value in scalars.items()})
    log({key: scalars[key] for key, flat in renamed.items() if key != flat}, logger=False)  # For monitors.


def _log_file(
    trainer: Trainer, key: str, extension: str, content: bytes, log_dir: str, direct: dict[str, Callable[[Any], Any]]
) -> None:
    """To each logger that takes it `direct` or as a file or, if none does, to a file under `log_dir`."""
    folder = "/".join(re.sub(r"[^\w-]", "_", part) for part in key.split("/") if part)
    name, taken = f"epoch{trainer.current_epoch:03d}-step{trainer.global_step:06d}.{extension}", False
    logger: Any
    for logger in trainer.loggers:
        if log := next((log for kind, log in direct.items() if _is_a(logger, kind)), None):
            log(logger)
        elif _is_a(logger, "MLFlowLogger"):
            with TemporaryDirectory() as temporary:
                Path(temporary, name).write_bytes(content)
                logger.experiment.log_artifact(logger.run_id, str(Path(temporary, name)), folder)
        else:
            continue
        taken = True
    if not taken:
        # The log folder may be remote.
        files, root = fsspec.core.url_to_fs(log_dir)
        files.makedirs(f"{root}/{folder}", exist_ok=True)
        files.pipe_file(f"{root}/{folder}/{name}", content)


def log_picture(trainer: Trainer, key: str, figure: Figure, log_dir: str) -> None:
    """A figure, as pixels."""
    figure.canvas.draw()
    pixels, png = np.array(figure.canvas.buffer_rgba())[..., :3].copy(), io.BytesIO()  # type: ignore[attr-defined]
    imsave(png, pixels, format="png")
    direct = {
        "TensorBoardLogger": lambda logger: logger.experiment.add_image(
            key, pixels, trainer.global_step, dataformats="HWC"
        ),
        "WandbLogger": lambda logger: logger.log_image(key, [pixels], step=trainer.global_step),
    }
    _log_file(trainer, key, "png", png.getvalue(), log_dir, direct)


def log_text(trainer: Trainer, key: str, lines: list[str], log_dir: str) -> None:
    """What a picture under this key could not show."""
    lines, step = [" ".join(line.splitlines()) for line in lines], trainer.global_step
    direct = {
        # Indented, so that TensorBoard does not read names as Markdown.
        "TensorBoardLogger": lambda logger: logger.experiment.add_text(
            key, "".join(f"    {line}\n" for line in lines), step
        ),
        "WandbLogger": lambda logger: logger.log_text(
            f"{key}_legend", ["legend"], [[line] for line in lines], step=step
        ),
    }
    _log_file(trainer, key, "txt", "\n".join(lines).encode("utf-8", "replace"), log_dir, direct)
