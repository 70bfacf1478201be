// Every kernel with every type and tile shape. These are small enough to run under QEMU,
// which tests/python is not.
#include <cstdlib>

#include "exact_problem.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

/// The activations that reach the float32, bfloat16 and int8 kernels.
constexpr std::array kOnePerKernel{DType::kFloat32, DType::kBFloat16, DType::kMxInt8};

std::string names(DType x, DType w) {
  return std::string(name_of(x)).append(" by ").append(name_of(w));
}

/// On every instruction set, and with the same bits whether or not `w` is packed.
void expect_product(const Operand& x, const Operand& w, const Expected& expected,
                    const LinearOptions& options = {}) {
  SCOPED_TRACE(names(x.type(), w.type()));
  const DType type = w.type() == DType::kInt8 ? DType::kInt32 : DType::kFloat32;
  for_each_isa([&] {
    const Matrix y(type, x.rows(), w.rows());
    const Matrix from_packed(type, x.rows(), w.rows());
    linear(x, w, y.view(), options);
    linear(x, pack(w), from_packed.view(), options);
    EXPECT_TRUE(expected.matches(y.view()));
    EXPECT_TRUE(y == from_packed);
  });
}

void expect_product(const Operand& x, const Operand& w) { expect_product(x, w, Expected(x, w)); }

TEST(Kernels, AreThoseOfTheCpu) {
  EXPECT_EQ(cpu::available_isas().front(), "portable");
  std::string chosen;
  for (const std::string_view name : cpu::kernel_names()) chosen.append(" ").append(name);
  if (const char* expected = std::getenv("EXPECTED_KERNELS")) {
    EXPECT_EQ(chosen.substr(1), expected);
  }
}

TEST(Kernels, EveryPairOfTypes) {
  for (const DType w_type : weight_types()) {
    const int64_t k = depth_for(w_type, 97);
    const Matrix w = Matrix::random(w_type, 19, k);
    for (const DType x_type : weight_types()) {
      if (!is_gguf(x_type)) expect_product(Matrix::random(x_type, 3, k), w);
    }
  }
}

TEST(Kernels, RoundedActivations) {
  const Matrix x = Matrix::random(DType::kFloat32, 3, 2 * kScaleBlock);
  std::vector<double> as_int8 = values_of(x);
  for (auto block = as_int8.begin(); block != as_int8.end(); block += kScaleBlock) {
    const auto [lowest, highest] = std::minmax_element(block, block + kScaleBlock);
    const float scale = static_cast<float>(std::max(-*lowest, *highest)) / 127;
    std::transform(block, block + kScaleBlock, block,
                   [&](double value) { return std::rint(value / scale) * scale; });
  }
  for (const DType w_type : weight_types()) {
    const Matrix w = Matrix::random(w_type, 19, 2 * kScaleBlock);
    expect_product(x, w, Expected(as_int8, 3, w), {.activations = DType::kInt8});
    for (const DType format : kFormats) {
      expect_product(x, w, Expected(quantize(x.view(), format), w), {.activations = format});
    }
  }
}

/// Past the tallest register tile, and past the rows at which weights are decoded into memory.
void expect_every_tile(DType x_type, DType w_type) {
  SCOPED_TRACE(names(x_type, w_type));
  const bool is_integer = w_type == DType::kInt8;
  const Matrix x = Matrix::random(x_type, 33, depth_for(w_type, is_integer ? 70 : 35));
  const Matrix w = Matrix::random(w_type, 67, x.view().cols);
  const PackedWeights packed = pack(w);
  const Expected expected(x, w);
  for_each_isa([&] {
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 33}) {
      for (const int64_t cols : {67, 35}) {
        const Matrix y(is_integer ? DType::kInt32 : DType::kFloat32, rows, cols);
        linear(Operand(x).slice_rows(0, rows), Operand(packed).slice_rows(0, cols), y.view());
        ASSERT_TRUE(expected.matches(y.view()));
      }
    }
  });
}

TEST(Kernels, EveryTileShape) {
  expect_every_tile(DType::kInt8, DType::kInt8);
  for (const DType w_type : weight_types()) {
    expect_every_tile(DType::kFloat32, w_type);
    if (has_scales(w_type) || w_type == DType::kBFloat16)
      expect_every_tile(DType::kBFloat16, w_type);
    if (has_scales(w_type) && element_of(w_type).is_integral())
      expect_every_tile(DType::kE2M1, w_type);
  }
}

TEST(Kernels, TailsOfK) {
  for (const int64_t k : {0, 1, 9, 32, 33, 577}) {
    expect_product(Matrix::random(DType::kInt8, 2, k), Matrix::random(DType::kInt8, 5, k));
    for (const DType w_type : weight_types()) {
      const Matrix w = Matrix::random(w_type, 5, depth_for(w_type, k));
      for (const DType x_type : kOnePerKernel)
        expect_product(Matrix::random(x_type, 2, w.view().cols), w);
    }
  }
}

TEST(Kernels, ManyRowsAndSeveralBlocksOfK) {
  expect_product(Matrix::random(DType::kInt8, 14, 1100), Matrix::random(DType::kInt8, 18, 1100));
  for (const DType w_type : {DType::kE2M1, DType::kE4M3, DType::kBFloat16, DType::kQ8_0}) {
    const Matrix w = Matrix::random(w_type, 18, depth_for(w_type, 1100));
    for (const DType x_type : kOnePerKernel)
      expect_product(Matrix::random(x_type, 14, w.view().cols), w);
  }
}

