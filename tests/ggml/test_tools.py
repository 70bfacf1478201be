"""Unmodified llama.cpp's tools give stock's results through the plug-in."""

import json
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from moe_model import Type, write_adapter, write_model

TEXT = Path(__file__).parents[2] / "python/cubemm/bench/sample.txt"
MODES = ["packed", "in-place"]


def test_ggmls_own_tests_of_products(plugged):
    log = plugged().run("test-backend-ops", "-b", "cubemm", "-o", "MUL_MAT.*").stdout
    for name in ("MUL_MAT", "MUL_MAT_ID", "MUL_MAT_FUSION", "MUL_MAT_ID_FUSION"):
        assert re.search(rf"^ *{name}\(.*OK", log, re.M), name


def test_ggmls_own_tests_of_attention(plugged):
    """With the commonest head sizes; all of them take minutes."""
    arguments = "-b", "cubemm", "-o", "FLASH_ATTN_EXT", "-p", "hsk=(40|64),"
    assert re.search(r"FLASH_ATTN_EXT\(.*OK", plugged().run("test-backend-ops", *arguments).stdout)


@pytest.mark.parametrize("mode", MODES)
def test_a_real_model_answers(plugged, chat_model, mode):
    question = "-p", "The capital of France is", "-n", 4, "--temp", 0, "-no-cnv"
    done = plugged(CUBEMM_GGML_WEIGHTS=mode, GGML_SCHED_DEBUG="2").run(
        "llama-completion", "-m", chat_model, *question, "--verbose"
    )
    assert "Paris" in done.stdout
    assert ("cubemm_packed model buffer" in done.stderr) == (mode == "packed")
    assert "Flash Attention enabled" in done.stderr
    for operation in ("MUL_MAT", "FLASH_ATTN"):
        assert re.search(rf"{operation}\):.*\[cubem", done.stderr), operation


def divergence(first, second, tmp_path):
    """The mean Kullback-Leibler divergence between two runs, each a runner and its arguments."""
    common = "-f", TEXT, "-c", 128, "--chunks", 2, "--kl-divergence-base", tmp_path / "logits"
    first[0].run("llama-perplexity", *first[1:], *common)
    done = second[0].run("llama-perplexity", *second[1:], *common, "--kl-divergence")
    return float(re.search(r"Mean +KLD: +(\S+)", done.stdout + done.stderr)[1])


CASES = {
    "plain": ({}, []),
    "no mmap": ({}, ["--load-mode", "none"]),
    "experts on the CPU": ({}, ["--cpu-moe"]),
    "quantised KV cache": ({}, ["-ctk", "q8_0", "-ctv", "q8_0"]),
    "no flash attention": ({}, ["-fa", "off"]),
    "one token at a time": ({}, ["-ub", 1]),
    "split file": ({"tensors_per_file": 7}, []),
    "a format that we lack": ({"down_type": Type.Q5_0}, []),
}
ROUNDING = 5e-4


@pytest.fixture(scope="module")
def moe_model(chat_model, tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("moe") / "moe.gguf", chat_model)


@pytest.mark.parametrize("case", CASES)
def test_options_and_files(stock, plugged, chat_model, moe_model, tmp_path, case):
    form, options = CASES[case]
    model = write_model(tmp_path / "moe.gguf", chat_model, **form) if form else moe_model
    for mode in MODES:
        ours = plugged(CUBEMM_GGML_WEIGHTS=mode)
        runs = [(llama, "-m", model, *options) for llama in (stock, ours)]
        assert divergence(*runs, tmp_path) < ROUNDING


@pytest.mark.parametrize("mode", MODES)
def test_lora(stock, plugged, moe_model, tmp_path, mode):
    plain = "-m", moe_model
    adapted = *plain, "--lora", write_adapter(tmp_path / "adapter.gguf")
    ours = plugged(CUBEMM_GGML_WEIGHTS=mode)
    assert divergence((stock, *adapted), (ours, *adapted), tmp_path) < ROUNDING
    assert divergence((stock, *plain), (ours, *adapted), tmp_path) > 20 * ROUNDING


def test_the_benchmark_sets_engines_side_by_side(stock, moe_model, tmp_path):
    bench = stock.command("llama-bench")[0]
    options = (
        "--gguf",
        moe_model,
        "--llama",
        bench.parents[1],
        "--engine",
        f"unfused={bench} -fa off",
    )
    command = [sys.executable, "-m", "cubemm", "bench", "llama", *options, "--prompts", "8"]
    more = "--rounds", "1", "--json", "--chart", tmp_path / "chart.svg"
    results = json.loads(subprocess.check_output([*command, *more]))["llama"]
    assert [(r["test"], list(r["leads"])) for r in results] == [
        (test, ["llama.cpp", "unfused"]) for test in ("pp8", "tg32")
    ]
    assert "llama.cpp with cubemm" in (tmp_path / "chart.svg").read_text()


@contextmanager
def server(llama, log, *arguments):
    """Yields a function that sends it a request."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener = build_opener(ProxyHandler({}))

    def send(path, body=None):
        data = body and json.dumps(body).encode()
        request = Request(
            f"http://127.0.0.1:{port}/{path}", data, {"Content-Type": "application/json"}
        )
        with opener.open(request, timeout=120) as response:
            return json.load(response)

    command = llama.command("llama-server", *arguments, "--host", "127.0.0.1", "--port", port)
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=llama.environment, stderr=file) as process,
    ):
        try:
            for _ in range(600):
                assert process.poll() is None, log.read_text()[-2000:]
                try:
                    send("health")
                    break
                except URLError:
                    time.sleep(0.1)
            yield send
        finally:
            process.terminate()


@pytest.mark.parametrize("has_draft_model", [False, True])
def test_the_server_answers_parallel_chats(plugged, chat_model, tmp_path, has_draft_model):
    capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
    draft = ("-md", chat_model) if has_draft_model else ()
    log = tmp_path / "log"
    with server(
        plugged(), log, "-m", chat_model, *draft, "-np", 4, "-c", 1024, "--verbose"
    ) as send:

        def ask(country):
            messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
            body = {"messages": messages, "temperature": 0, "max_tokens": 12}
            return send("v1/chat/completions", body)["choices"][0]["message"]["content"]

        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(ask, capitals))
    assert all(city in answer for city, answer in zip(capitals.values(), answers, strict=True))
    assert log.read_text().count("cubemm_packed model buffer") == 1 + has_draft_model
