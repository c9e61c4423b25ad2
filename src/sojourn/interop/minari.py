"""Runs to Minari datasets and back, with the clock in `infos`.

As Minari has it, each array of `infos` has one more row than there are steps: the first belongs
to the reset.
"""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sojourn.core.discount import choose_gamma, log_of
from sojourn.core.errors import InputError, needs_extra, warn
from sojourn.core.nested import Array, Nested, concatenate, leaves, map_leaves, take
from sojourn.core.publish import publish
from sojourn.core.transitions import Transitions
from sojourn.sources.contract import OutcomeReader
from sojourn.spaces.candidates import refuse_candidates
from sojourn.spaces.description import build_space
from sojourn.spaces.masks import MaskReader
from sojourn.spaces.structure import Space, layout_of
from sojourn.spaces.values import read_obs
from sojourn.store.header import Header
from sojourn.store.reader import RunReader
from sojourn.store.writer import whole_or_nothing

with needs_extra("minari"):
    import h5py  # noqa: F401 (Minari would ask for it only half-way through)
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage.datasets_root_dir import get_dataset_path

_DATASET_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")
_INFOS_READ = {
    *("duration", "reward_events", "discounted_reward"),
    *("score", "stream", "action_mask", "observation_on_arrival"),
}


def export_minari(reader: RunReader, out: str | None) -> str:
    """Write the recorded decisions to the dataset id or folder `out`, and say where they went."""
    header = reader.header()
    refuse_candidates(header.spaces[0], "Minari", "; read them with run.transitions() or in SQL")
    reader.count_recorded()
    stem = re.sub(r"[^-\w]", "_", reader.path.stem)
    out = out or f"sojourn/{stem}-v0"
    is_id = bool(_DATASET_ID.fullmatch(out))
    folder = get_dataset_path(out) if is_id else Path(out)
    dataset_id = (
        out if is_id else folder.name if _DATASET_ID.fullmatch(folder.name) else f"{stem}-v0"
    )
    with publish(folder) as draft:
        draft.mkdir()
        count = _write_dataset(reader, header, draft / "data", dataset_id)
    how = f"load_dataset({out!r})" if is_id else f"MinariDataset({str(folder / 'data')!r})"
    return f"Wrote {count:,} episodes to {folder}. Open them with minari.{how}"


def _write_dataset(reader: RunReader, header: Header, data: Path, dataset_id: str) -> int:
    storage = MinariStorage.new(data, *header.spaces, jpeg_encoding=False)  # JPEG is lossy
    ours = ("env", "env_options", "gamma", "observation_space", "action_space")
    storage.update_metadata(
        {
            "dataset_id": dataset_id,
            "minari_version": minari.__version__,
            "algorithm_name": header.algo or "",
            "sojourn": {name: getattr(header, name) for name in ours},
        }
    )
    storage.update_episodes(map(_to_buffer, _episodes(reader), itertools.repeat(header.spaces[0])))
    return int(storage.total_episodes)


def _episodes(reader: RunReader) -> Iterator[Transitions]:
    pieces: list[Transitions] = []
    for batch in reader.batches(65_536):
        bounds = np.unique([0, *np.flatnonzero(batch.ended) + 1, len(batch)])
        for start, stop in itertools.pairwise(bounds):
            pieces.append(batch[start:stop])
            if pieces[-1].ended[-1]:
                yield Transitions.concatenate(pieces)
                pieces = []


def _to_buffer(episode: Transitions, space: Space) -> Any:
    def from_reset(values: Array, first: Any) -> Array:
        return np.concatenate([[first], values])

    assert episode.score is not None
    infos = {
        "duration": from_reset(episode.duration, 0.0),
        "time": from_reset(episode.duration.cumsum(), 0.0),
        "discounted_reward": from_reset(episode.discounted_reward, 0.0),
        "score": from_reset(episode.score, np.nan),
        "stream": from_reset(episode.stream, episode.stream[0]),
    }
    if episode.mask is not None and episode.next_mask is not None:
        infos["action_mask"] = np.concatenate([episode.mask, episode.next_mask[-1:]])
    observations = concatenate([episode.obs, take(episode.next_obs, slice(-1, None))])
    # Minari takes each step to start where the last one ended. An imported log may not.
    pack = layout_of(space).pack
    if (pack(episode.next_obs, "next_obs") != pack(observations, "obs")[1:]).any():
        arrivals = concatenate([take(episode.obs, slice(1)), episode.next_obs])
        infos["observation_on_arrival"] = pack(arrivals, "next_obs")
    return EpisodeBuffer(
        observations=observations,
        actions=episode.action,
        rewards=episode.reward,
        terminations=episode.terminated,
        truncations=episode.truncated,
        infos=infos,
    )


def import_minari(source: str, out: Path, gamma: float | None) -> None:
    """Make a run from a local dataset: its id, or its folder."""
    storage, metadata = _open_storage(source)
    ours = metadata.get("sojourn", {})
    spaces = storage.observation_space, storage.action_space
    if ours:  # Minari's own account of a space loses the order of keys and some dtypes
        spaces = build_space(ours["observation_space"]), build_space(ours["action_space"])
    header = Header.new(
        *spaces,
        env=ours.get("env", f"<{metadata.get('dataset_id', 'Minari')}>"),
        env_options=ours.get("env_options", {}),
        gamma=choose_gamma(gamma, declared=ours.get("gamma")),
    )
    regamma = bool(ours) and not math.isclose(log_of(header.gamma), log_of(ours["gamma"]))
    keys: set[str] = set()
    ended_early, is_timed = 0, None
    with whole_or_nothing(out, header) as writer:
        for episode in _stored_episodes(storage, source):
            infos = episode["infos"] = episode["infos"] or {}
            try:
                if is_timed not in (None, is_timed := "duration" in infos):
                    raise InputError('infos["duration"] is in some episodes and not in others')
                transitions = _from_episode(episode, *spaces, header.gamma)
            except InputError as error:
                raise InputError(f"{source}, episode {episode['id']}: {error}") from None
            if regamma and (transitions.discounted_reward != transitions.reward).any():
                before = ours["gamma"]
                raise InputError(f"gamma is {gamma}, but {source} was discounted with {before}")
            writer.add(transitions)
            keys |= infos.keys()
            ended_early += bool(transitions.ended[:-1].any())
    if ended_early:
        warn(
            f"{ended_early:,} episodes of {source} go on after a termination or truncation; "
            "what follows each is imported as a new episode"
        )
    if not ours and (unread := sorted(keys - _INFOS_READ)):
        warn(
            f"a run has no place for these infos of {source}, so they are left out: "
            f"{', '.join(unread[:20])}. If one is the time that a step took, name it duration"
        )


