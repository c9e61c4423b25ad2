"""PettingZoo environments as sources. A decision collects all that is earned until the next."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel

from sojourn.core.errors import ContractError, InputError
from sojourn.core.nested import Array, Nested
from sojourn.envs.multi_step import MergedSteps
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.base import Arrivals
from sojourn.sources.streams import StreamPool, actions_by_stream
from sojourn.spaces.structure import Space


class PettingZooSource:
    """Copies of an AEC or parallel env, whose agents all share one policy."""

    def __init__(self, envs: Sequence[Any]) -> None:
        first = envs[0]
        if not (agents := getattr(first, "possible_agents", None)):
            first.reset(seed=0)  # its agents are made up as it goes
            agents = first.agents
        if not agents:
            raise InputError(f"the PettingZoo env {first} has no agents")
        self.observation_space: Space = first.observation_space(agents[0])
        self.action_space: Space = first.action_space(agents[0])
        self.metadata: Mapping[str, Any] = getattr(first, "metadata", {})
        self.copies = len(envs)
        self._envs = envs
        self._model_agent = agents[0]
        self._checked: set[Hashable] = set()
        self._games: list[_Game] = []
        for agent in agents:
            self.check_spaces(first, agent)

    def reset(self, seed: int) -> Arrivals:
        self.log = ArrivalLog(self.observation_space, self.action_space)
        self.streams = StreamPool()
        self._games = [self._game_of(env) for env in self._envs]
        for index, game in enumerate(self._games):
            game.restart(seed + index)
        return self.log.flush()

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        answers = actions_by_stream(streams, actions)
        for game in self._games:
            game.play(answers)
        return self.log.flush()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def check_spaces(self, env: Any, agent: Hashable) -> None:
        if agent in self._checked:
            return
        for name in ("observation_space", "action_space"):
            if (space := getattr(env, name)(agent)) != getattr(self, name):
                raise InputError(
                    f"all agents share one policy, so they need the same {name}: agent "
                    f"{self._model_agent!r} has {getattr(self, name)}, but {agent!r} has {space}"
                )
        self._checked.add(agent)

    def _game_of(self, env: Any) -> "_Game":
        if not isinstance(env, AECEnv):
            return _ParallelGame(env, self)
        # Its moves are simultaneous, and only spelled out in turns: a round is one unit of time.
        if self.metadata.get("is_parallelizable"):
            return _ParallelGame(aec_to_parallel(env), self)
        return _TurnGame(env, self)


@dataclass(slots=True)
class _Player:
    merged: MergedSteps  # all since its last decision
    stream: int | None = None  # None until its first
    uncredited: float = 0.0
    score: float = 0.0


class _Game(ABC):
    """One copy of the env, with an account for each agent."""

    def __init__(self, env: Any, source: PettingZooSource) -> None:
        self._env, self._source = env, source
        self._players: dict[Hashable, _Player] = {}
        self._asking: list[Hashable] = []

    def restart(self, seed: int | None) -> None:
        for agent, player in self._players.items():
            if player.stream is not None:
                raise ContractError(
                    f"agent {agent!r} left env.agents without being terminated or truncated"
                )
        self._players = {}
        self._reset(seed)
        if not self._asking:
            raise ContractError("after reset() the PettingZoo env has no agent that can act")

    def play(self, answers: Mapping[Any, Any]) -> None:
        """Answer those who asked, and go on until someone asks again."""
        actions = {agent: answers[self._players[agent].stream] for agent in self._asking}
        self._asking = []
        self._step(actions)
        if not self._asking:
            self.restart(None)

    @abstractmethod
    def _reset(self, seed: int | None) -> None: ...

    @abstractmethod
    def _step(self, actions: dict[Hashable, Any]) -> None: ...

    def _player(self, agent: Hashable) -> _Player:
        if agent not in self._players:
            self._source.check_spaces(self._env, agent)
            self._players[agent] = _Player(MergedSteps(self._source.metadata))
        return self._players[agent]

    def _arrive(
        self, agent: Hashable, obs: Any, info: Any, terminated: bool, truncated: bool
    ) -> None:
        """It is the turn of `agent`: to decide, or to learn that its episode is over."""
        player, source, ended = self._player(agent), self._source, terminated or truncated
        merged, player.merged = player.merged, MergedSteps(source.metadata)
        player.score += merged.reward
        in_obs = isinstance(obs, Mapping) and "action_mask" in obs
        mask = obs["action_mask"] if in_obs else info.get("action_mask")
        if player.stream is not None:
            score = info.get("score", player.score if player.uncredited else None)
            outcome = merged.reward, merged.duration, terminated, truncated, merged.events, score
            source.log.arrive(player.stream, obs, mask, *outcome)
            if ended:
                source.streams.give_back(player.stream)
        elif not ended:
            player.stream, player.uncredited = source.streams.take(), merged.reward
            source.log.start(player.stream, obs, mask)
        if ended:
            del self._players[agent]
        else:
            self._asking.append(agent)


class _TurnGame(_Game):
    """Agents move one at a time, and each move takes time on the clock of all."""

    def _reset(self, seed: int | None) -> None:
        self._env.reset(seed=seed)
        self._next_turn()

    def _step(self, actions: dict[Hashable, Any]) -> None:
        ((mover, action),) = actions.items()
        self._env.step(action)
        infos = self._env.infos
        duration = infos.get(mover, {}).get("duration", 1)
        for agent in self._env.agents:
            events = infos.get(agent, {}).get("reward_events")
            self._player(agent).merged.add(self._env.rewards.get(agent, 0), duration, events)
        self._next_turn()

    def _next_turn(self) -> None:
        env = self._env
        while env.agents and not self._asking:
            agent = env.agent_selection
            obs, _, terminated, truncated, info = env.last()
            self._arrive(agent, obs, info, terminated, truncated)
            if terminated or truncated:
                env.step(None)
                if agent in env.agents:
                    raise ContractError(
                        f"agent {agent!r} has ended, but step(None) left it in play"
                    )


class _ParallelGame(_Game):
    """Agents move together. One that is given no observation sits the round out."""

    def _reset(self, seed: int | None) -> None:
        observations, infos = self._env.reset(seed=seed)
        for agent in self._env.agents:
            if agent in observations:
                self._arrive(agent, observations[agent], infos.get(agent, {}), False, False)

    def _step(self, actions: dict[Hashable, Any]) -> None:
        self._round(actions)
        while self._env.agents and not self._asking:
            self._round({})

    def _round(self, actions: dict[Hashable, Any]) -> None:
        playing = list(self._env.agents)
        observations, rewards, terminations, truncations, infos = self._env.step(actions)
        stated = (info["duration"] for info in infos.values() if _states_duration(info))
        duration = next(stated, 1)
        for agent in dict.fromkeys(playing + list(self._env.agents)):
            info = infos.get(agent, {})
            self._player(agent).merged.add(
                rewards.get(agent, 0), info.get("duration", duration), info.get("reward_events")
            )
            terminated, truncated = terminations.get(agent, False), truncations.get(agent, False)
            if agent in observations:
                self._arrive(agent, observations[agent], info, terminated, truncated)
            elif terminated or truncated:
                raise ContractError(f"agent {agent!r} has ended without a final observation")


def _states_duration(info: Any) -> bool:
    return isinstance(info, Mapping) and "duration" in info  # not every key names an agent
