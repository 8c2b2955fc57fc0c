"""Stable-Baselines3's Atari preprocessing, as the adapter of a policy."""

from typing import Any, SupportsFloat, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from rlgauge.core.errors import InputError, require
from rlgauge.core.interfaces.protocols import RESTART, Env

_NOOP, _FIRE, _AFTER_FIRE = 0, 1, 2


def shows_screen(env: Env) -> bool:
    """Whether an environment is ALE's, with its screen still whole and in colour."""
    inner = env.unwrapped
    shape = getattr(env.observation_space, "shape", None) or ()
    return hasattr(inner, "ale") and shape[2:] == (3,) and shape == inner.observation_space.shape


class Atari(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Shows a policy the frames of SB3's AtariWrapper, and takes the same arguments.

    The episode is always the whole game, and its score the emulator's. Every frame counts toward
    its length.

    Args:
        env: An ALE environment that skips no frames itself.
        noop_max: The game starts with from 1 to this many idle frames.
        frame_skip: How often each action is repeated. The last two frames are merged.
        screen_size: The side of the grey image.
        terminal_on_life_loss: Start each life as training did: with FIRE, an empty frame stack
            and no memory.
        clip_reward: Has no effect.
        action_repeat_probability: The chance that a frame repeats the action of the one before.
    """

    def __init__(
        self,
        env: Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        action_repeat_probability: float = 0.0,
    ) -> None:
        super().__init__(env)
        if not shows_screen(env):
            raise InputError(
                f"Atari preprocessing needs ALE's own screen, not {env.observation_space}. Give "
                "the game's id, such as PongNoFrameskip-v4."
            )
        if not (frame_skip > 0 and 0 < screen_size <= 1024):
            raise InputError(
                "Atari needs a frame_skip of 1 or more, and a screen_size up to 1,024."
            )
        require("cv2", "opencv-python-headless", "Atari preprocessing")
        self.noop_max, self.frame_skip, self._side = noop_max, frame_skip, screen_size
        self.action_repeat_probability = action_repeat_probability
        self._restarts = terminal_on_life_loss
        self._game = cast(Any, env.unwrapped)
        self._fires = "FIRE" in self._game.get_action_meanings()
        self.observation_space = spaces.Box(0, 255, (screen_size, screen_size, 1), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts the game, idles, and presses FIRE if the game has that."""
        screen, self._info = self.env.reset(seed=seed, options=options)
        self._screens, self._stuck = [screen], _NOOP
        self._reward, self._ends = 0.0, (False, False)
        for _ in range(self.np_random.integers(1, self.noop_max + 1) if self.noop_max else 0):
            self._repeat(_NOOP, 1)
        self._lives = self._game.ale.lives()
        self._fire()
        return self._observe(), self._info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Repeats the action, and if that costs a life, starts the next."""
        self._reward = 0.0
        if self._play(action):
            self._play(_NOOP)
            self._fire()
            self._info = {**self._info, RESTART: True}
        return self._observe(), self._reward, *self._ends, self._info

    def _play(self, action: object) -> bool:
        """Returns whether a life was lost, and the game goes on."""
        self._repeat(action, self.frame_skip)
        before, self._lives = self._lives, self._game.ale.lives()
        return self._restarts and 0 < self._lives < before and not any(self._ends)

    def _fire(self) -> None:
        for action in (_FIRE, _AFTER_FIRE) if self._fires else ():
            if self._play(action):  # SB3 goes on, and shows the frame from before.
                screens = self._screens
                self._play(_NOOP)
                self._screens = screens

    def _repeat(self, action: Any, times: int) -> None:
        screens = []
        for _ in range(0 if any(self._ends) else times):
            chance = self.action_repeat_probability
            if not chance or self.np_random.random() >= chance:
                self._stuck = action
            screen, reward, terminated, truncated, self._info = self.env.step(self._stuck)
            self._reward, self._ends = self._reward + float(reward), (terminated, truncated)
            screens.append(screen)
            if terminated or truncated:
                break
        self._screens = screens[-2:] or self._screens

    def _observe(self) -> Any:
        import cv2

        first, last = self._screens[0], self._screens[-1]
        grey = cv2.cvtColor(np.maximum(first, last), cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, (self._side,) * 2, interpolation=cv2.INTER_AREA)[:, :, None]