def _stored_episodes(storage: Any, source: str) -> Iterator[dict[str, Any]]:
    try:
        yield from storage.get_episodes(range(storage.total_episodes))
    except (ValueError, KeyError, OSError, AssertionError) as error:
        raise InputError(f"cannot read {source} as a Minari dataset: {error}") from None


def _open_storage(source: str) -> tuple[Any, dict[str, Any]]:
    folder = Path(source)
    if not folder.is_dir() and _DATASET_ID.fullmatch(source):
        folder = get_dataset_path(source)
    if not folder.is_dir():
        raise InputError(f"there is no file, folder or local Minari dataset called {source}")
    data = folder / "data" if (folder / "data").is_dir() else folder
    try:
        metadata = MinariStorage.read_raw_metadata(data)
        # Without them, Minari would import and build whatever environment the dataset names.
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise ValueError("it does not state its spaces")
        return MinariStorage.read(data), metadata
    except (ValueError, KeyError, OSError, NotImplementedError) as error:
        raise InputError(f"cannot read {source} as a Minari dataset: {error}") from None


def _from_episode(
    episode: dict[str, Any], observation_space: Space, action_space: Space, gamma: float
) -> Transitions:
    steps, infos = len(episode["rewards"]), episode["infos"]
    observations = _values(episode["observations"], observation_space, "observations", steps + 1)
    arrivals = observations
    if "observation_on_arrival" in infos:
        arrivals = layout_of(observation_space).unpack(infos["observation_on_arrival"])

    def per_step(key: str) -> Array | None:
        if (values := infos.get(key)) is None:
            return None
        if not isinstance(values, np.ndarray) or values.shape[:1] not in [(steps,), (steps + 1,)]:
            raise InputError(f'infos["{key}"] must be an array with {steps + 1} rows')
        values = values[len(values) - steps :]
        return values[:, 0] if values.shape[1:] == (1,) else values

    terminated, truncated = (_flags(episode, key) for key in ("terminations", "truncations"))
    masks = infos.get("action_mask")
    if masks is None and isinstance(observations, dict):
        masks = observations.get("action_mask")
    masks = None if masks is None else _masks(masks, action_space, steps + 1)
    transitions = Transitions(
        obs=map_leaves(lambda leaf: leaf[:-1], observations),
        next_obs=map_leaves(lambda leaf: leaf[1:], arrivals),
        action=_values(episode["actions"], action_space, "actions", steps),
        reward=episode["rewards"],
        terminated=terminated,
        truncated=(truncated | (np.arange(steps) == steps - 1)) & ~terminated,
        duration=per_step("duration"),
        discounted_reward=per_step("discounted_reward"),
        score=per_step("score"),
        stream=per_step("stream"),
        mask=None if masks is None else masks[:-1],
        next_mask=None if masks is None else masks[1:],
    )
    if steps and (events := per_step("reward_events")) is not None:
        reader, timings = OutcomeReader({}), zip(transitions.duration, events, strict=True)
        reports = ({"duration": duration, "reward_events": paid} for duration, paid in timings)
        outcome = reader.read(transitions.reward, reports)
        transitions.discounted_reward = reader.discounted(outcome, gamma)
    return transitions


def _values(stored: Nested, space: Space, name: str, rows: int) -> Nested:
    """`stored` in the dtypes of its space, where that leaves whole numbers as they are."""
    values = read_obs(layout_of(space).structure, stored, name, (rows,))

    def refuse_changed(after: Array, before: Array) -> None:
        if after.dtype.kind != "f" and (changed := np.asarray(before)[after != before]).size:
            raise InputError(f"{name} hold {changed[0]}, which their space's {after.dtype} cannot")

    map_leaves(refuse_changed, values, stored)
    return values


def _flags(episode: dict[str, Any], key: str) -> Array:
    flags = np.asarray(episode[key], bool).ravel()
    if len(flags) != len(episode["rewards"]):
        raise InputError(f"there are {len(flags)} {key} for {len(episode['rewards'])} rewards")
    return flags


def _masks(stored: Nested, action_space: Space, rows: int) -> Array | None:
    stored = _with_tuples(stored)
    if any(np.shape(leaf)[:1] != (rows,) for leaf in leaves(stored)):
        raise InputError(
            f'infos["action_mask"] must have {rows} rows: one for the reset and one for each step'
        )
    return MaskReader(action_space).read_batch(stored, rows)


def _with_tuples(stored: Nested) -> Nested:
    """In `infos`, Minari gives a tuple back as a dict with the keys _index_0, _index_1, ..."""
    if not isinstance(stored, dict):
        return stored
    if stored.keys() == set(numbered := [f"_index_{i}" for i in range(len(stored))]):
        return tuple(_with_tuples(stored[key]) for key in numbered)
    return {key: _with_tuples(part) for key, part in stored.items()}
