"""Durations and reward timing for Stable-Baselines3.

    model.learn(100_000, callback=DurationCallback())

The model's `gamma` then applies per unit of time.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import InputError, needs_extra, warn
from sojourn.core.kernels import discounted_sums
from sojourn.core.nested import Array, Nested, map_leaves
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.replay.buffer import Replay
from sojourn.sources.contract import OutcomeReader
from sojourn.spaces.structure import Space, layout_of

with needs_extra("sb3"):
    import torch
    from stable_baselines3.common import buffers, type_aliases
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
    from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
    from stable_baselines3.common.preprocessing import get_obs_shape
    from stable_baselines3.common.vec_env import VecNormalize

__all__ = ["DurationCallback", "DurationReplayBuffer"]

_STOCK_BUFFERS = (buffers.ReplayBuffer, buffers.DictReplayBuffer, buffers.NStepReplayBuffer)


class DurationCallback(BaseCallback):
    """Makes an algorithm of SB3 or sb3-contrib discount by the environment's clock.

    On-policy models get their advantages computed again after each rollout, with `gae_lambda`
    as what an action of average length keeps. Off-policy ones get a `DurationReplayBuffer`.
    """

    def _on_training_start(self) -> None:
        model: Any = self.model
        if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise InputError(
                f"{type(model).__name__} has no discount for DurationCallback to correct; "
                "leave the callback out, or use an algorithm with a gamma, such as PPO"
            )
        self._outcomes = OutcomeReader(self.training_env.get_attr("metadata", 0)[0])
        self._objective = Objective(model.gamma)
        self._on_policy = isinstance(model, OnPolicyAlgorithm)
        self._scaler, self._has_warned = model.get_vec_normalize_env(), False
        if not self._on_policy:
            self._replace_buffer(model)

    def _replace_buffer(self, model: Any) -> None:
        stock, seen = model.replay_buffer, (self._scaler or model).observation_space
        if get_obs_shape(seen) != get_obs_shape(model.observation_space):
            raise InputError(
                "SB3 stores the observations that VecNormalize sees, and a wrapper outside it "
                "changes their shape; make VecNormalize the outermost wrapper"
            )
        if isinstance(stock, DurationReplayBuffer):
            return
        if type(stock) not in _STOCK_BUFFERS:
            raise InputError(
                f"DurationCallback cannot stand in for a {type(stock).__name__}, which keeps no "
                "durations; leave out replay_buffer_class"
            )
        if stock.size():
            raise InputError(
                "the replay buffer already holds transitions without their durations; "
                "use DurationCallback from the first call of learn()"
            )
        model.replay_buffer = DurationReplayBuffer(
            *(model.buffer_size, model.observation_space, model.action_space, model.device),
            n_envs=model.n_envs,
            gamma=model.gamma,
            reward_timing=self._outcomes.timing,
            n_steps=model.n_steps,
        )

    def _on_rollout_start(self) -> None:
        self._steps: list[tuple[Array, ...]] = []

    def _on_step(self) -> bool:
        # This runs before SB3 adds its own bootstrap, at a fixed gamma, to a time limit's reward.
        rewards, dones, infos = (self.locals[name] for name in ("rewards", "dones", "infos"))
        if self._on_policy:
            truncated = _truncated(dones, infos)
            final_values = np.zeros(len(dones))
            for i in np.flatnonzero(truncated):
                final_values[i] = self._values_of(infos[i]["terminal_observation"], [i])[0]
            ends = dones & ~truncated, truncated
            self._steps.append((*self._timed(rewards, infos), *ends, final_values))
        elif not self._has_warned and self._is_changed_after_scaling(rewards):
            self._has_warned = True
            warn(
                "SB3 stores the rewards that VecNormalize sees, so the wrapper outside it that "
                "changes them has no effect on learning; make VecNormalize the outermost wrapper"
            )
        return True

    def _timed(self, rewards: Array, infos: list[Any]) -> tuple[Array, Array]:
        """The rewards that the model got, discounted to their actions' starts; and durations."""
        scaler = self._scaler if self._scaler and self._scaler.norm_reward else None
        if scaler and self._is_changed_after_scaling(rewards):
            if any(info.get("reward_events") is not None for info in infos):
                raise InputError(
                    'a wrapper outside VecNormalize changes rewards, so info["reward_events"] no '
                    "longer says when they came; make VecNormalize the outermost wrapper"
                )
            scaler = None
        # Events are in the env's own units, so they are discounted first and scaled after.
        outcome = self._outcomes.read(scaler.get_original_reward() if scaler else rewards, infos)
        earned = self._outcomes.discounted(outcome, self._objective.gamma)
        return scaler.normalize_reward(earned) if scaler else earned, outcome.duration

    def _is_changed_after_scaling(self, rewards: Array) -> bool:
        if (scaler := self._scaler) is None:
            return False
        return not np.array_equal(rewards, scaler.normalize_reward(scaler.get_original_reward()))

    def _on_rollout_end(self) -> None:
        if not self._on_policy:
            return
        model: Any = self.model
        buffer = model.rollout_buffer
        rewards, durations, terminated, truncated, final_values = map(
            np.array, zip(*self._steps, strict=True)
        )
        following = np.vstack([buffer.values[1:], self._values_of(self.locals["new_obs"])])
        self._objective.observe(durations.ravel())
        factors = self._objective.factors(durations) * ~terminated
        td_errors = rewards + factors * np.where(truncated, final_values, following) - buffer.values
        links = factors * self._objective.trace_decay(model.gae_lambda, durations) * ~truncated
        advantages = discounted_sums(td_errors.ravel(), links.ravel(), model.n_envs)
        buffer.advantages[:] = advantages.reshape(links.shape)
        buffer.returns[:] = buffer.advantages + buffer.values

    @torch.no_grad()
    def _values_of(self, obs: Any, envs: Any = slice(None)) -> Any:
        """The values of what `envs` saw after their latest step, if their episodes went on."""
        policy: Any = self.model.policy
        arguments = [policy.obs_to_tensor(obs)[0]]
        if (memory := self.locals.get("lstm_states")) is not None:  # RecurrentPPO's
            state = tuple(part[:, envs].contiguous() for part in memory.vf)
            arguments += [state, state[0].new_zeros(state[0].shape[1])]
        return policy.predict_values(*arguments).numpy(force=True)[:, 0]


