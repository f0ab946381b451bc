"""The kernels of Python, on IPython, and of bash. context.py says what a kernel is."""

import contextlib
import gc
import json
import os
import random
import shlex
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import results

Variables = dict[str, str]

channel = socket.socket(fileno=int(sys.argv[2]))
channel.set_inheritable(False)
channel_lock = threading.RLock()
own_pid = os.getpid()


class Interrupts:
    """SIGINT raises KeyboardInterrupt only while a run has it allowed, and never within an event."""

    def __init__(self) -> None:
        self.are_allowed = self.is_pending = False
        signal.signal(signal.SIGINT, self.handle)

    def handle(self, *unused: object) -> None:
        self.is_pending = not self.are_allowed
        if self.are_allowed:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def allowed(self, are_allowed: bool) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before, self.are_allowed = self.are_allowed, are_allowed
        try:
            yield
        finally:
            self.are_allowed = before
        if before and self.is_pending:
            self.handle()


interrupts = Interrupts()


def send(**event: Any) -> None:
    """A forked child sends nothing, since its lines would mix with ours."""
    if os.getpid() != own_pid:
        return
    line = json.dumps(results.plain(event)).encode() + b"\n"
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    with interrupts.allowed(False), channel_lock:
        channel.sendall(line)


def send_result(bundle: dict[str, Any], is_main: bool = False) -> None:
    send(type="result", is_main_result=is_main, **results.fields_of(bundle))


@contextlib.contextmanager
def variables_set(variables: Variables) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


class Python:
    def __init__(self) -> None:
        import IPython.core.interactiveshell as interactive  # type: ignore
        from traitlets.config import Config  # type: ignore

        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        config = Config({"HistoryManager": {"enabled": False}})
        interactive.InteractiveShell.enable_gui = lambda self, gui=None: None
        shell = self.shell = interactive.InteractiveShell.instance(config=config, colors="NoColor")
        shell.ask_exit = lambda: os._exit(0)
        shell.display_pub.publish = lambda data, *rest, **options: send_result(data)
        shell.display_pub.clear_output = lambda wait=False: None
        shell.displayhook.write_output_prompt = lambda: None
        shell.displayhook.finish_displayhook = lambda: None
        shell.displayhook.write_format_data = lambda data, metadata=None: send_result(data, is_main=True)
        shell._showtraceback = lambda kind, value, lines: send(
            type="error", name=kind.__name__, value=str(value), traceback="\n".join(lines)
        )
        results.extend_formats(shell.display_formatter)
        results.show_saved_images(send_result)
        # The user's modules come from the current folder, and may have the names of ours.
        sys.path[0] = ""
        del sys.modules["charts"], sys.modules["results"]

    def rehearse(self, code: str) -> None:
        self.shell.run_cell(f"exec({code!r}, {{}})", store_history=False)  # which leaves no variable
        gc.freeze()  # a collection would copy the pages that sandboxes share

    def run(self, code: str, changed: Variables, variables: Variables) -> None:
        os.environ.update(changed)
        if "E2B_SANDBOX_ID" in changed and self.shell.execution_count == 1:
            random.seed()  # or all copies of a template would draw the same numbers
            if "numpy" in sys.modules:
                sys.modules["numpy"].random.seed()
        with variables_set(variables), interrupts.allowed(True):
            send(type="started")
            self.shell.run_cell(code, store_history=True)
        if os.getpid() != own_pid:
            os._exit(0)


class Bash:
    """The shell sources each run from a file, so that what it declares stays, and a trap can end it."""

    def __init__(self) -> None:
        self.commands, theirs = socket.socketpair()
        self.statuses = self.commands.makefile()
        self.script_fd = os.memfd_create("code")
        fd = self.shells_fd = theirs.fileno()
        loop = f"""while trap : INT; IFS= read -r -d '' bulkhead_run <&{fd}; do eval "$bulkhead_run"; echo $? >&{fd}; done"""
        self.shell = subprocess.Popen(["bash", "-c", loop], pass_fds=[fd, self.script_fd])
        theirs.close()

    @staticmethod
    def assignments(variables: Variables) -> str:
        names = [name for name in variables if name.isidentifier() and name.isascii()]
        return " ".join(f"{name}={shlex.quote(variables[name])}" for name in names)

    def run(self, code: str, changed: Variables, variables: Variables) -> None:
        fd, path = self.shells_fd, f"/dev/fd/{self.script_fd}"
        with open(path, "wb") as script:
            script.write(f"trap 'return 130' INT; echo >&{fd}; {{ eval {shlex.quote(code)}; }} {fd}>&-".encode(errors="replace"))
        exports = f"export {self.assignments(changed)}; " if self.assignments(changed) else ""
        self.commands.sendall(os.fsencode(f"{exports}{self.assignments(variables)} source {path}\0"))
        self.statuses.readline()
        send(type="started")
        status = self.statuses.readline().strip()
        if not status:
            sys.exit(self.shell.wait())
        if status != "0":
            send(type="error", name="ExitStatus", value=status, traceback="")


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(line_buffering=True)  # type: ignore
    kernel: Python | Bash = Python() if sys.argv[1] == "python" else Bash()
    known: Variables = {}
    for request in map(json.loads, channel.makefile()):
        interrupts.is_pending = False
        with contextlib.suppress(KeyboardInterrupt):
            if isinstance(kernel, Python) and "rehearsal" in request:
                kernel.rehearse(request["rehearsal"])
            else:
                changed, known = dict(request["lasting"].items() - known.items()), request["lasting"]
                kernel.run(request["code"], changed, request["variables"])
        send(type="done")


main()
