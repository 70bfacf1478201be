"""GGUF blocks read from files, by Checkpoint and by the commands."""

import argparse
import json

import gguf
import numpy as np
import pytest
from gguf.scripts.gguf_convert_endian import byteswap_tensors, convert_byteorder

import cubemm
from checkpoint_files import write_gguf
from cubemm.checkpoint import Checkpoint
from oracle import assert_is_product, assert_same_bits, gguf_type, to_gguf, values_of

VALUES = np.random.default_rng(0).standard_normal((3, 5, 96), np.float32)
every_format = pytest.mark.parametrize("fmt", cubemm.GGUF_FORMATS)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def make_big_endian(monkeypatch):
    """With the package's own converter, which asks before it changes a file."""
    monkeypatch.setattr("builtins.input", lambda _: "YES")
    options = argparse.Namespace(order="big", dry_run=False)
    return lambda file: convert_byteorder(gguf.GGUFReader(file, "r+"), options)


def write(fmt, values=VALUES):
    return write_gguf("w.gguf", {"w": (values, gguf_type(fmt))})


def follows_its_file(w):
    editor = gguf.GGUFReader("w.gguf", "r+")
    editor.tensors[0].data[...] = 0
    editor.data.flush()
    return not w.data.any()


@every_format
def test_blocks_are_mapped_read_only(fmt):
    checkpoint = Checkpoint(write(fmt), gguf_blocks=True)
    w, entry = checkpoint["w"], checkpoint.entries["w"]
    assert (type(w), w.format, w.shape) == (cubemm.GGUFTensor, fmt, VALUES.shape)
    assert (entry.format, entry.shape, entry.nbytes) == (fmt, w.shape, w.nbytes)
    assert_same_bits(w.data, to_gguf(VALUES, fmt).data)
    assert not w.data.flags.writeable
    assert follows_its_file(w)


@every_format
def test_by_default_only_mxfp4_is_copied(fmt):
    w = Checkpoint(write(fmt))["w"]
    np.testing.assert_array_equal(w.dequantize(), values_of(to_gguf(VALUES, fmt)))
    is_copied = fmt == "gguf_mxfp4"
    assert type(w) is (cubemm.MXTensor if is_copied else cubemm.GGUFTensor)
    assert follows_its_file(w) != is_copied


@every_format
def test_a_big_endian_file(cli, make_big_endian, fmt):
    if gguf_type(fmt) not in byteswap_tensors:
        pytest.skip("the gguf package cannot convert this type")
    listing = cli(f"inspect {write(fmt)} --json")
    make_big_endian("w.gguf")
    assert gguf.GGUFReader("w.gguf").endianess == gguf.GGUFEndian.BIG
    w = Checkpoint("w.gguf", gguf_blocks=True)["w"]
    assert_same_bits(w.data, to_gguf(VALUES, fmt).data)
    assert cli("inspect w.gguf --json") == listing
    assert follows_its_file(w) == (fmt == "gguf_mxfp4")  # which has nothing to swap


def test_inspect_gives_the_range_of_q8_0_scales(cli):
    editor = gguf.GGUFReader(write("q8_0", VALUES[0, :2]), "r+")
    editor.tensors[0].data.view(np.float16)[:, ::17] = [[0, 0.3, -5], [np.nan, np.inf, np.nan]]
    editor.data.flush()
    listing = " ".join(cli("inspect w.gguf").split())
    assert "w q8_0 2x96 204 bytes 2^-2 to 2^3, 2 NaN, 1 infinite" in listing
    assert "q8_0: 192 elements in 1 of 1 tensors" in listing
    [tensor] = json.loads(cli("inspect w.gguf --json"))["tensors"]
    assert tensor["scales"] == {
        "least_exponent": -2,
        "greatest_exponent": 3,
        "nan": 2,
        "infinite": 1,
    }


def test_inspect_of_zeros_gives_no_range(cli):
    assert "2^" not in cli(f"inspect {write('q8_0', 0 * VALUES)}")


@every_format
def test_matmul_takes_blocks_on_either_side(cli, fmt):
    write_gguf("w.gguf", {"w": (VALUES[0], gguf_type(fmt)), "stack": (VALUES, gguf_type(fmt))})
    w, x = values_of(to_gguf(VALUES, fmt)), VALUES[1]
    np.save("x.npy", x)
    np.save("b.npy", x.T)
    for operands, a, b in [
        ("x.npy w.gguf:w", x, w[0].T),
        ("x.npy w.gguf:stack --sizes 0 0 5", x, w[2].T),
        ("w.gguf:w b.npy", w[0], x.T),
        ("w.gguf:w w.gguf:w", w[0], w[0].T),
    ]:
        cli(f"matmul {operands} -o y.npy")
        assert_is_product(np.load("y.npy"), a, b)
    assert "expected K = 96" in cli("matmul b.npy w.gguf:w", 1)
    assert "bias is a" in cli("matmul x.npy w.gguf:w --bias w.gguf:w", 1)