TEST(Kernels, EveryCodeAgainstAnIdentity) {
  for (const DType format : kFormats) {
    // Each 16 rows hold 16 neighbouring codes, so that some FP8 blocks have only normal
    // numbers. The last ones are NaN, which must stay in their own columns.
    const int codes = 1 << bit_width(format);
    const Matrix w(format, codes, 8);
    for (int i = 0; i < codes * 8; ++i) w.set_bits(i / 8, i % 8, i / 8 ^ i % 2);
    std::fill_n(w.scales().data, codes, kScaleBias);
    for (const DType x_type : kOnePerKernel) {
      const Matrix identity = Matrix::identity(x_type, 4, 8);
      expect_product(identity, w);
      expect_product(w, Matrix::identity(format, 2, 8));
    }
  }
}

TEST(Kernels, ARowHasTheSameBitsInAnyTile) {
  for (const DType w_type : weight_types()) {
    const Matrix w = Matrix::random(w_type, 19, depth_for(w_type, 97));
    for (const DType x_type : kOnePerKernel) {
      const Matrix x = Matrix::random(x_type, 35, w.view().cols);
      for_each_isa([&] {
        const Matrix all(DType::kFloat32, 35, 19);
        const Matrix one(DType::kFloat32, 1, 19);
        linear(x, w, all.view());
        linear(Operand(x).slice_rows(20, 1), w, one.view());
        EXPECT_EQ(values_of(one), values_of(all.view().slice_rows(20, 1))) << names(x_type, w_type);
      });
    }
  }
}

TEST(Kernels, Fp8BlocksOfOnlyNormalNumbers) {
  for (const DType format : {DType::kE4M3, DType::kE5M2}) {
    const Matrix w = Matrix::random(format, 64, 2 * kScaleBlock);
    for (int i = 0; i < 64 * 2 * kScaleBlock; ++i) {
      uint8_t& code = w.view().data[i];
      if ((code & 0x78) == 0) code |= 0x08;
    }
    for (const DType x_type : {DType::kFloat32, DType::kBFloat16}) {
      for (const int rows : {1, 9})
        expect_product(Matrix::random(x_type, rows, 2 * kScaleBlock), w);
    }
  }
}

TEST(Kernels, ExtremeScales) {
  constexpr std::array<uint8_t, 7> kScales{0, 1, 70, 127, 180, 254, 255};
  for (const DType format : kFormats) {
    const Matrix x = Matrix::random(format, kScales.size(), kScaleBlock);
    std::ranges::copy(kScales, x.scales().data);
    for (const uint8_t scale : kScales) {
      const Matrix w = Matrix::random(format, 2, kScaleBlock);
      std::fill_n(w.scales().data, 2, scale);
      expect_product(x, w);
    }
  }
}

TEST(Kernels, ExtremeFloat16Scales) {
  // Zero, subnormals, the least normal, the largest of either sign, infinity and NaN.
  constexpr std::array<uint16_t, 8> kScales{0, 1, 0x83ff, 0x400, 0x7bff, 0xfbff, 0x7c00, 0x7e00};
  const Matrix w = Matrix::random(DType::kQ8_0, kScales.size(), kScaleBlock);
  for (int row = 0; row < std::ssize(kScales); ++row) w.set_scale_bits(row, 0, kScales.at(row));
  expect_product(Matrix::random(DType::kFloat32, 2, kScaleBlock), w);
  expect_product(Matrix::random(DType::kBFloat16, 2, kScaleBlock), w);
  for (const DType format : kFormats) {
    const Matrix x = Matrix::random(format, 6, kScaleBlock);
    std::ranges::copy(std::array<uint8_t, 6>{0, 70, 127, 180, 254, 255}, x.scales().data);
    expect_product(x, w);
  }
}

TEST(Kernels, ExtremeIntegersDoNotSaturate) {
  for (const DType type : {DType::kInt8, DType::kMxInt8}) {
    const Matrix x = Matrix::random(type, 2, 64);
    for (int i = 0; i < 2 * 64; ++i) x.set_bits(i / 64, i % 64, i < 64 ? 0x80 : 0x7f);
    expect_product(x, x);
    if (!is_mx(type)) continue;
    const Matrix w = Matrix::random(DType::kE2M1, 2, 64);
    for (int i = 0; i < 2 * 64; ++i) w.set_bits(i / 64, i % 64, i < 64 ? 7 : 15);
    expect_product(x, w);
  }
}

TEST(Kernels, EveryActivationAndOutputType) {
  const Matrix x = Matrix::random(DType::kBFloat16, 3, 40);
  const Matrix w = Matrix::random(DType::kE2M1, 37, 40);
  const std::pair<Activation, double (*)(double)> functions[]{
      {Activation::kNone, [](double y) { return y; }},
      {Activation::kRelu, [](double y) { return std::max(y, 0.0); }},
      {Activation::kGelu, [](double y) { return y * std::erfc(-y / std::sqrt(2.0)) / 2; }},
      {Activation::kSilu, [](double y) { return y / (1 + std::exp(-y)); }}};
  for (const auto& function : functions) {
    for (const DType type : kFloats) {
      const Matrix bias = Matrix::random(type, 1, 37);
      Expected expected(x, w, bias.view());
      std::ranges::transform(expected.values, expected.values.begin(), function.second);
      for_each_isa([&] {
        const Matrix y(type, 3, 37);
        linear(x, w, y.view(), {.bias = bias.view(), .epilogue = {function.first}});
        EXPECT_TRUE(expected.matches(y.view())) << name_of(type);
      });
    }
  }
}

}  // namespace
}  // namespace cubemm::test
