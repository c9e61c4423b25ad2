"""PettingZoo environments as sources. A decision collects all that is earned until the next."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel

from sojourn.core.errors import ContractError, InputError, WarnOnce
from sojourn.core.nested import Array, Nested
from sojourn.envs.multi_step import MergedSteps
from sojourn.sources.accounts import Totals
from sojourn.sources.agent_roles import AgentRoles
from sojourn.sources.audit import changed_space
from sojourn.sources.base import Arrivals, StaggeredStarts, Window
from sojourn.sources.contract import unclaimed_reward
from sojourn.sources.fixed_rules import FixedRule
from sojourn.sources.game_account import GameAccount
from sojourn.sources.gymnasium import reset_env
from sojourn.sources.roles import RoleLogs
from sojourn.sources.streams import StreamPool
from sojourn.spaces.masks import find_mask, offered_in

_MAX_ROUNDS_WITHOUT_DECISION, _MAX_GAMES_WITHOUT_DECISION = 100_000, 100


class PettingZooSource:
    """Copies of an AEC or parallel env, whose agents share one policy for each role."""

    stops_at_window_end = False

    def __init__(
        self,
        envs: Sequence[Any],
        duration_key: str = "duration",
        roles: Mapping[str, Sequence[str]] | None = None,
        fixed: Mapping[str, FixedRule] | None = None,
    ) -> None:
        self.duration_key, self.warn_once = duration_key, WarnOnce()
        first = envs[0]
        if not (agents := getattr(first, "possible_agents", None)):
            reset_env(first, seed=0)  # its agents are made up as it goes
            agents = first.agents
        if not agents:
            raise InputError(f"the PettingZoo env {first} has no agents")
        self.roles = AgentRoles(first, list(agents), roles or {})
        self.logs = logs = RoleLogs(self.roles.spaces, fixed)
        self.observation_space, self.action_space = logs.observation_space, logs.action_space
        self.metadata = logs.metadata_from(getattr(first, "metadata", {}))
        self.copies = len(envs)
        self.seats = list(getattr(first, "possible_agents", None) or ())
        self.running, self.has_time_limit = 0, False
        self._envs, self._starts, self._seed = envs, StaggeredStarts(self.copies), 0
        self._games: list[_Game] = []
        self._accounts: list[GameAccount] = []

    def stagger(self, interval: float) -> None:
        self._starts.interval = interval

    def reset(self, seed: int) -> Arrivals:
        self.logs.clear()
        self.running, self._seed, self._streams, self._games = 0, seed, StreamPool(), []
        for copy in self._starts.at_reset():
            self._start_copy(copy)
        return self.logs.first_flush(self.step)

    def start(self, seeds: Sequence[int], window: Window) -> Arrivals:
        """`stream // copies` is the agent's place in `seats`."""
        self.logs.clear()
        seats = [self.seats[seat] for seat in window.seats] or [None] * len(seeds)
        self._accounts = [GameAccount(window, self.logs.learning_roles, seat) for seat in seats]
        self._games = []
        for copy, (seed, account) in enumerate(zip(seeds, self._accounts, strict=True)):
            streams = StreamPool(copy, self.copies, self.seats)
            game = self._game_of(self._envs[copy], streams, account)
            self._games += [game] * game.restart(seed)
        self.running = len(self._games)
        return self.logs.flush()

    def totals(self) -> list[Totals]:
        return [account.totals() for account in self._accounts]

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        answers = self.logs.answers(streams, actions)
        for game in self._games[:]:
            if game.play(answers):
                continue
            if self.running:
                game.refuse_loose_ends()
                self._games.remove(game)
                self.running -= 1
            else:
                game.start_episode(None)
        if (due := self._starts.after(len(streams))) is not None:
            self._start_copy(due)
        return self.logs.flush()

    def _start_copy(self, copy: int) -> None:
        self._games.append(self._game_of(self._envs[copy], self._streams, None))
        self._games[-1].start_episode(self._seed + copy)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _game_of(self, env: Any, streams: StreamPool, account: GameAccount | None) -> "_Game":
        if not isinstance(env, AECEnv):
            return _ParallelGame(env, self, streams, account)
        # Its moves are simultaneous, and only spelled out in turns: a round is one unit of time.
        if self.metadata.get("is_parallelizable"):
            return _ParallelGame(aec_to_parallel(env), self, streams, account)
        return _TurnGame(env, self, streams, account)


@dataclass(slots=True)
class _Player:
    role: str
    clock: float  # the game's, at its last decision
    merged: MergedSteps  # all since then
    stream: int | None = None  # None until its first
    uncredited: float = 0.0
    score: float = 0.0


