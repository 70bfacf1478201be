#include "matrix.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace cubemm::test {

namespace {

int mantissa_bits(DType type) {
  return type == DType::kFloat32 ? 23 : type == DType::kFloat16 ? 10 : 7;
}

uint32_t bits_of_one(DType type) {
  if (type == DType::kFloat16) return 0x3c00;
  if (is_float(type)) return uint32_t{127} << mantissa_bits(type);
  uint8_t code = 1;
  while (has_scales(type) && element_value(type, code) != 1) ++code;
  return code;
}

uint32_t random_bits(DType type, std::mt19937& random) {
  if (type == DType::kInt32) return random() % 2000 - 1000;
  if (is_float(type)) {
    const uint32_t binades = uint32_t{4} << mantissa_bits(type);
    const uint32_t magnitude = bits_of_one(type) - binades / 2 + random() % binades;
    return magnitude | random() % 2 << (bit_width(type) - 1);
  }
  while (true) {
    const auto code = static_cast<uint8_t>(random() % (1 << bit_width(type)));
    if (!has_scales(type) || std::isfinite(element_value(type, code))) return code;
  }
}

double half_value(uint32_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const uint32_t fraction = bits & 1023;
  const double magnitude = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                           : exponent == 0 ? std::ldexp(fraction, -24)
                                           : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 == 0 ? magnitude : -magnitude;
}

/// Where an element starts: a byte, and a bit within it.
std::pair<const uint8_t*, int> place_of(const ConstView& matrix, int64_t row, int64_t col) {
  const bool is_nibble = bit_width(matrix.type) == 4;
  if (!is_gguf(matrix.type)) return {matrix.at(row, col), is_nibble ? col % 2 * 4 : 0};
  const int64_t index = col % kScaleBlock;
  const uint8_t* elements = matrix.at(row, col - index) + scale_bytes(matrix.type);
  return {elements + (is_nibble ? index % 16 : index), is_nibble ? index / 16 * 4 : 0};
}

const uint8_t* scale_of(const Operand& matrix, int64_t row, int64_t block) {
  return is_gguf(matrix.type()) ? matrix.elements.at(row, block * kScaleBlock)
                                : matrix.scales.at(row, block);
}

double value_at(const Operand& matrix, int64_t row, int64_t col) {
  const DType type = matrix.type();
  const auto [unit, shift] = place_of(matrix.elements, row, col);
  uint32_t bits = 0;
  std::memcpy(&bits, unit, matrix.elements.unit_bytes());
  if (bit_width(type) == 4) bits = bits >> shift & 15;
  if (has_scales(type)) {
    uint32_t scale = 0;
    std::memcpy(&scale, scale_of(matrix, row, col / kScaleBlock), scale_bytes(type));
    return element_value(type, bits) *
           (format_of(type).scale == DType::kE8M0 ? scale_value(scale) : half_value(scale));
  }
  if (type == DType::kInt8) return static_cast<int8_t>(bits);
  if (type == DType::kInt32) return static_cast<int32_t>(bits);
  if (type == DType::kFloat16) return half_value(bits);
  return std::bit_cast<float>(bits << (32 - bit_width(type)));
}

bool is_stored_as(double got, double exact, double bound, DType type) {
  if (type == DType::kInt32 || std::isinf(exact)) return got == exact;
  if (std::isnan(exact)) return std::isnan(got);
  const bool is_half = type == DType::kFloat16;
  if (std::isinf(got)) return exact * got > 0 && std::abs(exact) + bound > (is_half ? 65504 : 3e38);
  const double rounding = (std::abs(exact) + bound) / (2 << mantissa_bits(type));
  return std::abs(got - exact) <= bound + rounding + (is_half ? 0x1p-25 : 0x1p-126);
}

}  // namespace

std::vector<DType> weight_types() {
  std::vector<DType> types;
  for (const Format& format : kFormatTable) {
    if (has_scales(format.type) || is_float(format.type)) types.push_back(format.type);
  }
  return types;
}

