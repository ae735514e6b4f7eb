"""Seed every source of random numbers that a program leaves unseeded, as a careful author would.

The numbers stay real, so a change in an initialiser or in what a seed does shows in the losses.
"""

import importlib
from typing import Any

_SEED = 1


def _module(name: str) -> Any:
    return importlib.import_module("tensorflow.python." + name)


def _never_unseeded(module: Any, name: str) -> None:
    make = getattr(module, name, None)
    if make:
        setattr(module, name, lambda seed=None: make(_SEED if seed is None else seed))


def seed_gym(seeding: Any) -> None:
    _never_unseeded(seeding, "np_random")


def seed_numpy(random: Any) -> None:
    random.seed(_SEED)
    _never_unseeded(random, "seed")
    _never_unseeded(random, "default_rng")


def _multinomial(logits: Any, num_samples: Any, output_dtype: Any = None, **options: Any) -> Any:
    """Draw from a multinomial by Gumbel's trick. TensorFlow's own draws differ between the CPU and a GPU."""
    arrays = _module("ops.array_ops")
    maths = _module("ops.math_ops")
    shape = arrays.shape(logits)
    seeds = {name: options.get(name, 0) for name in ("seed", "seed2")}
    draw = _module("ops.gen_random_ops").random_uniform
    uniform = draw([shape[0], num_samples, shape[1]], logits.dtype.base_dtype, **seeds)
    scores = arrays.expand_dims(logits, 1) - maths.log(-maths.log(uniform))
    return maths.argmax(scores, 2, output_type=output_dtype or "int64")


def seed_tensorflow() -> None:
    """Seed TensorFlow. Each new graph starts with no seed, so the default is changed."""
    _module("eager.context").set_global_seed(_SEED)
    graph = _module("framework.ops").Graph
    graph.seed = graph.seed.getter(lambda self: _SEED if self._seed is None else self._seed)
    _module("ops.gen_random_ops").multinomial = _multinomial
