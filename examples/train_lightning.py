"""Train with Lightning. The callback logs every measure and the worst images to TensorBoard.

pip install lightning tensorboard
python examples/train_lightning.py
tensorboard --logdir lightning_logs
"""

import argparse
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from shapes import CLASS_NAMES, Shapes, small_fcn
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from torchseg_metrics.lightning import SegmentationEvaluator


class Segmenter(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = small_fcn()

    def training_step(self, batch: dict[str, Any]) -> Tensor:
        return cross_entropy(self.network(batch["image"])["out"], batch["mask"])

    def validation_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        logits = self.network(batch["image"])["out"]
        return {"preds": logits, "target": batch["mask"], "image": batch["image"], "ids": batch["id"]}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--save-dir", default=".")
    arguments = parser.parse_args()

    L.seed_everything(0)
    evaluator = SegmentationEvaluator(
        num_classes=3, include_background=False, per_class=True, class_names=CLASS_NAMES, worst_images=3
    )
    checkpoint = ModelCheckpoint(monitor="val/iou", mode="max")
    trainer = L.Trainer(
        max_epochs=arguments.epochs,
        callbacks=[evaluator, checkpoint, EarlyStopping("val/iou", mode="max")],
        logger=TensorBoardLogger(arguments.save_dir),
        log_every_n_steps=8,
        devices=1,
    )
    training = DataLoader(Shapes(range(256)), batch_size=8, shuffle=True)
    trainer.fit(Segmenter(), training, DataLoader(Shapes(range(1000, 1024)), batch_size=8))
    print(f"Best IoU: {checkpoint.best_model_score:.5f}, saved as {checkpoint.best_model_path}")


if __name__ == "__main__":
    main()
