#include "cubemm/ascend/tensor/elements.hpp"

#include <cmath>

#include "cubemm/core/error.hpp"

namespace cubemm {

namespace {

constexpr uint32_t kSign = 0x8000;
constexpr uint32_t kInfinity = 0x7c00;
constexpr uint32_t kSmallestNormal = 0x400;
/// What float32's exponent field has more than binary16's.
constexpr uint32_t kExtraBias = (127 - 15) << 23;

uint32_t magnitude_bits(float magnitude) {
  if (std::isnan(magnitude)) return kInfinity | 0x200;
  if (magnitude >= 65520.0F) return kInfinity;
  // Floats just above 0.5 step by 2^-24, as the subnormals do.
  if (magnitude < 0x1p-14F) return std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7ff;
  return (std::bit_cast<uint32_t>(round_mantissa(magnitude, 10)) - kExtraBias) >> 13;
}

float magnitude_value(uint32_t bits) {
  if (bits < kSmallestNormal) return static_cast<float>(bits) * 0x1p-24F;
  return std::bit_cast<float>((bits << 13) + (bits >= kInfinity ? 2 : 1) * kExtraBias);
}

}  // namespace

Half::Half(float value)
    : bits(magnitude_bits(std::abs(value)) | (std::signbit(value) ? kSign : 0)) {}

Half::operator float() const {
  const float magnitude = magnitude_value(bits & ~kSign);
  return (bits & kSign) != 0 ? -magnitude : magnitude;
}

void check_operand_pair(DType a, DType b) {
  if (is_dense_pair(a, b) || is_mx_pair(a, b)) return;
  fail<TypeError>("A and B are ", name_of(a), " and ", name_of(b),
                  "; expected the same float type, int8 twice, two MXFP4 or two MXFP8 types");
}

}  // namespace cubemm
