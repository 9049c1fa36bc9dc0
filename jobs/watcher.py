"""How a long job tells whoever waits for it what it is doing."""


class Watcher:
    """This one shows nothing."""

    def begin(self, stage: str) -> None:
        self.show(stage, 0, None)

    def show(self, stage: str, done: int, total: int | None) -> None:
        """A stage lasts until another is shown."""

    def note(self, event: str) -> None:
        """Something that happened, in a sentence."""