class _Game(ABC):
    """One copy of the env, with an account for each agent."""

    def __init__(
        self, env: Any, source: PettingZooSource, streams: StreamPool, account: GameAccount | None
    ) -> None:
        self._env, self._source, self._streams, self._account = env, source, streams, account
        self._clock, self._decisions = 0.0, 0
        self._players: dict[Hashable, _Player] = {}
        self._asking: list[Hashable] = []
        self._is_timed: bool | None = None

    def refuse_loose_ends(self) -> None:
        for agent, player in self._players.items():
            if player.stream is not None:
                raise ContractError(
                    f"agent {agent!r} left env.agents without being terminated or truncated"
                )

    def restart(self, seed: int | None) -> bool:
        """False if the game is over before anyone has decided."""
        self.refuse_loose_ends()
        self._players, self._clock = {}, 0.0
        self._reset(seed)
        return bool(self._asking)

    def start_episode(self, seed: int | None) -> None:
        """For learning, which has no use for a game without a decision."""
        seeds = [seed, *[None] * (_MAX_GAMES_WITHOUT_DECISION - 1)]
        if not any(map(self.restart, seeds)):
            raise ContractError("after reset() the PettingZoo env has no agent that can act")

    def play(self, answers: Mapping[Any, Any]) -> bool:
        """Answer those who asked, and go on until someone asks again. False if the game is over."""
        actions = {agent: answers[self._players[agent].stream] for agent in self._asking}
        self._asking = []
        self._step(actions)
        return bool(self._asking)

    @abstractmethod
    def _reset(self, seed: int | None) -> None: ...

    @abstractmethod
    def _step(self, actions: dict[Hashable, Any]) -> None: ...

    def _player(self, agent: Hashable) -> _Player:
        if agent not in self._players:
            role = self._source.roles.of(self._env, agent)
            self._players[agent] = _Player(role, self._clock, MergedSteps(self._source.metadata))
        return self._players[agent]

    def _duration_in(self, infos: Iterable[Any]) -> Any:
        """The first that is stated. Not every entry of `infos` is an agent's."""
        key = self._source.duration_key
        stated = next(
            (info[key] for info in infos if isinstance(info, Mapping) and key in info), None
        )
        if stated is None and key != "duration":
            raise ContractError(f"duration_key is {key!r}, but a step's infos have no such key")
        if self._is_timed == (stated is None):
            message = 'info["duration"] is missing on some steps, which count as lasting 1'
            self._source.warn_once("duration", f"{message}; report it on every step")
        self._is_timed = stated is not None
        return 1 if stated is None else stated

    def _arrive(
        self, agent: Hashable, obs: Any, info: Any, terminated: bool, truncated: bool
    ) -> None:
        """It is the turn of `agent`: to decide, or to learn that its episode is over."""
        player, source, ended = self._player(agent), self._source, terminated or truncated
        merged, player.merged = player.merged, MergedSteps(source.metadata)
        player.score += merged.reward
        if self._account:
            stretch = player.clock, merged, info, terminated, truncated
            self._account.add(agent, player.role, *stretch)
        log, player.clock = source.logs[player.role], player.clock + merged.duration
        mask = find_mask(obs, info) if (mask := offered_in(obs)) is None else mask
        if player.stream is not None:
            score = info.get("score", player.score if player.uncredited else None)
            outcome = merged.reward, merged.duration, terminated, truncated, merged.events, score
            log.arrive(player.stream, obs, mask, *outcome, info.get("kpis"))
            if ended:
                self._streams.give_back(player.stream)
        elif not ended:
            player.stream, player.uncredited = self._streams.take(agent), merged.reward
            log.start(player.stream, obs, mask, player.clock)
        elif merged.reward:
            source.warn_once("unclaimed", unclaimed_reward(agent, merged.reward))
        if ended:
            del self._players[agent]
        else:
            self._asking.append(agent)
            self._refuse_changed_space(agent, player.role)

    def _refuse_changed_space(self, agent: Hashable, role: str) -> None:
        """Comparing spaces is slow, so it looks ever more seldom."""
        self._decisions += 1
        if self._decisions.bit_count() <= 2:
            first, now = self._source.roles.spaces[role].action_space, self._env.action_space(agent)
            if now != first and repr(now) != repr(first):
                raise changed_space(f"action_space({agent!r})", first, now)


