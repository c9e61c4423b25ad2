"""Runs to Minari datasets and back, with the clock in `infos`.

As Minari has it, each array of `infos` has one more row than there are steps: the first belongs
to the reset.
"""

import itertools
import math
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sojourn.core.discount import choose_gamma, log_of
from sojourn.core.errors import InputError, needs_extra
from sojourn.core.nested import Array, Nested, concatenate, map_leaves, take
from sojourn.core.transitions import Transitions
from sojourn.spaces.description import build_space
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


def export_minari(reader: RunReader, out: str | None) -> str:
    """Write the recorded decisions to the dataset id or folder `out`, and say where they went."""
    header = reader.header()
    reader.count_recorded()
    stem = re.sub(r"[^-\w]", "_", reader.path.stem)
    out = out or f"sojourn/{stem}-v0"
    is_id = bool(_DATASET_ID.fullmatch(out))
    folder = get_dataset_path(out) if is_id else Path(out)
    if folder.exists():
        raise InputError(f"{folder} already exists, and is never overwritten; choose another --out")
    folder.mkdir(parents=True)
    try:
        dataset_id = (
            out if is_id else folder.name if _DATASET_ID.fullmatch(folder.name) else f"{stem}-v0"
        )
        count = _write_dataset(reader, header, folder.absolute() / "data", dataset_id)
    except BaseException:
        shutil.rmtree(folder)
        raise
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
    with whole_or_nothing(out, header) as writer:
        for episode in storage.get_episodes(range(storage.total_episodes)):
            try:
                transitions = _from_episode(episode, *spaces)
            except InputError as error:
                raise InputError(f"{source}, episode {episode['id']}: {error}") from None
            if regamma and (transitions.discounted_reward != transitions.reward).any():
                before = ours["gamma"]
                raise InputError(f"gamma is {gamma}, but {source} was discounted with {before}")
            writer.add(transitions)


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
    episode: dict[str, Any], observation_space: Space, action_space: Space
) -> Transitions:
    steps, infos = len(episode["rewards"]), episode["infos"] or {}
    layout = layout_of(observation_space)
    observations = read_obs(layout.structure, episode["observations"], rows=(steps + 1,))
    arrivals = observations
    if "observation_on_arrival" in infos:
        arrivals = layout.unpack(infos["observation_on_arrival"])

    def per_step(key: str) -> Array | None:
        values = infos.get(key)
        return values[1:] if values is not None and len(values) == steps + 1 else values

    last = np.arange(steps) == steps - 1
    terminated = last & bool(np.any(episode["terminations"][-1:]))
    masks: Nested = infos.get("action_mask")
    has_masks = isinstance(masks, np.ndarray) and len(masks) == steps + 1
    return Transitions(
        obs=map_leaves(lambda leaf: leaf[:-1], observations),
        next_obs=map_leaves(lambda leaf: leaf[1:], arrivals),
        action=read_obs(layout_of(action_space).structure, episode["actions"], "actions", (steps,)),
        reward=episode["rewards"],
        terminated=terminated,
        truncated=last & ~terminated,
        duration=per_step("duration"),
        discounted_reward=per_step("discounted_reward"),
        score=per_step("score"),
        stream=per_step("stream"),
        mask=masks[:-1] if has_masks else None,
        next_mask=masks[1:] if has_masks else None,
    )
