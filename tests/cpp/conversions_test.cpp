// Quantising, packing and widening, on every instruction set.
#include "exact_problem.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

/// By trying every code. Ties go to the even one.
double nearest_element(DType format, double value) {
  double best = 0;
  for (int code = 1; code <= element_of(format).largest_code; ++code) {
    const double element = element_value(format, code);
    const double gain = std::abs(best - std::abs(value)) - std::abs(element - std::abs(value));
    if (gain > 0 || (gain == 0 && code % 2 == 0)) best = element;
  }
  return std::copysign(best, value);
}

TEST(Conversions, QuantizeFindsTheNearestElement) {
  for (const DType type : kFloats) {
    const Matrix x = Matrix::random(type, 4, 3 * kScaleBlock);
    for (const DType format : kFormats) {
      std::vector<double> expected = values_of(x);
      for (auto block = expected.begin(); block != expected.end(); block += kScaleBlock) {
        const auto [lowest, highest] = std::minmax_element(block, block + kScaleBlock);
        const double scale = std::ldexp(
            1, std::ilogb(std::max(-*lowest, *highest)) - element_of(format).max_exponent);
        std::transform(block, block + kScaleBlock, block, [&](double value) {
          return nearest_element(format, value / scale) * scale;
        });
      }
      for_each_isa([&] { EXPECT_EQ(values_of(quantize(x.view(), format)), expected); });
    }
  }
}

TEST(Conversions, EveryInstructionSetQuantizesAnyBitsAlike) {
  const Matrix x(DType::kFloat32, 40, 45);
  std::mt19937 random(1);
  for (int i = 0; i < 40 * 45; ++i) {
    // Each row has a binade of its own, from the subnormals up to infinity and NaN.
    const uint32_t top = i / 45 * 255 / 39;
    x.set_bits(i / 45, i % 45, (random() & 0x807fffff) | (top - random() % 20 % (top + 1)) << 23);
  }
  for (const DType format : kFormats) {
    for (const auto rounding : {ScaleRounding::kFloor, ScaleRounding::kCeil, ScaleRounding::kRceil,
                                ScaleRounding::kEven}) {
      std::vector<Matrix> results;
      for_each_isa([&] {
        const Matrix& q = results.emplace_back(format, 40, 45);
        quantize(x.view(), q.view(), q.scales(), rounding);
        EXPECT_TRUE(q == results.front()) << name_of(format);
      });
    }
  }
}

TEST(Conversions, QuantizeFollowsTheStridesOfASingleColumnOfScales) {
  const std::vector<float> x(3 * kScaleBlock, 1);
  std::vector<uint8_t> elements(x.size());
  std::vector<uint8_t> scales(6);
  quantize(view(x.data(), 3, kScaleBlock), view(elements.data(), DType::kMxInt8, 1, 3, kScaleBlock),
           {scales.data(), DType::kE8M0, 1, 3, 1, 0, 2, 2});
  EXPECT_EQ(scales, (std::vector<uint8_t>{kScaleBias, 0, kScaleBias, 0, kScaleBias, 0}));
}

TEST(Conversions, DequantizeAndUnpackRestoreEveryValue) {
  for (const DType format : kFormats) {
    const Matrix w = Matrix::random(format, 67, 77);
    const std::vector<double> expected = values_of(w);
    for_each_isa([&] {
      const Matrix widened(DType::kFloat32, 67, 77);
      const Matrix unpacked(format, 67, 77);
      dequantize(w, widened.view());
      unpack(pack(w), unpacked.view(), unpacked.scales());
      EXPECT_EQ(values_of(widened), expected);
      EXPECT_EQ(values_of(unpacked), expected);
    });
  }
}

TEST(Conversions, SixteenBitFloatsPassThroughWhole) {
  for (const DType type : {DType::kFloat16, DType::kBFloat16}) {
    // Every sign and exponent, with subnormals, infinities and NaNs.
    const Matrix values(type, 2048, 1);
    for (int row = 0; row < 2048; ++row) values.set_bits(row, 0, 32 * row + row % 2 * 31);
    const Matrix one = Matrix::identity(type, 1, 1);
    const Expected expected(one, values);
    for_each_isa([&] {
      const Matrix as_weights(type, 1, 2048);
      const Matrix as_activations(type, 2048, 1);
      linear(one, values, as_weights.view());
      linear(values, one, as_activations.view());
      EXPECT_TRUE(expected.matches(as_weights.view()));
      EXPECT_TRUE(expected.matches(as_activations.view().transposed()));
    });
  }
}

}  // namespace
}  // namespace cubemm::test
