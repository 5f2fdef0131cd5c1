"""Where a feature meets a process that runs the app."""

from supervisor.protocols.asgi import App
from supervisor.protocols.site import Site


class WorkerHalf:
    """The part of a feature that runs beside the app. It overrides the methods that it needs.

    It is made before the app is imported, and may then listen on the channel and take its descriptors.
    """

    task_name: str | None = None
    """Tasks of this name are spared when the app's are cancelled, and are left for `close` to end."""

    def on_app_setup(self) -> None:
        """Called after the app's import, and again after its lifespan start-up."""

    def wrap(self, app: App) -> App:
        """What a worker calls for each request. Lifespan goes to the app itself."""
        return app

    def on_serve(self, site: Site | None) -> None:
        """The process takes work from now on. Only a worker has a site."""

    def on_tick(self, lag: float) -> None:
        """Called four times a second, with how late the loop is."""

    def on_drain(self) -> None:
        """The process is about to retire or stop. This may be called twice."""

    def on_drained(self) -> None:
        """Its work is over, and lifespan shutdown comes next."""

    async def close(self) -> None:
        """The app has shut down, and its tasks have been cancelled."""

    def on_exit(self) -> None:
        """The loop has stopped. What is sent now still reaches the master."""
