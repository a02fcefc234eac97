"""A message names an argument as Python's callers know it, and the command prints its flag."""

import ast
import logging
import pickle
import re
import string
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.command import flags, main, messages
from kmeans.command.messages import in_shell_terms
from kmeans.wording import mention, must_be, warn

USERS = "tol must be max_iter=3 {keep} with exclude, 100%s.csv"


@pytest.mark.parametrize(
    ("message", "python", "shell"),
    [
        (mention("{missing='skip'}."), 'missing="skip".', "--missing skip."),
        (mention("{resume=False}"), "resume=False", "--no-resume"),
        (mention("{header=True}"), "header=True", "--header"),
        (mention("{skip_rows=}", 0), "skip_rows=0", "--skip-rows 0"),
        (mention("{max_samples=}", np.float64(0.5)), "max_samples=0.5", "--max-samples 0.5"),
        (mention("{delimiter=';'}"), 'delimiter=";"', "--delimiter ';'"),
        (mention("{keep=}", 'a "b"'), "keep='a \"b\"'", "--keep 'a \"b\"'"),
        (mention("{keep=:read}", "id"), 'kmeans.read(..., keep="id")', "--keep id"),
        (mention("{format=...} or {exclude}"), "format=... or exclude", "--format or --exclude"),
        (
            must_be("tol", "a number", "1"),
            "tol must be a number, not '1'.",
            "--tol must be a number, not '1'.",
        ),
        (must_be("k", "an int", 0.5), "k must be an int, not 0.5.", "k must be an int, not 0.5."),
        (
            USERS + mention(" {tol} {} ", USERS) + USERS,
            f"{USERS} tol {USERS} {USERS}",
            f"{USERS} --tol {USERS} {USERS}",
        ),
    ],
)
def test_a_message_has_both_spellings(message, python, shell):
    for error in ValueError(message), pickle.loads(pickle.dumps(ValueError(message))):
        assert (str(error), error.args, in_shell_terms(error)) == (python, (python,), shell)


def test_other_errors_are_printed_as_they_are():
    for error in ValueError(USERS), KeyError("tol"), OSError(2, "max_iter"), ValueError():
        assert in_shell_terms(error) == str(error)


def test_warnings_and_the_log_name_flags(capsys):
    with messages.shown("kmeans fit"):
        warn(mention("Use {keep=}.", "id"))
        logging.getLogger("kmeans").warning(mention("As {resume=False}: {}", USERS))
    said = ["Use --keep id.", f"As --no-resume: {USERS}"]
    assert capsys.readouterr().err.splitlines() == [f"kmeans fit: warning: {s}" for s in said]


def test_an_error_from_a_worker_keeps_its_arguments(client):
    model = kmeans.fit(np.eye(2), 2, init="random", client=client)
    with pytest.raises(ValueError, match='missing="skip", or') as caught:
        client.compute(model.predict(da.full((4, 2), np.nan)), sync=True)
    assert "--missing skip, or" in in_shell_terms(caught.value)


# A plain word such as "header" counts only with a value, as a subject, or as a remedy.
ANY = "|".join(flags.KEYWORDS)
COMPOUND = "|".join(name for name in flags.KEYWORDS if "_" in name)
BY_HAND = re.compile(
    rf"\b({ANY})=|\b({COMPOUND})\b|^({ANY}) (must|has|is|does|leaves|takes)\b"
    rf"|\b(with|pass) ({ANY})([,.]\B|$)"
)


def faults(source):
    """The strings of `source` that spell a keyword by hand, and the templates that are wrong."""
    nodes = list(ast.walk(ast.parse(source)))
    # Only Python's users see a docstring or a repr.
    unshown = [node.value for node in nodes if isinstance(node, ast.Expr)]
    unshown += [n for it in nodes if getattr(it, "name", "") == "__repr__" for n in ast.walk(it)]
    calls = [
        n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("mention")
    ]
    for template, *values in (call.args for call in calls):
        if not isinstance(template, ast.Constant):  # users' braces would be read as fields
            yield ast.unparse(template)
            continue
        fields = [f for _, f, _, _ in string.Formatter().parse(template.value) if f is not None]
        is_known = all(field.partition("=")[0] in ("", *flags.KEYWORDS) for field in fields)
        n_wanted = sum(field[-1:] in ("", "=") for field in fields)
        is_counted = not any(isinstance(value, ast.Starred) for value in values)
        if not is_known or (is_counted and n_wanted != len(values)):
            yield template.value
        template.value = re.sub("{.*?}", "_", template.value)
    for node in nodes:
        if isinstance(node, ast.FormattedValue) and node.value in calls:  # it would lose its parts
            yield ast.unparse(node.value)
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        is_prose = is_text and node not in unshown and re.search("[ =]", node.value)
        if is_prose and BY_HAND.search(node.value):
            yield node.value


@pytest.mark.parametrize(
    "source",
    [
        """ValueError('Use device="cpu".')""",
        "ValueError(f'past max_iter={n}')",
        "warn('Raise max_samples if it is set.')",
        "ValueError(f'tol must be {what}')",
        "ValueError(mention('Use {keep}, or drop it with exclude.'))",
        "mention(f'{name} has no {{keep}}')",
        "mention('Use {kep}.')",
        "mention('Use {keep=}.')",
        """ValueError(f"Use {mention('{keep}')}.")""",
    ],
)
def test_a_keyword_spelled_by_hand_is_found(source):
    assert len(list(faults(source))) == 1


def test_no_message_spells_a_keyword_by_hand():
    root = Path(kmeans.__file__).parent
    # The command never runs the estimators, so they speak Python alone.
    files = [file for file in root.rglob("*.py") if file.parent != root / "estimators"]
    assert [(file.name, fault) for file in files for fault in faults(file.read_text())] == []


def test_another_fits_checkpoint_is_described_in_flags(tmp_path):
    points = np.arange(40.0).reshape(20, 2)
    kmeans.fit(points, 2, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="another fit") as raised:
        kmeans.fit(points, 2, checkpoint=tmp_path, random_state=3, n_init=2)
    differences = "--random-state was 0 and is now 3; --n-init was 1 and is now 2. Nothing"
    assert differences in in_shell_terms(raised.value.args[0])


def test_an_update_says_its_inertia_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", np.eye(2))
    kmeans.Model.from_centroids(np.eye(2)).save("model.npz")
    assert main(["update", "model.npz", "rows.npy"]) == 0
    assert capsys.readouterr().err.count("Updated: inertia 0") == 1
