"""What is wrong with a dataset. Every file is decoded once, and remembered until it changes."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torchreid_occ.console import progress, say
from torchreid_occ.data.splits import Record, Splits, with_a_match
from torchreid_occ.errors import UserError, first_few
from torchreid_occ.files import digest, write_text
from torchreid_occ.images import read_image

MAX_SEEN_SHARE = 0.01
NO_MATCH_HINT = "the gallery must show its person in another image, from another camera where cameras are given"


@dataclass(frozen=True)
class Problem:
    kind: str
    message: str
    fatal: bool = False


def inspect(splits: Splits, with_train: bool = True) -> tuple[Splits, list[Problem]]:
    """The splits with each record's digest filled in, and their problems."""
    wanted = (splits.train if with_train else []) + splits.query + splits.gallery
    digests, unreadable = _read_all(list(dict.fromkeys(record.path for record in wanted)))
    train, query, gallery = (
        [record._replace(digest=digests.get(record.path, 0)) for record in records] for _, records in splits.items()
    )
    splits = replace(splits, train=train, query=query, gallery=gallery)
    problems = [Problem("unreadable", message, fatal=True) for message in unreadable]
    return splits, [*problems, *_label_problems(splits), *_identical_files(splits)]


def checked(splits: Splits, with_train: bool = True, quiet: bool = False) -> Splits:
    """As `inspect`, but a fatal problem raises and the others are printed."""
    splits, problems = inspect(splits, with_train)
    if fatal := [problem.message for problem in problems if problem.fatal]:
        more = f" ({len(fatal) - 1} more: run `torchreid-occ data check`)" if fatal[1:] else ""
        raise UserError(f"{splits.name}: {fatal[0]}{more}")
    for problem in [] if quiet else problems:
        say(f"Note on {splits.name}: {problem.message}")
    return splits


def refuse_trained_on(target: Splits, trained_on: frozenset[int]) -> None:
    """A score on training images looks like any other, only better. A few stray copies are let through."""
    tested = {record.digest: record.path for record in target.query + target.gallery}
    seen = [path for content, path in tested.items() if content in trained_on]
    if len(seen) > max(2, MAX_SEEN_SHARE * len(tested)):
        raise UserError(
            f"{len(seen):,} of the {len(tested):,} test images of {target.name} are also training images of this "
            f"model ({first_few(seen, 1)}). Test on other people, or on the split saved in the run's folder."
        )


def _label_problems(splits: Splits) -> Iterator[Problem]:
    yield from (Problem("note", note) for note in splits.notes)
    tested = splits.query + splits.gallery
    if shared := sorted({record.identity for record in splits.train} & {record.identity for record in tested}):
        yield Problem("shared_identities", f"identities are in both train and test: {first_few(shared)}", fatal=True)
    matched = set(with_a_match(splits.query, splits.gallery))
    if (tested or splits.split_here) and not matched:
        yield Problem("no_match", f"no query has a match: {NO_MATCH_HINT}", fatal=True)
    elif lost := [record.path for record in splits.query if record not in matched]:
        message = f"{len(lost):,} queries have no match in the gallery and are not scored: {first_few(lost)}"
        yield Problem("unmatched_queries", message)
    images = Counter(identity for _, identity in {record[:2] for record in splits.train + tested})
    if single := sorted(identity for identity, count in images.items() if count == 1):
        yield Problem("single_image", f"{len(single):,} identities have one image: {first_few(single)}")


def _identical_files(splits: Splits) -> Iterator[Problem]:
    in_train = {record.digest: record for record in splits.train if record.digest}
    in_gallery: dict[int, list[Record]] = defaultdict(list)
    for record in splits.gallery:
        if record.digest:
            in_gallery[record.digest].append(record)
    pairs = [(in_train[r.digest], r) for r in splits.query + splits.gallery if r.digest in in_train]
    for query in splits.query:
        # The protocol removes a copy that has the query's own identity and camera.
        copies = (r for r in in_gallery[query.digest] if (r.identity, r.view) != (query.identity, query.view))
        if copy := next(copies, None):
            pairs.append((query, copy))
    if names := list(dict.fromkeys(f"{first.path} = {second.path}" for first, second in pairs)):
        yield Problem("identical_files", f"{len(names):,} files are identical across splits: {first_few(names, 2)}")


def _read_all(paths: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """The digest of each readable image, and a message for each of the others."""
    folders = sorted({os.path.dirname(path) for path in paths})
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache_file = home / "torchreid_occ" / f"checked-{hashlib.sha256(repr(folders).encode()).hexdigest()[:16]}.json"
    known = {}
    with suppress(OSError, ValueError):  # the cache only saves time
        known = json.loads(cache_file.read_text())
    current, unreadable = {}, []
    for path in progress(paths, "Checking images"):
        try:
            status = os.stat(path)
            version = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if path in known and known[path][:-1] == version:
                current[path] = known[path]
            else:
                read_image(path)
                current[path] = [*version, digest(Path(path).read_bytes())]
        except OSError as error:
            unreadable.append(f"Cannot read image {path}: {error.strerror}.")
        except UserError as error:
            unreadable.append(str(error))
    if current != known:
        with suppress(OSError):
            write_text(cache_file, json.dumps(current))
    return {path: entry[-1] for path, entry in current.items()}, unreadable
