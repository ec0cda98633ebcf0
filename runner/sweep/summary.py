"""What a sweep leaves: a ranked table, a plot and the best job."""

from runner.config import keys, stored
from runner.inference.outputs.tables import write_table
from runner.reporting import charts, pictures
from runner.support import local_files
from runner.support.text import counted
from runner.sweep.definition import Sweep
from runner.sweep.settings import Setting
from runner.sweep.study import Outcome, Study

TABLE = "trials.csv"
SETTINGS_TABLE = "settings.csv"
PLOT = "trials.png"
BEST = "best.yaml"


def table(sweep: Sweep, outcomes: list[Outcome]) -> list[list[str]]:
    rows = [["trial", "state", sweep.metric, *(axis.key for axis in sweep.axes), "detail"]]
    for outcome in outcomes:
        score = _figure(outcome.score)
        detail = outcome.detail.partition("\n")[0]
        rows.append([str(outcome.number), outcome.state, score, *outcome.values.values(), detail])
    return rows


def settings_table(sweep: Sweep, settings: list[Setting]) -> list[list[str]]:
    rows = [[*settings[0].values, f"mean {sweep.metric}", "deviation", "finished", "trials"]]
    for setting in settings:
        figures = [_figure(value) for value in setting.spread or (None, None)]
        numbers = " ".join(map(str, setting.as_json()["trials"]))
        rows.append([*setting.values.values(), *figures, f"{len(setting.scores)} of {len(setting.trials)}", numbers])
    return rows


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def write_summary(sweep: Sweep, study: Study) -> None:
    """Within a turn, once no trial is open or left."""
    outcomes = study.ranked()
    write_table(study.local(TABLE), table(sweep, outcomes))
    if study.repeats:
        write_table(study.local(SETTINGS_TABLE), settings_table(sweep, study.ranked_settings()))
    if study.has_best:
        scored = []
        for outcome in outcomes:
            if outcome.score is not None:
                scored.append((outcome.number, outcome.state, outcome.score, outcome.values))
        pictures.save(charts.trials(scored, sweep.metric), study.local(PLOT))
        _write_best_job(sweep, study)
    for name in files_of(study):
        study.publish(name)
    study.publish_journal()
    # MLflow has yet to hear of this ending, whatever it knows of an earlier one.
    study.remember(summed_up=study.settings["trials"], chip_hours=study.chip_hours(), mlflow_status=None)


def files_of(study: Study) -> list[str]:
    names = [TABLE]
    if study.repeats:
        names.append(SETTINGS_TABLE)
    if study.has_best:
        names += [PLOT, BEST]
    return names


def _write_best_job(sweep: Sweep, study: Study) -> None:
    settings = study.ranked_settings()
    best = study.best()
    tree = stored.declared(sweep.template.declared(best.values))
    for key in ("sweep", "output.dir"):
        keys.drop(tree, key)
    heading = f"# Trial {best.number}, the best of {len(settings)}: {sweep.metric} {settings[0].spread}\n"
    if study.repeats:
        runs = counted(len(settings[0].scores), "run")
        heading = f"# The best of {counted(len(settings), 'setting')}: {sweep.metric} {settings[0].spread} in {runs}\n"
    tree = {key: value for key, value in tree.items() if value != {}}
    local_files.write_text(study.local(BEST), heading + stored.as_text(tree))
