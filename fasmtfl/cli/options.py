"""The command's options. Nothing here imports a numerical library."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fasmtfl import __version__
from fasmtfl.cli.terminal import complain

MODEL_NAMES = (
    *("blend", "fas", "mtfl", "lasso", "ridge", "covariates", "metric"),
    *("rvm", "rvm_separate", "rvm_pca", "rvm_all", "kernel_ridge"),
)
# Their values may begin with a minus, which argparse would take for another option.
_SIGNED = ("--missing", "--recode", "--lambda1", "--lambda2", "--ridge")
_USAGE_ERROR = 2
# The reader splits these lists, since a column's name may hold a comma.
_NAMES: dict[str, Any] = {"action": "append", "default": [], "metavar": "A,B"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"error: {message} (see {self.prog} --help)")
        raise SystemExit(_USAGE_ERROR)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The parsed arguments. Help, the version and usage errors end in `SystemExit`."""
    joined: list[str] = []
    for word in argv or ["--help"]:
        if joined and joined[-1] in _SIGNED and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return build_parser().parse_args(joined)


def build_parser() -> argparse.ArgumentParser:
    """The parser of the command and its subcommands."""
    parser = _Parser(
        prog="fasmtfl",
        description="Predict several clinical scores at once from brain MRI measures, and find "
        "the measures that matter.",
        epilog="Start with `fasmtfl demo`. Each command has its own --help.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"fasmtfl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    study = "FEATURES... --scores FILE --targets A,B [options]"
    for name, add_options, usage, summary in [
        ("demo", _demo, "[--out DIR] [options]", "run a whole study on a simulated cohort"),
        ("inspect", _inspect, "FEATURES... [options] | MODEL", "show how files are read"),
        ("evaluate", _evaluate, f"{study} --out DIR", "compare models, and write a report"),
        ("fit", _fit, f"{study} --out MODEL", "fit one model on all subjects, and save it"),
        ("predict", _predict, "MODEL FEATURES... [options] --out CSV", "apply a saved model"),
        (
            "validate",
            _validate,
            "MODEL FEATURES... --scores FILE [options] --out DIR",
            "test a saved model on a new cohort, and write a report",
        ),
    ]:
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary.capitalize()}.",
            usage=f"%(prog)s {usage}",
            allow_abbrev=False,
        )
        add_options(command)
    return parser


def _demo(parser: argparse.ArgumentParser) -> None:
    _output(parser, "DIR", "the folder of results (default: a new fasmtfl-demo)", required=False)
    _protocol(parser)
    _statistics(parser)
    _penalties(parser)
    _report(parser)
    _running(parser)


def _inspect(parser: argparse.ArgumentParser) -> None:
    _by(_training_inputs(parser, needs_targets=False))
    _jobs(parser.add_argument_group("running").add_argument)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    _training_inputs(parser)
    _output(parser, "DIR", "the folder of results")
    protocol = _protocol(parser)
    protocol("--leave-site-out", action="store_true", help="test on one whole site at a time")
    _harmonize(protocol)
    statistics = _statistics(parser)
    statistics("--blocks", metavar="COL", help="permute only within the values of this column")
    _by(statistics)
    _cuts(statistics, "test")
    _penalties(parser)
    _report(parser)
    _running(parser)