Matrix::Matrix(DType type, int64_t rows, int64_t cols) {
  const int64_t blocks = is_mx(type) ? block_count(cols) : 0;
  bytes_[0].resize(rows * storage_bytes(type, cols), 0xff);
  bytes_[1].resize(rows * blocks, 0xff);
  view_ = cubemm::view(bytes_[0].data(), type, 1, rows, cols);
  scales_ = cubemm::view(bytes_[1].data(), DType::kE8M0, 1, rows, blocks);
}

Matrix Matrix::random(DType type, int64_t rows, int64_t cols, unsigned seed) {
  std::mt19937 random(seed + 1000 * rows + cols);
  Matrix matrix(type, rows, cols);
  if (depth_for(type, cols) != cols) return matrix;  // which every call refuses
  for (int64_t i = 0; i < rows * cols; ++i) {
    matrix.set_bits(i / cols, i % cols, random_bits(type, random));
  }
  const int64_t blocks = !has_scales(type) ? 0 : block_count(cols);
  for (int64_t i = 0; i < rows * blocks; ++i) {
    const int exponent = -element_of(type).max_exponent;
    matrix.set_scale_bits(i / blocks, i % blocks,
                          format_of(type).scale == DType::kE8M0
                              ? kScaleBias + exponent - 2 + random() % 4
                              : random_bits(DType::kFloat16, random) + exponent * 1024);
  }
  return matrix;
}

Matrix Matrix::identity(DType type, int64_t rows, int64_t cols) {
  Matrix matrix(type, rows, cols);
  std::ranges::fill(matrix.bytes_[0], 0);
  std::ranges::fill(matrix.bytes_[1], kScaleBias);
  for (int64_t row = 0; row < rows; ++row) matrix.set_bits(row, row, bits_of_one(type));
  return matrix;
}

void Matrix::set_bits(int64_t row, int64_t col, uint32_t bits) const {
  const auto [unit, shift] = place_of(view_, row, col);
  if (bit_width(view_.type) == 4) bits = (*unit & 0xf0 >> shift) | bits << shift;
  std::memcpy(const_cast<uint8_t*>(unit), &bits, view_.unit_bytes());
}

void Matrix::set_scale_bits(int64_t row, int64_t block, uint32_t bits) const {
  std::memcpy(const_cast<uint8_t*>(scale_of(*this, row, block)), &bits, scale_bytes(view_.type));
}

std::vector<double> values_of(const Operand& matrix) {
  std::vector<double> values;
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    for (int64_t col = 0; col < matrix.k(); ++col) values.push_back(value_at(matrix, row, col));
  }
  return values;
}

Expected::Expected(const std::vector<double>& x, int64_t rows, const Operand& w,
                   const ConstView& bias)
    : cols(w.rows()) {
  const std::vector<double> weights = values_of(w);
  const std::vector<double> offsets = values_of(bias);
  const int64_t k = w.k();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) {
      double sum = offsets.empty() ? 0 : offsets[col];
      double size = std::abs(sum);
      for (int64_t i = 0; i < k; ++i) {
        const double term = x[row * k + i] * weights[col * k + i];
        sum += term;
        size += std::abs(term);
      }
      values.push_back(sum);
      bounds.push_back(static_cast<double>(k + 1) * 0x1p-23 * size);
    }
  }
}

testing::AssertionResult Expected::matches(const ConstView& out) const {
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t col = 0; col < out.cols; ++col) {
      const double got = value_at(out, row, col);
      const int64_t index = row * cols + col;
      if (is_stored_as(got, values.at(index), bounds[index], out.type)) continue;
      return testing::AssertionFailure()
             << "[" << row << ", " << col << "] of [" << out.rows << ", " << out.cols << "] is "
             << got << "; expected " << values[index] << " within " << bounds[index];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace cubemm::test
