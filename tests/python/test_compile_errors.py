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
    "Operand w = pack(q)",
    "Operand w(pack(q))",
    "Operand w; w = quantize(x, DType::kE2M1)",
    "const Operand& w = pack(q)",
    "std::vector<Operand> all{pack(q)}",
    "std::vector<Operand> all; all.push_back(pack(q))",
    "LinearGroup group{x, pack(q), y}",
    "LinearGroup group{quantize(x, DType::kE2M1), q, y}",
    "View elements = quantize(x, DType::kE2M1).elements()",
    "View scales = quantize(x, DType::kE2M1).scales()",
    "Operand w = ExpertWeights(pack(q))[0]",
    "MoE layer(constant(), q)",
    "PackedTensor<fp4x2_e2m1_t> b(pack(q))",
]
SAFE = [
    "linear(x, pack(q), y)",
    "linear(quantize(x, DType::kE2M1), {q.elements(), q.scales()}, y)",
    "grouped_linear(x, pack(quantize(x, DType::kE2M1)), ends, y)",
    "std::vector<Operand> all{q, q}; grouped_linear(x, all, ends, y)",
    "dequantize(quantize(x, DType::kE2M1), y); unpack(pack(x), y)",
    "MoE(pack(q), quantize(x, DType::kE2M1))(quantize(x, DType::kE2M1), ends, x, y)",
    "auto packed = pack(q); Operand w = packed; MoE layer(packed, std::move(packed))",
    "MoE layer(x, Operand(q)); ExpertWeights a(q), b(a)",
]


def compile_errors(source):
    include = Path(__file__).parents[2] / "include"
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", f"-I{include}"]
    done = subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True)
    return "\n".join(line for line in done.stderr.splitlines() if "error" in line)


def test_a_view_of_a_temporary_does_not_compile():
    source = """
        #include <cubemm/ascend.hpp>
        #include <cubemm/cubemm.hpp>
        using namespace cubemm;
        extern MxTensor q; ConstView x; View y; std::vector<int64_t> ends;
        const PackedWeights constant();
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
