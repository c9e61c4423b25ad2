import pytest

from sojourn import Option, Options, SojournError
from sojourn.envs.workshop import Workshop
from tests.support.ticks import Script, first_episode

COUNT_TO_THREE = Option(lambda obs, mask: int(obs[0]) + 1, lambda obs, info: obs[0] % 3 == 0)
ONE_TICK = Option(lambda obs, mask: 9, lambda obs, info: True, lambda obs, info: obs[0] > 0)


def test_an_option_runs_until_it_stops_or_the_episode_ends():
    inner = Script([1, 2, 3, 4, 0, 8, 16])
    decisions = first_episode(Options(inner, [COUNT_TO_THREE, ONE_TICK]), [0, 1, 0, 0])
    assert inner.episodes[0] == [1, 2, 3, 9, 5, 6, 7]
    assert decisions.duration.tolist() == [3, 1, 2, 1]
    assert decisions.discounted_reward == pytest.approx([2.75, 4, 4, 16])
    assert decisions.mask.tolist() == [[True, False]] + [[True, True]] * 3


def test_a_sub_policy_sees_the_envs_own_mask_and_keeps_its_durations():
    masks = []

    def work(obs, mask):
        masks.append(mask.tolist())
        return mask.argmax()

    env = Options(Workshop(), [Option(work, lambda obs, info: len(masks) > 1 and not masks[-1][0])])
    env.reset(seed=0)
    _, reward, _, _, info = env.step(0)
    assert masks == [[True] * 3] * (len(masks) - 1) + [[False, False, True]]
    assert reward == pytest.approx(3 * (len(masks) - 1) - 10 - 0.5 * info["duration"])


def test_an_option_that_never_stops_is_an_error():
    env = Options(Script([0] * 99), [Option(lambda *_: 0, lambda *_: False)], max_ticks=7)
    env.reset()
    with pytest.raises(SojournError, match="option 0 has not stopped after 7 ticks"):
        env.step(0)


@pytest.mark.parametrize("options", [[], [print], [Option(print, 3)], [Option(print, print, 3)]])
def test_bad_options(options):
    with pytest.raises(SojournError, match="Option"):
        Options(Workshop(), options)
