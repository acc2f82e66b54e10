"""Loads DETR's original checkpoints without timm, by giving their ResNet weights to transformers' own ResNet."""

from loadstone import Checkpoint

_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


def without_timm(checkpoint: Checkpoint) -> dict[str, object]:
    """Returns the options for `from_pretrained`. There are none for a checkpoint that this does not suit."""
    import transformers

    settings = checkpoint.json("config.json")
    depths = _DEPTHS.get(settings.get("backbone") or "")
    asks_for_timm = settings.get("use_timm_backbone", True) and not settings.get("backbone_config")
    if settings.get("model_type") != "detr" or not asks_for_timm or not depths or settings.get("dilation"):
        return {}
    backbone = transformers.ResNetConfig(depths=depths, out_indices=[1, 2, 3, 4])
    kept = {key: value for key, value in settings.items() if key not in ("backbone", "use_timm_backbone")}
    return {"config": transformers.DetrConfig(**{**kept, "backbone_config": backbone}), "key_mapping": _new_names()}


def _new_names() -> dict[str, str]:
    """Maps patterns to replacements, which are applied one after another."""
    names = {
        r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
        r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
        r"\.downsample\.0\.": ".shortcut.convolution.",
        r"\.downsample\.1\.": ".shortcut.normalization.",
    }
    for number in range(4):
        names[rf"\.model\.layer{number + 1}\."] = f".model.encoder.stages.{number}.layers."
    for number in range(3):
        names[rf"\.conv{number + 1}\."] = f".layer.{number}.convolution."
        names[rf"\.bn{number + 1}\."] = f".layer.{number}.normalization."
    return names
