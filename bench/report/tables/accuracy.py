"""The tables of accuracy."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from kshotbench.bench.report.board import Board
from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.published import Published, matching
from kshotbench.bench.report.ranking import CLASSES
from kshotbench.bench.report.tables.layout import DASH, Row, Table, Value, budget, span, thousands

INSTANCES = {1: "1st", 2: "2nd", 3: "3rd", 4: "4th", 5: "5th", 10: "10th"}
TASKS_ACROSS = 4
"""As many columns of accuracy as fit a terminal 80 wide, or a page."""


def ranked(part: Sequence[Entry], board: Board) -> Iterator[Table]:
    for kind, own in sorted(group(part, board.standings.classes.__getitem__).items()):
        where = ", ".join(filter(None, [own[0].table, CLASSES[kind]]))
        yield from (_online if own[0].cell.protocol == "online" else _by_task)(own, where, board)


def _by_task(part: Sequence[Entry], where: str, board: Board) -> Iterator[Table]:
    """Methods down and tasks across, best first; those that lack a task come after the rest."""
    tasks = list(group(part, lambda entry: entry.task).values())
    for start in range(0, len(tasks), TASKS_ACROSS):
        shown = [entry for own in tasks[start : start + TASKS_ACROSS] for entry in own]
        across = [own[0].task for own in tasks[start : start + TASKS_ACROSS]]
        tuned, rows = any(entry.cell.trials for entry in shown), []
        methods = group(shown, lambda entry: (entry.label, entry.encoder)).values()
        for own in sorted(methods, key=_standing):
            cells = {entry.task: score(entry, board) for entry in own}
            rows.append([*_setup(own, tuned), *(cells.get(task, DASH) for task in across)])
        header = [*_setup_header(tuned), *across]
        spare = tuple(range(2, 4 + tuned))
        yield Table(f"Test accuracy, %: {where}", header, rows, 2, notes_on(shown, board), spare)


def _standing(own: Sequence[Entry]) -> tuple[int, float]:
    return -len(own), -fmean(entry.sample.accuracy for entry in own)


def _setup_header(tuned: bool) -> list[str]:
    return ["method", "encoder", "budget", "seeds", *["trials"] * tuned]


def _setup(own: Sequence[Entry], tuned: bool) -> Row:
    seeds, trials = span([len(e.records) for e in own]), span([e.cell.trials for e in own])
    return [own[0].name, own[0].encoder, budget(own), seeds, *[trials] * tuned]


def score(entry: Entry, board: Board) -> Value:
    """The accuracy with its interval, its marks and its rank."""
    return _marked(f"{entry.sample.accuracy:.1f} ± {entry.sample.half_width:.1f}", entry, board)


def _marked(figure: str, entry: Entry, board: Board) -> Value:
    rank, flattered = board.standings.ranks.get(entry), entry in board.standings.flattered
    marks = "!" * bool(board.failed_seeds(entry)) + "†" * bool(entry.at_chance)
    shown = f"{figure}{marks} #{rank}{'?' * flattered}" if rank else figure + marks
    return Value(shown, entry.sample.accuracy, rank == 1 and not flattered, entry)


def _online(part: Sequence[Entry], where: str, board: Board) -> Iterator[Table]:
    """A table for each task, with the instances across and published rows at the foot."""
    for task, own in group(part, lambda entry: entry.task).items():
        tuned = any(entry.cell.trials for entry in own)
        rows: list[Row] = []
        for entry in sorted(own, key=lambda entry: -entry.sample.accuracy):
            samples = [entry.instances.get(instance) for instance in INSTANCES]
            shown = [Value(f"{s.accuracy:.1f}", s.accuracy) if s else DASH for s in samples]
            widest = max(sample.half_width for sample in [entry.sample, *samples] if sample)
            whole = _marked(f"{entry.sample.accuracy:.1f}", entry, board)
            rows.append([*_setup([entry], tuned), *shown, whole, f"{widest:.1f}"])
        figures = dict.fromkeys(figure for entry in own for figure in _published(entry))
        for figure in figures:
            setup = [f"[{figure.name}]", figure.encoder, thousands(int(figure.episodes))]
            rows.append([*setup, *[DASH] * (1 + tuned), *figure.accuracy.split(), DASH, DASH])
        notes = [*notes_on(own, board), "Ranks go by all steps. ± is the row's widest."]
        if figures:
            sources = "; ".join(sorted({figure.source for figure in figures}))
            notes.append(f"Rows in brackets are published figures, from {sources}.")
        header = [*_setup_header(tuned), *INSTANCES.values(), "all", "±"]
        title = f"Test accuracy by instance, %: {task}, {where}"
        yield Table(title, header, rows, 2, notes, tuple(range(2, 4 + tuned)), task)


def _published(entry: Entry) -> list[Published]:
    if entry.first.submitted:
        return []
    return matching(entry.dataset, entry.cell.protocol, entry.task, entry.label)


def beside_published(part: Sequence[Entry]) -> Iterator[Table]:
    rows = []
    notes: dict[str, int] = {}
    for entry in sorted(part, key=lambda entry: entry.label):
        for figure in _published(entry) if entry.cell.protocol != "online" else ():
            mark = notes.setdefault(figure.source, len(notes) + 1)
            encoders = dict.fromkeys([entry.encoder, figure.encoder])
            ours = DASH if entry.train_episodes is None else thousands(entry.train_episodes)
            names = [
                entry.label,
                entry.task,
                " / ".join(encoders),
                f"{ours} / {figure.episodes or '?'}",
            ]
            rows.append([*names, f"{entry.sample.accuracy:.1f}", f"{figure.accuracy} [{mark}]"])
    if rows:
        header = ["method", "task", "encoder", "episodes", "ours", "published"]
        sources = " ".join(f"[{number}] {source}." for source, number in notes.items())
        key = "Where two values stand, ours is first. Episodes are those of training."
        yield Table(f"Beside published figures: {part[0].table}", header, rows, 4, [sources, key])


def _notes_on_images(part: Sequence[Entry]) -> Iterator[str]:
    """A built-in dataset has a known size and fixed images, and needs neither note."""
    if sampled := [entry for entry in part if entry.sampled_images]:
        count = span([entry.sampled_images for entry in sampled]).text
        others = sorted({entry.name for entry in part if not entry.sampled_images})
        yield (
            f"It also covers the chance in which {count} test inputs one has"
            + f", except in rows of {', '.join(others)}" * bool(others)
            + ". Ranks are about these very inputs."
        )
    if any(entry.first.users_data or entry.cell.images for entry in part):
        several = len({entry.data for entry in part}) > 1
        sizes = {
            size: sorted({entry.name + f" on {entry.dataset}" * several for entry in own})
            for size, own in group(part, lambda entry: entry.input_size).items()
        }
        told = (f"{size} for {', '.join(names)}" for size, names in sizes.items())
        yield f"Inputs: {'; '.join(told if len(sizes) > 1 else sizes)}."


def notes_on(part: Sequence[Entry], board: Board) -> list[str]:
    seeds = [len(entry.records) for entry in part]
    note = (
        f"± is a 95% interval over {span([e.cell.test.episodes for e in part]).text} test episodes"
    )
    note += f" and {span(seeds).text} training seeds." if max(seeds) > 1 else "."
    if min(seeds) == 1:
        note += " With one seed, it leaves out how training varies"
        borrows = any(len(entry.records) > 1 and entry.trained for entry in part)
        note += ", and ranks take that from the rival." if borrows else ", and so do the ranks."
    notes = [note, *_notes_on_images(part)]
    if any(entry in board.standings.ranks for entry in part):
        notes.append(
            "The rank # is one more than the number of methods that beat it in paired tests, "
            "corrected within each task. Bold, and #1, mean that none was shown to beat it."
        )
    if board.standings.flattered.intersection(part):
        notes.append(
            "A rank with ? is better than that of a higher mean: its tests were too noisy to tell."
        )
    if any(map(board.failed_seeds, part)):
        notes.append("! Some seeds failed, and the mean is of the others.")
    if any(entry.at_chance for entry in part):
        notes.append("† Some seeds never left chance. They count in the mean.")
    if tuned := {entry.label: entry.cell.trials for entry in part if entry.cell.trials}:
        counts = ", ".join(f"{label} {trials}" for label, trials in sorted(tuned.items()))
        rest = " The others had none." * any(not entry.cell.trials for entry in part)
        notes.append(f"Tuning trials: {counts}.{rest}")
    if pretrained := sorted({entry.label for entry in part if entry.first.pretraining}):
        note = "start from a shared pretraining, which counts in their budget"
        if all(entry.first.pretraining for entry in part if entry.trained):
            notes.append(f"The trained methods {note}.")
        else:
            notes.append(f"These {note}: {', '.join(pretrained)}.")
    if any(entry.first.submitted for entry in part):
        notes.append(
            "Not audited: another program gave the answers, and nothing is known of its model, "
            "its training or its data."
        )
    faults = {entry.label: entry.faults for entry in part if entry.faults}
    return [*notes, *(f"{label}: {fault}" for label, fault in faults.items())]
