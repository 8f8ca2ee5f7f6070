"""`Engine`: what the server needs of whatever generates tokens, in this process or behind a URL."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator

from chatcodec.engines.budget import within_budget
from chatcodec.engines.job import Facts, Job, Output
from chatcodec.engines.sampling import Sampling


class Engine(ABC):
    """A subclass gives `facts` and `generate`. It raises an `ApiError` for a fault that the client may see."""

    sampling: type[Sampling] = Sampling
    """The sampling fields that this engine takes."""

    @abstractmethod
    async def facts(self, refresh: bool = False) -> Facts:
        """With `refresh` the engine is asked again, which shows that it is up."""

    @abstractmethod
    def generate(self, job: Job) -> AsyncGenerator[Output]:
        """The job's tokens, up to and with an end token. Closing the generator stops the generation.

        This may be called off the event loop, so slow preparation belongs before the generator is returned. Nothing
        that needs closing may start until it is iterated.
        """

    def run(self, job: Job) -> AsyncGenerator[Output]:
        """`generate`, held to the job's thinking budget."""
        budget = job.thinking_budget
        if budget is None or budget >= job.max_tokens or not job.params.supports_thinking:
            return self.generate(job)
        return within_budget(self.generate, job, budget, self.generate(job))

    async def close(self) -> None:  # noqa: B027
        """Called once, when the server shuts down."""
