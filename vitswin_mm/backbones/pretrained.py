"""Initialising a backbone, from scratch or from weights in any known layout."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from mmengine.logging import print_log
from mmengine.model import BaseModule, PretrainedInit, initialize
from mmengine.runner.checkpoint import CheckpointLoader
from torch import Tensor

from ..weights.adapt import Target, adapt
from ..weights.architecture import Sizes, describe
from ..weights.infer import infer_arguments
from ..weights.positions import Grid
from ..weights.record import RECORD_KEY, write_record
from ..weights.report import LoadReport
from ..weights.settings import apply_config, assume
from ..weights.sources import config_of, tensors_of
from ..weights.stem import Bands
from ..weights.translate import Weights, is_swin, recognise, translate, unwrapped
from .lora import reset_lora

Self = TypeVar("Self", bound="PretrainedModule")
Source = str | os.PathLike[str]
# mmdet's Swin takes a checkpoint with no type. mmseg's SAN injects the last for its CLIP.
_PRETRAINED_TYPES = (None, "Pretrained", PretrainedInit, "Pretrained_Part")


class PretrainedModule(BaseModule):
    """A subclass supplies `kind`, `sizes`, `pos_grid`, `unstored_arguments`, `reset_parameters`."""

    kind: ClassVar[str]
    sizes: ClassVar[Sizes]
    pos_grid: Grid
    # The constructor arguments that shape the function and that no tensor shows.
    unstored_arguments: dict[str, Any]
    load_report: LoadReport | None = None

    def __init__(self, pretrained: Source | None, init_cfg: Any) -> None:
        if pretrained and init_cfg:
            raise ValueError("give either pretrained or init_cfg, not both")
        if pretrained:
            init_cfg = dict(type="Pretrained", checkpoint=pretrained)
        super().__init__(init_cfg)

    def reset_parameters(self) -> None:
        """Initialise for training from scratch, in place."""
        raise NotImplementedError

    @classmethod
    def from_pretrained(
        cls: type[Self],
        name_or_path: Source,
        *,
        prefix: str | None = None,
        bands: Bands | None = None,
        pos_grid: Grid | None = None,
        **overrides: Any,
    ) -> Self:
        """The backbone that a checkpoint came from, with its weights, in eval mode.

        Args:
            name_or_path: a file, a model folder, a URL or a name on the Hugging Face hub.
            prefix: chooses among several backbones in the checkpoint.
            bands: for each input channel, the colours out of 'RGB' that it stands for, or None.
            pos_grid: the grid of its position embedding, if that is not square and not stated.
            overrides: constructor arguments that replace the inferred ones.
        """
        weights = read_weights(name_or_path, prefix, pos_grid)
        with _loading(name_or_path):
            if not (found := describe(weights.tensors, cls.sizes)).startswith(cls.kind):
                raise ValueError(f"it holds {found}, and {cls.__name__} is a {cls.kind}")
            if bands is not None:
                overrides.setdefault("in_channels", len(bands))
            arguments = infer_arguments(weights, overrides)
        used = arguments.keys() - overrides.keys()
        assumed = {name: value for name, value in assume(weights).items() if name in used}
        backbone = cls(**arguments)
        report = backbone._adapt(weights, name_or_path, bands, strict=False)
        report.assumed = assumed
        backbone._start_from([(weights, report)])
        return backbone.eval()

    def init_weights(self) -> None:
        """Follow `init_cfg`, once. A checkpoint that does not fit leaves the backbone unchanged."""
        if self._is_init:
            return
        cfgs = [self.init_cfg] if isinstance(self.init_cfg, Mapping) else self.init_cfg or []
        others = [cfg for cfg in cfgs if cfg.get("type") not in _PRETRAINED_TYPES]
        self._start_from([self._prepare(**cfg) for cfg in cfgs if cfg not in others], others)

    def _prepare(
        self,
        checkpoint: Source,
        type: Any = None,
        prefix: str | None = None,
        bands: Bands | None = None,
        pos_grid: Grid | None = None,
        strict: bool = True,
        map_location: Any = None,
    ) -> tuple[Weights, LoadReport]:
        """Takes the entries of a `Pretrained` init_cfg. Files are always read on the CPU."""
        weights = read_weights(
            checkpoint, "image_encoder" if type == "Pretrained_Part" else prefix, pos_grid
        )
        return weights, self._adapt(weights, checkpoint, bands, strict)

    def _adapt(
        self, weights: Weights, source: Source, bands: Bands | None = None, strict: bool = True
    ) -> LoadReport:
        frozen = {unwrapped(name) for name, p in self.named_parameters() if not p.requires_grad}
        target = Target(self._tensors(), self.pos_grid, self.unstored_arguments, self.sizes, frozen)
        with _loading(source):
            return adapt(weights, target, str(source), bands, strict)

    def _start_from(self, loads: list[tuple[Weights, LoadReport]], init_cfgs: Any = ()) -> None:
        # Only a whole new stage needs more than the values that its constructor gave it.
        if all(is_swin(report.new) for _, report in loads):
            self.reset_parameters()
            reset_lora(self)
        initialize(self, list(init_cfgs))
        ours = self._tensors()
        for weights, report in loads:
            for name in weights.tensors:
                weights.copy_to(name, ours[name])
            self._publish(report)
        self._is_init = True

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *args: Any
    ) -> None:
        """`load_state_dict`, `load_from`, resuming and the inferencers all come through here."""
        keys = [key for key in state_dict if key.startswith(prefix)]
        tensors = tensors_of({key.removeprefix(prefix): state_dict[key] for key in keys})
        if self._needs_translation(tensors, prefix):
            with _loading("the state dict"):
                weights = translate(tensors)
                apply_config(weights, metadata.get("config", {}))
            report = self._adapt(weights, "the state dict")
            ours = self._tensors()
            key_of = {unwrapped(name): prefix + name for name in self.state_dict()}
            for key in keys:
                if key.removeprefix(prefix) not in weights.unknown:
                    del state_dict[key]
            for name in weights.tensors:
                # Pieces are joined in the parameter itself, or all would be in memory twice.
                in_place = name in weights.pieces and not metadata.get("assign_to_params_buffers")
                tensor = weights.copy_to(name, ours[name]) if in_place else weights.take(name)
                state_dict[key_of[name]] = tensor
            state_dict.update({key_of[name]: ours[name] for name in report.new})
            self._publish(report)
        state_dict.setdefault(prefix + RECORD_KEY, self.get_extra_state())
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)

    def _needs_translation(self, tensors: dict[str, Tensor], prefix: str) -> bool:
        # Under FSDP our tensors are flat shards with no shapes to fit to.
        if any("_fsdp_wrapped_module" in name for name, _ in self.named_modules(prefix=prefix)):
            return False
        # A few tensors of our own, such as an adapter's, are left to torch and its `strict`.
        is_few = tensors.keys() <= self.state_dict().keys() and not recognise(tensors)
        return not is_few

    def get_extra_state(self) -> Tensor:
        return write_record(self.pos_grid, self.unstored_arguments)

    def set_extra_state(self, state: Tensor) -> None:
        """Weights are fitted to the backbone, and never the backbone to them."""

    def _tensors(self) -> dict[str, Tensor]:
        entries = self.state_dict().items()
        return {unwrapped(name): tensor for name, tensor in entries if name != RECORD_KEY}

    def _publish(self, report: LoadReport) -> None:
        self.load_report = report
        print_log(str(report), "current", logging.WARNING if report.warnings else logging.INFO)


def read_weights(source: Source, prefix: str | None, pos_grid: Grid | None) -> Weights:
    checkpoint = CheckpointLoader.load_checkpoint(os.fspath(source), "cpu", logger="silent")
    with _loading(source):
        weights = translate(tensors_of(checkpoint), prefix)
        if pos_grid:
            weights.pos_grid = pos_grid[0], pos_grid[1]
        apply_config(weights, config_of(checkpoint))
    return weights


@contextlib.contextmanager
def _loading(source: Source) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot load {source}: {error}") from None