class _TurnGame(_Game):
    """Agents move one at a time, and each move takes time on the clock of all."""

    def _reset(self, seed: int | None) -> None:
        reset_env(self._env, seed=seed)
        for agent in self._env.agents:
            self._player(agent)
        self._next_turn()

    def _step(self, actions: dict[Hashable, Any]) -> None:
        ((mover, action),) = actions.items()
        self._env.step(action)
        infos = self._env.infos
        duration = self._duration_in([infos.get(mover)])
        for agent in self._env.agents:
            events = infos.get(agent, {}).get("reward_events")
            self._player(agent).merged.add(self._env.rewards.get(agent, 0), duration, events)
        self._clock += float(duration)
        self._next_turn()

    def _next_turn(self) -> None:
        env = self._env
        while env.agents and not self._asking:
            agent = env.agent_selection
            obs, reward, terminated, truncated, info = env.last()
            self._settle(agent, reward)
            self._arrive(agent, obs, info, terminated, truncated)
            if terminated or truncated:
                env.step(None)
                if agent in env.agents:
                    raise ContractError(
                        f"agent {agent!r} has ended, but step(None) left it in play"
                    )

    def _settle(self, agent: Hashable, told: Any) -> None:
        """`last()` is what PettingZoo's own loop pays, and `rewards` only says when it came."""
        merged = self._player(agent).merged
        if told is None or math.isclose(told, merged.reward, rel_tol=1e-5, abs_tol=1e-9):
            return
        if merged.reward:
            self._source.warn_once(
                "rewards",
                f"env.last() pays agent {agent!r} {told:g}, but env.rewards gave it "
                f"{merged.reward:g} since its last turn; Sojourn follows last(). Reset the mover's "
                "_cumulative_rewards, and call _accumulate_rewards(), in each step",
            )
        merged.add(told - merged.reward, 0)


class _ParallelGame(_Game):
    """Agents move together. One that is given no observation sits the round out."""

    def _reset(self, seed: int | None) -> None:
        self._ending: dict[Hashable, tuple[Any, ...]] = {}  # open for as long as they are paid
        observations, infos = reset_env(self._env, seed=seed)
        for agent in self._env.agents:
            if agent in observations:
                self._arrive(agent, observations[agent], infos.get(agent, {}), False, False)
        if self._env.agents and not self._asking:
            self._step({})

    def _step(self, actions: dict[Hashable, Any]) -> None:
        for _ in range(_MAX_ROUNDS_WITHOUT_DECISION):
            self._round(actions)
            if self._asking or not self._env.agents:
                return
            actions = {}
        raise ContractError(
            f"{_MAX_ROUNDS_WITHOUT_DECISION:,} steps in a row gave no agent an observation; "
            "when the episode is over, end every agent and empty env.agents"
        )

    def _round(self, actions: dict[Hashable, Any]) -> None:
        playing = [agent for agent in self._env.agents if agent not in self._ending]
        observations, rewards, terminations, truncations, infos = self._env.step(actions)
        duration, remaining = self._duration_in(infos.values()), list(self._env.agents)
        ended = {agent for flags in (terminations, truncations) for agent in flags if flags[agent]}
        if remaining and ended.issuperset(remaining):
            raise ContractError(
                f"agent {remaining[0]!r} has ended, but is still in env.agents; "
                "take each agent out of that list in the step that ends it"
            )
        present = dict.fromkeys(playing + [agent for agent in remaining if agent not in ended])
        self._pay_the_absent(rewards, present)
        for agent in present:
            info = infos.get(agent, {})
            own = info.get(self._source.duration_key, duration)
            self._player(agent).merged.add(rewards.get(agent, 0), own, info.get("reward_events"))
            if agent in ended:
                if agent not in observations:
                    raise ContractError(f"agent {agent!r} has ended without a final observation")
                ends = terminations.get(agent, False), truncations.get(agent, False)
                self._ending[agent] = deepcopy(observations[agent]), dict(info), *ends
            elif agent in observations:
                self._arrive(agent, observations[agent], info, False, False)
        self._clock += float(duration)
        for agent in [] if remaining else list(self._ending):
            self._arrive(agent, *self._ending.pop(agent))

    def _pay_the_absent(self, rewards: Mapping[Any, Any], present: Mapping[Any, None]) -> None:
        """An ended agent's last action stays open while the env goes on listing its rewards."""
        for agent in list(self._ending):
            if agent in present or agent not in rewards:
                self._arrive(agent, *self._ending.pop(agent))
        for agent in rewards.keys() - present.keys():
            if agent in self._ending:
                self._player(agent).merged.add(rewards[agent], 0)
            elif rewards[agent]:
                if self._account:
                    role = self._source.roles.of(self._env, agent)
                    self._account.add_unclaimed(agent, role, self._clock, float(rewards[agent]))
                self._source.warn_once("unclaimed", unclaimed_reward(agent, rewards[agent]))
