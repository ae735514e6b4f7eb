"""Give code for an earlier TensorFlow 2 that release's optimizers, and the names that Keras has moved since."""

import builtins
import importlib
import importlib.machinery
import re
import sys
from functools import partial
from typing import Any, Tuple

from .after_import import after_import

NEW_OPTIMIZERS = (2, 11)
"""From this release, Adam(lr=0.05) trains at 0.001 and `decay` is an error."""
_OWN_PACKAGE = (2, 6)
"""From this release, tensorflow.python.keras is a stale copy that does not work with tf.keras."""

_MOVED = {
    r"layers\.(advanced_activations|convolutional_recurrent|embeddings|local|merge|noise|recurrent|wrappers)": "layers",
    r"layers\.(convolutional|core|normalization|pooling)|engine\.topology": "layers",
    r"optimizer_v2": "optimizers.legacy",
    r"optimizer_v2\.learning_rate_schedule": "optimizers.schedules",
}
"""Keras's modules that are gone, each with the one that has its names now. The others moved under keras.src."""


def _use_legacy_optimizers(public: Any) -> None:
    legacy = importlib.import_module("keras.src.optimizers.legacy.optimizer_v2").OptimizerV2
    own = (kind for kind in legacy.__subclasses__() if kind.__module__.startswith("keras.src.optimizers.legacy."))
    vars(public).update({kind.__name__: kind for kind in own}, Optimizer=legacy)


def _use_legacy_names(optimizers: Any) -> None:
    """For compile(optimizer="adam"), and saved models."""
    find = optimizers.deserialize

    def deserialize(config: Any, *others: Any, **options: Any) -> Any:
        return find(config, *others, **{**options, "use_legacy_optimizer": True})

    optimizers.deserialize = deserialize


def _add_predict_classes(sequential: Any) -> None:
    def predict_classes(model: Any, x: Any, batch_size: int = 32, verbose: int = 0) -> Any:
        shares = model.predict(x, batch_size, verbose)
        return shares.argmax(axis=-1) if shares.shape[-1] > 1 else (shares > 0.5).astype("int32")

    sequential.Sequential.predict_classes = predict_classes
    sequential.Sequential.predict_proba = lambda model, x, batch_size=32, verbose=0: model.predict(
        x, batch_size, verbose
    )


def _look_further(module: Any) -> None:
    """A name that a module of Keras lacks is sought where it is now. Those modules once showed all that they had."""
    name = module.__name__.partition(".")[2]

    def find(wanted: str) -> Any:
        home = None if wanted.startswith("__") else _MovedModules.home(name)
        if hasattr(home, wanted) and home:
            return getattr(home, wanted)
        raise AttributeError(f"module {module.__name__!r} has no attribute {wanted!r}")

    module.__getattr__ = find


class _MovedModules:
    """It is asked last, so only for a module that is not there."""

    def find_spec(self, name: str, *others: Any) -> Any:
        top, _, rest = name.partition(".")
        if top != "keras" or not rest or rest.startswith(("src", "api")):
            return None
        if any(re.fullmatch(old, rest) for old in _MOVED) or self.home(rest):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    @staticmethod
    def home(rest: str) -> Any:
        name = "keras.src." + re.sub(r"^optimizer_v2\.", "optimizers.legacy.", rest)
        try:
            return importlib.import_module(name)
        except ImportError:
            return None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        rest = module.__name__.partition(".")[2]
        public = [importlib.import_module("keras." + new) for old, new in _MOVED.items() if re.fullmatch(old, rest)]
        for home in filter(None, [*public, self.home(rest)]):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("__")})


def _import_the_real_keras(real: Any, name: str, *others: Any, **options: Any) -> Any:
    importer = (others[0] or {}).get("__name__") or "" if others else ""
    names = others[2] if others[2:] else None
    if names and not importer.startswith(("tensorflow.", "keras.", "tensorflow_estimator.")):
        if (name + ".").startswith("tensorflow.python.keras."):
            name = name[len("tensorflow.python.") :]
        elif name == "tensorflow.python" and tuple(names) == ("keras",):
            name = "tensorflow"
    return real(name, *others, **options)


def patch(release: Tuple[int, ...]) -> None:
    """For Keras 2.15. A move within Keras 3, or to a release before 2.11, needs none of it."""
    sys.meta_path.append(_MovedModules())
    after_import(
        r"keras\.(backend|callbacks|initializers|layers|losses|metrics|models|utils|preprocessing\.\w+)", _look_further
    )
    if release < NEW_OPTIMIZERS:
        after_import(r"keras\.src\.optimizers", _use_legacy_names)
        after_import(r"(tensorflow\.(compat\.v2\.)?|keras\.api\._v2\.)?keras\.optimizers", _use_legacy_optimizers)
    if release < _OWN_PACKAGE:
        after_import(r"keras\.src\.engine\.sequential", _add_predict_classes)
        builtins.__import__ = partial(_import_the_real_keras, builtins.__import__)
