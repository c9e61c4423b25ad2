"""Which game is shown."""

import math
import time

from sojourn.lab.client import Client
from sojourn.lab.ui.game_view import GameView

_SECONDS_BETWEEN_EPISODES = 2.0


class GameSelector:
    """A replay that the user chose, else the live game, else the latest recorded episode."""

    def __init__(self, client: Client, game_view: GameView) -> None:
        self._client, self._game_view = client, game_view
        self._run = client.history.run
        self.leave_replay()

    def replay(self, episode: int) -> None:
        self._chosen = episode
        self._client.ask_for_episode(episode)

    def leave_replay(self) -> None:
        self.is_replaying = False
        self._chosen = self._asked_for = 0
        self._free_at = 0.0
        self._game_view.clear()

    def direct(self, move_delay: float) -> None:
        client, game_view = self._client, self._game_view
        if client.history.run != self._run:
            self._run = client.history.run
            self.leave_replay()
        is_played = bool(client.is_live and client.status and client.status.plays)
        while client.episodes:
            episode = client.episodes.popleft()
            if episode.run == self._run and episode.episode == self._chosen:
                self.is_replaying = True
                game_view.replay(episode, f"Replay of {episode.episode:,}")
            elif episode.run == self._run and not (self.is_replaying or is_played):
                game_view.replay(episode, f"Episode {episode.episode:,}, recorded")
                self._free_at = 0.0
        if not self.is_replaying:
            game_view.show_live(list(client.frames) if is_played else [], client.state)
        client.frames.clear()
        game_view.advance(move_delay)
        if client.trouble:
            self._free_at = 0.0
        elif not (is_played or self.is_replaying):
            self._ask_for_latest()

    def _ask_for_latest(self) -> None:
        """Once the one before has played out."""
        status, playback, now = self._client.status, self._game_view.playback, time.monotonic()
        if playback and not playback.is_over:
            self._free_at = now + _SECONDS_BETWEEN_EPISODES
        elif status and status.cursor.scores > self._asked_for and now > self._free_at:
            self._asked_for = status.cursor.scores
            self._free_at = math.inf  # until it has come, so that a refusal is told only once
            self._client.ask_for_episode(self._asked_for)
