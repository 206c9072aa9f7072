import time
from importlib import import_module
from pathlib import Path

import click
from tabulate import tabulate

TABLES = {
    "weights": "weights.rows",
    "custom": "custom.rows",
    "solving": "solving.rows",
    "zoo": "zoo.rows",
    "zoo-growth": "zoo.growth",
    "coupled": "coupled.rows",
    "balls": "balls.rows",
    "fitting": "fitting.rows",
    "learning": "learning.rows",
    "layers": "layers.rows",
    "large": "large.rows",
    "across": "across.rows",
    "scale": "scale.rows",
    "accuracy": "accuracy.solving",
    "robustness": "accuracy.robustness",
    "raw-solvers": "accuracy.raw_solvers",
    "third-party": "third_party.rows",
    "clustering": "quality.clustering",
    "missing": "quality.missing",
    "propagation": "quality.propagation",
    "school": "quality.school",
}
DOCS = Path(__file__).parents[1] / "docs"


@click.command()
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option(
    "--data", type=Path, default="data", help="The folder of data sets, for the estimators' tables."
)
@click.option("--only", default="", help="Run only the speed or scale jobs whose name matches this pattern.")
@click.option("--write", is_flag=True, help="Put the tables into the docs.")
def main(tables, data, only, write):
    """Measure TABLES, by default all of them."""
    if write and only:
        raise click.UsageError("--write needs whole tables, so leave out --only.")
    for name in tables or TABLES:
        module, function = TABLES[name].split(".")
        start = time.perf_counter()
        rows = list(getattr(import_module(f"benchmarks.{module}"), function)(data=data, only=only))
        table = tabulate(rows, "keys", tablefmt="github", disable_numparse=True)
        click.echo(f"\n{name}, measured in {time.perf_counter() - start:.0f} s\n\n{table}")
        marker = f"<!-- table: {name} -->"
        for page in DOCS.glob("*.md") if write else ():
            before, found, rest = page.read_text("utf-8").partition(marker)
            if found:
                page.write_text(
                    f"{before}{marker}\n\n{table}\n\n{rest[rest.index('<!-- end -->') :]}", "utf-8"
                )


if __name__ == "__main__":
    main()
