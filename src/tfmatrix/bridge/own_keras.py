"""Give TensorFlow 2.15 back the private names that Keras 2.6 to 2.14 use, so that a project can keep its own Keras.

Keras itself is not changed, so its defaults, seeds and optimizers are not. A name that we have missed fails loudly.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import SimpleNamespace
from typing import Any, Dict

from .after_import import after_import

_SAVED_MODEL = "savedmodel"


def _module(name: str) -> Any:
    return importlib.import_module("tensorflow.python." + name)


def _defun_with_attributes(func: Any, attributes: Any = None, autograph: bool = True, **options: Any) -> Any:
    """Make a function with attributes, as old Keras expects.

    With these attributes, TensorFlow gives an LSTM or a GRU to cuDNN on a GPU.
    """
    function = _module("eager.def_function").function
    return function(func, autograph=autograph, experimental_attributes=attributes, **options)


def _restore_moved_names(tf: Any) -> None:
    types = _module("types.distribute")
    inputs = _module("distribute.input_lib")
    inputs.DistributedDatasetInterface = types.DistributedDatasetInterface
    inputs.DistributedIteratorInterface = types.DistributedIteratorInterface

    specs = _module("framework.type_spec")
    registry = _module("framework.type_spec_registry")
    specs.get_name = registry.get_name
    specs.lookup = registry.lookup
    specs.register = registry.register
    _module("framework.ops").Tensor = tf.Tensor

    tracking = _module("trackable")
    tracking.tracking = _module("trackable.autotrackable")
    for name, module in (("", tracking), (".base", _module("trackable.base")), (".tracking", tracking.tracking)):
        sys.modules["tensorflow.python.training.tracking" + name] = module

    function = _module("eager.def_function").Function
    function._concrete_stateful_fn = property(lambda self: self._concrete_variable_creation_fn)

    tf.mixed_precision = tf.compat.v1.mixed_precision
    tf.__internal__.function.defun_with_attributes = _defun_with_attributes
    tf.__internal__.saved_model.StructureCoder = lambda: _module("saved_model.nested_structure_coder")


def _restore_exporting() -> None:
    exporting = _module("util.tf_export")
    export = exporting.keras_export
    exporting.keras_export = lambda *names, metaclass=None, **options: export(*names, **options)


def _accept_cached_dependencies(subclass: Any) -> None:
    """Let a model's method take the second argument that TensorFlow now passes. That argument only saves time."""
    look_up = subclass._lookup_dependency
    if look_up.__code__.co_argcount == 2:
        subclass._lookup_dependency = lambda self, name, cached_dependencies=None: look_up(self, name)


def _restore_checkpoints(tracking: Any) -> None:
    view = tracking.ObjectGraphView
    tracking.TrackableSaver = _module("checkpoint.checkpoint").TrackableSaver
    tracking.ObjectGraphView = lambda root, saveables_cache=None, **options: view(root, **options)
    tracking.Trackable.__init_subclass__ = classmethod(
        lambda subclass, **options: _accept_cached_dependencies(subclass)
    )
    known = [tracking.Trackable]
    for subclass in known:  # TensorFlow imports Keras 2.13 and 2.14 itself, so their classes may be there already
        _accept_cached_dependencies(subclass)
        known += type.__subclasses__(subclass)


def _restore_saved_models(tf: Any) -> None:
    """Let old layers be saved.

    Until 2.8, a layer had two methods that listed what a SavedModel holds. TensorFlow now asks a third.
    """
    trackable = tf.__internal__.tracking.AutoTrackable
    children_of = trackable._trackable_children
    functions = (tf.types.experimental.GenericFunction, tf.types.experimental.ConcreteFunction)

    def list_functions(self: Any, cache: Any) -> Dict[str, Any]:
        children = children_of(self, _SAVED_MODEL, cache=cache)
        return {name: child for name, child in children.items() if isinstance(child, functions)}

    def children(self: Any, save_type: str = "checkpoint", **options: Any) -> Any:
        if save_type != _SAVED_MODEL or type(self)._list_functions_for_serialization is list_functions:
            return children_of(self, save_type, **options)
        objects = self._list_extra_dependencies_for_serialization(options["cache"])
        own_functions = self._list_functions_for_serialization(options["cache"])
        tracked = {name: child for name, child in self._checkpoint_dependencies if not isinstance(child, functions)}
        return {**tracked, **objects, **own_functions}

    trackable._list_functions_for_serialization = list_functions
    trackable._list_extra_dependencies_for_serialization = lambda self, cache: {}
    trackable._trackable_children = children


def _show_where_the_optimizers_are(package: Any) -> None:
    """Give the optimizers the module name that they have from Keras 2.9. TensorFlow imports it to load a SavedModel."""
    sys.modules["keras.optimizers.optimizer_v2"] = package


def _show_them_as_legacy(optimizers: Any) -> None:
    """Show the optimizers as legacy ones.

    tf.estimator imports them by that name, and asks whether one is of the later kind.
    """
    vars(optimizers).setdefault("legacy", optimizers)
    vars(optimizers).setdefault("experimental", SimpleNamespace(Optimizer=type("LaterOptimizer", (), {})))


def _export_the_wrapped_variable(self: Any, object_map: Any, **options: Any) -> Any:
    resources = self._variable._export_to_saved_model_graph(object_map=object_map, **options)
    object_map[self] = object_map[self._variable]
    return resources


def _let_mixed_precision_be_saved(module: Any) -> None:
    if "_export_to_saved_model_graph" not in vars(module.AutoCastVariable):
        module.AutoCastVariable._export_to_saved_model_graph = _export_the_wrapped_variable


def restore_private_names(keras: Any) -> None:
    after_import(r"keras\.optimizer_v2", _show_where_the_optimizers_are)
    after_import(r"(tensorflow(\.compat\.v2)?|keras\.api\._v2)\.keras\.optimizers", _show_them_as_legacy)
    after_import(r"keras\.mixed_precision\.autocast_variable", _let_mixed_precision_be_saved)
    tf = importlib.import_module("tensorflow.compat.v2")
    _restore_moved_names(tf)
    _restore_exporting()
    _restore_checkpoints(tf.__internal__.tracking)
    _restore_saved_models(tf)


class _LaterNames:
    """An import hook that gives keras.engine for keras.src.engine, and so on."""

    def find_spec(self, name: str, *others: Any) -> Any:
        if (name + ".").startswith("keras.src."):
            return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__name__.replace(".src", "", 1))


def answer_to_later_names(keras: Any) -> None:
    """Give Keras the module names that it has from 2.13.

    Packages such as tensorflow-addons see TensorFlow 2.15, and so look where Keras has its modules from 2.13.
    """
    if not importlib.util.find_spec("keras.src"):
        sys.meta_path.insert(0, _LaterNames())
