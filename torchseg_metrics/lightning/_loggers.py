"""Handing values and pictures to Lightning's loggers."""

import re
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


def log_picture(trainer: Trainer, key: str, figure: Figure, log_dir: str) -> None:
    """To each logger that takes pictures or, if none does, to a file under `log_dir`."""
    figure.canvas.draw()
    pixels = np.array(figure.canvas.buffer_rgba())[..., :3].copy()  # type: ignore[attr-defined]
    step, taken = trainer.global_step, False
    folder = "/".join(re.sub(r"[^\w-]", "_", part) for part in key.split("/") if part)
    name = f"epoch{trainer.current_epoch:03d}-step{step:06d}.png"
    logger: Any
    for logger in trainer.loggers:
        if _is_a(logger, "TensorBoardLogger"):
            logger.experiment.add_image(key, pixels, step, dataformats="HWC")
        elif _is_a(logger, "WandbLogger"):
            logger.log_image(key, [pixels], step=step)
        elif _is_a(logger, "MLFlowLogger"):
            with TemporaryDirectory() as temporary:
                imsave(Path(temporary, name), pixels)
                logger.experiment.log_artifact(logger.run_id, str(Path(temporary, name)), folder)
        else:
            continue
        taken = True
    if not taken:
        # The log folder may be remote.
        files, root = fsspec.core.url_to_fs(log_dir)
        files.makedirs(f"{root}/{folder}", exist_ok=True)
        with files.open(f"{root}/{folder}/{name}", "wb") as file:
            imsave(file, pixels, format="png")
