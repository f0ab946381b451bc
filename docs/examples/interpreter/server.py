"""POST /execute runs Python code in a Jupyter kernel, whose variables last between requests.

Whoever can reach this service can run any code in its pod. The pod is the sandbox.
"""

# Its libraries are only in the image.
# mypy: disable-error-code=import, allow-subclassing-any, allow-untyped-decorators

import asyncio
from typing import Any

from fastapi import FastAPI
from jupyter_client.manager import AsyncKernelManager
from pydantic import BaseModel, Field

START_TIMEOUT_S = 300
OUTPUT_MAX = 1 << 20  # characters in each stream


class Request(BaseModel):
    code: str
    timeout_s: float = Field(default=30, gt=0, le=3600)


class Result(BaseModel):
    stdout: str = ""
    stderr: str = ""
    value: str | None = None
    error: str | None = None

    def record(self, message: dict[str, Any]) -> None:
        kind, content = message["msg_type"], message["content"]
        if kind == "stream" and content["name"] == "stdout":
            self.stdout = (self.stdout + content["text"])[:OUTPUT_MAX]
        elif kind == "stream":
            self.stderr = (self.stderr + content["text"])[:OUTPUT_MAX]
        elif kind == "execute_result":
            self.value = content["data"]["text/plain"][:OUTPUT_MAX]
        elif kind == "error":
            self.error = f"{content['ename']}: {content['evalue']}"[:OUTPUT_MAX]


class Kernel:
    """Runs one request at a time. After a timeout or a crash, a new kernel takes over."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()

    async def start(self) -> None:
        self.manager = AsyncKernelManager()
        await self.manager.start_kernel()
        self.client = self.manager.client()
        self.client.start_channels()
        await self.client.wait_for_ready(timeout=START_TIMEOUT_S)

    async def stop(self) -> None:
        self.client.stop_channels()
        await self.manager.shutdown_kernel(now=True)

    async def execute(self, request: Request) -> Result:
        result = Result()
        async with self.turn:
            running = asyncio.create_task(self.run(request.code, result))
            if failure := await self.watch(running, request.timeout_s):
                result.error = f"{failure}; its variables are lost"
                running.cancel()
                await self.stop()
                await self.start()
        return result

    async def run(self, code: str, result: Result) -> None:
        # Not execute_interactive, which in jupyter_client 7 blocks the event loop.
        request_id = self.client.execute(code, allow_stdin=False)
        while True:
            message = await self.client.get_iopub_msg()
            if message["parent_header"].get("msg_id") != request_id:
                continue
            result.record(message)
            if message["content"].get("execution_state") == "idle":
                await self.client.get_shell_msg()
                return

    async def watch(self, running: asyncio.Task[Any], timeout_s: float) -> str | None:
        clock = asyncio.get_running_loop().time
        deadline = clock() + timeout_s
        while not running.done():
            if not await self.manager.is_alive():
                return "the kernel died"
            if clock() > deadline:
                return "the kernel timed out"
            await asyncio.wait([running], timeout=0.2)
        return None


kernel = Kernel()
app = FastAPI()
app.router.on_startup.append(kernel.start)
app.router.on_shutdown.append(kernel.stop)


@app.post("/execute")
async def execute(request: Request) -> Result:
    return await kernel.execute(request)
