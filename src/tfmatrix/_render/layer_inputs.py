"""What one layer brings to a build: its values for the template, and its files for the build context."""

from dataclasses import dataclass, replace

from tfmatrix._core.pins import download_size
from tfmatrix._install.recipe import Recipe, key_of, recipe_to_json
from tfmatrix._lock.component_kinds import Kind
from tfmatrix._lock.layers import Layer
from tfmatrix._render.context import Context

_UNKNOWN_SIZE = 1_000_000_000
"""The estimate for a component whose mirror gives no sizes."""


@dataclass(frozen=True)
class LayerValues:
    """The template's view of a layer. A user's template can read this too, so it holds only plain values."""

    name: str
    title: str
    specs: tuple[str, ...] = ()
    """The packages that it asks for, unless those are a team's text, which stays out of the Dockerfile."""
    is_below_python: bool = False
    needs_bytecode: bool = False
    debs: tuple[str, ...] = ()
    """The Debian packages that it installs. Such a layer has no recipe."""
    replaces: tuple[str, ...] = ()
    """The dependencies of TensorFlow that must be uninstalled first, as it has other versions of them."""


@dataclass(frozen=True)
class LayerInputs:
    values: LayerValues
    files: Context
    recipe_path: str = ""
    recipe_key: str = ""
    download_size: int = 0
    unpacked_size: int = 0


def recipe_inputs(name: str, recipe: Recipe, named_files: Context) -> LayerInputs:
    """Return the files that one layer is made from.

    `named_files` are those that the recipe names, such as the user's own wheel.
    """
    files = {**named_files, "recipe.json": recipe_to_json(recipe)}
    return LayerInputs(
        LayerValues(name, title=name),
        files={f"pins/{name}/{path}": content for path, content in files.items()},
        recipe_path=f"pins/{name}/recipe.json",
        recipe_key=key_of(recipe, named_files),
    )


def layer_inputs(layer: Layer, recipe: Recipe | None, named_files: Context) -> LayerInputs:
    component = layer.component
    ours = [request for request in (component.conda, component.wheels) if request and not request.over]
    # These share TensorFlow's request, which its own layer shows. With no lock, it has no layer of its own.
    if component.kind in (Kind.DEPENDENCIES, Kind.HEADERS) and layer.pins.get("wheels"):
        ours = []
    values = LayerValues(
        component.name,
        component.title,
        specs=tuple(spec for request in ours for spec in request.specs),
        is_below_python=component.kind.is_below_python,
        needs_bytecode=component.kind.needs_bytecode,
        debs=component.debs.specs if component.debs else (),
        replaces=tuple(pin.name for pin in layer.replaces),
    )
    if recipe:
        inputs = replace(recipe_inputs(component.name, recipe, named_files), values=values)
    else:
        pins = "".join(f"{pin.name}={pin.version} {pin.sha256[0]}\n" for pin in layer.pins.get("debs", ()))
        inputs = LayerInputs(values, {f"pins/{component.name}/debs": pins.encode()})
    downloaded = sum(map(download_size, layer.pins.values())) or _UNKNOWN_SIZE
    return replace(inputs, download_size=downloaded, unpacked_size=int(downloaded * component.kind.unpacked_ratio))
