"""Creates, commands and code through `bulkhead serve`, with its own templates and defaults."""

import json
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import Bench, CommandFailed, Runtime, call, seconds, system
from bench.service import Sandbox, Service

SHELL = ("/bin/bash", "-l", "-c", "true")  # as the SDKs run a command
CODE = "import pandas; int(pandas.DataFrame({'a': [1, 2, 3]}).a.sum())"
READY = 4  # two sandboxes of each template
CALM_S = 45  # for which a new guest still has work of its own, such as giving back free pages

Samplers = dict[str, Callable[[], float]]


def mount_image(bench: Bench, data: Path, stack: ExitStack) -> None:
    """Gives the peers the very file system that the templates are made of."""
    record = next(data.glob("images/*debian*/record.json"))
    base = record.with_name(json.loads(record.read_text())["disk"]["layers"][0])
    lower, upper, work, root = folders = [bench.scratch / name for name in ("lower", "upper", "work", "debian")]
    for folder in folders:
        folder.mkdir()
    if "BULKHEAD_LAB" in os.environ:
        call("modprobe", "loop")
    call("mount", "-o", "loop,ro", base, lower)
    stack.callback(call, "umount", "--lazy", lower)
    call("mount", "-t", "overlay", "-o", f"lowerdir={lower},upperdir={upper},workdir={work}", "root", root)
    stack.callback(call, "umount", "--lazy", root)


def start_services(bench: Bench, runtime: Runtime, stack: ExitStack) -> tuple[Service, Service]:
    """Returns one with the defaults, and one that keeps nothing ready."""
    data, copy = bench.scratch / "data", bench.scratch / "copy"
    call("cp", "-a", os.environ["BENCH_SERVE_DATA"], data)
    mount_image(bench, data, stack)
    usual, plain = Service(runtime, data), Service(runtime, copy)
    usual.start(3000)
    stack.callback(usual.stop)
    usual.await_ready(READY)
    copy.mkdir()
    call("cp", "-al", data / "images", data / "secret", copy)
    plain.start(3001, "--ready", "0")
    stack.callback(plain.stop)
    return usual, plain


def run_ms(peer: Runtime, bundle: Path) -> float:
    container = peer.prepare(bundle)
    return 1000 * seconds(lambda: peer.run(bundle, container))


def command_ms(action: Callable[..., object], *arguments: object) -> float:
    return 1000 * seconds(lambda: action(*arguments))


def run_shell(service: Service, sandbox: Sandbox) -> None:
    service.run(sandbox, *SHELL)


def run_pandas(service: Service, sandbox: Sandbox) -> None:
    if (text := service.run_code(sandbox, CODE)) != "6":
        raise CommandFailed(f"pandas has answered {text}")


def first_result_ms(service: Service, ready: int, template: str, use: Callable[[Service, Sandbox], None]) -> float:
    made: list[Sandbox] = []
    took = seconds(lambda: made.append(service.create(template))) + seconds(lambda: use(service, made[0]))
    service.kill(made[0])
    service.await_ready(ready)
    return 1000 * took


def first_results(usual: Service, plain: Service, template: str, use: Callable[[Service, Sandbox], None]) -> Samplers:
    return {
        "bulkhead": partial(first_result_ms, usual, READY, template, use),
        "with --ready 0": partial(first_result_ms, plain, 0, template, use),
    }


def compare_creates(bench: Bench, usual: Service, plain: Service) -> None:
    bundle = bench.bundle("/bin/true")
    samplers = first_results(usual, plain, "base", run_shell)
    samplers |= {peer.name: partial(run_ms, peer, bundle) for peer in bench.only("runc", "crun")}
    bench.compare("Create, to the first command's result, beside a run of /bin/true", "ms", samplers, rounds=15)


def compare_code(bench: Bench, usual: Service, plain: Service) -> None:
    bundle = bench.bundle("python3", "-c", CODE, image="debian")
    samplers = first_results(usual, plain, "code-interpreter-v1", run_pandas)
    samplers |= {peer.name: partial(run_ms, peer, bundle) for peer in bench.only("runc")}
    bench.compare("Create, then code that uses pandas, beside a run of that Python", "ms", samplers, rounds=5)


def compare_commands(bench: Bench, service: Service) -> None:
    sandbox = service.create("base")
    service.await_ready(READY)
    samplers: Samplers = {
        "bulkhead, /bin/true": partial(command_ms, service.run, sandbox, "/bin/true"),
        "bulkhead, in a shell": partial(command_ms, run_shell, service, sandbox),
    }
    for peer in bench.only("runc"):
        container = peer.launch(bench.bundle("sleep", "1d", image="debian"))
        samplers[peer.name] = partial(command_ms, peer, "exec", container, "/bin/true")
        samplers[f"{peer.name}, in a shell"] = partial(command_ms, peer, "exec", container, *SHELL)
    bench.compare("A command in a live sandbox, beside an exec of /bin/true", "ms", samplers, rounds=30)
    service.kill(sandbox)


def compare_scale(bench: Bench, usual: Service, plain: Service) -> None:
    """The sandboxes that stay are the usual server's. The other one creates and kills beside them."""
    count, window = bench.size(200, 12), bench.size(10, 3)
    ready: dict[str, list[float]] = {}
    started: dict[str, list[float]] = {}
    for number in range(count):
        if window <= number < count - window:
            usual.create("base")
            if number % window == 0:
                usual.await_ready(READY)
            continue
        if number in (0, count - window):
            time.sleep(bench.size(CALM_S, 0))
        label = f"sandboxes 1-{window}" if number < window else f"sandboxes {count - window + 1}-{count}"
        usual.await_ready(READY)
        system.settle()
        started.setdefault(label, []).append(first_result_ms(plain, 0, "base", lambda *_: None))
        system.settle()
        ready.setdefault(label, []).append(command_ms(usual.create, "base"))
    bench.report("Create while the earlier ones live", "ms", ready, baseline=next(iter(ready)))
    bench.report("The same with --ready 0", "ms", started, baseline=next(iter(started)))


def run(bench: Bench) -> None:
    for runtime in bench.only("bulkhead"):
        with ExitStack() as stack:
            usual, plain = start_services(bench, runtime, stack)
            compare_creates(bench, usual, plain)
            compare_code(bench, usual, plain)
            compare_commands(bench, usual)
            compare_scale(bench, usual, plain)
