// The C++ interface. tests/python covers the numerics in depth.
#include <cstdlib>

#include "exact_problem.hpp"

namespace cubemm::test {
namespace {

constexpr std::array kFormats{DType::kE2M1, DType::kE1M2, DType::kE4M3, DType::kE5M2,
                              DType::kMxInt8};

TEST(Linear, ChoosesTheInstructionSetOfTheCpu) {
  const char* expected = std::getenv("EXPECTED_ISA");
  EXPECT_EQ(cpu::available_isas().front(), "portable");
  if (expected != nullptr) {
    EXPECT_EQ(cpu::current_isa(), expected);
  }
}

TEST(Linear, EveryFormatPackedOrNot) {
  for_each_isa([] {
    for (const DType format : kFormats) {
      for (const int64_t rows : {1, 11, 35}) {
        ExactProblem p(rows, 70, 97, format);
        const PackedWeights packed = pack(p.w);
        const MxTensor mx_x = quantize(p.x_view(), DType::kE2M1);
        for (const Operand& w : {Operand(p.w), Operand(packed)}) {
          for (const Operand& x : {Operand(p.x_view()), Operand(mx_x)}) {
            std::ranges::fill(p.y, NAN);
            linear(x, w, p.y_view(), {.bias = p.bias_view(), .activations = format});
            EXPECT_EQ(p.y, p.expected()) << name_of(format) << ", " << rows << " rows";
          }
        }
      }
    }
  });
}

TEST(Linear, GroupsOfCheckpointBytes) {
  const std::vector<uint8_t> codes{0x21, 0x43, 0x22, 0x22};  // 0.5 1 1.5 2, and 1 1 1 1
  const std::vector<uint8_t> scales{127, 128};
  const std::vector<float> x{1, 2, 3, 4, 1, 1, 1, 1, 9, 9, 9, 9};
  const std::vector<int64_t> ends{1, 2};
  std::vector<BFloat16> y(3, {0xffff});
  grouped_linear(view(x.data(), 3, 4), mx_view(codes.data(), scales.data(), DType::kE2M1, 2, 1, 4),
                 ends, view(y.data(), 3, 1));
  EXPECT_EQ(y[0].bits, 0x4170);  // 15
  EXPECT_EQ(y[1].bits, 0x4100);  // 8
  EXPECT_EQ(y[2].bits, 0);
}

TEST(Linear, GroupsOfDifferentShapes) {
  ExactProblem first(3, 100, 40);
  ExactProblem second(20, 7, 300, DType::kE4M3);
  const std::array<LinearGroup, 2> groups{
      {{first.x_view(), first.w, first.y_view(), first.bias_view()},
       {second.x_view(), second.w, second.y_view(), second.bias_view()}}};
  grouped_linear(groups);
  EXPECT_EQ(first.y, first.expected());
  EXPECT_EQ(second.y, second.expected());
}

TEST(Linear, DequantizeUndoesQuantize) {
  const ExactProblem p(1, 5, 77, DType::kE5M2);
  std::vector<float> values(p.dense_w.size());
  dequantize(p.w, view(values.data(), p.n, p.k));
  EXPECT_EQ(values, p.dense_w);
}

TEST(Linear, RefusesBadViewsBeforeWriting) {
  ExactProblem p(2, 3, 64);
  const Operand w = p.w;
  EXPECT_THROW(linear(p.x_view().slice(0, 0, 2, 32), w, p.y_view()), ValueError);
  EXPECT_THROW(linear(view(static_cast<float*>(nullptr), 2, 64), w, p.y_view()), ValueError);
  EXPECT_THROW(linear(p.x_view().slice_rows(0, -1), w, p.y_view()), ValueError);
  EXPECT_THROW(linear(p.x_view(), {w.elements, w.scales.slice(0, 0, 3, 1)}, p.y_view()),
               ValueError);
  EXPECT_THROW(linear(p.x_view(), w.elements, p.y_view()), TypeError);
  EXPECT_THROW(linear(pack(w), w, p.y_view()), TypeError);
  EXPECT_THROW(linear(p.x_view(), pack(w), p.y_view(), {.activations = DType::kE8M0}), ValueError);
  EXPECT_THROW(linear(p.x_view(), Operand(pack(w)).slice_rows(2, 2), p.y_view().slice(0, 0, 2, 2)),
               ValueError);
  EXPECT_THROW(MxTensor(DType::kE2M1, 1 << 20, 1 << 20, 1 << 20), ValueError);
  EXPECT_TRUE(std::ranges::all_of(p.y, [](float y) { return std::isnan(y); }));
}

}  // namespace
}  // namespace cubemm::test
