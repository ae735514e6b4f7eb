"""Judge a question whose parts may be vague or missing by the best installation that fits it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfmatrix._advice import spelling
from tfmatrix._advice.alternatives import alternatives
from tfmatrix._advice.best_fit import best_fit
from tfmatrix._advice.framework_pairs import how_to_pair
from tfmatrix._advice.manual_install import BLOCKLISTED_PTXAS, Installation, packages_not_judged
from tfmatrix._advice.releases import newest_patches, releases_meant, tested_builds
from tfmatrix._advice.source_builds import builder_step, install_step, pip_command, source_build, ways_left
from tfmatrix._compat.bridged_cells import how_to_bridge
from tfmatrix._compat.causes import cause_table
from tfmatrix._compat.choose import AUTO, badness, choose
from tfmatrix._compat.drivers import driver_version
from tfmatrix._compat.gpus import HOW_TO_NAME_A_GPU, find_gpu
from tfmatrix._compat.images import driver_floor
from tfmatrix._compat.machine_rules import ARM, judge_machine_for_images, judge_processor
from tfmatrix._compat.retargeting import release_for
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import AXES, FRAMEWORKS, NAMES, Cell, TensorFlow
from tfmatrix._core.machines import Machine
from tfmatrix._core.verdicts import Reason, Verdict, worst
from tfmatrix._core.versions import Version

_TAKES_LATER_CUDNNS = "1.8"
_IMAGES_AVOID = re.compile(
    "ptxas-.*|libdevice-missing|and-cuda-.*|protobuf-too-.*|numpy.*|dependency-.*|forward-compat|windows-.*"
    "|cuda-wheels-overwritten|triton-clash"
)


@dataclass(frozen=True)
class Answer:
    reasons: tuple[Reason, ...]
    judged: Cell | None
    """The installation that the reasons are about."""
    alternatives: tuple[Cell, ...] = ()
    image: Cell | None = None
    """Our image of the same cell, if it avoids the problems in `avoids`."""
    avoids: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    """What to do, where choosing other versions is not enough."""
    gpus: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        return worst(self.reasons)

    def to_json(self) -> dict[str, object]:
        return {
            "verdict": self.verdict.value,
            "reasons": [reason.to_json() for reason in self.reasons],
            "alternatives": [cell.to_json() for cell in self.alternatives],
            "steps": self.steps,
            "judged": self.judged and self.judged.versions,
            "image": self.image and {"id": self.image.id, "avoids": self.avoids},
        }


def _unknown(message: str) -> Reason:
    return Reason(Verdict.UNKNOWN, "not-known", message)


def _unknown_versions(tf: TensorFlow, asked: Mapping[str, Version]) -> Iterator[Reason]:
    for axis in asked.keys() & {"cuda", "cudnn"}:
        if not any(f"{version}.".startswith(f"{asked[axis].major_minor}.") for version in TABLES.known[axis]):
            yield _unknown(f"tfmatrix knows no {NAMES[axis]} {asked[axis].major_minor}.")
    cudnn = Version(asked.get("cudnn", "")).major_minor
    next_known = TABLES.tensorflows[TABLES.known["tensorflow"][0]].cudnn
    is_late_enough = tf.version >= _TAKES_LATER_CUDNNS and cudnn >= next_known  # no earlier release needs a later one
    if tf.cudnn == str(tf.cudnn.major) and "." in cudnn and cudnn != tf.cudnn and not is_late_enough:
        yield _unknown(f"Which minor releases of cuDNN TensorFlow {tf.version} takes is not known.")


def _nearest_taker(cell: Cell, asked: Mapping[str, Version]) -> TensorFlow | None:
    """Find the nearest release that can load the CUDA and cuDNN that the user already has."""
    given = {axis: asked[axis] for axis in ("cuda", "cudnn") if axis in asked}
    if not (given and any(reason.code == "missing-soname" for reason in cell.reasons)):
        return None
    nowhere = Installation(Machine((), None, "linux"), {}, and_cuda=False)
    takers = [tf for tf in newest_patches().values() if best_fit([tf], given, nowhere)[1].verdict is not Verdict.FAILS]
    if not takers:
        return None
    if takers[0].version > cell.tensorflow:
        return takers[0]
    return takers[-1]


def _says_taker(taker: TensorFlow, cell: Cell, asked: Mapping[str, Version]) -> Reason:
    if taker.version > cell.tensorflow:
        end = "first"
    else:
        end = "last"
    stack = " and ".join(f"{NAMES[axis]} {asked[axis].major_minor}" for axis in ("cuda", "cudnn") if axis in asked)
    return Reason(
        Verdict.FAILS, "missing-soname", f"TensorFlow {taker.version.major_minor} is the {end} that takes {stack}."
    )


def _steps_by_hand(tf: TensorFlow, cell: Cell, taker: TensorFlow | None, machine: Machine) -> Iterator[str]:
    """Yield what the list of working images leaves unsaid."""
    codes = {reason.code for reason in cell.reasons if reason.verdict is Verdict.FAILS}
    yield from filter(None, [how_to_bridge(tf, machine.gpus)])
    if codes == {"missing-soname"} and tf.source == "official":  # no image has it
        yield f"To keep TensorFlow {tf.version.major_minor}, {install_step(tf)}."
        if taker:
            yield f"To keep CUDA {cell.cuda} instead, run {pip_command(taker)}."
        yield f"To keep both, which TensorFlow did not test: {source_build(tf, cell.cuda, cell.cudnn, machine)}"
    elif "gpu-too-new" in codes:
        if release_for(tf, machine.gpus).retargeted:
            gpus = ", ".join(gpu.capability for gpu in machine.gpus)
            yield (
                "tfmatrix can change its kernels as it installs it, though no real GPU has confirmed that. Use this:"
                f"\n  matrix: {{tensorflow: {tf.version}}}\n  gpus: [{gpus}]"
            )
        yield from builder_step(tf, machine)


def _why_it_works(tf: TensorFlow, cell: Cell) -> Reason:
    row = tested_builds().get(cell.tensorflow.major_minor)
    stack = f"CUDA {cell.cuda} and cuDNN {cell.cudnn}"
    if row and row["cuda"] == cell.cuda and f"{cell.cudnn}.".startswith(f"{row['cudnn']}."):
        return Reason(Verdict.WORKS, "officially-tested", f"{stack} are its officially tested stack.", "tested")
    if (tf.cuda, tf.cudnn) == (cell.cuda, cell.cudnn):
        return Reason(Verdict.WORKS, "works-off-tested-row", f"It was built with {stack}.", "wheel")
    message = f"{stack} have the libraries that it loads; it was built with CUDA {tf.cuda} and cuDNN {tf.cudnn}."
    return Reason(Verdict.WORKS, "works-off-tested-row", message)


def _assumed(tf: TensorFlow, cell: Cell, asked: Mapping[str, Version], *, and_cuda: bool) -> Iterator[Reason]:
    """Say which half of the stack the answer takes for granted, if the user gave only the other half."""
    if and_cuda or ("cuda" in asked) == ("cudnn" in asked):
        return
    if "cuda" in asked:
        message = f"This assumes cuDNN {cell.cudnn}, as you named none."
        newest = max(
            (build.version for build in TABLES.cudnns if TABLES.cudnn_build(build.version, cell.cuda)),
            default=cell.cudnn,
        )
        if newest.major > tf.cudnn.major:
            message += f" Many systems with CUDA {cell.cuda} have cuDNN {newest.major}, which will not do."
        yield Reason(Verdict.WORKS, "version-assumed", f"{message} --cudnn checks yours.")
    else:
        message = f"This assumes CUDA {cell.cuda}, as you named none. --cuda checks yours."
        yield Reason(Verdict.WORKS, "version-assumed", message)


def _image(cell: Cell, asked: Mapping[str, Version], machine: Machine) -> Cell | None:
    """Return the image that `plan` gives for the same question, if it can be built and runs there (on Windows, in
    WSL2).
    """
    if cell.tensorflow not in TABLES.tensorflows or cell.cudnn not in TABLES.known["cudnn"]:
        return None
    fixed = {axis: cell.versions[axis] for axis in AXES[1:] if "." in asked.get(axis, "")}
    image = choose(TABLES.tensorflows[cell.tensorflow], machine.gpus, **fixed)
    runs_there = driver_floor(image).admits(machine) and not judge_machine_for_images(machine)
    if image.verdict is not Verdict.FAILS and runs_there:
        return image
    return None


def _with_way_on(answer: Answer, wanted: Mapping[str, str], machine: Machine) -> Answer:
    cells, steps = alternatives(wanted, machine)
    if not cells:
        return replace(answer, steps=tuple(ways_left(Version(wanted["tensorflow"]), machine)))
    if answer.judged and answer.verdict is Verdict.DEGRADED and badness(answer.reasons) <= badness(cells[0].reasons):
        steps = ("No official wheel does better on this GPU.", *steps)
    return replace(answer, alternatives=cells, steps=steps)


def _read_versions(given: Mapping[str, str]) -> dict[str, Version]:
    readers = {"cuda": spelling.cuda, "cudnn": spelling.cudnn, "python": spelling.python}
    asked = {
        name: readers[name](text) if name in readers else spelling.plain(text, name)
        for name, text in given.items()
        if name != "tensorflow"
    }
    if asked.get("cuda") in ("12.3.1", BLOCKLISTED_PTXAS):  # the update that ships it
        asked.setdefault("ptxas", BLOCKLISTED_PTXAS)
    if asked.get("python") == "3":
        del asked["python"]
    return {name: Version("2.7" if (name, version) == ("python", "2") else version) for name, version in asked.items()}


def answer_question(
    given: Mapping[str, str], gpus: Sequence[str], driver: str | None, os: str, *, and_cuda: bool
) -> Answer:
    """Judge a combination of versions on a machine.

    `given` has versions as people write them, by name; so have `gpus` and `driver`.
    """
    asked = _read_versions(given)
    wanted = given.get("tensorflow", "")
    if wanted.lower() == "latest":
        wanted = TABLES.known["tensorflow"][-1]
    releases = releases_meant(spelling.tensorflow(wanted) if wanted else None)
    found = {name: find_gpu(name) for name in gpus}
    machine = Machine(tuple(filter(None, found.values())), driver_version(driver) if driver else None, os)
    on_arm = judge_processor(machine.gpus)
    if on_arm:  # no other versions would help
        return Answer(on_arm, None, steps=(cause_table().finding(ARM).fix,), gpus=tuple(map(str, machine.gpus)))
    strangers = (name for name, gpu in found.items() if not gpu)
    doubts = (*releases.doubts, *(_unknown(f"tfmatrix knows no GPU {name[:80]!r}.") for name in strangers))
    named = tuple(str(gpu or name[:80]) for name, gpu in found.items())
    if not releases.choices:
        release = spelling.tensorflow(wanted).base_version
        return _with_way_on(Answer(doubts, None, gpus=named), {**asked, "tensorflow": release}, machine)

    tf, cell = best_fit(releases.choices, asked, Installation(machine, asked, and_cuda))
    reasons = (*cell.reasons, *doubts, *_unknown_versions(tf, asked))
    if worst(reasons) is Verdict.WORKS:
        reasons += (_why_it_works(tf, cell), *_assumed(tf, cell, asked, and_cuda=and_cuda))
    not_judged = [
        _unknown(f"{name} {asked[name]} is not judged: tfmatrix knows nothing of it with this TensorFlow.")
        for name in packages_not_judged(tf.version, asked)
    ]
    reasons += tuple(not_judged)
    taker = _nearest_taker(cell, asked)
    if taker:
        reasons += (_says_taker(taker, cell, asked),)
    answer = Answer(tuple(sorted(reasons, key=lambda reason: -reason.verdict.rank)), cell, gpus=named)
    avoids = tuple(dict.fromkeys(reason.code for reason in reasons if _IMAGES_AVOID.fullmatch(reason.code)))
    image = None
    if avoids or answer.verdict is Verdict.FAILS:
        image = _image(cell, asked, machine)
    if image and image.is_retargeted:
        avoids += ("gpu-too-new",)
    if image and avoids:
        answer = replace(answer, image=image, avoids=avoids)
    if not all(found.values()):
        return replace(answer, steps=(f"tfmatrix cannot judge a GPU that it does not know. {HOW_TO_NAME_A_GPU}",))
    near = {**cell.versions, "python": asked.get("python", AUTO)}
    if worst(reason for reason in reasons if reason not in not_judged) is Verdict.WORKS:  # nothing would do better
        return answer
    frameworks = [name for name in FRAMEWORKS if name in asked]
    if frameworks and tf.version in TABLES.tensorflows and choose(tf, machine.gpus).verdict is not Verdict.FAILS:
        return replace(answer, steps=(how_to_pair(tf, frameworks, machine),))  # the usual alternatives ignore them
    answer = _with_way_on(answer, near, machine)
    return replace(answer, steps=(*_steps_by_hand(tf, cell, taker, machine), *answer.steps))
