"""For code from before TensorFlow 2.6, when Keras was a part of TensorFlow: give it that Keras's names."""

import builtins
import importlib
import sys
from functools import partial
from typing import Any

from .after_import import after_import

_OF_THE_LIBRARIES = ("tensorflow", "keras", "tensorflow_estimator")
_NO_STANDALONE_KERAS = (
    "The bridge cannot carry standalone Keras 2.3 or earlier on TensorFlow 2. A later Keras has other defaults, such as"
    " Adadelta's rate, and would train another model. Set `tensorflow: 1.15` in the matrix file: that Keras runs on it"
    " too, and the bridge then keeps it."
)


def _is_the_programs(importer: Any) -> bool:
    return ((importer or {}).get("__name__") or "").partition(".")[0] not in _OF_THE_LIBRARIES


def _import_without_keras(
    real: Any, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    is_a_statement = globals is not None and not isinstance(fromlist, list)  # and not a call, such as pickle's
    is_standalone = name.partition(".")[0] == "keras" and not level and not name.startswith("keras.src")
    if is_a_statement and is_standalone and _is_the_programs(globals):
        raise ImportError(_NO_STANDALONE_KERAS, name=name)
    return real(name, globals, locals, fromlist, level)


def refuse_standalone_keras() -> None:
    """Refuse `import keras` with an ImportError, so that a library that can do without it goes on to tf.keras."""
    builtins.__import__ = partial(_import_without_keras, builtins.__import__)


def _import_from_the_package(
    real: Any, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    """Redirect imports of tensorflow.python.keras to the Keras package.

    What is left at tensorflow.python.keras is a stale copy, which does not work with tf.keras.
    """
    if fromlist and not level and _is_the_programs(globals):
        if (name + ".").startswith("tensorflow.python.keras."):
            return real(name[len("tensorflow.python.") :], {"__name__": "keras"}, locals, fromlist)
        if name == "tensorflow.python" and tuple(fromlist) == ("keras",):
            name = "tensorflow"
    return real(name, globals, locals, fromlist, level)


def _add_predict_classes(sequential: Any) -> None:
    def predict_classes(model: Any, x: Any, batch_size: int = 32, verbose: int = 0) -> Any:
        shares = model.predict(x, batch_size, verbose)
        if shares.shape[-1] > 1:
            return shares.argmax(axis=-1)
        return (shares > 0.5).astype("int32")

    def predict_proba(model: Any, x: Any, batch_size: int = 32, verbose: int = 0) -> Any:
        return model.predict(x, batch_size, verbose)

    sequential.Sequential.predict_classes = predict_classes
    sequential.Sequential.predict_proba = predict_proba


def _mend_loaded_text_layers(module: Any) -> None:
    """Mend text layers that are loaded from a file.

    Keras 2.6 tests this setting with `is`, so a layer that was loaded from a file would not pad its output.
    """
    start = module.TextVectorization.__init__

    def start_with_interned_mode(self: Any, *arguments: Any, **options: Any) -> None:
        start(self, *arguments, **options)
        self._output_mode = self._output_mode and sys.intern(self._output_mode)

    module.TextVectorization.__init__ = start_with_interned_mode


def _show_the_public_names(keras: Any) -> None:
    """Give Keras's modules their public names.

    In Keras 2.4, keras.utils had all that tf.keras.utils has, and so on. In 2.6, some of its modules are empty.
    """
    public = importlib.import_module("keras.api._v2.keras")
    for own, shown in (
        ("applications", public.applications),
        ("engine", public.layers),
        ("layers.normalization", public.layers),
        ("optimizers", public.optimizers),
        ("utils", public.utils),
    ):
        module = importlib.import_module("keras." + own)
        for name in dir(shown):
            if not name.startswith("_") and not isinstance(getattr(shown, name), type(sys)):
                vars(module).setdefault(name, getattr(shown, name))
    keras.optimizers.Optimizer = public.optimizers.Optimizer
    keras.optimizers.schedules = public.optimizers.schedules
    keras.objectives = sys.modules["keras.objectives"] = keras.losses
    keras.engine.topology = sys.modules["keras.engine.topology"] = keras.engine.base_layer
    keras.engine.topology.InputSpec = public.layers.InputSpec


def restore_earlier_names() -> None:
    """Give Keras 2.6 the names that earlier releases had."""
    after_import(r"keras\.engine\.sequential", _add_predict_classes)
    after_import(r"keras\.layers\.preprocessing\.text_vectorization", _mend_loaded_text_layers)
    after_import("keras", _show_the_public_names)
    builtins.__import__ = partial(_import_from_the_package, builtins.__import__)


def _clip_only_in_minimize(clips_in_fit: bool, module: Any) -> None:
    kind = module.OptimizerV2
    minimize = kind.minimize
    transform = kind._transform_gradients

    def minimize_with_clipping(self: Any, *arguments: Any, **options: Any) -> Any:
        vars(self)["_clips_now"] = clips_in_fit or "tape" not in options  # only `fit` passes that
        try:
            return minimize(self, *arguments, **options)
        finally:
            vars(self)["_clips_now"] = False

    def transform_in_minimize(self: Any, gradients: Any) -> Any:
        if vars(self).get("_clips_now"):
            return transform(self, gradients)
        return gradients

    kind.minimize = minimize_with_clipping
    kind._transform_gradients = transform_in_minimize


def clip_as_before(clips_in_fit: bool) -> None:
    """Clip gradients only where the original release did.

    Before 2.4, `apply_gradients` ignored clipnorm and clipvalue. Before 2.2, so did `fit`.
    """
    optimizers = r"(tensorflow\.python\.)?keras\.optimizer_v2\.optimizer_v2"
    after_import(optimizers, partial(_clip_only_in_minimize, clips_in_fit))
