// Element types, and the definition of each MX format.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "cubemm/core/math.hpp"

namespace cubemm {

enum class DType : uint8_t {
  // MX elements come first, in the order of kMxFormats.
  kE2M1,
  kE1M2,
  kE4M3,
  kE5M2,
  kMxInt8,
  kE8M0,
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt8,
  kInt32,
};
inline constexpr int kDTypeCount = static_cast<int>(DType::kInt32) + 1;

/// Storage for 16-bit floats. Any type with the same bits can be viewed in their place.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

/// Elements that share one scale.
inline constexpr int kMxBlock = 32;
inline constexpr int kScaleBias = 127;
inline constexpr int kNanScale = 255;

/// How a block's largest magnitude chooses its scale; docs/formats.md has the formulas.
enum class ScaleRounding : uint8_t { kFloor, kCeil, kRceil, kEven };

/// An MX element as a small float. MXINT8's magnitudes fit the same description.
struct MxFormat {
  const char* name;
  int bits;
  int mantissa_bits;
  int min_exponent;  // of normal numbers
  int max_exponent;
  int largest_code;  // larger magnitudes are infinity or NaN
  bool has_infinity = false;
  bool twos_complement = false;

  constexpr int sign_bit() const { return 1 << (bits - 1); }
  /// Every value is a multiple of 2^unit_exponent().
  constexpr int unit_exponent() const { return min_exponent - mantissa_bits; }
  /// The value of a magnitude code, in units.
  constexpr int64_t units(int magnitude) const {
    const int binade = magnitude >> mantissa_bits;
    if (binade == 0) return magnitude;
    return int64_t{magnitude - ((binade - 1) << mantissa_bits)} << (binade - 1);
  }
  /// Whether every value, counted in units, fits an int8.
  constexpr bool is_integral() const { return units(largest_code) <= 127; }
};

inline constexpr std::array<MxFormat, 5> kMxFormats{{
    {"mxfp4", 4, 1, 0, 2, 0x7},
    {"mxfp4_e1m2", 4, 2, 0, 0, 0x7},
    {"mxfp8", 8, 3, -6, 8, 0x7e},
    {"mxfp8_e5m2", 8, 2, -14, 15, 0x7b, /*has_infinity=*/true},
    {"mxint8", 8, 6, 0, 0, 0x7f, /*has_infinity=*/false, /*twos_complement=*/true},
}};

constexpr bool is_mx(DType type) { return type < DType::kE8M0; }

constexpr bool is_float(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat16 || type == DType::kBFloat16;
}

constexpr const MxFormat& mx_format(DType type) { return kMxFormats[static_cast<size_t>(type)]; }

inline constexpr std::array<uint8_t, kDTypeCount> kBitWidths{4, 4, 8, 8, 8, 8, 32, 16, 16, 8, 32};

constexpr int bit_width(DType type) { return kBitWidths[static_cast<size_t>(type)]; }

/// Bytes that `count` elements fill.
constexpr int64_t storage_bytes(DType type, int64_t count) {
  return (count * bit_width(type) + 7) >> 3;
}

constexpr int64_t block_count(int64_t k) { return ceil_div(k, kMxBlock); }

/// "mxfp4", "bfloat16" and so on: the names that Python uses.
std::string_view name_of(DType type);

/// The value of an element code, before scaling.
double element_value(DType type, uint8_t code);
double scale_value(uint8_t code);

}  // namespace cubemm
