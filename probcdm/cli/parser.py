"""The commands' arguments and help."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probcdm._version import __version__
from probcdm.files import expanded

SAMPLE = ["weights", "groups", "clusters", "replicates"]
# The options that only some models take.
MODEL_OPTIONS = {
    "lcdm": ["rule", "item_rule", "structure", "no_monotone", "anchors", *SAMPLE, "covariates", "by"],
    "transition": ["rule", "item_rule", "no_monotone", "anchors", *SAMPLE],
    "tracing": ["classic", "weights"],
    "hiercdf": ["interaction", "no_pooling", "penalty"],
}

ANY: dict[str, Any] = {"nargs": "*", "action": "extend"}  # given with no value, it says that there is none
SOME: dict[str, Any] = {"nargs": "+", "action": "extend"}

EPILOG = """examples:
  probcdm demo
  probcdm check responses.csv --qmatrix qmatrix.csv
  probcdm fit responses.csv --qmatrix qmatrix.csv --hierarchy hierarchy.csv --out results
  probcdm score results/fit.nc next-class.csv --out next-results

'probcdm COMMAND --help' lists a command's options.

exit codes: 0 done, 1 unusable input or output, 2 wrong usage, 3 a warning under --strict, 130 interrupted"""


def _item_rule(text: str) -> tuple[str, str]:
    item, _, rule = text.rpartition("=")
    if not item or not rule:
        raise argparse.ArgumentTypeError(f"{text!r} is not ITEM=RULE, such as Q7=dina")
    return item, rule


def _cutoff(text: str) -> float:
    try:
        if 0.5 <= float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0.5 up to 1, such as 0.8")


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up to 2^63")
    return int(text)


def _file(group: Any, prefix: str = "") -> None:
    """The options that each input file has."""
    add = group.add_argument
    add(f"--{prefix}sheet", metavar="NAME", help="its sheet, or its object in an R file, if it has several")
    add(f"--{prefix}header", action=argparse.BooleanOptionalAction, help="whether its first row names the columns")
    add(f"--{prefix}encoding", metavar="NAME", help="its encoding, such as cp1251")


def _amounts(text: str) -> Any:
    """The word "observed", a number, or a number for each of some names."""

    def number(own: str) -> float:
        return int(own) if own.strip().isdecimal() else float(own)

    try:
        if "=" in text:
            return {name.strip(): number(own) for name, own in (pair.rsplit("=", 1) for pair in text.split(","))}
        return text if text == "observed" else number(text)
    except ValueError:
        raise argparse.ArgumentTypeError("give observed, a number, or pairs such as A=2,B=3") from None


def _responses(parser: argparse.ArgumentParser, **how: Any) -> Any:
    about = "a row for each student and a 0/1 column for each item, or a log of student,item,score"
    parser.add_argument("responses", metavar="RESPONSES", type=expanded, help=about, **how)
    group = parser.add_argument_group("reading the responses")
    group.add_argument("--student", metavar="COLUMN", help="the students' ids, if the header is not a usual one")
    group.add_argument("--item", metavar="COLUMN", help="a log's items")
    group.add_argument("--score", metavar="COLUMN", help="a log's scores")
    group.add_argument("--missing", metavar="CODE", help='further codes for "not answered", such as 9 -1', **ANY)
    group.add_argument("--extra", metavar="COLUMN", help="0/1 columns that are not items", **ANY)
    group.add_argument(
        "--repeats",
        choices=["first", "last", "best", "error"],
        help="which of a student's attempts at an item counts in a static model (default: first, if few)",
    )
    group.add_argument("--order", metavar="COLUMN", help='what says which attempt came first, or "rows"')
    group.add_argument("--occasion", metavar="COLUMN", help="which sitting of a test the answers are from")
    group.add_argument("--key", metavar="FILE|ROW", help="the right answers, where cells hold the students' choices")
    group.add_argument("--max-score", metavar="MARKS", type=_amounts, help="partial credit: observed, 2, or Q1=2,Q4=3")
    group.add_argument("--blank", choices=["missing", "wrong"], help="what an empty cell means (default: missing)")
    group.add_argument("--summary-rows", metavar="LABEL", help="all the rows that are not students", **ANY)
    group.add_argument("--counts", metavar="COLUMN", help="how many students each row stands for")
    _file(group)
    return group


def _design(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the Q-matrix")
    add = group.add_argument
    add("--qmatrix", "-q", metavar="Q", type=expanded, required=True, help="the attributes that each item needs")
    add("--qmatrix-item", metavar="COLUMN", help="the Q-matrix's items, if the header is not a usual one")
    add("--attribute", metavar="COLUMN", action="append", help="a long Q-matrix's attributes; repeat it for several")
    add("--separator", metavar="TEXT", help="what divides several attributes in one of its cells")
    add("--levels", metavar="LEVELS", type=_amounts, help="its entries are levels: observed, 3, or add=3,carry=4")
    add("--qmatrix-extra", metavar="COLUMN", help="all the columns to leave out", **ANY)
    add("--qmatrix-rows", choices=["items", "attributes"], help="what its rows are")
    _file(group, "qmatrix-")
    group = parser.add_argument_group("the hierarchy")
    add = group.add_argument
    add("--hierarchy", metavar="H", type=expanded, help="prerequisites, as rows of parent,child")
    add("--parent", metavar="COLUMN", action="append", help="its prerequisites; repeat it for several")
    add("--child", metavar="COLUMN", help="what depends on them")
    add("--hierarchy-extra", metavar="COLUMN", help="columns to leave out", **ANY)
    _file(group, "hierarchy-")


def _model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("the model").add_argument(
        "--model",
        choices=list(MODEL_OPTIONS),
        type=str.lower,
        help="lcdm: mastered or not; transition: the same, at each --occasion; tracing: the same, after each answer "
        "of a log; hiercdf: degrees of mastery. With no model options, the data's shape decides",
    )
    add = parser.add_argument_group("with --model lcdm or transition").add_argument
    add("--rule", metavar="NAME", help="lcdm (default), dina, dino, acdm, crum or rrum")
    add("--item-rule", metavar="ITEM=RULE", type=_item_rule, **SOME, help="rules of single items")
    add(
        "--structure",
        metavar="NAME",
        help="lcdm only: saturated (default), independent, loglinear, higher-order, network",
    )
    add("--no-monotone", action="store_true", default=None, help="let mastery lower the chance of a right answer")
    add("--anchors", metavar="FILE", type=expanded, help="rows of an earlier items.csv, whose items keep those values")
    add("--weights", metavar="COLUMN", help="sampling weights")
    add("--groups", metavar="COLUMN", help="groups of students that get their own class proportions")
    add("--clusters", metavar="COLUMN", help="the schools or classes that were sampled")
    add("--replicates", metavar="COLUMN", help="replicate weights, or TIMSS's zone and code", **SOME)
    add("--covariates", metavar="COLUMN", help="lcdm only: write effects.csv, of these on mastery", **SOME)
    add("--by", metavar="COLUMN", help="lcdm only: compare this column's groups (default: --groups)")
    add = parser.add_argument_group("with --model tracing").add_argument
    add("--classic", action="store_true", default=None, help="plain Bayesian knowledge tracing")
    add = parser.add_argument_group("with --model hiercdf").add_argument
    add("--interaction", metavar="NAME", help="irt (default), mirt, mf or ncd")
    add("--no-pooling", action="store_true", default=None, help="the paper's model: students share nothing")
    add("--penalty", metavar="X", type=float, help="without pooling, the weight of the penalty on c- exceeding c+")


def _output(parser: argparse.ArgumentParser, **out: Any) -> None:
    group = parser.add_argument_group("output")
    add = group.add_argument
    if out:
        add("--out", "-o", metavar="DIR", type=expanded, **out)
        add("--overwrite", "--force", action="store_true", help="replace results that are already there")
        add("--no-report", action="store_true", help="leave out report.html")
        add("--title", metavar="TEXT", help="the report's heading")
        add("--date", metavar="TEXT", help="the test's date, for the report (default: when it was made)")
        add("--show", metavar="COLUMN", help="columns for the report, besides the id, name and class", **SOME)
        add("--classes", metavar="COLUMN", help="the students' classes, if the header is not a usual one")
        add("--per-class", action="store_true", help="also write a report for each class that holds nobody else")
        add("--cutoff", metavar="P", type=_cutoff, default=0.7, help="report as mastered from here up (default: 0.7)")
    add("--json", action="store_true", help="print the summary, or the error, as JSON")
    add("--quiet", action="store_true", help="print only warnings and errors")
    add("--strict", action="store_true", help="exit with 3 if there was a warning, such as no convergence")


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="probcdm",
        description="Cognitive diagnosis: who has mastered what, and how sure that is.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"probcdm {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, title="commands")

    def command(name: str, usage: str, brief: str, more: str) -> argparse.ArgumentParser:
        usage, description = f"probcdm {name} {usage} [options]", f"{brief[0].upper()}{brief[1:]}. {more}"
        return commands.add_parser(name, prog=f"probcdm {name}", usage=usage, help=brief, description=description)

    device: dict[str, Any] = {"default": "cpu", "help": "cpu (default) or cuda"}
    fit = command(
        "fit",
        "RESPONSES --qmatrix Q [--hierarchy H] --out DIR",
        "fit a model and diagnose the students",
        "Writes mastery.csv, students.csv, items.csv, fit.nc, model.nc, report.html and summary.json.",
    )
    _design(fit)
    _responses(fit)
    _model(fit)
    add = fit.add_argument_group("fitting").add_argument
    add("--population", action="store_true", help="write an LCDM's prevalence.csv and correlations.csv")
    add("--engine", metavar="NAME", help="em, pso-em, map, svi, nuts or gibbs (default: what suits the model)")
    add("--no-prior", action="store_true", help="maximum likelihood")
    add("--seed", metavar="N", type=_seed, default=0, help="the same seed gives the same fit (default: 0)")
    add("--device", **device)
    _output(fit, required=True, help="the folder for the results")

    score = command(
        "score",
        "FIT RESPONSES --out DIR",
        "diagnose new students with a saved fit",
        "Nothing is refitted. Writes mastery.csv, students.csv, report.html and summary.json.",
    )
    score.add_argument(
        "fit", metavar="FIT", type=expanded, help="the fit.nc or model.nc of 'probcdm fit', or its folder"
    )
    _responses(score).add_argument("--groups", metavar="COLUMN", help="the students' groups, if the fit has groups")
    score.add_argument("--device", **device)
    _output(score, required=True, help="the folder for the results")

    check = command(
        "check",
        "[RESPONSES] --qmatrix Q [--hierarchy H]",
        "check the input files without fitting",
        "Says what was read, and whether the Q-matrix can tell the attributes apart. Writes nothing.",
    )
    _design(check)
    _responses(check, nargs="?")
    _model(check)
    _output(check)

    demo = command(
        "demo",
        "[--out DIR]",
        "simulate a small class and diagnose it",
        "Writes responses.csv, qmatrix.csv and hierarchy.csv, and all that 'probcdm fit' makes of them.",
    )
    _output(demo, default=Path("demo-output"), help="the folder for the files (default: demo-output)")
    return parser


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The accepted arguments. An option that would have no effect is refused."""
    parser = build()
    args = parser.parse_args(argv)
    if getattr(args, "key", None) and expanded(args.key).is_file():
        args.key = expanded(args.key)  # as an input, it is kept from being replaced
    for model, names in MODEL_OPTIONS.items() if hasattr(args, "model") else ():
        for name in names:
            if name not in MODEL_OPTIONS[args.model or "lcdm"] and getattr(args, name) is not None:
                parser.exit(2, f"probcdm {args.command}: error: --{name.replace('_', '-')} needs --model {model}\n")
    return args
