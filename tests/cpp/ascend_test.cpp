// The typed components, through the documents' spellings. examples/ascend has whole kernels.
#include "cubemm/ascend.hpp"

#include <cmath>
#include <numeric>

#include "cubemm/ascend/components/exact_operands.hpp"
#include "cubemm/ascend/model/buffer_plan.hpp"
#include "exact_problem.hpp"

namespace cubemm::test {
namespace {

using namespace Catlass::Gemm;
using AscendC::LocalTensor;
using cube::Memory;
using ND = NDLayoutPtn;

template <class T, class Policy = MatmulMultiBlockBasic<>, class PtnB = ND, class C = float>
using Block = BlockMmad<Policy, T, ND, T, PtnB, C, ND, float, ND>;

constexpr BlockMmadBasicParams kTiles{
    .ml1 = 16, .nl1 = 16, .kl1 = 16, .ml0 = 16, .nl0 = 16, .kl0 = 16};

template <class T>
auto nd(std::vector<T>& values, int64_t rows, int64_t cols) {
  return MakeTensor(values.data(), MakeLayout(rows, cols));
}

void on_cube(const char* chip, const std::vector<cube::GmBuffer>& buffers,
             const std::function<void()>& kernel) {
  const cube::Report report = cube::launch(cube::chip_named(chip), 1, buffers, kernel);
  EXPECT_TRUE(report.ok()) << report;
}

void on_both_engines(const std::vector<cube::GmBuffer>& buffers,
                     const std::function<void()>& kernel) {
  cpu::launch_kernel(1, kernel);
  on_cube("950", buffers, kernel);
}

TEST(Tensor, FractalsAndScalePairsFollowTheirFormulas) {
  constexpr int64_t kRows = 35, kCols = 70, kUp = 48;
  for (const auto& [type, c0] : {std::pair{DType::kFloat32, 8},
                                 {DType::kFloat16, 16},
                                 {DType::kE4M3, 32},
                                 {DType::kE2M1, 64}}) {
    const Layout zz =
        cube::left_matrix(cube::chip_named("910b2"), 0, type, {kRows, 1, kCols}).layout;
    const Layout zn = NZLayoutPtn::kPattern.layout(type, kRows, kCols);
    const Layout nz = cube::right_matrix(0, type, kCols, kRows).layout;
    EXPECT_EQ(cube::left_matrix(cube::chip_named("950"), 0, type, {kRows, 1, kCols}).layout, zn);
    EXPECT_EQ(ZNLayoutPtn::kPattern.layout(type, kCols, kRows), nz);
    for (int64_t r = 0; r < kRows; ++r) {
      for (int64_t c = 0; c < kCols; ++c) {
        ASSERT_EQ(zz.offset(r, c),
                  (r / 16 * ceil_div(kCols, c0) + c / c0) * 16 * c0 + r % 16 * c0 + c % c0);
        ASSERT_EQ(zn.offset(r, c), c / c0 * kUp * c0 + r * c0 + c % c0);
        ASSERT_EQ(nz.offset(c, r), zn.offset(r, c));
      }
    }
  }
  // Row or column 3 of 5, and scale 7 of 10.
  EXPECT_EQ(ScaleANDLayoutPtn::kPattern.layout(DType::kE8M0, 5, 10).offset(3, 7), 37);
  EXPECT_EQ(ScaleADNLayoutPtn::kPattern.layout(DType::kE8M0, 5, 10).offset(3, 7),
            (3 * 5 + 3) * 2 + 1);
  EXPECT_EQ(ScaleBNDLayoutPtn::kPattern.layout(DType::kE8M0, 10, 5).offset(7, 3),
            (3 * 5 + 3) * 2 + 1);
  EXPECT_EQ(ScaleBDNLayoutPtn::kPattern.layout(DType::kE8M0, 10, 5).offset(7, 3), 37);
}

TEST(Tensor, SlicesAndInnerBatchesPickTheirRows) {
  std::vector<float> values(200);
  std::iota(values.begin(), values.end(), 0.0F);
  const auto sliced = MakeTensor(values.data(), MakeSliceLayout(9, 4, 3, 10));
  EXPECT_EQ(sliced.Slice({4, 1}, {5, 2})(3, 1), (2 * 10 + 1) * 4 + 2);
  EXPECT_THROW(sliced.Slice({4, 1}, {6, 2}), ValueError);
  const MatmulProblem problem{5, 1, 4, 3};
  EXPECT_EQ(ProblemTensors(problem, {.innerBatch = 3}, {})[2].a.elements.layout.offset(4, 1),
            (4 * 3 + 2) * 4 + 1);
}

TEST(Tensor, HalvesRoundToNearestEven) {
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float low = std::bit_cast<half>(bits);
    const float high = std::bit_cast<half>(static_cast<uint16_t>(bits + 1));
    ASSERT_EQ(half(-low).bits, bits | 0x8000);
    ASSERT_EQ(half((low + high) / 2).bits, bits + bits % 2);
  }
  EXPECT_EQ(half(1.0F).bits, 0x3c00);
  EXPECT_EQ(half(65520.0F), INFINITY);
  EXPECT_EQ(bfloat16_t(1 + 0x3p-8F), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isnan(half(NAN)) && std::isnan(bfloat16_t(NAN)));
}

TEST(BasicBlock, StagesLieAsDocumented) {
  static_assert(Block<half>::MTE1_MTE2_EVENT_ID_NUM == 4 && !Block<half>::transB);
  using Nz = Block<half, MatmulMultiBlockBasic<>, ZNLayoutPtn>;
  static_assert(Nz::transB && Nz::weightNZFormat && !Nz::transA && Nz::NON_CONTIGIOUS_TYPE == 0);
  const cube::BufferPlan plan(
      cube::chip_named("910b2"), {},
      tiling_of({128, 256, 64, 64, 64, 32, 4, 1, true}, FullLoad::kNone, 999));
  constexpr int64_t kA = 128 * 64 * 2, kB = 256 * 64 * 2, kStage = kA + kB + 256 * 4;
  for (int stage = 0; stage < 4; ++stage) {
    EXPECT_EQ(plan.l1_a[stage], stage * kStage);
    EXPECT_EQ(plan.l1_b[stage], stage * kStage + kA);
    EXPECT_EQ(plan.l1_bias[stage], stage * kStage + kA + kB);
  }
}

TEST(BasicBlock, HoldsTheLayoutTransformAndRunsOnlyOnCubeCores) {
  std::vector<float> one{1};
  int vector_cores = 0;
  const auto kernel = [&] {
    {
      Block<float> block;
      block.Init({1, 1, 1, 1}, kTiles);
      if ASCEND_IS_AIC {
        EXPECT_TRUE(cube::current_core().layout_transform());
      } else {
        ++vector_cores;
        const auto tensor = nd(one, 1, 1);
        EXPECT_THROW(block(tensor, tensor, tensor, tensor, {1, 1, 1, 1, 1, 1}), ValueError);
      }
    }
    EXPECT_TRUE(ASCEND_IS_AIV || !cube::current_core().layout_transform());
  };
  EXPECT_TRUE(
      cube::launch(cube::chip_named("950"), 1, {}, kernel, {.with_vector_cores = true}).ok());
  EXPECT_EQ(vector_cores, 2);
}

TEST(BasicBlock, RoundsToHf32OnlyWhenAsked) {
  std::vector<float> a{1 + 0x3p-12F + 0x1p-20F, 1 + 0x1p-12F}, b{1}, c(2);
  on_both_engines({{"A", a}, {"B", b}, {"C", c}}, [&] {
    Block<float, MatmulMultiBlockBasic<A_FULL_LOAD_MODE>> block;
    block.Init({2, 1, 1, 1}, kTiles);
    for (const bool hf32 : {true, false}) {
      SetHF32Mode(hf32);
      block(nd(a, 2, 1), nd(b, 1, 1), Tensor<float, ND>(), nd(c, 2, 1), {2, 1, 1, 1, 2, 1});
      EXPECT_EQ(c, hf32 ? std::vector({1 + 0x1p-10F, 1.0F}) : a);
    }
  });
}

TEST(BasicBlock, SplitKRoundsOfASlicedATakeTheBiasAndReluOnce) {
  // Rows 0 and 2 of the source. The first round alone would leave a negative sum.
  std::vector<float> a{-5, 7, 0, 0, 1, -9}, b{1, 1}, bias{1}, c(2);
  using Policy =
      MatmulMultiBlockBasic<0, OP_TYPE_RELU, KernelMmadMultiBlockBasic, NON_CONTIGUOUS_TYPE_SLICE>;
  on_both_engines({{"A", a}, {"B", b}, {"bias", bias}, {"C", c}}, [&] {
    Block<float, Policy> block;
    BlockMmadBasicParams params = kTiles;
    params.biasGmAddr = reinterpret_cast<GM_ADDR>(bias.data());
    block.Init({2, 1, 2, 1}, params);
    for (const int64_t k : {0, 1}) {
      block(MakeTensor(a.data(), MakeSliceLayout(2, 2, 1, 2)).Slice({0, k}, {2, 1}),
            nd(b, 2, 1).Slice({k, 0}, {1, 1}), nd(bias, 1, 1), nd(c, 2, 1), {2, 1, 1, 1, 2, 1});
    }
    EXPECT_EQ(c, std::vector<float>({3, 0}));
  });
}

TEST(BasicBlock, RefusesTilesThatDoNotMatch) {
  std::vector<float> x(64 * 64);
  std::vector<half> narrow(1);
  on_both_engines({{"x", x}}, [&] {
    Block<float> block;
    const auto call = [&](int64_t m, int64_t k, const Shape6& shape) {
      block(nd(x, m, k), nd(x, k, 8), nd(x, 1, 8), nd(x, m, 8), shape);
    };
    EXPECT_THROW(call(8, 8, {8, 8, 8, 1, 8, 8}), ValueError) << "before Init";
    block.Init({64, 8, 8, 1}, kTiles);
    EXPECT_THROW(call(8, 8, {7, 8, 8, 1, 7, 8}), ValueError) << "another shape";
    EXPECT_THROW(call(17, 8, {17, 8, 8, 1, 16, 8}), ValueError) << "more than ml1";
    EXPECT_THROW(call(8, 8, {8, 8, 8, 1, 32, 8}), ValueError) << "more than ml0";
    EXPECT_THROW(call(8, 4, {8, 8, 4, 1, 8, 8}), ValueError) << "a round from nowhere";
  });
  Block<float, MatmulMultiBlockBasic<>, ND, half> block;
  block.Init({1, 1, 2, 1}, kTiles);
  EXPECT_THROW(block(nd(x, 1, 2).Slice({0, 0}, {1, 1}), nd(x, 1, 1), nd(x, 1, 1), nd(narrow, 1, 1),
                     {1, 1, 1, 1, 1, 1}),
               TypeError);
}

using MxBlock = Block<fp4x2_e2m1_t, GroupedMatmulWithScaleMx<A_FULL_LOAD_MODE>, DNLayoutPtn>;

TEST(MxBlock, TakesPackedWeightsOnTheCpuEngine) {
  ExactProblem p(5, 200, 128);
  const MxTensor x = quantize(p.x_view(), DType::kE2M1);
  const PackedWeights packed = pack(p.w);
  const auto kernel = [&](float* bias) {
    MxBlock block;
    block.Init({5, 200, 128, 0}, {{16, 64, 64, 0}, {128, 64, 128}, true, false});
    for (const int64_t col : {0, 100}) {
      const auto b = PackedTensor<fp4x2_e2m1_t>(packed).Slice({0, col}, {128, 100});
      block(MakeTensor<fp4x2_e2m1_t>(x.elements().data, MakeLayout(5, 128)), b,
            MakeTensor<fp8_e8m0_t>(x.scales().data, MakeLayout(5, 4)), b,
            MakeTensor(bias, MakeLayout(1, 200)).Slice({0, col}, {1, 100}),
            nd(p.y, 5, 200).Slice({0, col}, {5, 100}), {5, 100, 128, 0});
    }
  };
  kernel(p.bias.data());
  EXPECT_EQ(p.y, p.expected());
  EXPECT_THROW(kernel(nullptr), ValueError);
  EXPECT_THROW(on_cube("950", {}, [&] { kernel(p.bias.data()); }), ValueError);
}

TEST(MxBlock, MakesAGroupedKernel) {
  const auto groups = GroupList::from_counts(std::array<int64_t, 3>{20, 0, 30});
  const MatmulProblem problem{.m = 50,
                              .n = 40,
                              .k = 99,
                              .a = DType::kE2M1,
                              .bias = DType::kFloat32,
                              .b_pattern = DNLayoutPtn::kPattern,
                              .groups = groups};
  ExactOperands operands(problem);
  const auto kernel = MakeMatmulKernel<MxBlock>(
      {50, 40, 99, 1}, {{16, 16, 64, 16, 16, 64}, {128, 64, 128}}, operands.addresses(), groups);
  on_both_engines(operands.buffers(), [&] {
    operands.clear_output();
    kernel();
    EXPECT_EQ(operands.mismatches(), 0);
  });
  EXPECT_THROW(on_cube("910b2", operands.buffers(), kernel), ValueError);
}

TEST(MxBlock, MmadTraitMxAppliesAScaleToEach32) {
  on_cube("950", {}, [] {
    const LocalTensor<fp8_e4m3fn_t> a(Memory::kL0A, 0), b(Memory::kL0B, 0);
    const LocalTensor<fp8_e8m0_t> scale_a(Memory::kScaleA, 0), scale_b(Memory::kScaleB, 0);
    const LocalTensor<float> c(Memory::kL0C, 0);
    for (int64_t i = 0; i < 16 * 64; ++i) {
      a.SetValue(i, {0x38});
      b.SetValue(i, {0x38});
    }
    for (const uint8_t i : {0, 1}) {
      scale_a.SetValue(i, {static_cast<uint8_t>(127 + i)});
      scale_b.SetValue(i, {static_cast<uint8_t>(127 + 2 * i)});
    }
    MxBlock::MmadTrait::Mmad(c, a, b, scale_a, scale_b, {1, 1, 64});
    EXPECT_EQ(c.GetValue(0), 32 + 32 * 8);
  });
}

template <class Chip, class T, class LayoutA>
using MmadOp = Tile::TileMmad<Chip, GemmType<T, LayoutA>, GemmType<T, layout::nZ>, void>;

static_assert(MmadOp<Arch::AtlasA2, float, layout::ColumnMajor>::kDirectionAlign &&
              MmadOp<Arch::AtlasA2, float, layout::nZ>::kDirectionAlign &&
              !MmadOp<Arch::AtlasA2, half, layout::nZ>::kDirectionAlign &&
              !MmadOp<Arch::Ascend950, float, layout::nZ>::kDirectionAlign);
static_assert(MmadOp<Arch::Ascend950, half, layout::zZ>::disableGemv &&
              !MmadOp<Arch::Ascend950, half, layout::VectorLayout>::disableGemv);

/// Puts A's elements where `a_at` says, and multiplies twice by a column of ones.
template <class Op>
void expect_row_sums(const char* chip, int64_t m, int64_t k, int64_t (*a_at)(int64_t, int64_t)) {
  using T = typename Op::ElementA;
  on_cube(chip, {}, [&] {
    const LocalTensor<T> a(Memory::kL0A, 0), b(Memory::kL0B, 0);
    const LocalTensor<typename Op::ElementAccumulator> c(Memory::kL0C, 0);
    for (int64_t i = 0; i < 2048; ++i) b.SetValue(i, 1);
    for (int64_t row = 0; row < m; ++row) {
      for (int64_t i = 0; i < k; ++i) a[a_at(row, i)].SetValue(0, static_cast<T>(row + i % 2));
    }
    Op()(c, a, b, m, 1, k);
    Op()(c, a, b, m, 1, k, /*initC=*/false);
    for (int64_t row = 0; row < m; ++row) EXPECT_EQ(c.GetValue(16 * row), (2 * row + 1) * k);
  });
}

TEST(TileMmad, ReadsEachArchitecturesLeftLayout) {
  expect_row_sums<MmadOp<Arch::AtlasA2, int8_t, layout::zZ>>("910b2", 20, 64, [](auto r, auto c) {
    return (r / 16 * 2 + c / 32) * 512 + r % 16 * 32 + c % 32;
  });
  expect_row_sums<MmadOp<Arch::Ascend950, bfloat16_t, layout::zZ>>(
      "950", 20, 32, [](auto r, auto c) { return c / 16 * 32 * 16 + r * 16 + c % 16; });
}

TEST(TileMmad, KDirectionAlignPadsKTo16) {
  expect_row_sums<MmadOp<Arch::AtlasA2, float, layout::zZ>>(
      "910b2", 20, 8, [](auto r, auto c) { return r * 8 + c; });
  expect_row_sums<MmadOp<Arch::AtlasA2, float, layout::ColumnMajor>>(
      "910b2", 20, 8, [](auto r, auto c) { return r / 16 * 256 + r % 16 * 8 + c; });
}

TEST(TileMmad, GemvReadsAPlainVectorUnlessDisabled) {
  const auto vector = [](int64_t /*row*/, int64_t c) { return c; };
  expect_row_sums<MmadOp<Arch::AtlasA2, half, layout::zZ>>("910b2", 1, 48, vector);
  expect_row_sums<MmadOp<Arch::Ascend950, half, layout::VectorLayout>>("950", 1, 48, vector);
  expect_row_sums<MmadOp<Arch::Ascend950, half, layout::zZ>>(
      "950", 1, 48, [](auto /*row*/, auto c) { return c / 16 * 256 + c % 16; });
}

TEST(TileMmad, RefusesUnplacedTensorsAndTheWrongChip) {
  const LocalTensor<half> a(Memory::kL0A, 0), b(Memory::kL0B, 0);
  const LocalTensor<float> c(Memory::kL0C, 0);
  const MmadOp<Arch::AtlasA2, half, layout::zZ> op;
  EXPECT_THROW(on_cube("910b2", {}, [&] { op({}, a, b, 16, 16, 16); }), ValueError);
  EXPECT_THROW(on_cube("910b2", {}, [&] { op(c, b, a, 16, 16, 16); }), ValueError);
  EXPECT_THROW(on_cube("950", {}, [&] { op(c, a, b, 16, 16, 16); }), ValueError);
}

}  // namespace
}  // namespace cubemm::test
