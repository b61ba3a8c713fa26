"""Training a convolutional term with Adam, through several steps wherever JAX can follow the step before it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.models.grid.convolution_term import ConvolutionTerm
from dynamend.flowmap.models.grid.transitions import Transitions
from dynamend.flowmap.stepper import Drive
from dynamend.numerics.adam import adam, cosine_rates, shuffled_batches

_BATCH_VALUES = 1024
_MOST_EPOCHS = 40
_CALL_STEPS = 50  # of Adam; every call has the same shape, so it is compiled once
_PEAK_RATE, _DECAY = 1e-2, 0.02
_TAIL = 5.0  # root-mean-square errors, beyond which the loss grows only as a logarithm


@dataclass(frozen=True, eq=False)
class Trainer:
    """`base` is the step that the term corrects, on JAX arrays. Without it, the term is fitted to single steps."""

    blank: ConvolutionTerm
    base: Callable[[Any, Drive], Any] | None
    error: Floats

    def trained(
        self, term: ConvolutionTerm, data: Transitions, values: float, shaking: float, seed: int
    ) -> ConvolutionTerm:
        """Until so many `values` have been forecast. Starts get ripples of `shaking` times the base's error."""
        width = len(self.error) * data.steps
        size = max(_BATCH_VALUES // width, 1)
        values = min(values, _MOST_EPOCHS * data.stretches * width)
        calls = max(round(values / (size * width * _CALL_STEPS)), 2)
        rng, rates = np.random.default_rng(seed), cosine_rates(_PEAK_RATE, calls * _CALL_STEPS)
        batches = shuffled_batches(np.arange(data.stretches), size, len(rates), rng)
        level = term.channels.level
        # A solver is traced in double precision, as it is called.
        cast: Callable[[Any], Any] = _single if self.base in (None, persistence) else lambda values: values
        weights, state = cast((term.static, term.layers)), None
        for rows, own_rates in zip(np.split(batches, calls), np.split(rates, calls), strict=True):
            chosen = data.take(rows)
            # Single precision could lose a small signal on a large level.
            chosen = chosen._replace(states=chosen.states - level, solved=chosen.solved - level)
            ripples = shaking * self.error * rng.standard_normal(chosen.solved.shape if self.base else 1)
            given = cast((chosen, np.broadcast_to(ripples, chosen.solved.shape)))
            weights, state, _ = adam(self._loss, weights, (), given, own_rates, _DECAY, 1.0, state)
        static, layers = jax.tree.map(lambda part: part.astype(float), weights)
        return replace(term, static=static, layers=layers)

    @cached_property
    def _loss(self) -> Callable[[Any, Any, Any], Any]:
        channels, level = self.blank.channels, self.blank.channels.level
        centre = np.where(np.arange(len(channels.centre)) < channels.variables, 0, channels.centre)
        term, base = replace(self.blank, channels=replace(channels, centre=centre)), self.base

        def solved_from(states: Any, drive: Drive) -> Any:
            assert base is not None
            return states if base is persistence else base(states + level, drive) - level

        def loss(weights: Any, _: Any, batch: tuple[Transitions, Any]) -> Any:
            data, ripples = batch

            def onward(states: Any, row: Any) -> tuple[Any, Any]:
                drive = data.drive(row)
                solved = solved_from(states, drive) if base else data.solved
                states = solved + term.with_weights(weights, states, solved, drive)
                misses = (
                    data.known[:, row + 1]
                    * (states - data.states[:, row + 1])
                    / (self.error * (row + 1) ** 0.5)
                )
                return states, jnp.log1p((misses / _TAIL) ** 2).mean()

            # By their logarithms, the steps count alike however fast errors grow.
            return jnp.log(
                jax.lax.scan(onward, data.states[:, 0] + ripples, jnp.arange(data.steps))[1]
            ).mean()

        return loss


def persistence(states: Any, drive: Drive) -> Any:
    return states


def _single(values: Any) -> Any:
    return jax.tree.map(lambda part: part.astype(np.float32) if part.dtype == np.float64 else part, values)
