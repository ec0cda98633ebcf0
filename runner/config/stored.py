"""A job as it is stored and compared: without secrets, and for its identity without locations."""

from runner import usercode
from runner.config import keys, locations
from runner.config.schema import JobConfig
from runner.config.schema.base import trait
from runner.credentials import scrub


def as_tree(config: JobConfig, *, complete: bool = True) -> keys.Tree:
    """The job as plain data. With `complete=False`, only what differs from the defaults."""
    tree = config.model_dump(mode="json", exclude_defaults=not complete)
    tree["task"] = config.task
    if config.train.init_from:  # a model key that is not set is inherited, which its default is not
        tree["model"] = config.model.model_dump(mode="json", exclude_unset=True)
    locations.rewrite(tree, "path", scrub)
    return tree


def code_references(config: JobConfig) -> list[str]:
    """Every `file.py:object` or `package.object` that the job names."""
    found: list[str] = []

    def note(name: str) -> str:
        found.append(name)
        return name

    tree = config.model_dump(mode="json")
    keys.drop(tree, "model.encoder")
    locations.rewrite(tree, "code", note)
    return list(dict.fromkeys(filter(usercode.is_reference, found)))


def identity_keys(config: JobConfig) -> keys.Tree:
    """What decides the training, by dotted key.

    Defaults are left out, so that a key added by a later release does not change a job's identity.
    """
    tree = as_tree(config, complete=False)
    for key, field in keys.FIELDS.items():
        if not trait(field, "identity") or trait(field, "read") == "path":
            keys.drop(tree, key)
    references = code_references(config)
    locations.rewrite(tree, "code", lambda name: usercode.fingerprint(name) if name in references else name)
    if config.model.encoder:
        keys.put(tree, "model.encoder", config.model.encoder.rpartition("/")[2])
    return {key: value for key, value in keys.flatten(tree).items() if value != {}}
