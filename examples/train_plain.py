"""Train in a plain PyTorch loop, then report intervals and draw the worst images.

python examples/train_plain.py
"""

import argparse
from pathlib import Path

import torch
from shapes import CLASS_NAMES, Shapes, small_fcn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, default_collate

from torchseg_metrics import SegmentationSuite, plots


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--picture", type=Path, default=Path("worst-images.png"))
    arguments = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = small_fcn().to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    validation = Shapes(range(1000, 1024))
    suite = SegmentationSuite(
        ["iou", "block_error", "hosur", "hd95"], num_classes=3, include_background=False, keep_samples=True
    ).to(device)

    for epoch in range(arguments.epochs):
        network.train()
        for batch in DataLoader(Shapes(range(256)), batch_size=8, shuffle=True):
            optimizer.zero_grad()
            cross_entropy(network(batch["image"].to(device))["out"], batch["mask"].to(device)).backward()
            optimizer.step()

        network.eval()
        suite.reset()
        with torch.inference_mode():
            for batch in DataLoader(validation, batch_size=8):
                suite.update(network(batch["image"].to(device))["out"], batch["mask"].to(device))
        print(f"epoch {epoch}:", ", ".join(f"{key} {value:.4f}" for key, value in suite.compute().items()))

    for key, (low, high) in suite.confidence_interval().items():
        print(f"{key}: 95% interval {low:.4f} to {high:.4f}")

    # Images that came without ids are numbered in order, which here is their index in the data set.
    worst = suite.worst(3, by="iou")
    batch = default_collate([validation[index] for index, _ in worst])
    with torch.inference_mode():
        logits = network(batch["image"].to(device))["out"].cpu()
    titles = [f"{name}: iou {score:.4f}" for name, (_, score) in zip(batch["id"], worst, strict=True)]
    figure = plots.error_rows(
        logits, batch["mask"], images=batch["image"], titles=titles, class_names=CLASS_NAMES, num_classes=3
    )
    figure.savefig(arguments.picture)
    print(f"Saved the worst images to {arguments.picture}")


if __name__ == "__main__":
    main()
