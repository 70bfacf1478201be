"""Unsupported combinations, and views that would dangle, are refused at compile time."""

import os
import re
import subprocess
from pathlib import Path

UNSUPPORTED = {
    "Dense<MatmulMultiBlockWithStreamK<>> x": "BlockMmad takes the policy",
    "Dense<MatmulMultiBlockBasic<3>> x": "The full-load mode is",
    "Dense<MatmulMultiBlockBasic<0, 9>> x": "The fused operation is",
    "Dense<Basic, half, float> x": "the same for A and B",
    "Dense<Basic, int8_t> x": "C and the bias are int32_t",
    "Dense<Basic, half, half, ND, NZ> x": "C and the bias have the ND layout",
    "Dense<GroupedMatmulWithScaleMx<>, fp8_e5m2_t, fp4x2_e2m1_t> x": "two FP4 types or two FP8",
    "Tensor<half, NZ> a; Tensor<float, ND> c; Dense<Basic>()(a, a, c, c, {})": "has the layout",
    "Tensor<float, ND> c; Dense<Basic>()(c, c, c, c, {})": "has the element type",
    "using T = Catlass::Gemm::GemmType<half, void>; "
    "Catlass::Gemm::Tile::TileMmad<int, T, T, void> x": "The architecture is",
}

DANGLING = [
    "View elements = quantize(x, DType::kE2M1).elements()",
    "View scales = quantize(x, DType::kE2M1).scales()",
    "Operand w(quantize(x, DType::kE2M1).elements(), q.scales())",
]
SAFE = ["View elements = q.elements(), scales = q.scales()", "linear(x, pack(q), y)"]


def compile_errors(source):
    include = Path(__file__).parents[2] / "include"
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", f"-I{include}"]
    done = subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True)
    return "\n".join(line for line in done.stderr.splitlines() if "error" in line)


def test_a_view_of_a_temporary_does_not_compile():
    source = """
        #include <cubemm/cubemm.hpp>
        using namespace cubemm;
        extern MxTensor q; ConstView x; View y;
        #line 1
    """ + "".join(f"void f{i}() {{ {code}; }}\n" for i, code in enumerate(DANGLING + SAFE))
    lines = re.findall(r"<stdin>:(\d+):", compile_errors(source))
    assert {(DANGLING + SAFE)[int(line) - 1] for line in lines} == set(DANGLING)


def test_unsupported_combinations_say_why_they_do_not_compile():
    source = """
        #include <cubemm/ascend.hpp>
        using namespace Blaze::Gemm;
        using namespace AscendC::Te;
        using ND = NDLayoutPtn;
        using NZ = NZLayoutPtn;
        using Basic = MatmulMultiBlockBasic<>;
        template <class Policy, class A = half, class B = A, class PtnA = ND, class PtnC = ND>
        using Dense = Block::BlockMmad<Policy, A, PtnA, B, ND, float, PtnC, float, ND>;
    """ + "".join(f"void f{i}() {{ {code}; }}\n" for i, code in enumerate(UNSUPPORTED))
    errors = compile_errors(source)
    assert [reason for reason in UNSUPPORTED.values() if reason not in errors] == []
