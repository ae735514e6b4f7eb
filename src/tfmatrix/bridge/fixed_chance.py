"""Make a program draw the same numbers on every TensorFlow and every device.

A seed is not enough: releases differ in their generators, and in how often they draw. So each random tensor comes from
one stateless operation with one seed, and depends only on its shape. That suits a comparison, and not a real training.
"""

import importlib
import re
import sys
from contextlib import suppress
from functools import partial
from typing import Any

_SEED = (1, 2)
_KERAS = re.compile(r"(tensorflow\w*\.python\.|tf_)?keras\.(src\.)?(backend|layers|initializers|engine)\b")
_SOURCES = {
    "stateless_random_uniform": ("random_uniform", "stateless_random_uniform_v2"),
    "stateless_random_normal": ("random_standard_normal", "stateless_random_normal_v2"),
    "stateless_truncated_normal": ("truncated_normal", "stateless_truncated_normal_v2"),
    "stateless_random_uniform_int": ("random_uniform_int", "stateless_random_uniform_int_v2"),
}
"""The operation that every release has, with the stateful and the newer one that it stands in for."""


def _module(name: str) -> Any:
    return importlib.import_module("tensorflow.python." + name)


def ignore_draws_by_keras(module: Any) -> None:
    """Some releases take their seeds from Python and others from NumPy, which would shift the program's own draws."""
    draw = module.randint

    def randint(*arguments: Any, **options: Any) -> Any:
        return 1 if _KERAS.match(sys._getframe(1).f_globals.get("__name__", "")) else draw(*arguments, **options)

    module.randint = randint


def _never_unseeded(module: Any, name: str) -> None:
    make = getattr(module, name, None)
    if make:
        setattr(module, name, lambda seed=None: make(0 if seed is None else seed))


def fix_gym(seeding: Any) -> None:
    _never_unseeded(seeding, "np_random")


def fix_numpy(random: Any) -> None:
    random.seed(0)
    _never_unseeded(random, "seed")
    _never_unseeded(random, "default_rng")
    ignore_draws_by_keras(random)


def _fixed(operation: Any, original: Any, *arguments: Any, **options: Any) -> Any:
    given = dict(zip(original.__code__.co_varnames, arguments), **options)
    kept = {name: given[name] for name in ("shape", "dtype", "minval", "maxval", "name") if name in given}
    return operation(seed=_SEED, **kept)


def _multinomial(logits: Any, num_samples: Any, output_dtype: Any = None, **options: Any) -> Any:
    """By Gumbel's trick. TensorFlow's own draws differ between the CPU and a GPU."""
    arrays, maths = _module("ops.array_ops"), _module("ops.math_ops")
    shape = arrays.shape(logits)
    uniform = _module("ops.gen_random_ops").random_uniform([shape[0], num_samples, shape[1]], logits.dtype.base_dtype)
    scores = arrays.expand_dims(logits, 1) - maths.log(-maths.log(uniform))
    return maths.argmax(scores, 2, output_type=output_dtype or "int64")


def fix_tensorflow() -> None:
    stateless, stateful = _module("ops.gen_stateless_random_ops"), _module("ops.gen_random_ops")
    for name, (old, new) in _SOURCES.items():
        operation, places = getattr(stateless, name), [(stateless, name), (stateful, old)]
        with suppress(ImportError):
            places.append((_module("ops.gen_stateless_random_ops_v2"), new))
        for module, attribute in places:
            setattr(module, attribute, partial(_fixed, operation, getattr(module, attribute)))
    _module("framework.random_seed").get_seed = lambda seed: _SEED  # for the rarer operations
    stateful.multinomial = _multinomial
    stateful.random_shuffle = lambda value, **options: _module("ops.array_ops").identity(value)
    _module("data.ops.dataset_ops").DatasetV2.shuffle = lambda dataset, *others, **options: dataset
