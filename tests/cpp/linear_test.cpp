// The C++ interface. tests/python covers the numerics in depth.
#include "exact_problem.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

TEST(Linear, AnyRowsOfPackedWeights) {
  const Matrix x = Matrix::random(DType::kBFloat16, 3, 70);
  for (const DType type : {DType::kE2M1, DType::kE4M3, DType::kBFloat16}) {
    const Matrix w = Matrix::random(type, 150, 70);
    const PackedWeights packed = pack(w);
    for_each_isa([&] {
      for (const auto& [first, count] : {std::pair{1, 2}, {60, 70}, {64, 16}, {149, 1}}) {
        const Matrix y(DType::kFloat32, 3, count);
        linear(x, Operand(packed).slice_rows(first, count), y.view());
        EXPECT_TRUE(Expected(x, Operand(w).slice_rows(first, count)).matches(y.view())) << first;
      }
    });
  }
}

TEST(Linear, RowsOfPackedWeightsThatSpanSeveralStretches) {
  // With a short K, a stretch is several panels. The last panel here is narrow.
  for (const DType type : {DType::kE2M1, DType::kE4M3, DType::kMxInt8, DType::kBFloat16}) {
    const Matrix w = Matrix::random(type, 1110, 9);
    const PackedWeights packed = pack(w);
    for (const auto& [x_type, rows] :
         {std::pair{DType::kBFloat16, 2}, {DType::kE2M1, 7}, {DType::kFloat32, 33}}) {
      const Matrix x = Matrix::random(x_type, rows, 9);
      for_each_isa([&] {
        for (const auto& [first, count] : {std::pair{17, 1093}, {63, 130}, {128, 900}}) {
          const Matrix y(DType::kBFloat16, x.view().rows, count);
          const Matrix from_packed(DType::kBFloat16, x.view().rows, count);
          linear(x, Operand(w).slice_rows(first, count), y.view());
          linear(x, Operand(packed).slice_rows(first, count), from_packed.view());
          EXPECT_TRUE(y == from_packed) << name_of(type) << " from " << first;
        }
      });
    }
  }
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

TEST(Linear, TheOperandOfATemporaryKeepsItsMemoryAndACallDoesNot) {
  const Matrix x = Matrix::random(DType::kFloat32, 40, 256);
  const Matrix dense = Matrix::random(DType::kFloat32, 700, 256);
  const MxTensor named = quantize(dense.view(), DType::kE2M1);
  const Matrix y(DType::kFloat32, 40, 700);
  std::vector<std::weak_ptr<const void>> owners;
  {
    const Operand packed = pack(named);
    const LinearGroup group{x, pack(named), y.view()};
    const ExpertWeights experts(pack(named));
    const std::vector<Operand> all{packed, group.w, experts[0],
                                   quantize(dense.view(), DType::kE2M1),
                                   Operand(pack(named)).group(0).slice_rows(0, 700)};
    for (const Operand& w : all) {
      owners.emplace_back(w.owner);
      linear(x, w, y.view());
      EXPECT_TRUE(Expected(x, named).matches(y.view()));
      EXPECT_FALSE(owners.back().expired());
    }
  }
  for (const auto& owner : owners) EXPECT_TRUE(owner.expired());
}

}  // namespace
}  // namespace cubemm::test