class DurationReplayBuffer(buffers.ReplayBuffer):
    """A `replay_buffer_class` whose samples carry gamma ** duration in their `discounts`.

    SB3 tells a buffer nothing of the model or the env, so `gamma` and `reward_timing` must be in
    `replay_buffer_kwargs`. `DurationCallback` sets all of this up by itself.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Space,
        action_space: Space,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,  # each observation is stored once in any case
        *,
        gamma: float,
        reward_timing: RewardTiming,
        n_steps: int = 1,
    ) -> None:
        # Past ReplayBuffer's own constructor, which would allocate storage that is never used.
        buffers.BaseBuffer.__init__(
            self, buffer_size, observation_space, action_space, device, n_envs
        )
        self.handle_timeout_termination = True
        self._outcomes = OutcomeReader({"reward_timing": reward_timing})
        self._structure = layout_of(observation_space).structure
        seed = np.random.randint(2**31)  # noqa: NPY002 (SB3 seeds the global generator)
        self._rng = np.random.default_rng(seed)
        self._replay = Replay(buffer_size, gamma=gamma, n=n_steps, seed=self._rng)

    def size(self) -> int:
        return len(self._replay) // self.n_envs

    def reset(self) -> None:
        old = self._replay
        self._replay = Replay(old.capacity, gamma=old.gamma, n=old.n, seed=self._rng)

    def add(
        self, obs: Any, next_obs: Any, action: Array, reward: Array, done: Array, infos: list[Any]
    ) -> None:
        outcome, truncated = self._outcomes.read(reward, infos), _truncated(done, infos)
        is_box = isinstance(self.action_space, spaces.Box)
        transitions = Transitions(
            obs=self._typed(obs),
            next_obs=self._typed(next_obs),
            action=np.asarray(action, np.float32 if is_box else np.int64).reshape(self.n_envs, -1),
            reward=reward,
            discounted_reward=self._outcomes.discounted(outcome, self._replay.gamma),
            duration=outcome.duration,
            terminated=np.asarray(done, bool) & ~truncated,
            truncated=truncated,
            stream=outcome.stream,
        )
        self._replay.add(transitions)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        sample = self._replay.sample(batch_size)
        returns, discounts = (
            x.astype(np.float32)[:, None] for x in (sample.returns, sample.discounts)
        )
        columns = {
            "observations": self._normalize_obs(sample.obs, env),
            "actions": sample.action,
            "next_observations": self._normalize_obs(sample.next_obs, env),
            "dones": (discounts == 0).astype(np.float32),
            "rewards": self._normalize_reward(returns, env),
            "discounts": discounts,
        }
        is_dict = isinstance(sample.obs, dict)
        kind = type_aliases.DictReplayBufferSamples if is_dict else type_aliases.ReplayBufferSamples
        return kind(**map_leaves(self.to_torch, columns))

    def _typed(self, obs: Nested) -> Nested:
        def cast(leaf: Any, values: Array) -> Array:
            return np.asarray(values, leaf.dtype).reshape(self.n_envs, *(leaf.shape or (1,)))

        return map_leaves(cast, self._structure, obs)


def _truncated(dones: Array, infos: list[dict[str, Any]]) -> Array:
    return np.logical_and(dones, [info.get("TimeLimit.truncated", False) for info in infos])
