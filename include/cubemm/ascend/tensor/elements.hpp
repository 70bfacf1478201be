// C++ types for the elements of tensors.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/formats.hpp"

namespace cubemm {

/// Unwritten bytes are NaN in every float type that has one, so that using them shows.
inline constexpr uint8_t kPoison = 0xff;

/// Rounds to nearest even, keeping float32's exponent and `mantissa_bits` of its mantissa.
inline float round_mantissa(float value, int mantissa_bits) {
  const int dropped = 23 - mantissa_bits;
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  const uint32_t nudged =
      is_nan ? bits | 0x400000U : bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1);
  return std::bit_cast<float>(nudged >> dropped << dropped);
}

inline float round_to_hf32(float value) { return round_mantissa(value, 11); }

/// IEEE binary16. It converts to and from float, which does its arithmetic.
struct Half {
  Half() = default;
  Half(float value);
  operator float() const;

  uint16_t bits;
};

/// The same for bfloat16.
struct BHalf {
  BHalf() = default;
  BHalf(float value) : bits(std::bit_cast<uint32_t>(round_mantissa(value, 7)) >> 16) {}
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

/// A byte of MX data: one 8-bit code, or two 4-bit ones with the earlier in the low nibble.
template <DType kType>
struct MxByte {
  uint8_t bits;
};

template <class T>
struct ElementTraits {
  static_assert(!std::is_same_v<T, T>,
                "An element is float, half, bfloat16_t, int8_t, int32_t or an MX type.");
};

template <DType kType>
using DTypeConstant = std::integral_constant<DType, kType>;

template <>
struct ElementTraits<float> : DTypeConstant<DType::kFloat32> {};
template <>
struct ElementTraits<Half> : DTypeConstant<DType::kFloat16> {};
template <>
struct ElementTraits<BHalf> : DTypeConstant<DType::kBFloat16> {};
template <>
struct ElementTraits<int8_t> : DTypeConstant<DType::kInt8> {};
template <>
struct ElementTraits<int32_t> : DTypeConstant<DType::kInt32> {};
template <DType kType>
struct ElementTraits<MxByte<kType>> : DTypeConstant<kType> {};

template <class T>
inline constexpr DType kElementType = ElementTraits<std::remove_const_t<T>>::value;

constexpr DType accumulator_type(DType operand) {
  return operand == DType::kInt8 ? DType::kInt32 : DType::kFloat32;
}

/// Whether the cube unit multiplies these without scales.
constexpr bool is_dense_pair(DType a, DType b) {
  return a == b && (is_float(a) || a == DType::kInt8);
}

/// Whether it multiplies them with scales: two FP4 types, or two FP8 types.
constexpr bool is_mx_pair(DType a, DType b) {
  return a < DType::kMxInt8 && b < DType::kMxInt8 && bit_width(a) == bit_width(b);
}

/// Whether a bias or an output of type `other` goes with `operand`.
constexpr bool suits_sums_of(DType operand, DType other) {
  return operand == DType::kInt8 ? other == DType::kInt32 : is_float(other);
}

constexpr bool suits_sums_of(DType operand, Activation activation) {
  return operand != DType::kInt8 || activation <= Activation::kRelu;
}

/// Throws TypeError unless they are a dense pair or an MX pair.
void check_operand_pair(DType a, DType b);

}  // namespace cubemm
