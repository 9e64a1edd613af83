"""A fitted booster in LightGBM's text format, which is checked before LightGBM sees it."""

import math
import re
from typing import Annotated

from pydantic import AfterValidator

_BY_SPLIT = (
    "split_feature", "split_gain", "threshold", "decision_type", "left_child", "right_child",
    "internal_value", "internal_weight", "internal_count",
)  # fmt: skip


def trees_only(text: str) -> str:
    """Without the trees' offsets, which LightGBM would trust, and without the training's settings."""
    return re.sub(r"(?m)^tree_sizes=.*\n", "", text.partition("end of trees")[0]) + "end of trees\n"


def _checked(text: str) -> str:
    """LightGBM aborts the process on some malformed trees, and never leaves others."""
    head, *trees = re.split(r"\nTree=\d+\n", trees_only(text).removesuffix("end of trees\n"))
    try:
        header = _fields(head.removeprefix("tree\n"))
        columns, outputs = int(header["max_feature_idx"]) + 1, int(header["num_class"])
        sound = "end of trees" in text and outputs == int(header["num_tree_per_iteration"]) >= 1
        sound = sound and columns == len(header["feature_names"].split()) == len(header["feature_infos"].split())
        objective = header.get("objective", "custom")
        sound = sound and bool(
            re.fullmatch(rf"custom|huber|poisson|binary sigmoid:1|multiclass num_class:{outputs}", objective)
        )
        if sound and not len(trees) % outputs and all(_is_tree(_fields(tree), columns) for tree in trees):
            return text
    except (KeyError, ValueError):
        pass
    raise ValueError("its trees are malformed")


def _fields(text: str) -> dict[str, str]:
    """Of lines with no blank one among them, and no name twice."""
    lines = text.rstrip("\n").split("\n")
    fields = dict(line.split("=", 1) for line in lines if "=" in line)
    return fields if len(fields) == len(lines) and all(map(str.isprintable, lines)) else {}


def _is_tree(fields: dict[str, str], columns: int) -> bool:
    arrays = {name: [float(word) for word in text.split()] for name, text in fields.items()}
    leaves, categories = int(fields["num_leaves"]), int(fields["num_cat"])
    if (
        len(arrays["leaf_value"]) != leaves
        or arrays["is_linear"] != [0]
        or not math.isfinite(sum(arrays["leaf_value"]))
    ):
        return False
    if leaves == 1:
        return not categories and len(arrays["leaf_count"]) == 1
    lengths = dict.fromkeys(_BY_SPLIT, leaves - 1) | dict.fromkeys(("leaf_weight", "leaf_count"), leaves)
    bounds = arrays["cat_boundaries"] if categories else [0]
    pairs = list(zip(arrays["left_child"], arrays["right_child"], strict=False))
    sets = [at for at, kind in zip(arrays["threshold"], arrays["decision_type"], strict=False) if kind % 2]
    return (
        all(len(arrays[name]) == length for name, length in lengths.items())
        and all(0 <= column < columns for column in arrays["split_feature"])
        # Leaves count down from −1. Every node but the root is a child once, of an earlier node.
        and sorted(child for pair in pairs for child in pair) == [*range(-leaves, 0), *range(1, leaves - 1)]
        and all(child < 0 or child > node for node, pair in enumerate(pairs) for child in pair)
        and (len(bounds), bounds[0], bounds[-1]) == (categories + 1, 0, len(arrays.get("cat_threshold", ())))
        and bounds == sorted(bounds)
        and all(0 <= place < categories for place in sets)
    )


BoosterText = Annotated[str, AfterValidator(_checked)]