def _fit(parser: argparse.ArgumentParser) -> None:
    _training_inputs(parser)
    _output(parser, "MODEL", "the model file")
    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        "--models",
        default="blend",
        choices=MODEL_NAMES,
        metavar="NAME",
        help=f"one of {', '.join(MODEL_NAMES)} (default: blend)",
    )
    _inner_folds(add)
    _harmonize(add)
    _penalties(parser)
    _running(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    _model_inputs(parser, "a table with the covariates, if the features lack them")
    output = _output(parser, "CSV", "the table of predictions")
    output(
        "--intervals",
        nargs="?",
        const=0.9,
        type=_level,
        metavar="LEVEL",
        help="add bounds that cover this share of new scores (0.9 if no level is given)",
    )
    _cuts(output, "add")
    _jobs(parser.add_argument_group("running").add_argument)


def _validate(parser: argparse.ArgumentParser) -> None:
    _labels(_model_inputs(parser, "a table or BIDS folder with the scores and covariates"))
    _title(_output(parser, "DIR", "the folder of results"))
    add = parser.add_argument_group("statistics").add_argument
    add(
        "--intervals",
        nargs="?",
        type=_level,
        metavar="LEVEL",
        help="the coverage to test (default: 0.9)",
    )
    _by(add)
    _cuts(add, "test")
    add = parser.add_argument_group("running").add_argument
    _jobs(add)
    _seed(add)


def _model_inputs(parser: argparse.ArgumentParser, scores: str) -> Callable[..., Any]:
    parser.add_argument("model", metavar="MODEL", help="a file from `fasmtfl fit` or save_model")
    add = _inputs(parser, scores)
    add("--force", action="store_true", help="go on even if the units look different")
    return add


def _inputs(parser: argparse.ArgumentParser, scores: str) -> Callable[..., Any]:
    parser.add_argument(
        "features",
        nargs="+",
        metavar="FEATURES",
        help="tables (CSV, TSV, xlsx), a FreeSurfer subjects folder, or an image per subject",
    )
    add = parser.add_argument_group("input").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--scores", **repeated, metavar="FILE", help=f"{scores}; can be repeated")
    add("--id", metavar="COL", help="the id column of the files that have it")
    add("--visit", metavar="COL", help="the visit column, or `none` to join by id alone")
    add(
        "--id-pattern",
        metavar="PATTERN",
        help="where the person stands in a scan's name, as in `{person}_MR{visit}`",
    )
    add("--where", **repeated, metavar="COL=A,B", help="keep these rows; COL!=A,B drops them")
    add(
        "--missing",
        **repeated,
        metavar="CODES",
        help="codes for a missing value: `-4,-1`, `IQ=999` for one column, or `none`",
    )
    add(
        "--recode",
        **repeated,
        metavar="COL:TEXT=N",
        help="the number that some text stands for, as in `age:89+=90`",
    )
    add(
        "--site",
        metavar="COL",
        help="the site's column (default: one named as a site or scanner), or `none`",
    )
    add("--time", metavar="COL", help="for a prognosis, a column of dates, days, months or years")
    add("--images", metavar="COL", help="a column of the features' table that holds image paths")
    return add


def _training_inputs(
    parser: argparse.ArgumentParser, needs_targets: bool = True
) -> Callable[..., Any]:
    add = _inputs(parser, "a table or BIDS folder with scores, covariates and groups")
    add("--targets", **_NAMES, required=needs_targets, help="the scores to predict")
    add("--horizons", **_NAMES, help="predict the targets so many months after the first scan")
    add(
        "--no-first-scores",
        dest="first_scores",
        action="store_false",
        default=None,
        help="with horizons, do not make the targets' first values covariates",
    )
    add("--covariates", **_NAMES, help="columns that every model fits without a penalty")
    add("--categorical", **_NAMES, help="covariates whose numbers are labels")
    _labels(add)
    add("--include", **_NAMES, help="use only these features; patterns like '*thickness' work")
    add("--exclude", **_NAMES, help="leave out these features")
    add("--icv", metavar="COL", help="divide images, volumes and areas by this column")
    images = parser.add_argument_group("images").add_argument
    images("--mask", metavar="NIFTI", help="the voxels to use, and the grid to bring images to")
    images("--voxel-size", type=_number, metavar="MM", help="without a mask, average to this size")
    images("--smooth", type=_number, metavar="MM", help="a Gaussian's full width at half maximum")
    return add


def _labels(add: Callable[..., Any]) -> None:
    add("--positive", **_NAMES | {"metavar": "COL=A,B"}, help="a diagnosis's event, as in `dx=AD`")
    add("--groups", **_NAMES, help="columns, such as the family, whose rows belong together")


def _by(add: Callable[..., Any]) -> None:
    add("--by", **_NAMES, help="also give results for each level of these columns, such as sex")


def _cuts(add: Callable[..., Any], verb: str) -> None:
    for side in ("above", "below"):
        add(
            f"--{side}",
            **_NAMES | {"metavar": "SCORE=N"},
            help=f"{verb} the probability that a score is {side} this value; can be repeated",
        )


def _harmonize(add: Callable[..., Any]) -> None:
    add("--harmonize", action="store_true", help="remove the sites' effects on features, by ComBat")


def _output(
    parser: argparse.ArgumentParser, metavar: str, what: str, required: bool = True
) -> Callable[..., Any]:
    add = parser.add_argument_group("output").add_argument
    add("--out", required=required, type=_path, metavar=metavar, help=what)
    add("--overwrite", action="store_true", help="replace earlier results; inputs never are")
    return add


def _protocol(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("cross-validation").add_argument
    add(
        "--models",
        "--model",
        action="extend",
        type=_models,
        metavar="A,B",
        help=f"from {', '.join(MODEL_NAMES)}; the answer is about the first "
        "(default: the first six)",
    )
    add("--folds", type=_count(2), default=10, metavar="N", help="outer folds (default: 10)")
    _inner_folds(add)
    add("--repeats", type=_count(1), default=1, metavar="N", help="shuffles of the outer folds")
    return add


def _inner_folds(add: Callable[..., Any]) -> None:
    add("--inner-folds", type=_count(2), default=5, metavar="N", help="tuning folds (default: 5)")


def _statistics(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("statistics").add_argument
    optional: dict[str, Any] = {"nargs": "?", "metavar": "N"}
    add(
        "--stability",
        **optional,
        default=100,
        const=100,
        type=_checked(int, lambda n: n == 0 or n >= 2, "0, or a whole number of at least 2"),
        help="select features in N halves of the subjects (default: 100); 0 skips it",
    )
    add(
        "--permutations",
        **optional,
        default=0,
        const=199,
        type=_count(1),
        help="test the first model against N permutations of the scores (199 if no N)",
    )
    add(
        "--reference",
        choices=MODEL_NAMES,
        metavar="MODEL",
        help="compare the other models with this one (default: the first)",
    )
    return add


def _penalties(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("FAS-MTFL").add_argument
    add(
        "--graph",
        choices=("correlation", "partial", "bilateral"),
        help="what links features (default: correlation, or for images neighbouring voxels)",
    )
    add("--threshold", type=_share, metavar="R", help="link correlations above R (default: 0.5)")
    add(
        "--binary-edges",
        dest="weighted",
        action="store_false",
        default=None,
        help="keep only the sign of each link",
    )
    add(
        "--whole-graph",
        dest="thin",
        action="store_false",
        default=None,
        help="keep every link of a dense correlation graph, which is much slower",
    )
    add(
        "--penalty", choices=("fused", "laplacian", "lasso"), help="the graph term (default: fused)"
    )
    for name, term in [("lambda1", "selection"), ("lambda2", "graph"), ("ridge", "ridge")]:
        add(
            f"--{name}",
            dest=f"{name}s",
            type=_numbers,
            metavar="A,B",
            help=f"{term} penalties to try (default: relative to the data)",
        )


def _report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("report").add_argument
    _title(add)
    add(
        "--atlas",
        action="append",
        default=[],
        metavar="FILE",
        help="draw regional weights on a FreeSurfer annotation (repeat for the other hemisphere) "
        "or a label image; with images, name the clusters by a label image",
    )
    add(
        "--atlas-names",
        metavar="FILE",
        help="labels' numbers and names, a pair per line; alone, renames columns like AAL_073",
    )


def _title(add: Callable[..., Any]) -> None:
    add("--title", metavar="TEXT", help="the report's heading")


def _running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running").add_argument
    _jobs(add)
    _seed(add)
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at tcp://HOST:PORT")


def _seed(add: Callable[..., Any]) -> None:
    add("--seed", type=_count(0), default=0, metavar="N", help="for folds and draws (default: 0)")


def _jobs(add: Callable[..., Any]) -> None:
    jobs = _checked(int, lambda n: n != 0, "a number of cores, or -1 for all")
    add("--jobs", type=jobs, default=-1, metavar="N", help="cores to use (default: all)")


def _checked(
    convert: Callable[[str], Any], is_valid: Callable[[Any], bool], expected: str
) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            if is_valid(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")

    return read


def _count(least: int) -> Callable[[str], Any]:
    return _checked(int, lambda n: n >= least, f"a whole number of at least {least}")


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _numbers(text: str) -> list[float]:
    return [_number(part) for part in _split(text) or [text]]


def _models(text: str) -> list[str]:
    read = _checked(str, MODEL_NAMES.__contains__, f"one of {', '.join(MODEL_NAMES)}")
    return [read(name) for name in _split(text) or [text]]


_number = _checked(float, lambda x: 0 <= x < math.inf, "a finite number that is not negative")
_share = _checked(float, lambda x: 0 <= x <= 1, "a number from 0 to 1")
_level = _checked(float, lambda x: 0 < x < 1, "a level between 0 and 1, such as 0.9")
_path = _checked(str, bool, "a path")
