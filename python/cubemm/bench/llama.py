"""The llama suite: whole models in llama-bench, with the plug-in, without it, and in others."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import cubemm
from cubemm.bench.harness import median_ratio, take_turns
from cubemm.bench.suite import Suite, option
from cubemm.cli.options import positive
from cubemm.cli.report import collect, print_table

OURS = "llama.cpp with cubemm"


@dataclass(frozen=True)
class LlamaResult:
    model: str
    test: str
    """As llama-bench names it: pp512 reads a prompt of 512 tokens, and tg32 generates 32."""
    tokens_per_second: dict[str, float]
    leads: dict[str, float]
    """The plug-in's speed over each other engine's."""


@dataclass(frozen=True)
class _Engine:
    command: Sequence[str]
    plugin: Path | None = None


@dataclass(frozen=True)
class Llama(Suite):
    """Whole GGUF models in llama-bench, with and without the plug-in."""

    gguf: Sequence[Path] = option((), "the models", nargs="+", type=Path)
    llama: str = option("build/llama", "the folder that `make llama` filled")
    engine: Sequence[str] = option(
        (), "another engine's llama-bench and its options", action="append", metavar="NAME=COMMAND"
    )
    prompts: Sequence[int] = option((512,), "their lengths", nargs="+", type=positive)
    chart: Path | None = None

    def main(self) -> None:
        engines = self._engines()
        if not self.gguf:
            raise ValueError("no model is given; expected --gguf FILE")
        for file in self.gguf:
            if not file.is_file():
                raise ValueError(f"{file} is no file; expected a GGUF model")
        results = collect(result for file in self.gguf for result in self._time(file, engines))
        self.report(lambda: print_table([*map(_row, results)]), llama=results)
        if self.chart:
            from cubemm.bench.charts import draw_models

            draw_models(results, self.chart)

    def _engines(self) -> dict[str, _Engine]:
        bench, plugin = Path(self.llama, "bin/llama-bench"), Path(self.llama, "libggml-cubemm.so")
        if not (bench.is_file() and plugin.is_file()):
            raise ValueError(f"{self.llama} lacks llama-bench or the plug-in; run `make llama`")
        engines = {
            OURS: _Engine([str(bench)], plugin.resolve()),
            "llama.cpp": _Engine([str(bench)]),
        }
        for given in self.engine:
            name, _, command = given.partition("=")
            if name in engines or not command.strip():
                raise ValueError(f"--engine is {given!r}; expected NAME=COMMAND with a new name")
            engines[name] = _Engine(shlex.split(command))
        return engines

    def _time(self, file: Path, engines: dict[str, _Engine]) -> Iterator[LlamaResult]:
        timers = {name: partial(self._speeds, file, engine) for name, engine in engines.items()}
        rounds = take_turns(timers, range(self.rounds), swap=True)
        for test in rounds[OURS][0]:
            speeds = {name: [run[test] for run in runs] for name, runs in rounds.items()}
            yield LlamaResult(
                file.stem,
                test,
                {name: median(values) for name, values in speeds.items()},
                {name: median_ratio(speeds[OURS], speeds[name]) for name in speeds if name != OURS},
            )

    def _speeds(self, file: Path, engine: _Engine, _round: int) -> dict[str, float]:
        environment = {k: v for k, v in os.environ.items() if k != "GGML_BACKEND_PATH"}
        if engine.plugin:
            environment["GGML_BACKEND_PATH"] = str(engine.plugin)
        tests = ["-p", ",".join(map(str, self.prompts)), "-n", "32", "-r", "1"]
        options = ["-m", str(file), "-t", str(cubemm.get_num_threads()), *tests, "-o", "json"]
        done = subprocess.run(
            [*engine.command, *options], env=environment, capture_output=True, text=True
        )
        if done.returncode != 0:
            raise ValueError(
                f"{engine.command[0]} failed on {file}: {done.stderr.strip()[-200:]!r}"
            )
        runs = json.loads(done.stdout)
        if engine.plugin and "cubemm" not in runs[0]["backends"]:
            raise ValueError(f"llama-bench did not load the plug-in: {done.stderr.strip()[:200]!r}")
        return {
            f"pp{run['n_prompt']}" if run["n_prompt"] else f"tg{run['n_gen']}": run["avg_ts"]
            for run in runs
        }


def _row(result: LlamaResult) -> dict[str, object]:
    return {
        "model": result.model,
        "test": result.test,
        **{f"{name}\ntokens/s": f"{speed:.1f}" for name, speed in result.tokens_per_second.items()},
        **{f"lead over\n{name}": f"{lead:.2f}x" for name, lead in result.leads.items()},
    }
