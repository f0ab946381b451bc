"""The kernels of Python, on IPython, and of bash. server.py says what a kernel is."""

import base64
import contextlib
import json
import os
import random
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}

Variables = dict[str, str]
Runner = Callable[[str, Variables, Variables], None]

channel = socket.socket(fileno=int(sys.argv[2]))
channel.set_inheritable(False)


def plain(value: Any) -> Any:
    """What JSON cannot hold becomes null or text."""
    return json.loads(json.dumps(value, default=str, skipkeys=True), parse_constant=lambda name: None)


def send(**event: Any) -> None:
    line = json.dumps(plain(event)).encode() + b"\n"
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    channel.sendall(line)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def send_result(bundle: dict[str, Any], is_main: bool, value: Any = None) -> None:
    result: dict[str, Any] = {}
    for kind, content in bundle.items():
        text = base64.b64encode(content).decode() if isinstance(content, bytes) else content
        (result if kind in FORMATS else result.setdefault("extra", {}))[FORMATS.get(kind, kind)] = text
    if isinstance(value, str) and "text" in result:
        result["text"] = result["text"][1:-1]
    if isinstance(value, (dict, list)) and "json" not in result:
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            result["json"] = json.loads(json.dumps(value))
    if "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame):
        result["data"] = {str(name): column.tolist() for name, column in value.items()}
    send(type="result", is_main_result=is_main, **result)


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


def start_python() -> Runner:
    import IPython.core.interactiveshell as interactive  # type: ignore
    from traitlets.config import Config  # type: ignore

    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    config = Config({"HistoryManager": {"enabled": False}})
    interactive.InteractiveShell.enable_gui = lambda self, gui=None: None
    shell = interactive.InteractiveShell.instance(config=config, colors="NoColor")
    shell.display_pub.publish = lambda data, *rest, **options: send_result(data, False)
    shell.displayhook.write_output_prompt = lambda: None
    shell.displayhook.finish_displayhook = lambda: None
    shell.displayhook.write_format_data = lambda data, metadata=None: send_result(
        data, True, shell.displayhook.exec_result.result
    )
    shell._showtraceback = lambda kind, value, lines: send(
        type="error", name=kind.__name__, value=str(value), traceback="\n".join(lines)
    )
    sys.path[0] = ""

    def run(code: str, changed: Variables, variables: Variables) -> None:
        os.environ.update(changed)
        if "E2B_SANDBOX_ID" in changed:  # copies of a snapshot would all draw the same numbers
            random.seed()
            if "numpy" in sys.modules:
                sys.modules["numpy"].random.seed()
        with variables_set(variables):
            shell.run_cell(code, store_history=True)

    return run


def start_bash() -> Runner:
    ours, theirs = socket.socketpair()
    fd = theirs.fileno()
    loop = f"""
        bulkhead_run() {{ trap 'return 130' INT; eval "$1" {fd}>&-; }}
        while trap : INT; IFS= read -r -d '' code <&{fd}; do eval "$code"; echo $? >&{fd}; done
    """
    subprocess.Popen(["bash", "-c", loop], pass_fds=[fd])
    theirs.close()
    statuses = ours.makefile()

    def assignments(variables: Variables) -> str:
        return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items() if name.isidentifier())

    def run(code: str, changed: Variables, variables: Variables) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        exports = f"export {assignments(changed)}; " if assignments(changed) else ""
        command = f"{exports}{assignments(variables)} bulkhead_run {shlex.quote(code)}"
        ours.sendall(os.fsencode(command.replace("\0", "")) + b"\0")
        status = statuses.readline().strip()
        if not status:
            sys.exit(1)
        if status != "0":
            send(type="error", name="ExitStatus", value=status, traceback="")

    return run


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(line_buffering=True)  # type: ignore
    signal.signal(signal.SIGINT, lambda number, frame: None)
    run = start_python() if sys.argv[1] == "python" else start_bash()
    known: Variables = {}
    for request in map(json.loads, channel.makefile()):
        changed, known = dict(request["lasting"].items() - known.items()), request["lasting"]
        with contextlib.suppress(KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            run(request["code"], changed, request["variables"])
            signal.signal(signal.SIGINT, lambda number, frame: None)
        send(type="done")


main()
