#include "exact_problem.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

constexpr std::array kDense{DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kInt8};

/// Whole tiles, K in the lanes, and the operands swapped.
constexpr std::array<GemmShape, 3> kShapes{{{14, 37, 35}, {3, 9, 261}, {21, 2, 259}}};
constexpr GemmShape kSplitsK{2, 2, 40000};

DType sum_type(DType type) { return type == DType::kInt8 ? DType::kInt32 : DType::kFloat32; }

/// Equal bands of rows, as a stack.
View stack_of(const Matrix& matrix, int64_t groups) {
  const View& all = matrix.view();
  return view(all.data, all.type, groups, all.rows / groups, all.cols);
}

TEST(Matmul, EveryTypeStrategyAndTranspose) {
  for (const DType type : kDense) {
    for (const GemmShape& shape : kShapes) {
      const auto [m, n, k] = shape;
      const Matrix a = Matrix::random(type, m, k);
      const Matrix b = Matrix::random(type, n, k, 1);
      const Matrix a_across = Matrix::random(type, k, m);
      const Matrix b_across = Matrix::random(type, k, n, 1);
      for (const View& left : {a.view(), a_across.view().transposed()}) {
        for (const View& right : {b.view().transposed(), b_across.view()}) {
          const Expected expected(left, right.transposed());
          for_each_isa([&] {
            const Matrix c(sum_type(type), shape.m, shape.n);
            matmul(left, right, c.view());
            EXPECT_TRUE(expected.matches(c.view())) << name_of(type);
          });
        }
      }
    }
  }
}

/// c = alpha a b + bias + beta c, with c's rows contiguous or not.
void expect_scaling(DType type, DType c_type, const GemmShape& shape, float alpha, float beta) {
  SCOPED_TRACE(testing::Message() << name_of(type) << " to " << name_of(c_type) << ", " << beta);
  const Matrix a = Matrix::random(type, shape.m, shape.k);
  const Matrix b = Matrix::random(type, shape.n, shape.k, 1);
  const Matrix bias = Matrix::random(sum_type(type), 1, shape.n);
  const std::vector<double> offsets = values_of(bias);
  const Expected product(a, b);
  for (const bool across : {false, true}) {
    // With beta = 0 the old values are NaN, which any use of them would spread.
    const auto make_c = [&] {
      const auto [rows, cols] = across ? std::pair(shape.n, shape.m) : std::pair(shape.m, shape.n);
      return beta == 0 ? Matrix(c_type, rows, cols) : Matrix::random(c_type, rows, cols);
    };
    const auto view_of = [&](const Matrix& c) { return across ? c.view().transposed() : c.view(); };
    const std::vector<double> old = values_of(view_of(make_c()));
    Expected expected = product;
    for (size_t i = 0; i < old.size(); ++i) {
      const double offset = across ? 0 : offsets[i % shape.n];
      const double kept = beta == 0 ? 0 : beta * old[i];
      expected.values[i] = alpha * product.values[i] + offset + kept;
      expected.bounds[i] =
          std::abs(alpha) * product.bounds[i] + 0x1p-22 * (std::abs(offset) + std::abs(kept));
    }
    // A bias keeps matmul from swapping its operands.
    MatmulOptions options{.epilogue = {.alpha = alpha, .beta = beta}};
    if (!across) options.bias = bias.view();
    for_each_isa([&] {
      const Matrix c = make_c();
      matmul(a.view(), b.view().transposed(), view_of(c), options);
      EXPECT_TRUE(expected.matches(view_of(c)));
    });
  }
}

TEST(Matmul, AlphaAndBeta) {
  for (const float beta : {0.0F, 2.0F}) {
    for (const GemmShape& shape : {GemmShape{5, 19, 9}, {5, 19, 0}, {9, 2, 259}}) {
      for (const DType type : kFloats) expect_scaling(type, type, shape, -0.75F, beta);
      expect_scaling(DType::kInt8, DType::kInt32, shape, -3, beta);
      expect_scaling(DType::kInt8, DType::kFloat32, shape, 0.001F, beta);
    }
    expect_scaling(DType::kInt8, DType::kInt32, kSplitsK, -1, beta);
    expect_scaling(DType::kBFloat16, DType::kFloat32, kSplitsK, 0.5F, beta);
  }
}

TEST(Matmul, BetaReadsAnOutputThatIsAlsoAnInput) {
  const Matrix c = Matrix::random(DType::kFloat32, 70, 70);
  const Matrix identity = Matrix::identity(DType::kFloat32, 70, 70);
  std::vector<double> expected = values_of(c);
  for (double& value : expected) value *= 4;
  matmul(c.view(), identity.view(), c.view(), {.epilogue = {.alpha = 2, .beta = 2}});
  EXPECT_EQ(values_of(c), expected);
}

TEST(Matmul, IntegerResultsThatCouldWrapAreRefused) {
  const std::vector<int8_t> a{-128};
  int32_t c = 1 << 30;
  const auto multiply = [&](const Epilogue& epilogue) {
    matmul(view(a.data(), 1, 1), view(a.data(), 1, 1), view(&c, 1, 1), {.epilogue = epilogue});
  };
  EXPECT_THROW(multiply({.beta = 2}), ValueError);
  EXPECT_THROW(multiply({.alpha = 1 << 17}), ValueError);
  EXPECT_THROW(multiply({.alpha = 0.5F}), ValueError);
  EXPECT_THROW(multiply({.alpha = NAN}), ValueError);
  EXPECT_THROW(multiply({Activation::kGelu}), TypeError);
  multiply({.beta = 1});
  EXPECT_EQ(c, (1 << 30) + 128 * 128);
}

TEST(Matmul, BroadcastsGroupsAndOuterAxes) {
  const Matrix a = Matrix::random(DType::kBFloat16, 3 * 4, 9);
  const Matrix b = Matrix::random(DType::kBFloat16, 2 * 9, 5);
  const Matrix c(DType::kFloat32, 2 * 3 * 4, 5);
  const std::array outer{BatchAxis{2, 0, stack_of(b, 2).group_stride, stack_of(c, 2).group_stride}};
  matmul(stack_of(a, 3), stack_of(b, 2).group(0), view(c.view().data, DType::kFloat32, 3, 4, 5),
         {.outer = outer});
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(Expected(a, stack_of(b, 2).group(i).transposed()).matches(stack_of(c, 2).group(i)));
  }
}

TEST(Matmul, GroupsAlongKAddToTheirOutputs) {
  const Matrix a = Matrix::random(DType::kInt8, 7, 100);
  const Matrix b = Matrix::random(DType::kInt8, 100, 19);
  const std::vector<int64_t> ends{3, 3, 98};
  for_each_isa([&] {
    const Matrix c(DType::kInt32, 3 * 7, 19);
    grouped_matmul(a.view(), b.view(), ends, stack_of(c, 3), {.alpha = -1});
    grouped_matmul(a.view(), b.view(), ends, stack_of(c, 3), {.alpha = 2, .beta = 1});
    for (int64_t group = 0, first = 0; group < 3; first = ends[group++]) {
      const int64_t k = ends[group] - first;
      const Expected expected(a.view().slice(0, first, 7, k),
                              b.view().slice_rows(first, k).transposed());
      EXPECT_TRUE(expected.matches(stack_of(c, 3).group(group)));
    }
  });
}

}  // namespace
}  // namespace cubemm::test
