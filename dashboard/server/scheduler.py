from celery import beat


class Scheduler(beat.Scheduler):
    """Keeps no file, and sleeps until a task is due."""

    def adjust(self, n: float, drift: float = 0) -> float:
        """Celery's own wakes 10 ms early and spins until the time has come, which is most of an idle server's work."""
        return n
