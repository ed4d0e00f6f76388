"""Finding and reading a suite: a built-in one by its name, or a TOML file."""

import tomllib
from pathlib import Path

from kshotbench.bench.spec.suite import Suite, validate
from kshotbench.datasets.catalog import DATASETS
from kshotbench.errors import InputError, unknown

BUILT_IN = Path(__file__).parents[1] / "suites"


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def read(suite: str | Path) -> Suite:
    """A built-in suite by its name, or a TOML file, whose paths start from its own folder."""
    path = built_in().get(str(suite), Path(suite))
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no suite file {path}. Check the path.")
        raise unknown("suite", str(suite), built_in())
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    for key in values.keys() & {"dataset", "test_dataset"}:
        values[key] = _from_folder(path.parent, values[key])
    return validate(Suite, values, path.name)


def _from_folder(folder: Path, given: object) -> object:
    if isinstance(given, list):
        return [_from_folder(folder, name) for name in given]
    if isinstance(given, str) and given.strip() and given not in DATASETS:
        beside = folder / Path(given.replace("\\", "/")).expanduser()
        return str(beside) if beside.exists() else given
    return given
