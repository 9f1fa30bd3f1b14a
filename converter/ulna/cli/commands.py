"""The commands' arguments. Each imports its tool only when it runs, which keeps `--help` quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ulna.errors import UlnaError
from ulna.text import printable

app = typer.Typer(
    help="Runs TFLite models through the Ulna delegate.\n\nExample: ulna bench model.tflite",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[Path, Argument(metavar="MODEL", help="A .tflite file.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Shapes = Annotated[list[str] | None, Option("--shape", metavar="[NAME=]1x128", help="An input's shape.")]
Signature = Annotated[str | None, Option(metavar="KEY", help="The signature to run.")]
Threads = Annotated[int, Option(min=1, max=64, metavar="N", help="The interpreter's thread count.")]
Inputs = Annotated[
    list[str] | None,
    Option("--input", "-i", metavar="[NAME=]FILE", help="An image, or a .npy, .npz or raw file, by name or position."),
]
Pixels = Annotated[
    tuple[float, float] | None,
    Option(metavar="BLACK WHITE", help="The real values of pixels. Default: -1 1, or an integer type's whole range."),
]


def _fail(reason: str) -> None:
    print(f"ulna: {printable(reason)}", file=sys.stderr)
    raise typer.Exit(1)


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", is_eager=True, callback=lambda asked: _print_version(asked), help="Show the version.")
    ] = False,
) -> None:
    pass


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ulna {version('ulna')}")
        raise typer.Exit


@app.command(epilog="Example: ulna convert bert.tflite -o bert.ulna.tflite --shape ids=1x64 --shape ids=1x128")
def convert(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The converted model.")],
    shape: Shapes = None,
    min_coverage: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Fail if a lower share of nodes or of MACs is delegated.")
    ] = 0.0,
    json: Json = False,
) -> None:
    """Compile a model ahead of time, to run without Python."""
    from ulna.cli import display
    from ulna.tools.convert import convert

    with display.progress() as progress:
        report = convert(model, output, shape or (), min_coverage, progress)
    display.show(report, display.conversion, json)
    if report.output is None:
        _fail(f"coverage is {report.summary.coverage:.1%}, below {min_coverage:.1%}; nothing was written")


@app.command(epilog="Example: ulna inspect model.tflite --dot model.dot")
def inspect(
    model: Model,
    shape: Shapes = None,
    dot: Annotated[Path | None, Option(metavar="FILE", help="Also draw the partitions for Graphviz.")] = None,
    backends: Annotated[
        str | None, Option(metavar="A,B", help="Divide the model among these backends, as ulna.optimize does.")
    ] = None,
    json: Json = False,
) -> None:
    """Show what runs where, and why."""
    from ulna.cli import display
    from ulna.tools.inspect import inspect

    if backends is None:
        display.show(inspect(model, shape or (), dot), display.summary, json)
        return
    from ulna.tools.placement import placement

    names = [name.strip() for name in backends.split(",")]
    display.show(placement(model, names, shape or (), dot), display.placement, json)


@app.command(epilog="Example: ulna bench models/ --threads 1 --threads 4 --fail-under 1.0")
def bench(
    models: Annotated[
        list[Path] | None, Argument(metavar="[MODEL|FOLDER]...", help="Default: a built-in MobileNetV2.")
    ] = None,
    threads: Annotated[
        list[int] | None, Option(min=1, max=64, metavar="N", help="A thread count; may be repeated. Default: 1.")
    ] = None,
    seconds: Annotated[float, Option(min=0, max=86400, metavar="S", help="The time to spend on each model.")] = 2.0,
    fail_under: Annotated[float, Option(min=0, metavar="RATIO", help="Fail if any speed-up is lower.")] = 0.0,
    signature: Signature = None,
    shape: Shapes = None,
    json: Json = False,
) -> None:
    """Time Ulna beside XNNPACK."""
    from ulna.cli import display
    from ulna.tools.bench import bench

    with display.progress() as progress:
        report = bench(models or (), threads or (1,), seconds, signature, shape or (), progress)
    display.show(report, display.benchmark, json)
    slowest = min(report.results, key=lambda result: result.speedup)
    if slowest.speedup < fail_under:
        _fail(f"{slowest.model} runs at {slowest.speedup:.2f}x, under {fail_under:g}x")


@app.command(epilog="Example: ulna run mobilenet.tflite --input cat.jpg --labels labels.txt")
def run(
    model: Model,
    input: Inputs = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="One class name a line.")] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many classes to show.")] = 5,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Save the outputs as .npz.")] = None,
    pixels: Pixels = None,
    signature: Signature = None,
    shape: Shapes = None,
    threads: Threads = 1,
    json: Json = False,
) -> None:
    """Run a model on images or arrays."""
    from ulna.cli import display
    from ulna.tools.inputs import load_inputs
    from ulna.tools.run import run
    from ulna.tools.workload import Workload

    inputs = load_inputs(Workload.open(model, signature, shape or ()), input or (), pixels)
    display.show(run(inputs, labels, top, threads, output), display.outputs, json)


@app.command(epilog="Example: ulna verify mobilenet.tflite --input cat.jpg --input dog.jpg")
def verify(
    model: Model,
    input: Inputs = None,
    runs: Annotated[int, Option(min=1, metavar="N", help="How many inputs to generate, if none is given.")] = 4,
    save_to: Annotated[Path, Option(metavar="FOLDER", help="Where to save the first node that diverges.")] = Path(),
    pixels: Pixels = None,
    signature: Signature = None,
    shape: Shapes = None,
    threads: Threads = 1,
    json: Json = False,
) -> None:
    """Check a model's results against TFLite's reference kernels."""
    from ulna.cli import display
    from ulna.tools.inputs import given_or_generated
    from ulna.tools.verify import verify
    from ulna.tools.workload import Workload

    inputs = given_or_generated(Workload.open(model, signature, shape or ()), input or (), pixels, runs)
    with display.progress() as progress:
        report = verify(inputs.workload, inputs.feeds, threads, save_to, progress)
    display.show(report, display.verification, json)
    if not report.passed:
        _fail("the results are further from the reference than the limit")


@app.command(epilog="Example: ulna profile model.tflite --top 10 --html report.html")
def profile(
    model: Model,
    top: Annotated[int | None, Option(min=1, metavar="N", help="Show only the slowest steps.")] = None,
    seconds: Annotated[float, Option(min=0, max=86400, metavar="S", help="The time to spend measuring.")] = 1.0,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Also write a trace that Perfetto opens.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a page with the graph and the times.")] = None,
    signature: Signature = None,
    shape: Shapes = None,
    json: Json = False,
) -> None:
    """Time each step of a model, on one thread."""
    from ulna.cli import display
    from ulna.files import write_atomically
    from ulna.tools.profile import profile
    from ulna.tools.profile_export import to_html, to_trace
    from ulna.tools.workload import Workload

    with display.progress() as progress:
        progress("timing")
        report, plan = profile(Workload.open(model, signature, shape or ()), seconds)
    if trace:
        write_atomically(trace, [to_trace(report).encode()])
    if html:
        write_atomically(html, [to_html(report, plan).encode()])
    display.show(report, lambda report: display.profile(report, top), json)


@app.command(epilog="Example: ulna build --target aarch64-linux -o out")
def build(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to put the files.")],
    target: Annotated[
        str, Option(metavar="NAME", help="aarch64-linux, armv7-linux, x86_64-linux or aarch64-android.")
    ] = "aarch64-linux",
    toolchain: Annotated[
        Path | None, Option(metavar="FILE", help="A CMake toolchain file, instead of a target.")
    ] = None,
    json: Json = False,
) -> None:
    """Build libulna.so, ulna.h and ulna-run for a device."""
    from ulna.cli import display
    from ulna.tools.build import build

    with display.progress() as progress:
        report = build(target, output, toolchain, progress)
    display.show(report, lambda report: (f"Wrote {file}" for file in report.files), json)


@app.command(epilog="Example: ulna device model.tflite --ssh pi@board --threads 4")
def device(
    model: Model,
    adb: Annotated[str | None, Option(metavar="[SERIAL]", help="An Android device; alone, the only one.")] = None,
    ssh: Annotated[str | None, Option(metavar="HOST", help="A Linux machine that ssh reaches by key.")] = None,
    input: Inputs = None,
    seconds: Annotated[float, Option(min=0, max=86400, metavar="S", help="The time to spend measuring.")] = 2.0,
    folder: Annotated[str | None, Option(metavar="PATH", help="Where on the device programs may run.")] = None,
    launcher: Annotated[str, Option(metavar="COMMAND", help="What to start the runner with, as 'taskset f0'.")] = "",
    pixels: Pixels = None,
    signature: Signature = None,
    shape: Shapes = None,
    threads: Threads = 1,
    json: Json = False,
) -> None:
    """Time and check a model on a device that has no TFLite."""
    from ulna.cli import display
    from ulna.tools.device import device
    from ulna.tools.inputs import given_or_generated
    from ulna.tools.remote import Adb, Ssh
    from ulna.tools.workload import Workload

    if (adb is None) == (ssh is None):
        raise UlnaError("give either --adb or --ssh")
    inputs = given_or_generated(Workload.open(model, signature, shape or ()), input or (), pixels)
    remote = Adb(adb or "") if ssh is None else Ssh(ssh)
    with display.progress() as progress:
        report = device(inputs.workload, inputs.feeds, remote, threads, seconds, folder, launcher, progress)
    display.show(report, display.device_run, json)
    if not report.passed:
        _fail("the device's results are further from the reference than the limit")
