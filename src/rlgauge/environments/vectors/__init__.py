"""Vector environments, run in waves: all slots are reset together, and each plays one episode.

That leaves nothing to autoreset but the end of an episode's last step. A slot that has finished
idles until the wave is over, and whatever it does meanwhile is ignored.
"""
